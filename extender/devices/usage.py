"""What a bound or held pod uses of each card that a plugin shares."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from extender.devices.asks import Ask
from extender.devices.cards import ALL_CORES, AnyShare, Assignment, Card
from extender.model.quantity import UNIT


class Use(NamedTuple):
    memory: int = 0
    cores: int = 0
    slots: int = 0
    # What nobody else may have: 1 for a whole card, and of a MIG card a bit for each slice.
    exclusive: int = 0


UNUSED = Use()

# Whether a container keeps running, and its use of each card.
_Container = tuple[bool, list[tuple[str, Use]]]


def part_of(card: Card, use: Use) -> int:
    """The larger of its parts of the memory and the cores, where `UNIT` is the whole card."""
    if card.whole:
        part = use.slots * UNIT // card.slots
        # A static MIG instance is listed as a card of its own, with its part of the real card's cores.
        return part * card.cores // ALL_CORES if card.cores and "mig" in card.model.lower() else part
    if card.placements and use.exclusive:
        # The cores of instances are rounded up, so those of one card add up to more than it has.
        slices = reduce(or_, (each.slices for each in card.placements))
        return (use.exclusive & slices).bit_count() * UNIT // slices.bit_count()
    sizes = (use.memory, card.memory), (use.cores, card.cores)
    return min(max((taken * UNIT // size for taken, size in sizes if size), default=UNIT), UNIT)


def shared_use(
    asks: Sequence[Ask], assignment: Assignment, inits_done: bool, cards: Mapping[str, Card]
) -> dict[str, Use]:
    """Never less than the spec asks. A container whose cards are not known is charged on all of them.

    A share of a card that the node no longer lists costs nothing until that card is back.
    """
    # Nearly every pod has one share of one card, and a start reads them all.
    if len(asks) == len(assignment) == 1 and asks[0].count == len(assignment[0]) == 1 and asks[0].lasting:
        return dict(_on_cards(asks[0], assignment[0], cards))
    paired = _pair(asks, assignment)
    if paired is None:
        return _unpaired_use(asks, assignment, inits_done, cards)
    containers = [
        (ask.lasting, _on_cards(ask, shares, cards) if shares else _everywhere(ask, cards))
        for ask, shares in paired
    ]
    return _peak(containers, inits_done)


def claimed_use(assignment: Assignment, cards: Iterable[Card]) -> dict[str, Use]:
    """A claim has just what its allocation says, for as long as it is allocated."""
    listed = {card.id: card for card in cards}
    uses: dict[str, Use] = {}
    for share in (share for shares in assignment for share in shares):
        if (card := listed.get(share.card)) is None:
            continue
        if card.whole or card.placements:
            uses[card.id] = Use(card.memory, card.cores, card.slots)
        elif card.dra:
            uses[card.id] = _sum(uses.get(card.id, UNUSED), Use(share.memory, share.cores, 1))
        else:
            uses[card.id] = _sum(uses.get(card.id, UNUSED), _use(card, share.memory, share.cores))
    return uses


def _pair(asks: Sequence[Ask], assignment: Assignment) -> list[tuple[Ask, tuple[AnyShare, ...]]] | None:
    """Match segments to containers. HAMi up to 2.8 wrote none for init containers."""
    skipped = len(asks) - len(assignment)
    if skipped < 0 or any(ask.role == "app" for ask in asks[:skipped]):
        return None
    paired = list(zip(asks, ((),) * skipped + assignment, strict=True))
    sound = all(ask.count == len(shares) == len({s.card for s in shares}) for ask, shares in paired[skipped:])
    return paired if sound else None


def _unpaired_use(
    asks: Sequence[Ask], assignment: Assignment, inits_done: bool, cards: Mapping[str, Card]
) -> dict[str, Use]:
    """Count all that is written, and unless that covers the spec, the spec on every card as well."""
    listed = [(cards[share.card], share) for shares in assignment for share in shares if share.card in cards]
    uses = [(card.id, _use(card, share.memory or card.memory, share.cores)) for card, share in listed]
    written = _peak([(True, uses)], inits_done)
    wanted = sum(ask.count * max((ask.memory_on(card) for card, _ in listed), default=1) for ask in asks)
    if (
        len(listed) >= sum(ask.count for ask in asks)
        and sum(use.memory for use in written.values()) >= wanted
        and sum(use.cores for use in written.values()) >= sum(ask.count * ask.cores for ask in asks)
    ):
        return written
    possible = _peak([(ask.lasting, _everywhere(ask, cards)) for ask in asks], inits_done)
    return {card: _larger(written.get(card, UNUSED), possible.get(card, UNUSED)) for card in cards}


def _on_cards(ask: Ask, shares: Iterable[AnyShare], cards: Mapping[str, Card]) -> list[tuple[str, Use]]:
    # To the plugin, 0 MiB means no limit.
    return [
        (
            card.id,
            _use(
                card,
                max(each.memory or card.memory, ask.memory_on(card)),
                max(each.cores, ask.cores, card.least_cores),
            ),
        )
        for each in shares
        if (card := cards.get(each.card))
    ]


def _everywhere(ask: Ask, cards: Mapping[str, Card]) -> list[tuple[str, Use]]:
    return [
        (card.id, _use(card, min(ask.memory_on(card), card.memory), ask.cores)) for card in cards.values()
    ]


def _use(card: Card, memory: int, cores: int) -> Use:
    return Use(memory, cores, 1, card.cores == ALL_CORES and cores >= ALL_CORES)


def _peak(containers: list[_Container], inits_done: bool) -> dict[str, Use]:
    """Containers that keep running add up; an init container adds only to the sidecars before it."""
    running: dict[str, Use] = {}
    peak: dict[str, Use] = {}
    for lasting, uses in containers:
        if inits_done and not lasting:
            continue
        for card, use in uses:
            total = _sum(running[card], use) if card in running else use
            if lasting:
                running[card] = total
            peak[card] = _larger(peak[card], total) if card in peak else total
    return peak


def _sum(a: Use, b: Use) -> Use:
    return Use(a.memory + b.memory, a.cores + b.cores, a.slots + b.slots, a.exclusive or b.exclusive)


def _larger(a: Use, b: Use) -> Use:
    return Use(
        max(a.memory, b.memory), max(a.cores, b.cores), max(a.slots, b.slots), a.exclusive or b.exclusive
    )
