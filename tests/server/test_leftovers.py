"""What a large request leaves behind is freed a piece at a time."""

import asyncio

from extender.cluster import leftovers
from extender.cluster.leftovers import free_later, freeing_in_slices
from extender.cluster.pacing import Pacer


def test_the_event_loop_turns_while_a_tree_is_freed_and_a_shared_part_stays_whole(monkeypatch):
    monkeypatch.setattr(leftovers, "Pacer", lambda: Pacer(seconds=0))
    events, shared = [], {"kept": [1, 2]}

    class Leaf:
        def __del__(self):
            events.append("freed")
            asyncio.get_running_loop().call_soon(events.append, "turn")

    async def request():
        async with freeing_in_slices():
            free_later({"items": [{"leaf": Leaf()} for _ in range(3)], "shared": shared})
            assert not events

    asyncio.run(request())
    assert events[:5] == ["freed", "turn", "freed", "turn", "freed"]
    assert shared == {"kept": [1, 2]}
