"""Adds up what the teams of sharing pools hold, from the cards and charges of each node."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from extender.devices.asks import Ask
from extender.devices.cards import Card
from extender.devices.instances import least_placement
from extender.devices.usage import Use as CardUse
from extender.devices.usage import part_of
from extender.ledger.books import Books
from extender.ledger.nodes import NodeRecord
from extender.ledger.overlay import Overlay
from extender.ledger.records import PodRecord
from extender.ledger.shapes import Shape
from extender.ledger.tally import Charge, cards_held
from extender.model.lending import Measure, Meter, SharedPool, Use, added, is_model
from extender.model.quantity import UNIT
from extender.model.sharing import shared

_SHAPES_KEPT = 1024


class _Holding(NamedTuple):
    charge: Charge
    use: Use


class _Node(NamedTuple):
    record: NodeRecord
    # By the id of a card.
    kinds: dict[str, Card]
    # By owner, what need not be counted again while its charge stays.
    counted: dict[str, _Holding]


class Holdings:
    """It follows the books only once some pool shares."""

    def __init__(self, books: Books, narrow: Callable[[Shape], Shape]) -> None:
        """`narrow` ties a shape with claims to the devices that match."""
        # By namespace: its pools, and what it holds, with holds and terminating pods.
        self.pools_of: dict[str, list[SharedPool]] = {}
        self.used: dict[str, Use] = {}
        self._books = books
        self._narrow = narrow
        # By node, and then by the owner of a charge.
        self._held: dict[str, dict[str, _Holding]] = {}
        # One card stands for all that count alike, with the number of nodes that have such cards.
        self._kinds: Counter[Card] = Counter()
        self._nodes: dict[str, _Node] = {}
        # The kinds among the cards that a claim matches, until a node changes.
        self._by_ids: dict[frozenset[str], dict[Card, None]] = {}
        # Likewise, by shape and namespace. The shape is kept, so that no other takes its id.
        self._prices: dict[tuple[int, str], tuple[Shape, dict[Card, Use]]] = {}

    def kinds_on(self, node: str) -> set[Card]:
        return set(self._nodes[node].kinds.values()) if node in self._nodes else set()

    def set_pools(self, pools: Sequence[SharedPool]) -> None:
        before, self.pools_of = self.pools_of, {}
        self._prices.clear()
        for pool in pools:
            for namespace in pool.teams:
                self.pools_of.setdefault(namespace, []).append(pool)
        if self._books.touched is None:
            self._books.touched = set(self._books.accounts)
        elif changed := {
            namespace
            for namespace in before.keys() | self.pools_of.keys()
            if _counting(before, namespace) != _counting(self.pools_of, namespace)
        }:
            for name, account in self._books.accounts.items():
                if any(charge.pod.namespace in changed for charge in account.charges.values()):
                    self._books.touched.add(name)
            for node in self._nodes.values():
                node.counted.clear()

    def recount(self) -> set[str] | None:
        """Return the namespaces whose use may have changed, or None if no node has."""
        if not self._books.touched:
            return None
        changed = set()
        while self._books.touched:
            name = self._books.touched.pop()
            node = self._books.nodes.get(name)
            self._note_kinds(name, node)
            held = self._count(node, self._books.accounts[name].charges) if node else {}
            for namespace, shift in _shifts(self._held.pop(name, {}), held).items():
                changed.add(namespace)
                total = added(self.used.pop(namespace, {}), shift)
                if total := {meter: size for meter, size in total.items() if size}:
                    self.used[namespace] = total
            if held:
                self._held[name] = held
                self._nodes[name] = self._nodes[name]._replace(counted=dict(held))
        return changed

    def of(self, owner: str, node: str) -> Use:
        """What one charge counts for."""
        holding = self._held.get(node, {}).get(owner)
        return holding.use if holding else {}

    def shifts(self, overlay: Overlay) -> Mapping[str, Use]:
        """By namespace, how much more it holds in the overlay."""
        total: dict[str, dict[Meter, int]] = {}
        for shifts in overlay.summaries(self._shifts_on):
            for namespace, shift in shifts.items():
                own = total.setdefault(namespace, {})
                for meter, size in shift.items():
                    own[meter] = own.get(meter, 0) + size
        return total

    def prices(self, pod: PodRecord) -> dict[Card, Use]:
        """What the pod would count for, on each kind of card that it could get."""
        shape, key = pod.shape, (id(pod.shape), pod.namespace)
        if shape.claims:
            shape = self._narrow(shape)
            kinds = self._kinds_with(shape.selection.use_ids) if shape.asks_by_claim else self._kinds
            return self._prices_on(pod.namespace, shape, kinds)
        if key not in self._prices:
            if len(self._prices) >= _SHAPES_KEPT:
                self._prices.clear()
            self._prices[key] = shape, self._prices_on(pod.namespace, shape, self._kinds)
        return self._prices[key][1]

    def total_prices(self, pods: Iterable[PodRecord]) -> dict[Card, Use]:
        """What pods of one team would count for together."""
        alike: dict[int, list[PodRecord]] = {}
        for pod in pods:
            alike.setdefault(id(pod.shape), []).append(pod)
        total: dict[Card, Use] = {}
        for same in alike.values():
            for card, price in self.prices(same[0]).items():
                total[card] = added(total.get(card, {}), price, len(same))
        return total

    def lacks_size(self, namespace: str, card: Card) -> bool:
        """Whether a pool counts the memory of this card, which its node does not report."""
        return not card.memory and any(
            measure.unit == "memory" and _counts(pool, measure, card)
            for pool in self.pools_of[namespace]
            for measure in pool.measures.values()
        )

    def _prices_on(self, namespace: str, shape: Shape, kinds: Iterable[Card]) -> dict[Card, Use]:
        resources = {ask.resource for ask in shape.asks}
        own = {
            card: self._price(namespace, shape, card)
            for card in kinds
            if card.resource in resources and shape.selection.allows(card.model, card.mode)
        }
        if len(resources) == 1:
            return own
        # A pod that mixes vendors also takes at least the cheapest cards of each other vendor.
        by_price = sorted(own, key=lambda card: sum(own[card].values()), reverse=True)
        cheapest = {card.resource: own[card] for card in by_price}
        return {
            card: reduce(added, (each for name, each in cheapest.items() if name != card.resource), price)
            for card, price in own.items()
        }

    def _kinds_with(self, ids: frozenset[str]) -> dict[Card, None]:
        if ids not in self._by_ids:
            if len(self._by_ids) >= _SHAPES_KEPT:
                self._by_ids.clear()
            cards = (each for node in self._nodes.values() for each in node.kinds.items())
            self._by_ids[ids] = {kind: None for name, kind in cards if name in ids}
        return self._by_ids[ids]

    def _price(self, namespace: str, shape: Shape, card: Card) -> Use:
        """At the time when the pod has most."""
        running: dict[Meter, int] = {}
        peak: dict[Meter, int] = {}
        for ask in shape.asks:
            if ask.resource != card.resource:
                continue
            total = added(running, self._metered(namespace, card, _use_on(ask, card)), ask.count)
            peak = {meter: max(size, peak.get(meter, 0)) for meter, size in total.items()}
            # An init container's MIG instance stays until its pod ends.
            if ask.lasting or card.placements:
                running = total
        return peak

    def _shifts_on(self, node: NodeRecord, changes: Mapping[str, PodRecord | None]) -> dict[str, Use]:
        held = self._held.get(node.name, {})
        before = {owner: held[owner] for owner in changes.keys() & held.keys()}
        charges = {owner: self._books.quote(pod) for owner, pod in changes.items() if pod is not None}
        return _shifts(before, self._count(node, charges) if charges else {})

    def _count(self, node: NodeRecord, charges: Mapping[str, Charge]) -> dict[str, _Holding]:
        known = self._nodes[node.name].counted
        return {
            owner: holding
            if (holding := known.get(owner)) and holding.charge is charge
            else self._holding(node, charge)
            for owner, charge in charges.items()
            if charge.pod.shape.asks and charge.pod.namespace in self.pools_of
        }

    def _holding(self, node: NodeRecord, charge: Charge) -> _Holding:
        """Each is counted alone. While room is held beside its victims, counted cards would not go round."""
        kinds = self._nodes[node.name].kinds
        uses = Counter((kinds[card.id], use) for _, card, use in cards_held(node, {"": charge}))
        total: Use = {}
        for (card, use), times in uses.items():
            total = added(total, self._metered(charge.pod.namespace, card, use), times)
        return _Holding(charge, total)

    def _metered(self, namespace: str, card: Card, use: CardUse) -> Use:
        found = {}
        for pool in self.pools_of[namespace]:
            model = next((each for each in pool.teams[namespace].models if is_model(each, card.model)), "")
            for key, measure in pool.measures.items():
                if _counts(pool, measure, card) and (size := _size(measure, card, use)):
                    found[Meter(pool.name, key, model)] = size
        return found

    def _note_kinds(self, name: str, node: NodeRecord | None) -> None:
        known = self._nodes.get(name)
        if known is not None and known.record is node:
            return
        self._kinds -= Counter(self.kinds_on(name))
        self._nodes.pop(name, None)
        self._by_ids.clear()
        self._prices.clear()
        if node is not None:
            self._nodes[name] = _Node(node, {card.id: shared(_kind(card)) for card in node.cards}, {})
            self._kinds.update(self.kinds_on(name))


def _kind(card: Card) -> Card:
    sizes = card.memory, card.cores, card.slots
    return Card(
        "", card.resource, card.model, *sizes, mode=card.mode, whole=card.whole, placements=card.placements
    )


def _counting(pools_of: Mapping[str, list[SharedPool]], namespace: str) -> list[object]:
    """All that the sums of a namespace depend on."""
    pools = pools_of.get(namespace, ())
    return [(pool.name, pool.model, pool.measures, pool.teams[namespace].models) for pool in pools]


def _counts(pool: SharedPool, measure: Measure, card: Card) -> bool:
    of_resource = measure.resources is None or card.resource in measure.resources
    return of_resource and is_model(pool.model, card.model)


def _size(measure: Measure, card: Card, use: CardUse) -> int:
    if measure.unit == "memory":
        return use.memory * UNIT // measure.factor
    if measure.unit == "cores":
        return use.cores * UNIT // measure.factor
    if measure.unit == "instances":
        return use.slots * UNIT // card.slots
    return part_of(card, use) // measure.factor


def _use_on(ask: Ask, card: Card) -> CardUse:
    if card.whole:
        return CardUse(card.memory // card.slots, card.cores // card.slots, 1)
    # A share of a MIG card is rounded up to an instance.
    if each := least_placement(card, ask):
        return CardUse(each.memory, each.cores, 1, each.slices)
    return CardUse(ask.memory_on(card), ask.cores, 1)


def _shifts(before: Mapping[str, _Holding], after: Mapping[str, _Holding]) -> dict[str, Use]:
    shifts: dict[str, Use] = {}
    for holdings, others, sign in ((before, after, -1), (after, before, 1)):
        for owner, holding in holdings.items():
            if others.get(owner) is not holding:
                namespace = holding.charge.pod.namespace
                shifts[namespace] = added(shifts.get(namespace, {}), holding.use, sign)
    return shifts
