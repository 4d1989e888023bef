"""PodGroups, other projects' marks on pods, and members that are created late."""

import asyncio
import json

import pytest

from extender.cluster.export import export
from extender.cluster.kinds import POD_GROUP, VOLCANO_POD_GROUP
from extender.model.membership import JOB_SET, KUEUE_GROUP, KUEUE_SIZE, SIZE, VOLCANO_ROLE
from extender.model.wording import timestamp
from extender.queue.gangs.controller import AWAY_SECONDS, STALL_SECONDS
from extender.queue.gangs.late_room import BETWEEN_JOBS_SECONDS
from extender.queue.gangs.pod_groups import GROUP_SECONDS
from extender.queue.gangs.workloads import QUIET_SECONDS
from tests.e2e.builders import GPU, GPU_MEMORY, node, pod
from tests.queue.gang_support import (
    CARD,
    LWS,
    MPI_WORKER,
    RACK,
    GangWorld,
    grouped,
    members,
    nodes,
    pod_group,
)
from tests.queue.test_gang_preemption import Site, filled

both_kinds = pytest.mark.parametrize("kind", [POD_GROUP, VOLCANO_POD_GROUP], ids=["plugins", "volcano"])
KAI_RACK = {"kai.scheduler/topology-required-placement": RACK}
SERVED = {"gangs": {"serveVolcano": True}}


def racks():
    return [*nodes(1, prefix="a", rack="a"), *nodes(1, prefix="b", rack="b"), *nodes(2, prefix="c", rack="c")]


