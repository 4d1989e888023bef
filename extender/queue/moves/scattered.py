"""The free GPU memory that waiting work cannot use only because it is in too many pieces."""

from collections import Counter

from extender.cluster.pacing import Pacer
from extender.devices.asks import Ask
from extender.devices.cards import Card
from extender.devices.usage import Use
from extender.ledger.ledger import Ledger
from extender.placement.reservations import Reservations
from extender.placement.statement import Statement
from extender.queue.line.forecast import curable_nodes
from extender.queue.line.queue import Queue
from extender.queue.line.work import Work, first_of_each_kind
from extender.queue.moves.planner import why_needless

# The kinds of waiting work that are looked at, and the nodes on which each is tried without their pods.
_KINDS = 16
_EMPTIED = 8


async def scattered_memory(keeper: Reservations, queue: Queue) -> int:
    """MiB, on the cards that some work could use, if together they have enough for it and it still waits."""
    ledger, pacer = keeper.ledger, Pacer()
    found: dict[tuple[str, str], int] = {}
    for work in first_of_each_kind(await queue.line.everything(pacer))[:_KINDS]:
        await pacer.breathe()
        nodes = curable_nodes(ledger, work)
        free = await _free_if_enough(ledger, work, nodes, pacer)
        if free.keys() <= found.keys() or await why_needless(keeper, queue, work, Statement(ledger), pacer):
            continue
        if await _fits_when_empty(ledger, work, nodes, pacer):
            found |= free
    return sum(found.values())


async def _free_if_enough(
    ledger: Ledger, work: Work, nodes: list[str], pacer: Pacer
) -> dict[tuple[str, str], int]:
    """By node and card. It counts in parts of a request, since a request in percent differs by card."""
    asks = Counter(ask for pod in work.demands for ask in pod.shape.asks if ask.lasting)
    free, parts = {}, dict.fromkeys(asks, 0.0)
    async for name in pacer.over(nodes):
        if (node := ledger.nodes.get(name)) is None:
            continue
        tally = ledger.tally(name)
        for card in node.cards:
            for ask in asks:
                if part := _part(ask, card, tally.use(card)):
                    parts[ask] += part
                    free[name, card.id] = card.memory - tally.use(card).memory
    if not all(parts.values()):
        return {}
    needed = sum(count * ask.count / parts[ask] for ask, count in asks.items())
    return free if needed <= 1 + 1e-9 else {}


def _part(ask: Ask, card: Card, use: Use) -> float:
    """How many times the request would fit into what the card has free, as a fraction."""
    if card.resource != ask.resource or card.state != "ready" or use.slots >= card.slots:
        return 0
    if card.whole:
        return card.slots - use.slots
    if not 0 < ask.memory_on(card) <= card.memory:
        return 0
    by_memory = (card.memory - use.memory) / ask.memory_on(card)
    return max(min(by_memory, (card.cores - use.cores) / ask.cores) if ask.cores else by_memory, 0)


async def _fits_when_empty(ledger: Ledger, work: Work, nodes: list[str], pacer: Pacer) -> bool:
    """A pod that no empty node would take is too large, however the room lies."""
    pod = max(work.demands, key=lambda each: sum(ask.count for ask in each.shape.asks))
    largest = sorted(nodes, key=lambda name: -len(ledger.nodes[name].cards) if name in ledger.nodes else 0)
    for node in largest[:_EMPTIED]:
        await pacer.breathe()
        if Statement(ledger, [(owner, node) for owner in ledger.charges(node)]).fits_on(pod, node):
            return True
    return False
