"""The numbers behind a reason: what the pod needs, and what the nearest nodes have."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from heapq import nlargest
from typing import NamedTuple

from msgspec import Struct, structs

from extender.cluster.pacing import Pacer
from extender.devices.asks import Ask
from extender.devices.cards import Card
from extender.devices.instances import most_free, places_left
from extender.devices.selection import Selection
from extender.devices.usage import Use
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.ledger.tally import GpuTotal, card_users
from extender.model.quantity import MIB, spell_count
from extender.model.requests import is_extended
from extender.model.visibility import Sees
from extender.model.wording import counted
from extender.placement.probes import without_quota
from extender.placement.statement import Statement

_NEAREST = 3
_NAMED = 3


class Shortfall(Struct, frozen=True, rename="camel"):
    node: str
    reason: str
    message: str
    # Quantities. A card's memory is in MiB, with no suffix.
    needed: str
    available: str
    card: str = ""
    # As namespace/name, without those that the caller may not see.
    held_by: tuple[str, ...] = ()


class _Reading(NamedTuple):
    available: int
    needed: int
    node: str
    card: str = ""
    # How many such cards are needed.
    cards: int = 1


def name_pods(pods: Sequence[PodRecord], sees: Sees) -> str:
    visible = [pod.full_name for pod in pods if sees(pod.namespace)]
    names, hidden = visible[:_NAMED], len(pods) - len(visible)
    if len(visible) > _NAMED:
        names.append(f"{len(pods) - _NAMED} more")
    elif hidden:
        names.append("a pod in another namespace" if hidden == 1 else f"{hidden} pods in other namespaces")
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def holders(statement: Statement, node: str, card: str) -> list[PodRecord]:
    """The largest first."""
    charges = statement.charges(node)
    users = [
        (-use.memory, owner)
        for owner, at, use in card_users(statement.ledger.nodes[node], charges)
        if at == card
    ]
    return [charges[owner].pod for owner in dict.fromkeys(owner for _, owner in sorted(users))]


def _size(card: Card, ask: Ask) -> tuple[int, int, str]:
    if card.placements and ask.minimum <= card.memory:
        return card.container_limit, ask.memory_on(card), card.id
    return card.memory, ask.minimum, card.id


def _instance_reading(node: str, asks: Sequence[Ask], uses: list[tuple[Card, Use]]) -> _Reading | None:
    """The largest free placement if that is too small, and else how many the largest instance could have."""
    if not uses:
        return None
    ask = max(asks, key=lambda each: (each.percent, each.memory))
    card, use = max(uses, key=lambda each: most_free(*each))
    need = min(ask.memory_on(card), card.container_limit)
    if most_free(card, use) < need:
        return _Reading(most_free(card, use), need, node, card.id)
    places = sum(places_left(card, use, need) for card, use in uses)
    wanted = sum(each.count for each in asks)
    # Smaller instances may be what has no room, and then this count says nothing.
    return _Reading(places, wanted, node) if places < wanted else None


class Shortfalls:
    """`statement` leaves out the pod's own hold."""

    def __init__(self, statement: Statement, pod: PodRecord, sees: Sees, pacer: Pacer) -> None:
        self._ledger = statement.ledger
        self._pod = pod
        self._statement = statement
        self._sees = sees
        self._pacer = pacer
        # With the cards that its claims match, and their sizes as the devices round them.
        self._shape = self._ledger.dra.narrowed(pod.shape).shape
        self._selection = cache(self._shape.selection.of)
        self._allows = cache(Selection.allows)

    def near(self, reason: Reason, nodes: Sequence[str]) -> Sequence[str]:
        """CPU and memory are checked before cards, but a node with no card for the pod is no near miss."""
        if not (self._pod.shape.asks and reason.resource) or is_extended(reason.resource):
            return nodes
        return [node for node in nodes if node not in self._without_card]

    @cached_property
    def _without_card(self) -> Container[str]:
        shape = self._pod.shape
        requests = {name: size for name, size in shape.requests.items() if is_extended(name)}
        probe = structs.replace(without_quota(self._pod), shape=replace(shape, requests=requests))
        return self._statement.scan(probe).failed()

    async def nearest(self, reason: Reason, nodes: Sequence[str]) -> list[Shortfall]:
        """Empty for a reason that has no numbers."""
        if reason.name == "ResourceQuotaNotFit":
            return list(self._over_quota(reason, nodes[0]))
        readings = []
        for node in nodes:
            await self._pacer.breathe()
            if node in self._ledger.nodes:
                reading = self._read(reason, node)
                if reading is None:
                    return []
                readings.append(reading)
        best = nlargest(_NEAREST, readings, key=lambda each: each.available - each.needed)
        return [
            self._worded(reason, each, first=each is best[0])
            for each in best
            if each.node in self._ledger.nodes
        ]

    def _read(self, reason: Reason, name: str) -> _Reading | None:
        node, tally = self._ledger.nodes[name], self._statement.tally(name)
        if reason.resource:
            used = tally.requested.get(reason.resource, 0) if reason.resolvable else 0
            free = max(node.allocatable.get(reason.resource, 0) - used, 0)
            return _Reading(free, self._pod.shape.requests[reason.resource], name)
        if not (reason.about_cards and self._pod.shape.asks):
            return None
        asks = self._failing_asks(reason, name)
        ask = max(asks, key=lambda a: (a.percent, a.memory, a.count, a.cores))
        cards = [card for card in node.cards if self._may_use(card, ask)]
        if not cards:
            return None
        if reason.name == "UnifiedMemoryInsufficient":
            free = max(node.allocatable.get("memory", 0) - tally.requested.get("memory", 0), 0)
            share = ask.minimum if cards[0].whole else ask.memory_on(cards[0])
            return _Reading(free, self._pod.shape.requests.get("memory", 0) + ask.count * share * MIB, name)
        uses = [(card, tally.use(card)) for card in cards]
        if reason.name == "CardsInsufficientForPod":
            free = sum(max(card.memory - use.memory, 0) for card, use in uses)
            return _Reading(free, sum(a.count * a.memory_on(cards[0]) for a in asks if a.lasting), name)
        if reason.name == "CardTooSmall":
            rows = [_size(card, ask) for card in cards]
        elif reason.name == "CardMigTopologyInfeasible":
            return _instance_reading(name, asks, [(card, use) for card, use in uses if card.placements])
        elif reason.name == "MpsReplicaTooSmall" and ask.minimum > cards[0].container_limit:
            rows = [(card.container_limit, ask.minimum, card.id) for card in cards]
        elif reason.name in ("CardInsufficientMemory", "NumaNotFit"):
            rows = [(c.memory - use.memory, ask.memory_on(c), c.id) for c, use in uses if use.slots < c.slots]
        elif reason.name == "CardInsufficientCore":
            rows = [
                (0 if use.exclusive else card.cores - use.cores, max(ask.cores, 1), card.id)
                for card, use in uses
                if card.memory - use.memory >= ask.memory_on(card)
            ]
        elif reason.name == "CardTimeSlicingExhausted":
            rows = [(card.slots - use.slots, 1, card.id) for card, use in uses]
        elif reason.name == "ExclusiveDeviceAllocateConflict":
            rows = [(-use.slots, 0, card.id) for card, use in uses]
        else:
            return None
        if not rows:
            return _Reading(0, 1, name, cards=ask.count)
        rows.sort(key=lambda row: (row[0] - row[1], *row[1:]), reverse=True)
        # With several cards to find, the last of them is the one that falls short.
        available, needed, card = rows[: ask.count][-1]
        return _Reading(available, needed, name, card, ask.count)

    def _failing_asks(self, reason: Reason, node: str) -> Sequence[Ask]:
        """Of a pod that mixes vendors, the asks for the one whose cards give that reason by themselves."""
        shape = self._pod.shape
        resources = dict.fromkeys(ask.resource for ask in shape.asks)
        if len(resources) > 1:
            for resource in resources:
                own = tuple(ask for ask in shape.asks if ask.resource == resource)
                alone = structs.replace(self._pod, shape=replace(shape, asks=own))
                if self._statement.assign(alone, node) == reason:
                    return own
        return self._shape.asks

    def _may_use(self, card: Card, ask: Ask) -> bool:
        selection = self._selection(ask.resource)
        if card.resource != ask.resource or card.state != "ready" or card.id in selection.avoid_ids:
            return False
        return (not selection.use_ids or card.id in selection.use_ids) and self._allows(
            selection, card.model, card.mode
        )

    def _worded(self, reason: Reason, reading: _Reading, first: bool) -> Shortfall:
        available, needed, node, card, count = reading
        cards = "one card" if count == 1 else f"each of {count} cards"
        have, need = str(max(available, 0)), str(needed)
        found = "the most free is" if first else "free is"
        if reason.resource or reason.name == "UnifiedMemoryInsufficient":
            resource = reason.resource or "memory"
            have, need = spell_count(resource, available), spell_count(resource, needed)
            wants = f"needs {need} of {reason.resource or 'host memory, with its GPU share'}"
            if reason.resource and not reason.resolvable:
                found = "the most that a node has is" if first else "allocatable is"
        elif reason.name == "CardTooSmall":
            wants, found = f"needs {need} MiB on {cards}", "the largest has" if first else "size is"
        elif reason.name == "MpsReplicaTooSmall":
            wants, found = f"needs {need} MiB on {cards}", "MPS caps a replica at"
        elif reason.name == "CardInsufficientCore":
            wants = f"needs {counted(needed, 'free core')} on {cards}"
        elif reason.name == "CardTimeSlicingExhausted":
            wants = f"needs a free slot on {cards}"
        elif reason.name == "ExclusiveDeviceAllocateConflict":
            have, wants, found = str(-available), f"needs {cards} to itself", "containers in the way:"
        elif reason.name == "CardInsufficientMemory":
            wants = f"needs {need} MiB on {cards}"
        elif reason.name == "CardMigTopologyInfeasible" and card:
            wants, found = f"needs a MIG instance of {need} MiB", "the largest free placement has"
        elif reason.name == "CardMigTopologyInfeasible":
            wants, found = f"needs {counted(needed, 'MIG instance')}", "the free placements that fit are"
        elif reason.name == "NumaNotFit":
            wants = f"needs {need} MiB on {cards} of one NUMA node"
        else:
            wants, found = f"its containers need {need} MiB in all", "free over all cards is"
        too_small = reason.name in ("CardTooSmall", "MpsReplicaTooSmall")
        users = holders(self._statement, node, card) if card and not too_small else []
        message = f"{wants}; {found} {have} on {node}{f'/{card}' if card else ''}"
        if users:
            message += f", held by {name_pods(users, self._sees)}"
        visible = tuple(pod.full_name for pod in users if self._sees(pod.namespace))
        return Shortfall(node, reason.name, message, need, have, card, visible)

    def _over_quota(self, reason: Reason, node: str) -> Iterator[Shortfall]:
        pod = self._pod
        needs = quota_needed(self._statement, pod, node)
        if needs is None:
            return
        for meter, limit in self._ledger.limits_on(pod).items():
            used = self._statement.gpu_used(pod.namespace, meter)
            for need, most, taken, unit in zip(needs[meter], limit, used, ("MiB", "GPU cores"), strict=True):
                if most is not None and need > most - taken:
                    left = max(most - taken, 0)
                    quota = f"the quota of namespace {pod.namespace}"
                    message = f"needs {need} {unit}; {quota} has {left} of {most} left"
                    yield Shortfall(node, reason.name, message, str(need), str(left))


def quota_needed(statement: Statement, pod: PodRecord, node: str) -> dict[str, GpuTotal] | None:
    """Return by meter what the pod would use on the node, or None if it would not fit anyway."""
    if (placed := statement.fits_on(without_quota(pod), node)) is None:
        return None
    checkpoint = statement.checkpoint()
    statement.place(pod.uid, placed)
    needed = {meter: statement.gpu_used(placed.namespace, meter) for meter in statement.ledger.limits_on(pod)}
    statement.rollback(checkpoint)
    return needed