def owned(made, kind, name):
    made["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "uid": name, "controller": True}]
    return made


def status(world, kind):
    asyncio.run(world.controller.statuses.write())
    return json.loads(world.cluster.objects(kind)[0]).get("status")


@both_kinds
def test_a_group_starts_whole_or_not_at_all(kind):
    group = pod_group("a", 3, kind, minResources={GPU: "3", "pods": "3", "requests.cpu": "9000"})
    world = GangWorld(*nodes(2), group, *grouped(group, 2))
    assert (world.schedule(), world.round(QUIET_SECONDS), world.why("a-0")) == ({}, [], "GangIncomplete")
    world.put(*grouped(group, 1, first=2))
    assert (world.schedule(), world.why("a-0"), world.held()) == ({}, "GangDoesNotFit", [])
    world.put(*nodes(1, prefix="more"))
    assert (len(world.round()), len(world.schedule()), world.held()) == (3, 3, [])


@both_kinds
def test_pods_wait_for_a_group_that_is_made_after_them_but_not_for_ever(kind):
    first, never = pod_group("a", 2, kind), pod_group("b", 2, kind)
    world = GangWorld(*nodes(3), pod_group("other", 1, kind), *grouped(first, 2), *grouped(never, 1))
    assert (world.schedule(), world.round()) == ({}, [])
    world.put(first)
    assert world.round() == list(world.schedule()) == ["a-0", "a-1"]
    assert world.round(GROUP_SECONDS) == list(world.schedule()) == ["b-0"]


@both_kinds
def test_without_the_kind_members_are_single_pods(kind):
    group = pod_group("a", 3, kind)
    world = GangWorld(*nodes(1), *grouped(group, 2))
    (launcher,) = grouped(group, 1, cpu="1", schedulerName="default-scheduler")
    assert list(world.schedule()) == ["a-0"]
    assert world.runtime.webhook.mutated(launcher, "default")["spec"]["schedulerName"] == "default-scheduler"
    world.put(group)
    assert world.runtime.webhook.mutated(launcher, "default")["spec"]["schedulerName"] == "fastfit"


@pytest.mark.parametrize(("settings", "scheduler"), [({}, "volcano"), (SERVED, "fastfit")])
def test_pods_that_name_volcano_are_routed_only_where_it_is_served(settings, scheduler):
    group = pod_group("a", 2, VOLCANO_POD_GROUP)
    (launcher,) = grouped(group, 1, cpu="1", schedulerName="volcano")
    webhook = GangWorld(group, **settings).runtime.webhook
    assert webhook.mutated(launcher, "default")["spec"]["schedulerName"] == scheduler


def test_the_minimum_has_the_least_number_of_each_task():
    group = pod_group("a", 2, VOLCANO_POD_GROUP, minTaskMember={"ps": 1, "worker": 1})
    world = GangWorld(*nodes(2), group, *grouped(group, 3, notes={VOLCANO_ROLE: "worker"}))
    assert (world.schedule(), world.why("a-0")) == ({}, "GangIncomplete")
    world.put(*grouped(group, 1, "ps", notes={VOLCANO_ROLE: "ps"}))
    assert list(world.schedule()) == ["a-0", "a-ps0"]


def test_a_groups_timeout_ends_an_attempt_that_stalls():
    group = pod_group("a", 2, scheduleTimeoutSeconds=40)
    world = GangWorld(*nodes(2), group, *grouped(group, 2))
    world.round()
    world.round(39)
    assert len(world.held()) == 2
    world.round(1)
    assert world.held() == []


@pytest.mark.parametrize("seen", [False, True])
def test_a_launcher_that_is_never_offered_does_not_stop_its_gang_for_good(seen):
    """With a merged configuration, Coscheduling holds it where fastfit cannot see."""
    group = pod_group("a", 2)
    world = GangWorld(*nodes(1), group, *grouped(group, 1), *grouped(group, 1, "l", cpu="1"), pod("web"))
    if seen:
        world.schedule("web")
    world.round()
    world.round(STALL_SECONDS)
    assert world.why("a-0") == "GangMemberRefused"
    world.round(AWAY_SECONDS)
    assert world.why("a-0") == ("GangMemberRefused" if seen else "")


def test_a_bad_group_stops_only_its_own_pods():
    bad, good = pod_group("a", 1, minResources={"cpu": "lots"}), pod_group("b", 1)
    world = GangWorld(*nodes(2), bad, good, *grouped(bad, 1), *grouped(good, 1))
    assert list(world.schedule()) == ["b-0"]
    assert "minResources" in world.controller.gangs.of(world.record("a-0")).message


def test_the_status_follows_the_pods():
    group = pod_group("a", 2)
    world = GangWorld(*nodes(2), group)
    assert status(world, POD_GROUP) is None
    phases = []
    for each in grouped(group, 2):
        world.put(each)
        phases.append(status(world, POD_GROUP)["phase"])
    world.schedule()
    for phase in ("Running", "Succeeded"):
        world.finish("a-0", phase)
        world.finish("a-1", phase)
        phases.append(status(world, POD_GROUP)["phase"])
    assert phases == ["Pending", "Scheduling", "Running", "Finished"]
    assert status(world, POD_GROUP) == {"phase": "Finished", "running": 0, "succeeded": 2, "failed": 0}


def test_the_status_of_another_schedulers_group_is_left_alone():
    group = pod_group("a", 1)
    assert status(GangWorld(group, *grouped(group, 1, schedulerName="other")), POD_GROUP) is None


def test_volcanos_status_is_written_only_where_it_is_served():
    group = pod_group("a", 1, VOLCANO_POD_GROUP)
    world = GangWorld(*nodes(1), group, *grouped(group, 1))
    assert (list(world.schedule()), status(world, VOLCANO_POD_GROUP)) == (["a-0"], None)
    world = GangWorld(*nodes(1), group, **SERVED)
    assert status(world, VOLCANO_POD_GROUP)["phase"] == "Inqueue"
    world.put(*grouped(group, 1))
    world.schedule()
    assert status(world, VOLCANO_POD_GROUP)["phase"] == "Running"
    world.finish("a-0", "Succeeded")
    assert status(world, VOLCANO_POD_GROUP)["phase"] == "Completed"


def test_a_snapshot_keeps_every_format():
    plugins, volcano = pod_group("a", 3), pod_group("a", 4, VOLCANO_POD_GROUP, minTaskMember={"ps": 1})
    pods = [
        *grouped(plugins, 1, notes=KAI_RACK),
        *grouped(volcano, 1, "v", notes={VOLCANO_ROLE: "ps", f"{LWS}exclusive-topology": RACK}),
        pod(
            "k",
            annotations={KUEUE_GROUP: "k", KUEUE_SIZE: "5", "kueue.x-k8s.io/podset-preferred-topology": RACK},
        ),
        *members("f", 1, size=6),
    ]
    world = GangWorld(plugins, volcano, *pods)
    saved = asyncio.run(export(world.cluster, ()))
    loaded = GangWorld(*(json.loads(bytes(each)) for each in saved.items))
    for name in world.pods():
        assert loaded.record(name).gang == world.record(name).gang
    assert sorted(gang.terms.size for gang in loaded.controller.gangs.all.values()) == [3, 4, 5, 6]


def test_kais_topology_is_read_from_the_workload_and_from_the_group():
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "a", "annotations": KAI_RACK}}
    world = GangWorld(*racks(), job, *(owned(each, "Job", "a") for each in members("a", 2)))
    assert sorted(world.schedule().values()) == ["c0", "c1"]
    group = pod_group("a", 3)
    group["metadata"]["annotations"] = KAI_RACK
    assert GangWorld(*racks(), group, *grouped(group, 3)).why("a-0") == "GangDoesNotFit"


