"""Which of a namespace's claims its consumption is put down to."""

import heapq
import math
from collections.abc import Sequence

from extender.pools.amounts import Amounts
from extender.pools.steps import Steps


def cover(need: Amounts, holdings: Sequence[Amounts]) -> Steps[set[int]]:
    """Pick, again and again, the holding that covers most of what is left; of equals, the first.

    Each resource counts as a share of its own need, so bytes weigh no more than cores.
    """
    whole = math.prod(need.values())
    weights = {name: whole // size for name, size in need.items()}
    left = dict(need)

    def loss(holding: Amounts) -> int:
        return -sum(min(size, left[name]) * weights[name] for name, size in holding.items() if name in left)

    heap: list[tuple[int, int]] = []
    for index, holding in enumerate(holdings):
        heapq.heappush(heap, (loss(holding), index))
        yield
    picked: set[int] = set()
    # A score only ever falls, so one that is still right at the top of the heap is the best.
    while heap and left:
        before, index = heapq.heappop(heap)
        now = loss(holdings[index])
        if now and now != before:
            heapq.heappush(heap, (now, index))
        elif now:
            picked.add(index)
            left = {name: rest for name in left if (rest := left[name] - holdings[index].get(name, 0)) > 0}
        yield
    return picked
