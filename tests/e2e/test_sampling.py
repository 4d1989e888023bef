"""A real kube-scheduler that offers 100 of 400 nodes for each pod."""

import pytest
import yaml

from extender.ledger.records import STEERED_TO
from extender.model.membership import GANG, SIZE
from extender.scheduling.refusals import SENT_ON_AT_ONCE
from tests.e2e.builders import node, placed_pod, pod
from tests.e2e.control_plane import has_dra
from tests.e2e.processes import wait_until
from tests.e2e.stack import Stack, refusal

ZONE = "topology.kubernetes.io/zone"
SMALL, LARGE = 8_000, 40_000


@pytest.fixture
def stack(control_plane, tmp_path, plugin):
    """Cards are too small for a large pod, and every seventh node fails kube-scheduler's own filters."""
    tainted = {"taints": [{"key": "example.com/other", "effect": "NoSchedule"}]}
    control_plane.api.create_all(
        node(f"n{index:03}", [SMALL], labels={ZONE: "ab"[index % 2]}, **({} if index % 7 else tainted))
        for index in range(400)
    )
    with Stack(control_plane, tmp_path, "preemption: {enabled: true}") as running:
        yield running


def start_scheduler(stack, backoff=0, **deciding):
    config = yaml.safe_load(stack.programs.scheduler_config(stack.fastfit.url))
    assert config["percentageOfNodesToScore"] == 1
    config["extenders"][0] |= deciding
    if backoff:
        config |= {"podInitialBackoffSeconds": backoff, "podMaxBackoffSeconds": backoff}
    stack.programs.scheduler(yaml.safe_dump(config))


def refusals(api):
    """Those that leave a pod without a node to go to."""
    messages = [each["message"] for each in api.list("Event", "default")]
    return [each for each in messages if "nodes are available" in each and SENT_ON_AT_ONCE not in each]


def metric(stack, name):
    lines = stack.fastfit.http.get("/metrics").text.splitlines()
    return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))


@pytest.mark.parametrize("verb", ["place", pytest.param("filter", marks=pytest.mark.slow)])
def test_pods_that_fit_one_node_get_it_and_are_never_refused(api, stack, verb):
    stack.add(node("only", [LARGE] * 4), *(pod(f"large-{index}", LARGE) for index in range(4)))
    start_scheduler(stack, filterVerb=f"{verb}?sample=true")
    assert [stack.until_bound(f"large-{index}") for index in range(4)] == ["only"] * 4
    assert metric(stack, "fastfit_nominations_total") and not refusals(api)

    api.create(pod("fifth", LARGE))
    assert "1 CardInsufficientMemory" in stack.until_refused("fifth")
    api.delete("Pod", "large-0")
    assert stack.until_bound("fifth") == "only"
    # One wording, whatever the sample, or kube-scheduler would retry in a hot loop.
    assert len(set(refusals(api))) == 1


@pytest.mark.slow
def test_a_pod_that_is_sent_on_waits_out_no_backoff(api, stack):
    if not has_dra():
        pytest.skip("before 1.34, that depends on how soon kube-scheduler's watch shows the nomination")
    names = [f"large-{index}" for index in range(4)]
    stack.add(node("only", [LARGE] * 4))
    start_scheduler(stack, backoff=3600)
    for name in names:
        stack.add(pod(name, LARGE))
        assert stack.until_bound(name) == "only"
    # A second write for a pod would mean that kube-scheduler had cleared the first.
    assert 0 < metric(stack, "fastfit_nominations_total") <= len(names)


def volumes_in_zone_a(api):
    zone = {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}]}
    storage = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    volume = {
        "capacity": {"storage": "1Gi"},
        "hostPath": {"path": "/data"},
        "nodeAffinity": {"required": zone},
    }
    api.create({"kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": storage | volume})
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    api.create(
        {
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "data", "namespace": "default", "annotations": bound},
            "spec": storage | {"volumeName": "data", "resources": {"requests": {"storage": "1Gi"}}},
        }
    )
    return [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]


@pytest.mark.slow
def test_a_volume_keeps_a_pod_from_the_many_free_nodes_of_another_zone(api, stack):
    volumes = volumes_in_zone_a(api)
    api.create_all(node(f"elsewhere-{index}", [LARGE], labels={ZONE: "b"}) for index in range(20))
    stack.add(node("only", [LARGE] * 2, labels={ZONE: "a"}))
    stack.add(*(pod(name, LARGE, volumes=volumes) for name in ("first", "second")))
    start_scheduler(stack)
    assert [stack.until_bound("first"), stack.until_bound("second"), refusals(api)] == ["only", "only", []]

    api.create(pod("third", LARGE, volumes=volumes))
    assert "20 node(s) didn't pass kube-scheduler's own filters" in stack.until_refused("third")

    def is_plain():
        third = api.get("Pod", "third")
        marked = STEERED_TO in third["metadata"].get("annotations", {})
        return refusal(third) and not (marked or third["status"].get("nominatedNodeName"))

    wait_until(is_plain, "the nomination to be withdrawn")


@pytest.mark.slow
def test_a_victim_outside_the_sample_is_preempted(api, stack):
    api.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000})
    victim = placed_pod("victim", "only", "GPU-only-0", LARGE, terminationGracePeriodSeconds=0)
    stack.add(node("only", [LARGE]), victim)
    start_scheduler(stack)
    api.create(pod("urgent", LARGE, priorityClassName="high"))
    assert (stack.until_bound("urgent"), api.get("Pod", "victim")) == ("only", None)


@pytest.mark.slow
def test_a_gang_is_sent_to_the_slots_that_its_volume_allows(api, stack):
    volumes, names = volumes_in_zone_a(api), [f"large-{index}" for index in range(6)]
    api.create_all(node(f"elsewhere-{index}", [LARGE], labels={ZONE: "b"}) for index in range(20))
    stack.add(*(node(name, [LARGE], labels={ZONE: "a"}) for name in names))
    start_scheduler(stack)
    for name in names:
        api.create(pod(name, LARGE, labels={GANG: "large"}, annotations={SIZE: "6"}, volumes=volumes))
    assert sorted(map(stack.until_bound, names)) == names
