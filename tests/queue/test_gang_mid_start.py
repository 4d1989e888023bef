"""A member that is lost while the others are still being bound."""

import asyncio

from tests.e2e.builders import pod
from tests.queue.gang_support import CARD, GangWorld, members, nodes


def past_the_barrier(size):
    world = GangWorld(*nodes(size), *members("a", size))
    records = [world.record(f"a-{index}") for index in range(size)]
    assert all(world.place(each.name) for each in records)

    async def arrive():
        await asyncio.gather(*map(world.controller.plugin._permit, records))

    asyncio.run(arrive())
    return world


def test_its_replacement_gets_its_place_before_a_stranger():
    world = past_the_barrier(3)
    place = world.schedule("a-0", "a-1")["a-0"]
    world.drop("a-0")
    world.put(pod("stranger", CARD))
    assert list(world.schedule("stranger", "a-2")) == ["a-2"]
    world.put(*members("a", 1, size=3, first=3))
    world.round()
    assert world.schedule("stranger", "a-3") == {"a-3": place}


def test_the_gang_is_completed_though_no_other_member_was_bound_yet():
    world = past_the_barrier(2)
    world.schedule("a-0")
    world.drop("a-0")
    # The other member's bind fails.
    world.ledger.holds.release(world.record("a-1").uid)
    world.put(*members("a", 1, size=2, first=2))
    world.round()
    assert list(world.schedule("a-2", "a-1")) == ["a-2", "a-1"]
