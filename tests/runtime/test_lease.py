"""The Lease's rules, on a cluster in memory and a clock that the test moves."""

import json

import pytest

from extender.cluster.interface import ApiError
from extender.cluster.kinds import LEASE
from extender.cluster.memory import MemoryCluster
from extender.runtime.api import run_now
from extender.runtime.lease import Lease


class World:
    def __init__(self):
        self.now = 0.0
        self.cluster = MemoryCluster()
        self.a, self.b = (Lease(self.cluster, "ns", "lease", 15, lambda: self.now) for _ in range(2))
        self.step(self.a, self.b)

    def step(self, *leases):
        for lease in leases:
            run_now(lease.step("a" if lease is self.a else "b"))

    def after(self, seconds, *leases):
        self.now += seconds
        self.step(*leases)
        return self.a.safe, self.b.safe


@pytest.fixture
def world():
    return World()


def test_a_holder_that_renews_keeps_it(world):
    assert {world.after(2, world.a, world.b) for _ in range(20)} == {(True, False)}
    assert (world.b.holder_url, world.a.tenure) == ("a", 1)


def test_a_holder_that_cannot_renew_stops_well_before_another_starts(world):
    states = [world.after(1, world.b) for _ in range(15)]
    assert states == [(True, False)] * 9 + [(False, False)] * 5 + [(False, True)]
    assert world.after(0, world.a) == (False, True)
    assert json.loads(run_now(world.cluster.get(LEASE, "ns", "lease")))["spec"]["leaseTransitions"] == 1


def test_a_lapse_in_which_nobody_else_held_it_is_no_new_tenure(world):
    assert world.after(60) == (False, False)
    assert (world.after(0, world.a), world.a.tenure) == ((True, False), 1)


def test_a_release_hands_over_at_once_and_with_the_version(world):
    run_now(world.a.release("41"))
    assert (world.after(0, world.b), world.b.handed_version) == ((False, True), "41")


def test_a_version_is_handed_only_to_the_very_next_holder(world):
    run_now(world.a.release("41"))
    world.step(world.b, world.a)
    assert (world.after(15, world.a)[0], world.a.handed_version, world.a.tenure) == (True, "", 2)


def test_deleting_the_lease_does_not_let_a_second_replica_grant(world):
    run_now(world.cluster.delete(LEASE, "ns", "lease"))
    assert (True, True) not in [world.after(1, world.b) for _ in range(16)]
    assert world.b.safe


def test_a_renewal_whose_reply_was_lost_or_slow_counts_from_when_it_was_sent(world, monkeypatch):
    replace = world.cluster.replace

    async def lossy(*arguments):
        await replace(*arguments)
        raise ApiError(0, "no reply")

    async def slow(*arguments):
        world.now += 11
        return await replace(*arguments)

    monkeypatch.setattr(world.cluster, "replace", lossy)
    with pytest.raises(ApiError):
        world.after(10, world.a)
    assert not world.a.safe
    monkeypatch.setattr(world.cluster, "replace", slow)
    assert world.after(0, world.a) == (False, False)
