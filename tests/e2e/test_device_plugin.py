"""The faults of a node's plugin and kubelet, with the stand-ins for both."""

import pytest

from extender.queue.new_room import NOWHERE
from tests.e2e.builders import ALLOCATED, GPU, node, pod
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.plugin_cases import CARD_MIB, MigCases, PluginCases
from tests.e2e.processes import wait_until
from tests.e2e.stack import Stack
from tests.mig import links, mig_card


@pytest.fixture(scope="module")
def running(_shared_control_plane, tmp_path_factory):
    with Stack(_shared_control_plane, tmp_path_factory.mktemp("plugin")) as stack:
        stack.start_scheduler()
        yield stack


@pytest.fixture
def stack(running, control_plane):
    running.add(node("n1", [CARD_MIB, CARD_MIB]))
    yield running
    running.clear()


@pytest.fixture
def preferred_allocation():
    return False


@pytest.fixture
def plugin(stack, control_plane, preferred_allocation):
    with DevicePlugin(control_plane, preferred_allocation=preferred_allocation) as stand_in:
        yield stand_in


@pytest.fixture
def cards():
    return ["GPU-n1-0", "GPU-n1-1"]


class TestTheStandIn(PluginCases):
    pass


class TestTheStandInInMigMode(MigCases):
    @pytest.fixture
    def stack(self, running, control_plane):
        running.add(node("n1", [mig_card("GPU-n1-0"), mig_card("GPU-n1-1")]))
        yield running
        running.clear()


def test_connected_cards_and_static_instances_go_through_kube_scheduler(stack, plugin):
    ids, profile = [f"GPU-bridged-{n}" for n in range(4)], "nvidia.com/mig-1g.5gb"
    bridged = node("bridged", [CARD_MIB] * 4, annotations=links(ids, [40, 10, 40, 10, 1240, 10]))
    stack.add(bridged, node("static", allocatable={profile: "1"}))
    policy = {"hami.io/gpu-scheduler-policy": "topology-aware,mutex"}
    stack.api.create_all([pod("pair", 1000, gpus=2, annotations=policy), pod("slice", limits={profile: 1})])
    assert (stack.until_bound("pair"), stack.until_bound("slice")) == ("bridged", "static")
    written = stack.api.get("Pod", "pair")["metadata"]["annotations"][ALLOCATED]
    assert written == f"{ids[1]},NVIDIA,1000,0:{ids[3]},NVIDIA,1000,0:;"
    wait_until(lambda: stack.nodes()["static"]["cards"][0]["usedSlots"] == 1, "the instance to show as used")


def test_a_pause_is_an_event_on_the_node(stack, plugin):
    stack.add(node("dead", [2 * CARD_MIB]))
    plugin.crash("dead")
    stack.api.create(pod("first", CARD_MIB + 1))
    (event,) = wait_until(
        lambda: stack.api.list("Event", fieldSelector="reason=DevicePluginDown"), "the event"
    )
    assert (event["involvedObject"]["name"], event["type"]) == ("dead", "Warning")
    assert {card["state"] for card in stack.nodes()["dead"]["cards"]} == {"paused"}


def test_share_pods_that_were_refused_for_cpu_take_a_new_node(stack, plugin):
    # A pod that a cordoned node has also refused is woken by any new node.
    stack.api.request("DELETE", "/api/v1/nodes", fieldSelector="spec.unschedulable=true")

    def sees_one_node() -> bool:
        name = f"probe-{len(stack.api.list('Pod'))}"
        stack.api.create(pod(name, cpu="1000"))
        return stack.until_refused(name).startswith("0/1 ")

    wait_until(sees_one_node, "kube-scheduler to forget the cordoned nodes")
    for name in ("a", "b"):
        stack.api.create(pod(name, 1000, cpu="100"))
        assert "Insufficient cpu" in stack.until_refused(name)
    stack.api.create(node("n2", [CARD_MIB], cpu="256"))
    assert [stack.until_bound(name) for name in ("a", "b")] == ["n2", "n2"]
    nominated = lambda: stack.api.list("Pod", fieldSelector=f"status.nominatedNodeName={NOWHERE}")  # noqa: E731
    wait_until(lambda: not nominated(), "the nomination to be withdrawn")


def test_kube_scheduler_preempts_for_a_counted_card(stack, plugin):
    """It would not if the count were among its ignored resources, which would also wake some waiting pods."""
    counted = {"nodeSelector": {"kubernetes.io/hostname": "counted"}}
    stack.api.create({"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000})
    stack.add(node("counted", allocatable={GPU: "1"}), pod("low", gpus=1, **counted))
    wait_until(lambda: "default/low" in plugin.started, "the first pod to start")
    stack.api.create(pod("high", gpus=1, priorityClassName="urgent", **counted))
    assert (stack.until_bound("high"), stack.api.get("Pod", "low")) == ("counted", None)