def test_kueues_group_of_a_stateful_set_is_no_gang():
    notes = {KUEUE_GROUP: "g", KUEUE_SIZE: "2", "kueue.x-k8s.io/pod-group-fast-admission": "true"}
    assert GangWorld(*nodes(2), pod("g-0", gpus=1, annotations=notes)).schedule() != {}


def test_each_replica_of_a_leader_worker_set_is_a_gang():
    def replica(index):
        marks = {"labels": {f"{LWS}name": "s", f"{LWS}group-index": index}, "annotations": {SIZE: "2"}}
        leader, worker = pod(f"s-{index}", gpus=1, **marks), pod(f"s-{index}-1", gpus=1, **marks)
        return [owned(leader, "StatefulSet", "s"), owned(worker, "StatefulSet", f"s-{index}")]

    world = GangWorld(*nodes(3), *replica("0"), *replica("1"))
    assert list(world.schedule("s-0", "s-1", "s-1-1", "s-0-1")) == ["s-0", "s-0-1"]


@both_kinds
def test_room_is_kept_for_an_mpi_launcher(kind):
    group = pod_group("a", 3, kind, minResources={GPU: "2", "cpu": "4"})
    workers = grouped(group, 2, labels=MPI_WORKER)
    world = GangWorld(node("n", [CARD] * 2, cpu="4"), group, workers[0])
    assert (world.schedule(), world.round(QUIET_SECONDS), world.held()) == ({}, [], [])
    world.put(workers[1])
    assert world.schedule() == {}
    assert world.round(QUIET_SECONDS) == list(world.schedule()) == ["a-0", "a-1"]
    world.round()
    world.put(pod("stranger", cpu="1"), *grouped(group, 1, "launcher", cpu="4"))
    assert (list(world.schedule("stranger", "a-launcher0")), world.held()) == (["a-launcher0"], [])


@pytest.mark.parametrize("spec", [{}, {"minResources": {GPU: "2"}}])
def test_an_exclusive_leader_goes_where_its_workers_fit(spec):
    group, notes = pod_group("a", 2, VOLCANO_POD_GROUP, **spec), {f"{LWS}exclusive-topology": RACK}
    world = GangWorld(*racks(), group, *grouped(group, 1, labels={f"{LWS}worker-index": "0"}, notes=notes))
    (first,) = world.schedule().values()
    world.round()
    (kept,) = world.held()
    assert {first, kept} == {"c0", "c1"}
    world.put(*grouped(group, 1, first=1, labels={f"{LWS}worker-index": "1"}, notes=notes))
    assert (world.schedule(), world.held()) == ({"a-1": kept}, [])


@pytest.mark.parametrize("resources", [{}, {"cpu": "3"}])
def test_workers_need_their_leaders_cards_where_the_group_names_none(resources):
    marks = {"labels": {f"{LWS}worker-index": "0"}, "notes": {f"{LWS}size": "3"}, "gpus": 1, "cpu": "1"}
    first, second = (pod_group(name, 1, VOLCANO_POD_GROUP, minResources=resources) for name in "ab")
    world = GangWorld(*nodes(5), first, second, *grouped(first, 1, **marks), *grouped(second, 1, **marks))
    assert (list(world.schedule()), len(world.held())) == (["a-0"], 2)
    world.round()
    world.put(*grouped(first, 2, first=1, gpus=1, cpu="1"))
    assert (list(world.schedule("a-1", "a-2")), world.held()) == (["a-1", "a-2"], [])


@pytest.mark.parametrize(("executors", "asks"), [(4, {"gpus": 1}), (2, {"gpus": 2})])
def test_executors_take_the_room_that_only_min_resources_shows(executors, asks):
    group = pod_group("a", 1, minResources={GPU: "4", "cpu": "5"})
    world = GangWorld(*nodes(1, cards=2), group, *grouped(group, 1, "driver", cpu="1"))
    assert (world.schedule(), world.held()) == ({}, [])
    world.put(*nodes(1, cards=2, prefix="more"))
    assert world.round() == list(world.schedule()) == ["a-driver0"]
    world.put(pod("stranger", 100))
    for each in grouped(group, executors, **asks):
        world.round()
        world.put(each)
        assert list(world.schedule()) == [each["metadata"]["name"]]
    assert world.held() == []


