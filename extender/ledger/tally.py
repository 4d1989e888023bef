"""Adds up one node's charges."""

from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from extender.devices.asks import peak_count, split
from extender.devices.cards import Card
from extender.devices.instances import use_with_instances
from extender.devices.sources import NVIDIA_METER, Sources
from extender.devices.static_mig import is_instance
from extender.devices.usage import UNUSED, Use, claimed_use, shared_use
from extender.ledger.nodes import NodeRecord
from extender.ledger.records import PodRecord
from extender.model.quantity import MIB
from extender.model.requests import HostPort


class GpuTotal(NamedTuple):
    memory: int = 0
    cores: int = 0


NO_GPU = GpuTotal()
# Not `shared`, which cannot tell a Use from any other four numbers.
_kept_once = lru_cache(maxsize=4096)(Use)
_total_once = lru_cache(maxsize=4096)(GpuTotal)


class Charge(Struct, frozen=True, gc=False):
    pod: PodRecord
    # Its use of the node's shared cards, worked out once.
    uses: tuple[tuple[str, Use], ...] = ()


class Tally(NamedTuple):
    requested: dict[str, int]
    ports: tuple[HostPort, ...]
    # By card id.
    cards: dict[str, Use]
    # What counts against each namespace's GPU quotas, by the keys that `metered` makes.
    namespaces: dict[str, GpuTotal]

    def use(self, card: Card) -> Use:
        return self.cards.get(card.id, UNUSED)


def metered(namespace: str, meter: str) -> str:
    return f"{namespace}/{meter}" if meter else namespace


def charge_for(pod: PodRecord, node: NodeRecord | None) -> Charge:
    if node is None or not pod.shape.asks:
        return Charge(pod)
    if node.has_by_claim(pod):
        return Charge(pod, tuple(claimed_use(pod.cards, node.cards).items()))
    uses: dict[str, Use] = {}
    for resource, asks, assignment in split(pod.shape.asks, pod.cards):
        if cards := {
            card.id: card for card in node.cards if card.resource == resource and card.shared_by_plugin
        }:
            use = use_with_instances if any(card.placements for card in cards.values()) else shared_use
            uses |= use(asks, assignment, pod.state.inits_done, cards)
    return Charge(pod, tuple([(card, _kept_once(*use)) for card, use in uses.items()]))


def left_to_plugin(node: NodeRecord, charges: Mapping[str, Charge]) -> set[str]:
    """The resources whose users on the node all let its plugin pick, so that cards can only be counted."""
    if not (optional := {card.resource for card in node.cards if card.choice_optional}):
        return optional
    used, chosen = set[str](), set[str]()
    for charge in charges.values():
        for resource, _, given in split(charge.pod.shape.asks, charge.pod.cards):
            (chosen if given else used).add(resource)
    return (optional & used) - chosen


def card_users(node: NodeRecord, charges: Mapping[str, Charge]) -> Iterator[tuple[str, str, Use]]:
    """Yield the owner, the card's id and the use, for each use of each card."""
    dealt: set[str] = set()
    for resource in left_to_plugin(node, charges):
        cards = [card for card in node.cards if card.resource == resource]
        dealt.update(card.id for card in cards)
        unused = iter(cards)
        for owner in sorted(charges):
            for each in islice(unused, peak_count(charges[owner].pod.shape.asks, resource)):
                yield owner, each.id, Use(each.memory, each.cores, 1, True)
    for owner, charge in charges.items():
        for card, use in charge.uses:
            if card not in dealt:
                yield owner, card, use
    for resource in {card.resource: None for card in node.cards if card.whole and not card.dra}:
        cards = [card for card in node.cards if card.resource == resource and not card.dra]
        yield from _whole_card_users(cards, charges)


def cards_held(node: NodeRecord, charges: Mapping[str, Charge]) -> Iterator[tuple[str, Card, Use]]:
    """As `card_users`, but a pod that is charged on every card has only as many as it asked for."""
    cards = {card.id: card for card in node.cards}
    uses: dict[tuple[str, str], list[tuple[Use, str]]] = {}
    for owner, card, use in card_users(node, charges):
        uses.setdefault((owner, cards[card].resource), []).append((use, card))
    for (owner, resource), found in uses.items():
        for use, card in sorted(found, reverse=True)[
            : peak_count(charges[owner].pod.shape.asks, resource) or None
        ]:
            yield owner, cards[card], use


