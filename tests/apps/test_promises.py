"""A reserved yes when the cluster, the watch or the leader changes under it."""

from functools import partial

import pytest

from extender.apps.admission.assessment import Assessment
from extender.cluster.cache import Cache
from extender.cluster.interface import ApiError
from extender.cluster.kinds import APP
from extender.cluster.pacing import run_now
from extender.runtime.runtime import Runtime
from tests.apps.support import STARTED, World, apart, nodes_of, reasons, workload
from tests.e2e.builders import LOCK, card, container, node, placed_pod, pod

BIG = workload("big", 1, 8000)


@pytest.mark.parametrize(
    "mishap",
    [
        node("a", [8000], unschedulable=True),
        node("a", [card("GPU-a-0", 8000, health=False)]),
        placed_pod("bypasser", "a", "GPU-a-0", 1000),
    ],
    ids=["cordoned", "unhealthy", "taken"],
)
def test_asking_again_does_not_repeat_a_promise_that_has_been_broken(mishap):
    world = World(node("a", [8000]))
    world.admit(BIG, reserve=True)
    world.add(mishap)
    assert not world.admit(BIG, reserve=True)["admitted"]
    world.add(node("b", [8000]))
    assert nodes_of(world.admit(BIG, reserve=True)) == world.slots() == ["b"]


@pytest.mark.parametrize(
    "app",
    [
        workload("whole", 2, gpus=1),
        workload("pair", 1, 3000, gpus=2, cores=50),
        workload("staged", 2, 4000, pod={"initContainers": [container("warm", 6000)]}),
        workload("amd", 2, limits={"amd.com/gpu": 1}),
        workload("port", ports=[{"containerPort": 80, "hostPort": 80}], pod={"nodeName": "a"}),
    ],
    ids=lambda app: app["metadata"]["name"],
)
def test_a_promise_that_holds_is_repeated_also_after_a_restart(app):
    world = World(node("a", [8000, 8000], allocatable={"amd.com/gpu": "2"}))
    first = world.admit(app, reserve=True)
    assert first["admitted"], first
    world.now += 5
    world.restart()
    world.add(
        node("a", [8000, 8000], allocatable={"amd.com/gpu": "2"}, annotations={LOCK: f"{STARTED},default,x"})
    )
    assert world.admit(app, reserve=True) == first


@pytest.mark.parametrize("rival", [True, False])
def test_a_write_that_lands_late_holds_only_room_that_is_still_free(monkeypatch, rival):
    world, late = World(node("a", [8000])), []

    async def time_out(kind, namespace, body):
        late.append(body)
        raise ApiError(0, "timed out")

    with monkeypatch.context() as patch:
        patch.setattr(world.cluster, "create", time_out)
        assert world.admit(workload("late", 1, 8000), name="late", reserve=True)["code"] == 503
    if rival:
        assert world.admit(BIG, reserve=True)["guaranteed"]
    run_now(world.cluster.create(APP, "default", late[0]))
    assert world.slots() == ["a"]
    assert ("reservation" in world.get("App", "late")["spec"]) != rival
    assert world.schedule(world.create(BIG)) == ("a" if rival else None)


def test_a_leader_that_was_deposed_during_its_write_does_not_say_yes():
    world = World(node("a", [8000]))
    world.runtime.core.gate.granting_when.append(lambda: "not the leader" * len(world.stored()))
    assert world.admit(BIG, reserve=True)["code"] == 503


def test_late_events_of_a_forgotten_app_leave_its_successor_alone(monkeypatch):
    world, lagging = World(node("a", [8000])), []
    world.admit(BIG)
    with monkeypatch.context() as patch:
        for verb in (Cache.apply, Cache.remove):
            patch.setattr(Cache, verb.__name__, lambda *args, verb=verb: lagging.append(partial(verb, *args)))
        world.admit(BIG, stopWhenUnschedulable=True)
        world.call("DELETE", "/v1/apps/default/chat")
        world.admit(BIG, reserve=True)
    assert len(lagging) == 3
    for event in lagging:
        event()
        assert world.place(pod("rival", 1000)) is None


