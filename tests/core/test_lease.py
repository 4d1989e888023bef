"""The Lease's rules, on a cluster in memory and a clock that the test moves."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.cluster.interface import ApiError
from extender.cluster.kinds import LEASE
from extender.cluster.memory import MemoryCluster
from extender.cluster.pacing import run_now
from extender.core.lease import Lease

ACTIONS = ("step", "all step", "delete", "release", "restart", "lose a reply")


class World:
    def __init__(self):
        self.now = 0.0
        self.cluster = MemoryCluster()
        self.a, self.b = self.replica(), self.replica()
        self.step(self.a, self.b)

    def replica(self):
        return Lease(self.cluster, "ns", "lease", 15, lambda: self.now)

    def delete(self):
        run_now(self.cluster.delete(LEASE, "ns", "lease"))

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


def test_a_first_install_does_not_wait(world):
    assert (world.now, world.a.safe) == (0, True)


@pytest.mark.parametrize("just_started", [False, True])
def test_deleting_the_lease_does_not_let_a_second_replica_grant(world, just_started):
    world.delete()
    if just_started:
        world.b = world.replica()
    assert (True, True) not in [world.after(1, world.b) for _ in range(20)]
    assert world.b.safe


def test_a_holder_puts_a_deleted_lease_back_and_goes_on(world):
    world.delete()
    world.b = world.replica()
    assert [world.after(0, world.b), world.after(2, world.b, world.a)] == [(True, False)] * 2
    assert {world.after(2, world.b, world.a) for _ in range(20)} == {(True, False)}


def test_a_holder_that_was_replaced_in_its_sleep_does_not_trust_a_deleted_lease(world):
    assert world.after(15, world.b) == (False, True)
    world.delete()
    assert (True, True) not in [world.after(1, world.a) for _ in range(20)]
    assert world.a.safe


def test_a_replica_that_is_waiting_out_a_deleted_lease_cannot_hand_it_over(world):
    world.delete()
    passing = world.replica()
    world.step(passing)
    world.after(4, passing)
    assert passing.holder == passing.identity
    run_now(passing.release(""))
    assert world.after(0, world.b) == (True, False)


def test_a_lease_that_someone_else_emptied_must_run_out(world):
    world.delete()
    run_now(world.cluster.create(LEASE, "ns", {"metadata": {"name": "lease"}}))
    world.b = world.replica()
    assert (True, True) not in [world.after(1, world.b) for _ in range(16)]
    assert world.b.safe


@settings(max_examples=200, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from(ACTIONS), st.sampled_from([0, 0, 4, 16]))))
def test_two_never_grant_whatever_is_deleted_lost_or_restarted(script):
    world = World()
    replicas, create = [world.a, world.b, world.replica()], world.cluster.create

    async def lossy(*arguments):
        await create(*arguments)
        raise ApiError(0, "no reply")

    for who, action, seconds in script:
        world.now += seconds
        world.cluster.create = lossy if action == "lose a reply" else create
        with suppress(ApiError):
            if action == "delete":
                world.delete()
            elif action == "release":
                run_now(replicas[who].release(""))
            elif action == "restart":
                replicas[who] = world.replica()
            world.step(*(replicas if action == "all step" else [replicas[who]]))
        assert sum(each.safe for each in replicas) <= 1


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
