"""Nothing is placed or reserved on a node that an autoscaler is removing."""

import pytest

from extender.ledger.reasons import Reason
from extender.reports.kubelet import admit
from extender.reports.nodes import out_of_service
from tests.e2e.builders import node, pod
from tests.queue.gang_support import CARD, GangWorld, members, nodes

ANYWHERE = [{"operator": "Exists"}]
pytestmark = pytest.mark.parametrize("key", ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"])


def leaving(name, key):
    return node(name, [CARD], taints=[{"key": key, "effect": "NoSchedule"}])


def test_no_toleration_lets_a_pod_in(key):
    world = GangWorld(leaving("n0", key), pod("p", 1000, tolerations=ANYWHERE))
    assert world.why("p") == "NodeLeaving"
    assert out_of_service(world.ledger.nodes["n0"]) == ["leaving"]
    assert admit(world.ledger, world.record("p"), "n0").admit
    world.put(*nodes(1))
    assert world.why("p") == ""


def test_a_bind_fails_if_the_node_began_to_leave_since_the_filter(key):
    world = GangWorld(*nodes(1), pod("p", 1000, tolerations=ANYWHERE))
    assert world.place("p") == ["n0"]
    world.put(leaving("n0", key))
    refusal = world.core.scheduler.commit(world.record("p"), "n0")
    assert isinstance(refusal, Reason) and refusal.name == "NodeLeaving"


def test_reserved_room_moves_away(key):
    world = GangWorld(*nodes(3), *members("g", 2, gpus=1, tolerations=ANYWHERE))
    assert world.why("g-0") == ""
    first = world.held()[0]
    world.put(leaving(first, key))
    world.round()
    assert world.held() == sorted({"n0", "n1", "n2"} - {first})
