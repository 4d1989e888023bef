"""Which pods must leave one node for another to fit there."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.ledger.tally import card_users
from extender.placement.probes import on_cards
from extender.placement.reservations import Reservations
from extender.placement.slots import Reservation
from extender.placement.statement import Statement


class Victim(NamedTuple):
    pod: PodRecord
    # MiB, over all of its cards.
    memory: int = 0
    cards: frozenset[str] = frozenset()


Cost = tuple[float, ...]


def cost(victims: Sequence[Victim]) -> Cost:
    """First the most important victim, then how many there are, their priorities, and their GPU memory."""
    priorities = [each.pod.priority for each in victims]
    return (
        max(priorities, default=float("-inf")),
        len(victims),
        sum(priorities),
        sum(each.memory for each in victims),
    )


def bound_pods(ledger: Ledger, node: str) -> list[Victim]:
    """Holds are left out: there is nothing to evict."""
    if node not in ledger.nodes:
        return []
    charges = ledger.charges(node)
    found = {owner: Victim(each.pod) for owner, each in charges.items() if ledger.holds.get(owner) is None}
    for owner, card, use in card_users(ledger.nodes[node], charges):
        if was := found.get(owner):
            found[owner] = Victim(was.pod, was.memory + use.memory, was.cards | {card})
    return list(found.values())


def placed_without(ledger: Ledger, pod: PodRecord, node: str, gone: Iterable[str]) -> PodRecord | None:
    """The pod as it would be placed on the node once the owners in `gone` have left."""
    return Statement(ledger, [(owner, node) for owner in gone]).fits_on(pod, node)


def reserve_after(keeper: Reservations, pod: PodRecord, node: str, gone: Iterable[str]) -> Reservation | None:
    """Keep for a waiting pod the room that those pods will leave, unless it has a hold already."""
    ledger = keeper.ledger
    if pod.uid not in ledger.pending or ledger.holds.get(pod.uid):
        return None
    statement = Statement(ledger, [(owner, ledger.charged_on(owner) or node) for owner in gone])
    if (placed := statement.fits_on(pod, node)) is None:
        return None
    statement.place(pod.uid, placed)
    return keeper.commit(statement)


async def cheapest_victims(
    ledger: Ledger,
    pod: PodRecord,
    node: str,
    candidates: Sequence[Victim],
    gone: Sequence[str],
    pacer: Pacer,
    allowed: Callable[[Sequence[Victim]], bool] = lambda victims: True,
    price: Callable[[Sequence[Victim]], Cost] = cost,
    within: Statement | None = None,
) -> list[Victim] | None:
    """Return victims of which none could be spared, or None. Those in `gone` leave anyway.

    Finding the very cheapest set is a knapsack problem. This tries each card with a few orders of sparing.
    `within` is a plan to build on, which is left as it was.
    """
    statement = Statement(ledger) if within is None else within

    async def fits(asker: PodRecord, victims: Iterable[Victim]) -> bool:
        await pacer.breathe()
        checkpoint = statement.checkpoint()
        for owner in [*gone, *(each.pod.uid for each in victims)]:
            statement.evict(owner, node)
        placed = statement.fits_on(asker, node)
        statement.rollback(checkpoint)
        return placed is not None

    if not await fits(pod, candidates):
        return None
    if await fits(pod, ()):
        return []
    found = []
    for asker, card in _pinned(ledger, pod, node):
        near = [each for each in candidates if (card in each.cards if card else each.cards)]
        if not await fits(asker, near):
            near = list(candidates)
            if not await fits(asker, near):
                continue
        for order in _orders(near, allowed):
            victims = order
            for each in order:
                others = [other for other in victims if other is not each]
                if await fits(asker, others):
                    victims = others
            if allowed(victims):
                found.append(victims)
    return min(found, key=price, default=None)


def _pinned(ledger: Ledger, pod: PodRecord, node: str) -> Iterator[tuple[PodRecord, str]]:
    """Yield the pod tied to each card in turn if one card will do, and otherwise as it is."""
    shape = pod.shape
    cards = ledger.nodes[node].cards if node in ledger.nodes else ()
    if sum(ask.count for ask in shape.asks) != 1 or any(card.whole for card in cards):
        yield pod, ""
        return
    for card in cards:
        if not shape.selection.use_ids or card.id in shape.selection.use_ids:
            yield on_cards(pod, [card.id]), card.id


def _orders(victims: list[Victim], allowed: Callable[[Sequence[Victim]], bool]) -> list[list[Victim]]:
    """Whoever comes first is spared first. Among equals that is the oldest, which has most work to lose."""
    crowds: dict[str, int] = {}
    for each in victims:
        for card in each.cards:
            crowds[card] = crowds.get(card, 0) + 1
    sizes: tuple[Callable[[Victim], int], ...] = (
        lambda each: each.memory,
        lambda each: -each.memory,
        lambda each: -max((crowds[card] for card in each.cards), default=0),
    )
    orders: list[list[Victim]] = []
    for size in sizes:
        order = sorted(victims, key=lambda each: (-each.pod.priority, size(each), each.pod.created))
        # Those that may not go on top of the cheaper ones get a turn at the front.
        within: list[Victim] = []
        for each in reversed(order):
            if allowed([*within, each]):
                within.insert(0, each)
        for candidate in (order, [each for each in order if each not in within] + within):
            if candidate not in orders:
                orders.append(candidate)
    return orders