def test_late_members_may_share_a_card():
    group = pod_group("a", 1, minResources={GPU: "4", GPU_MEMORY: str(CARD)})
    first, *others = grouped(group, 4, gpumem=CARD // 4)
    world = GangWorld(*nodes(1), group, first, pod("stranger", 100))
    assert list(world.schedule()) == ["a-0"]
    world.round()
    world.put(*others)
    assert list(world.schedule()) == ["a-1", "a-2", "a-3"]


@pytest.mark.parametrize("ending", ["time", "deletion"])
def test_late_room_is_given_up(ending):
    group = pod_group("a", 1, minResources={GPU: "2"})
    world = GangWorld(*nodes(2), group, *grouped(group, 1), gangs={"lateMemberSeconds": 30})
    world.schedule()
    world.round(29)
    assert len(world.held()) == 1
    if ending == "deletion":
        world.drop("a-0")
    world.round(1 if ending == "time" else 0)
    assert world.held() == []


@pytest.mark.parametrize(("age", "placed"), [(0, []), (600, ["stranger"])])
def test_a_new_leader_keeps_late_room_for_the_rest_of_its_time(age, placed):
    group = pod_group("a", 1, minResources={GPU: "2"})
    world, (first,) = GangWorld(*nodes(2), group), grouped(group, 1)
    first["metadata"]["creationTimestamp"] = timestamp(world.now)
    world.put(first, pod("stranger", 100))
    assert list(world.schedule()) == ["a-0"]
    world.now += age
    world.restart()
    assert list(world.schedule()) == placed


def job_of_set(group, name, parallelism, count, **asks):
    labels = {JOB_SET: "a", "jobset.sigs.k8s.io/global-replicas": "2"}
    metadata = {"name": name, "labels": labels}
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {"parallelism": parallelism},
    }
    return [job, *(owned(each, "Job", name) for each in grouped(group, count, name, labels=labels, **asks))]


def test_a_job_behind_depends_on_finds_its_room():
    group = pod_group("a", 3, owner="TrainJob", minResources={GPU: "2", "cpu": "1"})
    world = GangWorld(*nodes(2), group, *job_of_set(group, "init", 1, 1, cpu="1"), pod("stranger", 100))
    assert world.schedule("a-init0") == {}
    world.round(QUIET_SECONDS)
    assert list(world.schedule()) == ["a-init0"]
    world.round()
    world.finish("a-init0", "Succeeded")
    world.round(BETWEEN_JOBS_SECONDS - QUIET_SECONDS - 1)
    world.put(*job_of_set(group, "node", 2, 1))
    world.round(QUIET_SECONDS)
    assert world.schedule() == {}
    world.put(*job_of_set(group, "node", 2, 2))
    assert (list(world.schedule()), world.held()) == (["a-node0", "a-node1"], [])


def test_a_job_set_whose_pods_are_still_being_created_does_not_start():
    group = pod_group("a", 4, owner="TrainJob")
    world = GangWorld(*nodes(4), group, *job_of_set(group, "x", 2, 1))
    assert (world.round(QUIET_SECONDS), world.schedule()) == ([], {})
    world.put(*job_of_set(group, "x", 2, 2), *job_of_set(group, "y", 2, 0))
    assert (world.round(QUIET_SECONDS), world.schedule()) == ([], {})


@pytest.mark.parametrize(("cards", "victims"), [(2, 2), (3, 0)])
def test_preemption_makes_room_for_late_members_too_or_evicts_nobody(cards, victims):
    group = pod_group("a", 1, minResources={GPU: str(cards)})
    site = Site(*nodes(2), *filled(2), group, *grouped(group, 1, gpus=1, priority=100))
    assert (site.schedule(), len(site.evictions())) == ({}, victims)


def test_deleting_the_group_lets_no_part_through_the_barrier():
    group = pod_group("a", 2)
    world = GangWorld(*nodes(2), pod_group("other", 1), group, *grouped(group, 2))
    world.round()
    (start,) = world.controller.gangs.starts.values()
    world.cluster.drop(POD_GROUP, "default", "a")
    world.round()
    assert (start.open, world.held()) == (False, [])
