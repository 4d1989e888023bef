"""The sweep of locks that no bind is waiting for, and what a bind reports of itself."""

import contextlib

import msgspec
import pytest

from extender.cluster.kinds import POD
from extender.cluster.memory import MemoryCluster
from extender.cluster.pacing import run_now
from extender.core.core import Core
from extender.devices.lock import write_lock
from extender.scheduling.bind.binding import BindError
from extender.scheduling.bind.fence import FENCE
from extender.scheduling.bind.handover import Handover
from extender.scheduling.bind.node_locks import NodeLocks
from extender.scheduling.bind.pauses import Pauses
from extender.settings import Settings
from tests.e2e.builders import LOCK, node, placed_pod, pod

START = 1_700_000_000
OWNED = write_lock(START, "default", "owner")
BARE = OWNED.partition(",")[0]
STARTING = placed_pod("owner", "n1", "GPU-n1-0", 1)


class World:
    def __init__(self, *objects):
        self.now = START
        self.cluster = MemoryCluster(lambda: self.now)
        self.core = Core(self.cluster, Settings(), lambda: self.now)
        ledger, check = self.core.ledger, self.core.gate.check
        self.locks = NodeLocks(
            self.cluster, ledger, Handover(self.cluster, ledger, Pauses(ledger), check), 300, check
        )
        for each in objects:
            self.cluster.put(each)

    def locked_after(self, seconds, binding=()):
        self.now += seconds
        run_now(self.locks.sweep(binding))
        return self.core.ledger.locks["n1"].lock is not None


def locked(text, *objects):
    world = World(node("n1", [16384], annotations={LOCK: text}), *objects)
    assert world.locked_after(0)
    return world


@pytest.mark.parametrize(
    ("text", "owners"),
    [
        (OWNED, []),
        (OWNED, [pod("owner", 1)]),
        (OWNED, [placed_pod("owner", "n2", "GPU-n2-0", 1)]),
        (OWNED, [STARTING | {"status": {"phase": "Running"}}]),
        ("nonsense", []),
    ],
)
def test_a_lock_that_nobody_will_release_is_removed(text, owners):
    world = locked(text, *owners)
    assert [world.locked_after(4), world.locked_after(1)] == [True, False]


def test_a_pod_that_the_plugin_has_yet_to_serve_keeps_its_lock_however_old():
    assert locked(OWNED, STARTING).locked_after(3600)


def test_a_lock_with_no_owner_goes_only_when_it_expires():
    world = locked(BARE)
    assert [world.locked_after(290), world.locked_after(20)] == [True, False]


def test_an_unbound_owner_is_fenced_but_not_during_its_bind_nor_by_a_follower():
    world = locked(OWNED, pod("owner", 1))

    def fenced():
        return FENCE in msgspec.json.decode(world.cluster.objects(POD)[0])["metadata"].get("annotations", {})

    assert world.locked_after(10, binding={("default", "owner")})
    world.core.gate.granting_when.append(lambda: "not the leader")
    assert (world.locked_after(10), fenced()) == (True, False)
    world.core.gate.granting_when.clear()
    assert (world.locked_after(10), fenced()) == (False, True)


def test_each_bind_reports_one_outcome():
    world, outcomes = World(node("n1", [16384]), pod("a", 10240), pod("b", 10240)), []
    world.core.binder.on_outcome.append(outcomes.append)

    def bind(name, target):
        with contextlib.suppress(BindError):
            run_now(world.core.binder.bind("default", name, "", target))

    for name, target in (("a", "n1"), ("a", "n2"), ("b", "n1"), ("c", "n1")):
        bind(name, target)
    world.core.gate.granting_when.append(lambda: "not the leader")
    bind("b", "n1")
    assert outcomes == ["Bound", "AlreadyBound", "CardInsufficientMemory", "NotFound", "Unavailable"]
