"""When a node's lock may pass on, and when a node is paused, by a clock that the test moves."""

import msgspec
import pytest

from extender.cluster.kinds import POD
from extender.cluster.memory import MemoryCluster
from extender.core.core import Core
from extender.runtime.api import run_now
from extender.scheduling.bind.handover import PATIENCE_SECONDS, Handover
from extender.scheduling.bind.pauses import PAUSE_SECONDS, Pauses
from extender.settings import Settings
from tests.e2e.builders import BIND_PHASE, GPU, node, pod

REPORTED = {"startTime": "2026-01-02T03:04:05Z"}
REJECTED = {"phase": "Failed", "reason": "UnexpectedAdmissionError"}


class World:
    def __init__(self):
        self.now = 1_700_000_000
        self.cluster = MemoryCluster(lambda: self.now)
        self.core = Core(self.cluster, Settings(), lambda: self.now)
        self.ledger = self.core.ledger
        self.pauses = Pauses(self.ledger)
        self.handover = Handover(self.cluster, self.ledger, self.pauses, self.core.gate.check)
        self.handover.follow()
        self.cluster.put(node("n1", [16384, 16384]))

    def bind(self, name, size=1000):
        self.cluster.put(pod(name, size))
        self.handover.locked_for(self.ledger.pods_in("default")[name].placed("n1", ()))
        run_now(self.core.binder.bind("default", name, "", "n1"))

    def serve(self, name, phase="success"):
        run_now(self.cluster.patch(POD, "default", name, {"metadata": {"annotations": {BIND_PHASE: phase}}}))

    def report(self, name, status):
        run_now(self.cluster.patch(POD, "default", name, {"status": status}, "status"))

    def delete(self, name):
        run_now(self.cluster.delete(POD, "default", name))

    def wait(self, after=0):
        self.now += after
        self.pauses.end_due()
        return run_now(self.handover.seconds_to_wait("n1"))

    def states(self, after=0):
        self.wait(after)
        return {card.state for card in self.ledger.nodes["n1"].cards}


@pytest.fixture
def world():
    return World()


def test_a_healthy_node_does_not_wait_for_the_kubelets_report(world):
    world.bind("a")
    assert world.wait() == PATIENCE_SECONDS
    world.serve("a")
    assert world.wait() == 0
    world.delete("a")
    assert world.wait() == 0


def test_after_a_force_delete_the_node_waits_and_then_trusts_only_a_report(world):
    world.bind("doomed")
    world.delete("doomed")
    assert [world.wait(), world.wait(PATIENCE_SECONDS - 1), world.wait(1)] == [PATIENCE_SECONDS, 1, 0]
    world.bind("a")
    world.serve("a")
    assert world.wait() == PATIENCE_SECONDS
    world.report("a", REPORTED)
    assert world.wait() == 0
    world.bind("b")
    world.serve("b")
    assert world.wait() == 0


def test_a_pod_that_is_never_reported_holds_up_one_bind_for_a_bounded_time(world):
    world.cluster.put(pod("foreign", 100, nodeName="n1"))
    assert [world.wait(60), world.wait(PATIENCE_SECONDS)] == [PATIENCE_SECONDS, 0]
    world.bind("a")
    world.report("a", REPORTED)
    assert world.wait() == 0


@pytest.mark.parametrize("harmless", [{"cpu": "1"}, {"limits": {"nvidia.com/gpumem": 100}}])
def test_a_pod_for_which_the_plugin_is_not_called_holds_up_nobody(world, harmless):
    world.cluster.put(pod("other", nodeName="n1", **harmless))
    assert world.wait() == 0


@pytest.mark.parametrize("order", [("foreign", "robbed"), ("robbed", "foreign")])
def test_a_pod_that_took_the_owners_share_is_charged_for_it(world, order):
    world.cluster.put(pod("foreign", 100, nodeName="n1"))
    world.bind("robbed", 9000)
    cards = world.ledger.pods_in("default")["robbed"].cards
    world.serve("robbed", "failed")
    world.report(order[0], REJECTED if order[0] == "robbed" else REPORTED)
    assert world.wait() > 0
    world.report(order[1], REJECTED if order[1] == "robbed" else REPORTED)
    assert (world.wait(), world.states()) == (0, {"ready"})
    assert world.ledger.pods_in("default")["foreign"].cards == cards
    assert [use[0] for use in world.ledger.tally("n1").cards.values()] == [9000]


def test_a_follower_writes_on_no_pod(world):
    world.cluster.put(pod("foreign", 100, nodeName="n1"))
    world.bind("robbed", 9000)
    world.report("foreign", REPORTED)
    world.delete("robbed")
    world.core.gate.granting_when.append(lambda: "not the leader")
    run_now(world.handover.review())
    assert not msgspec.json.decode(world.cluster.objects(POD)[0])["metadata"].get("annotations")


def test_a_pause_outlasts_the_nodes_heartbeat_and_ends_by_itself(world):
    world.bind("a")
    world.report("a", REJECTED)
    assert (world.wait(), world.states()) == (0, {"paused"})
    world.cluster.put(node("n1", [16384, 16384], labels={"changed": "yes"}))
    assert [world.states(PAUSE_SECONDS - 1), world.states(1)] == [{"paused"}, {"ready"}]


def test_a_pause_ends_once_the_kubelet_has_caught_up(world):
    world.bind("a")
    world.report("a", REJECTED)
    assert world.states() == {"paused"}
    world.cluster.put(node("n1", [16384, 16384], allocatable={GPU: "0"}))
    assert world.states() == {"unhealthy"}
    world.cluster.put(node("n1", [16384, 16384]))
    assert world.states() == {"ready"}


@pytest.mark.parametrize(
    ("phase", "reason"),
    [("allocating", "SysctlForbidden"), ("allocating", "Evicted"), ("failed", "UnexpectedAdmissionError")],
)
def test_a_pod_that_fails_beside_a_live_plugin_pauses_nothing(world, phase, reason):
    world.bind("a")
    world.serve("a", phase)
    world.report("a", {"phase": "Failed", "reason": reason})
    assert (world.wait(), world.states()) == (0, {"ready"})
