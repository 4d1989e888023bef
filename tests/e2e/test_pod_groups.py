"""PodGroups on a real control plane, with the failures that other gang schedulers have had reported."""

import json

import pytest
import yaml

from extender.cluster.kinds import POD_GROUP, VOLCANO_POD_GROUP
from tests.e2e import builders
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.processes import wait_until
from tests.e2e.programs import Programs
from tests.e2e.replicas import Replicas, leads, place
from tests.e2e.stack import refusal
from tests.e2e.test_gangs import bound, held
from tests.queue.gang_support import CARD, LWS, MPI_WORKER, RACK, grouped, members, nodes, pod_group


def collection(kind):
    return f"/apis/{kind.api_version}/namespaces/default/podgroups"


def install(api, kind):
    version = {
        "name": kind.api_version.rpartition("/")[2],
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}} if kind == POD_GROUP else {},
    }
    # A group under k8s.io needs this annotation.
    metadata = {
        "name": f"podgroups.{kind.group}",
        "annotations": {"api-approved.kubernetes.io": "unapproved"},
    }
    names = {"kind": "PodGroup", "plural": "podgroups"}
    spec = {"group": kind.group, "scope": "Namespaced", "names": names, "versions": [version]}
    api.create({"kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})


def create(api, group):
    api.request("POST", f"/apis/{group['apiVersion']}/namespaces/default/podgroups", group)
    return group


def start_scheduler(programs, server):
    """A bind that fails is tried again only after the backoff, so that is short here."""
    config = yaml.safe_load(programs.scheduler_config(server.url))
    programs.scheduler(json.dumps(config | {"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 1}))


def phase(api, kind, name):
    return api.request("GET", f"{collection(kind)}/{name}").get("status", {}).get("phase")


def refused(api, reason, *names):
    wait_until(lambda: all(reason in refusal(api.get("Pod", name)) for name in names), f"{names}: {reason}")


@pytest.fixture(scope="class")
def shared(_shared_control_plane, tmp_path_factory):
    """One fastfit and one kube-scheduler. The CRDs are installed after they have started."""
    plane = _shared_control_plane
    programs = Programs(plane, tmp_path_factory.mktemp("pod-groups"))
    try:
        server = programs.fastfit(json.dumps({"gangs": {"serveVolcano": True}}))
        for kind in (POD_GROUP, VOLCANO_POD_GROUP):
            install(plane.api, kind)
        start_scheduler(programs, server)
        plane.api.create(builders.node("probe"))
        for kind in (POD_GROUP, VOLCANO_POD_GROUP):
            (probe,) = grouped(pod_group("probe", 2, kind), 1, cpu="1")
            wait_until(
                lambda probe=probe: not place(server, probe, "probe").get("NodeNames"), "the CRD to be seen"
            )
        with DevicePlugin(plane):
            yield server
    finally:
        programs.close()
        plane.wipe()


class TestReports:
    @pytest.fixture
    def api(self, _shared_control_plane, shared):
        api = _shared_control_plane.api
        for path in (
            "/api/v1/namespaces/default/pods",
            *map(collection, (POD_GROUP, VOLCANO_POD_GROUP)),
            "/api/v1/nodes",
        ):
            api.request("DELETE", path, {"gracePeriodSeconds": 0})
        wait_until(lambda: not shared.http.get("/v1/nodes").json()["nodes"], "the last test's nodes to go")
        return api

    def test_interleaved_gangs_do_not_each_hold_a_part(self, api, shared):
        """scheduler-plugins 117. One group is made after its pods."""
        first, second = create(api, pod_group("a", 3)), pod_group("b", 3)
        api.create_all(nodes(4))
        for pair in zip(grouped(second, 3), grouped(first, 3), strict=True):
            api.create_all(pair)
        wait_until(lambda: phase(api, POD_GROUP, "a") == "Running", "the first gang to run")
        create(api, second)
        wait_until(lambda: phase(api, POD_GROUP, "b") == "Scheduling", "the second gang to be seen")
        assert (bound(api), held(shared)) == (["a-0", "a-1", "a-2"], [])
        for name in bound(api):
            api.delete("Pod", name)
        wait_until(lambda: bound(api) == ["b-0", "b-1", "b-2"], "the second gang to run")

    def test_nine_of_ten_members_do_not_starve_others(self, api):
        """scheduler-plugins 713."""
        api.create_all([*nodes(1, cards=9), *grouped(create(api, pod_group("a", 10)), 10)])
        refused(api, "Gang", *(f"a-{index}" for index in range(10)))
        api.create(builders.pod("stranger", gpus=9))
        wait_until(lambda: bound(api) == ["stranger"], "the stranger to be bound")

    def test_a_member_that_never_reaches_bind_leaves_no_half_gang(self, api, shared):
        """scheduler-plugins 930: the last member comes after the others' time is up."""
        group = create(api, pod_group("a", 3, scheduleTimeoutSeconds=2))
        follower = {"labelSelector": {"matchLabels": {"app": "data"}}, "topologyKey": RACK}
        affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [follower]}}
        api.create_all(nodes(3, rack="r"))
        api.create_all([*grouped(group, 2), *grouped(group, 1, first=2, gpus=1, affinity=affinity)])
        refused(api, "GangMemberRefused", "a-0", "a-1")
        assert (bound(api), held(shared)) == ([], [])
        api.create(builders.pod("data", labels={"app": "data"}))
        wait_until(lambda: bound(api) == ["a-0", "a-1", "a-2", "data"], "the whole gang to be bound")

    def test_a_launcher_that_waits_for_its_workers_is_not_waited_for(self, api):
        """mpi-operator 608."""
        group = create(api, pod_group("a", 3, minResources={builders.GPU: "2", "cpu": "4"}))
        api.create_all([builders.node("n", [CARD] * 2, cpu="4"), *grouped(group, 2, labels=MPI_WORKER)])
        wait_until(lambda: bound(api) == ["a-0", "a-1"], "the workers to be bound")
        api.create(builders.pod("stranger", cpu="1"))
        refused(api, "cpu", "stranger")
        api.create_all(grouped(group, 1, "launcher", cpu="4"))
        wait_until(lambda: bound(api) == ["a-0", "a-1", "a-launcher0"], "the launcher to be bound")

    def test_leaders_do_not_take_the_room_of_their_workers(self, api):
        """lws 167. A replica's workers are created when its leader is ready."""
        groups = {
            name: pod_group(name, 1, VOLCANO_POD_GROUP, minResources={builders.GPU: "3"}) for name in "abc"
        }
        api.create_all(nodes(4))
        for group in groups.values():
            api.create_all(grouped(group, 1, labels={f"{LWS}worker-index": "0"}))
            create(api, group)
        (leader,) = wait_until(lambda: bound(api), "a leader to be bound")
        name = leader[0]
        api.create_all(grouped(groups[name], 2, first=1))
        wait_until(lambda: bound(api) == [f"{name}-{index}" for index in range(3)], "its workers to be bound")
        for other in groups:
            expected = "Running" if other == name else "Inqueue"
            wait_until(lambda o=other, e=expected: phase(api, VOLCANO_POD_GROUP, o) == e, expected)

    def test_the_status_is_left_to_a_controller_that_writes_it(self, api):
        theirs, ours = create(api, pod_group("a", 1)), create(api, pod_group("b", 1))
        api.request(
            "PATCH",
            f"{collection(POD_GROUP)}/a/status",
            {"status": {"phase": "Unknown"}},
            fieldManager="theirs",
        )
        api.create_all([*nodes(2), *grouped(theirs, 1)])
        wait_until(lambda: api.get("Pod", "a-0")["status"]["phase"] == "Running", "their pod to run")
        api.create_all(grouped(ours, 1))
        wait_until(lambda: phase(api, POD_GROUP, "b") == "Running", "our status to be written")
        assert phase(api, POD_GROUP, "a") == "Unknown"


def test_without_the_right_to_read_groups_members_are_single_pods(api, start):
    proxy = start.proxy()
    proxy.fail("podgroups", 403, times=float("inf"))
    _, member = api.create_all([*nodes(1), *grouped(pod_group("a", 2), 1)])
    server = start.fastfit(kubeconfig=proxy.kubeconfig)
    assert place(server, member, "n0")["NodeNames"] == ["n0"]
    assert "PodGroup" not in server.http.get("/metrics").text


def test_a_gang_survives_a_failover_in_mid_start(api, start, plugin):
    leader, follower = Replicas(api, start, lease_seconds=4).roles()
    start_scheduler(start, follower)
    stuck = leader.proxy.fail("POST .*/pods/a-[12]/binding", 503, times=float("inf"))
    api.create_all([*nodes(3), *members("a", 3)])
    wait_until(lambda: stuck.hits and bound(api) == ["a-0"], "one member to be bound")
    leader.kill()
    api.create(builders.pod("stranger", CARD))
    wait_until(lambda: leads(follower), "the follower to lead")
    wait_until(lambda: len(bound(api)) == 3, "the room to be taken")
    assert bound(api) == ["a-0", "a-1", "a-2"]


def test_a_launcher_that_a_merged_scheduler_binds_itself_counts(api, start, plugin, tmp_path):
    install(api, POD_GROUP)
    theirs = tmp_path / "theirs.yaml"
    theirs.write_text("{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}")
    start.scheduler(start.scheduler_config(start.fastfit().url, "--merge", str(theirs)))
    group, usual = create(api, pod_group("a", 3)), {"schedulerName": "default-scheduler"}
    api.create_all([*nodes(1), *grouped(group, 2, gpus=1, **usual), *grouped(group, 1, "launcher", **usual)])
    refused(api, "Gang", "a-0", "a-1")
    wait_until(lambda: bound(api) == ["a-launcher0"], "the launcher alone to be bound")
    api.create_all(nodes(1, prefix="more"))
    wait_until(lambda: len(bound(api)) == 3, "the workers to be bound")