def test_a_follower_that_missed_a_short_lived_pod_learns_of_it_from_the_app():
    world, job = World(node("a", [4000]), node("b", [4000])), workload("job", 2, 4000, kind="Job")
    follower = Runtime(world.cluster, world.runtime.core.settings, lambda: world.now)
    follower.core.gate.granting_when.append(lambda: "not the leader")
    world.admit(job, reserve=True)
    follower.core.ledger.on_pod.clear()
    assert world.schedule(world.create(job, "job-first")) == "a"
    world.delete("job-first")
    assert world.slots() == [hold.pod.node for hold in follower.core.ledger.holds] == ["b"]


def test_a_leader_that_returns_corrects_the_state_that_another_stored():
    world, deposed = World(node("a", [8000])), []
    world.runtime.core.gate.granting_when.append(lambda: "".join(deposed))
    world.admit(BIG)
    world.run(BIG)
    world.tend()
    deposed.append("not the leader")
    world.tend()
    run_now(world.cluster.patch(APP, "default", "chat", {"status": {"state": "Starting"}}, "status"))
    deposed.clear()
    world.tend()
    assert world.get("App", "chat")["status"]["state"] == "Running"


def test_a_pod_that_is_bound_during_the_trial_does_not_leave_a_slot_behind(monkeypatch):
    world, web, judge = World(node("a")), workload("web", cpu="1"), Assessment.judge
    world.add(web)
    waiting = world.create(web)

    async def judge_while_it_is_bound(*args):
        world.add(waiting | {"spec": waiting["spec"] | {"nodeName": "a"}})
        return await judge(*args)

    monkeypatch.setattr(Assessment, "judge", judge_while_it_is_bound)
    assert world.admit(web, reserve=True)["admitted"]
    assert world.slots() == []


def test_a_daemon_on_a_new_node_leaves_the_slots_of_the_others():
    world = World(node("a"))
    world.admit(workload("agent", cpu="1", kind="DaemonSet"), reserve=True)
    world.add(node("new"), pod("agent-1", cpu="1", labels={"app": "agent"}, nodeName="new"))
    assert world.slots() == ["a"]


@pytest.mark.parametrize(
    ("op", "runs"), [("install", ["Job/seed"]), ("upgrade", ["Job/migrate"]), ("resume", [])]
)
def test_room_is_held_only_for_the_hooks_that_the_operation_runs(op, runs):
    def hook(name, when):
        return workload(name, kind="Job") | {
            "metadata": {"name": name, "annotations": {"helm.sh/hook": when}}
        }

    hooks = hook("seed", "post-install"), hook("migrate", "pre-upgrade, pre-rollback")
    answer = World(node("a")).admit(*hooks, op=op, reserve=True)
    assert [each["workload"] for each in answer["placements"]] == runs


def test_a_workload_that_stays_still_repels_the_one_that_an_upgrade_adds():
    world, db = World(node("a")), workload("db", pod=apart("web"))
    world.run(db)
    assert reasons(world.admit(db, workload("web"))) == ["Unschedulable"]
    world.add(node("b", cpu="1"))
    assert nodes_of(world.admit(db, workload("web"))) == ["a", "b"]


def test_the_reserved_pod_of_another_app_repels_too():
    world = World(node("a"))
    world.admit(workload("db", pod=apart("web")), name="db", reserve=True)
    assert reasons(world.admit(workload("web"), reserve=True)) == ["Unschedulable"]


def test_reserving_for_a_resume_leaves_the_stored_app_as_it_is():
    world = World(node("a", [8000]))
    world.admit(BIG, sharedServer={"namespace": "shared"})
    world.add(BIG)
    world.act("stop")
    before = world.get("App", "chat")["spec"]
    for _ in range(2):
        assert world.admit(op="resume", requirement={"gpu": "1Gi"}, reserve=True)["admitted"]
    after = world.get("App", "chat")["spec"]
    assert after.pop("reservation")["expires"] == after.pop("wait")["until"]
    assert after == before


def test_one_placement_for_each_pod_when_asked_again_in_the_middle_of_a_roll_out():
    world, old = World(node("a")), workload("web", 2, cpu="1")
    world.run(old)
    new = workload("web", 2, cpu="2")
    world.admit(new, reserve=True)
    world.add(new)
    for _ in range(2):
        assert len(world.admit(new, reserve=True)["placements"]) == 2
        world.schedule(world.create(new))
