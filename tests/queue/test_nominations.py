"""kube-scheduler has evicted a pod for CPU, and its preemptor needs that pod's card too."""

import asyncio

import pytest

from tests.manifests import container, node, pod
from tests.queue.support import World

SMALL = pod("small", container(100))


def preemptor(nominated="n"):
    return pod("p", container(1000, cpu="10"), priority=10, status={"nominatedNodeName": nominated})


def victim(leaving=True):
    made = pod("victim", container(300, cpu="10"), on="n", cards="n-0,NVIDIA,300,0:;")
    made["metadata"]["deletionTimestamp"] = "2026-01-02T03:04:05Z" if leaving else None
    return made


def held(world, seconds=0):
    world.now += seconds
    world.core.reservations.keep()
    asyncio.run(world.runtime.waiting.nominations.keep())
    return {hold.pod.name: hold.pod.node for hold in world.ledger.holds if hold.kind == "reserved"}


@pytest.fixture
def world():
    world = World(node("n", [1000]), victim(), SMALL)
    world.put(preemptor())
    assert held(world) == {"p": "n"}
    return world


def test_the_card_is_kept_from_others_until_the_preemptor_takes_it(world):
    assert world.place("small") == world.place("p") == []
    assert held(world, 3600) == {"p": "n"}
    world.drop("victim")
    assert (world.place("small"), world.place("p"), held(world)) == ([], ["n"], {})
    assert world.place("small") == []


def test_the_hold_outlasts_a_withdrawn_nomination(world):
    world.put(preemptor(""))
    assert held(world) == {"p": "n"}


def test_the_hold_follows_a_new_nomination(world):
    world.put(node("m", [1000]), preemptor("m"))
    assert held(world) == {"p": "m"}


def test_room_that_is_left_unused_is_given_up_for_good(world):
    world.drop("victim")
    assert (held(world, 59), held(world, 1), held(world, 1)) == ({"p": "n"}, {}, {})
    assert world.place("small") == ["n"]


@pytest.mark.parametrize("change", [lambda w: w.drop("p"), lambda w: w.put(node("n", [500]))])
def test_a_hold_that_is_of_no_use_ends(world, change):
    change(world)
    assert held(world) == {}


def test_only_a_replica_that_grants_holds(world):
    world.core.gate.granting_when.append(lambda: "not the leader")
    assert held(world) == {}
    world.core.gate.granting_when.pop()
    assert held(world) == {"p": "n"}


def test_a_restart_holds_it_again(world):
    world.restart()
    assert held(world) == {"p": "n"}


def test_a_nomination_may_come_before_its_victim_is_seen_to_leave():
    world = World(node("n", [1000]), victim(leaving=False), preemptor())
    assert held(world) == {}
    world.put(victim())
    assert held(world, 1) == {"p": "n"}
