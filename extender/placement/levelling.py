"""Packs equal pods that each share several cards. Most fit if each takes the cards with most places left."""

from dataclasses import replace

from msgspec import structs

from extender.devices.asks import Ask
from extender.devices.cards import Card
from extender.devices.instances import places_left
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
    if any(share.instance for shares in usual.cards for share in shares):
        return _sparing_slices(statement, pod, usual)
    if not can_level(pod):
        return usual
    [ask], allowed = pod.shape.asks, pod.shape.selection.use_ids
    one = structs.replace(pod, shape=replace(pod.shape, asks=(structs.replace(ask, count=1),)))
    used, chosen = statement.tally(node), list[str]()
    cards = statement.ledger.nodes[node].cards
    for card in sorted(cards, key=lambda each: -_places(each, used.use(each), ask)):
        wanted = len(chosen) < ask.count and (not allowed or card.id in allowed)
        if wanted and statement.fits_on(on_cards(one, [card.id]), node):
            chosen.append(card.id)
    level = statement.fits_on(on_cards(pod, chosen), node)
    return pod.placed(node, level.cards) if level else usual


def _sparing_slices(statement: Statement, pod: PodRecord, usual: PodRecord) -> PodRecord:
    """Put a single MIG instance where it costs the fewest places for the smallest ones."""
    if sum(ask.count for ask in pod.shape.asks) != 1:
        return usual
    used, allowed = statement.tally(usual.node), pod.shape.selection.use_ids
    choices = []
    for card in statement.ledger.nodes[usual.node].cards:
        if not card.placements or (allowed and card.id not in allowed):
            continue
        if placed := statement.fits_on(on_cards(pod, [card.id]), usual.node):
            [slices] = [each.slices for each in card.placements if each.name == placed.cards[0][0].instance]
            use = used.use(card)
            left = places_left(card, use._replace(exclusive=use.exclusive | slices), 0)
            choices.append((places_left(card, use, 0) - left, left, placed.cards))
    return pod.placed(usual.node, min(choices)[2]) if choices else usual


def _places(card: Card, use: Use, ask: Ask) -> int:
    places = min(card.slots - use.slots, (card.memory - use.memory) // ask.memory_on(card))
    return min(places, (card.cores - use.cores) // ask.cores) if ask.cores else places
