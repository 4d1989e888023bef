"""Packs equal pods that each share several cards. Most fit if each takes the cards with most places left."""

from dataclasses import replace

from msgspec import structs

from extender.devices.asks import Ask
from extender.devices.cards import Card
from extender.devices.usage import Use
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.placement.probes import on_cards
from extender.placement.statement import Statement


def can_level(pod: PodRecord) -> bool:
    asks = pod.shape.asks
    return len(asks) == 1 and asks[0].count > 1 and asks[0].shareable and not pod.shape.selection.same_numa


def assign_level(statement: Statement, pod: PodRecord, node: str) -> PodRecord | Reason:
    """As `Statement.assign`, whatever the pod's card policy."""
    usual = statement.assign(pod, node)
    if not isinstance(usual, PodRecord) or not usual.cards:
        return usual
    if usual.cards[0][0].instance:
        return usual  # A container may repeat a MIG card, so there is nothing to level.
    [ask], allowed = pod.shape.asks, pod.shape.selection.use_ids
    one = structs.replace(pod, shape=replace(pod.shape, asks=(structs.replace(ask, count=1),)))
    used, chosen = statement.tally(node), list[str]()
    for card in sorted(
        statement.ledger.nodes[node].cards, key=lambda each: -_places(each, used.use(each), ask)
    ):
        wanted = len(chosen) < ask.count and (not allowed or card.id in allowed)
        if wanted and statement.fits_on(on_cards(one, [card.id]), node):
            chosen.append(card.id)
    level = statement.fits_on(on_cards(pod, chosen), node)
    return pod.placed(node, level.cards) if level else usual


def _places(card: Card, use: Use, ask: Ask) -> int:
    places = min(card.slots - use.slots, (card.memory - use.memory) // ask.memory_on(card))
    return min(places, (card.cores - use.cores) // ask.cores) if ask.cores else places