def tally(node: NodeRecord, charges: Mapping[str, Charge], sources: Sources) -> Tally:
    meter_of, nvidia = sources.meter_of, sources.nvidia_resources
    if instances := tuple(filter(is_instance, node.allocatable)):
        nvidia += instances
        meter_of = meter_of | dict.fromkeys(nvidia, NVIDIA_METER)
    requested: dict[str, int] = {}
    ports: list[HostPort] = []
    for charge in charges.values():
        shape = charge.pod.shape
        ports += shape.ports
        for resource, amount in shape.requests.items():
            requested[resource] = requested.get(resource, 0) + amount
    cards: dict[str, Use] = {}
    # By meter, and then by owner.
    by_meter: dict[str, dict[str, list[Use]]] = {}
    under_quota = {
        card.id: by_meter.setdefault(meter_of[card.resource], {})
        for card in node.cards
        if card.resource in meter_of
    }
    for owner, card, use in card_users(node, charges):
        if was := cards.get(card):
            cards[card] = _kept_once(was[0] + use[0], was[1] + use[1], was[2] + use[2], was[3] | use[3])
        else:
            cards[card] = use
        if card in under_quota:
            under_quota[card].setdefault(owner, []).append(use)
    namespaces: dict[str, GpuTotal] = {}
    for meter, by_owner in by_meter.items():
        resources = (meter,) if meter else nvidia
        for owner, uses in by_owner.items():
            pod = charges[owner].pod
            key = metered(pod.namespace, meter) if meter else pod.namespace
            memory, cores = namespaces.get(key, NO_GPU)
            for use in uses if len(uses) == 1 else _really_held(pod, uses, resources):
                # Of a card of unknown size, a pod has at least what it says that it needs.
                memory, cores = memory + (use[0] or _least_named(pod, resources)), cores + use[1]
            namespaces[key] = _total_once(memory, cores)
    if node.unified and (on_host := _memory_on_host(node, charges)):
        requested["memory"] = requested.get("memory", 0) + on_host
    return Tally(requested, tuple(sorted(ports)), cards, namespaces)


def _really_held(pod: PodRecord, uses: list[Use], resources: Collection[str]) -> list[Use]:
    """A pod that is charged on every card still has only as many as it asked for."""
    return sorted(uses, reverse=True)[: sum(ask.count for ask in pod.shape.asks if ask.resource in resources)]


def _least_named(pod: PodRecord, resources: Collection[str]) -> int:
    return min((ask.minimum for ask in pod.shape.asks if ask.resource in resources), default=0)


def _whole_card_users(cards: list[Card], charges: Mapping[str, Charge]) -> Iterator[tuple[str, str, Use]]:
    """Nobody knows which card the plugin gave whom, so deal the slots out in a fixed order."""
    resource = cards[0].resource
    claimed = {card for charge in charges.values() for card, _ in charge.uses}
    free = [card for card in cards if card.id not in claimed]
    slots = (card for turn in range(cards[0].slots) for card in free if turn < card.slots)
    for owner in sorted(owner for owner, charge in charges.items() if charge.pod.shape.asks):
        pod = charges[owner].pod
        if pod.shape.asks_by_claim:
            continue
        parts = split(pod.shape.asks, pod.cards) if pod.cards else ()
        if any(name == resource and given for name, _, given in parts):
            # It has shares, so the node has lost its registration, and counts each card many times over.
            yield from ((owner, card.id, Use(card.memory, card.cores, card.slots)) for card in cards)
            continue
        for card in islice(slots, peak_count(pod.shape.asks, resource)):
            yield owner, card.id, Use(card.memory // card.slots, card.cores // card.slots, 1)


def _memory_on_host(node: NodeRecord, charges: Mapping[str, Charge]) -> int:
    counted = {card.resource for card in node.cards if card.whole}
    shared = {card.resource for card in node.cards if not card.whole}
    total = 0
    for charge in charges.values():
        pod, uses = charge.pod, charge.uses
        total += sum(use.memory for use in _really_held(pod, [use for _, use in uses], shared))
        total += sum(ask.minimum * ask.count for ask in pod.shape.asks if ask.resource in counted)
    return total * MIB
