"""Chooses cards where room is not all that counts: a vendor has rules of its own, or a pod mixes vendors.

The kernel still judges every choice. This only decides which cards to put to it, one container at a time.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from msgspec import structs

from _fastfit import fit
from _fastfit.codes import Code
from extender.devices.asks import Ask
from extender.devices.cards import AnyShare, Assignment, share_of
from extender.devices.usage import shared_use
from extender.devices.vendors.plain import PlainVendor, VendorCard
from extender.ledger.ledger import Ledger
from extender.ledger.overlay import Overlay
from extender.ledger.queries import build_query
from extender.ledger.quotas import NO_LIMIT, GpuLimit
from extender.ledger.records import PodRecord
from extender.ledger.shapes import Shape
from extender.ledger.tally import GpuTotal, left_to_plugin

Chosen = dict[Ask, tuple[AnyShare, ...]]

_KINDS_KEPT = 64
# Calls to the kernel for one pod on one node.
_MOST_TRIES = 500
_EARLIER = "earlier containers"


class Arranger:
    """Valid until the next await. `overlay` leaves out the pod's own charge."""

    def __init__(
        self,
        ledger: Ledger,
        pod: PodRecord,
        shape: Shape,
        overlay: Overlay,
        rooms: Mapping[str, GpuLimit],
        barred: frozenset[str],
    ) -> None:
        self._ledger = ledger
        self._pod = pod
        self._shape = shape
        self._overlay = overlay
        self._rooms = rooms
        # The models of card that the pod's team may have no more of.
        self._barred = barred
        self._tries_left = 0
        self._obstacle: int = Code.VENDOR_RULE
        self._asks: dict[str, list[Ask]] = {}
        for ask in shape.asks:
            self._asks.setdefault(ask.resource, []).append(ask)

    @property
    def may_refuse(self) -> bool:
        """Whether a node that has room for the pod may still not do."""
        shape = self._shape
        ruled = any(each.restricts(self._asks.get(each.resource, ())) for each in shape.vendors)
        return ruled or bool(shape.selection.parts) or len(self._rooms) > 1

    def refusals(self, nodes: Iterable[str]) -> dict[str, int]:
        """The verdict on each of these nodes that will not do.

        What is left of a quota changes with every pod, so verdicts are remembered without it, until the node
        changes. Only where the remembered cards would exceed the quota is the node judged again.
        """
        ledger, shape, kept = self._ledger, self._shape, self._pod.kept_room
        kind = shape.asks, shape.selection, self._barred
        known = ledger.arranged[kind] = ledger.arranged.pop(kind, {})
        if len(ledger.arranged) > _KINDS_KEPT:
            del ledger.arranged[next(iter(ledger.arranged))]
        if len(known) > 2 * len(ledger.nodes):
            known.clear()  # Most of those nodes have gone.
        unlimited = Arranger(ledger, self._pod, shape, self._overlay, {}, self._barred)
        refused = {}
        for node in nodes:
            if self._overlay.changes(node) or (kept is not None and kept.changes(node)):
                verdict = self.arrange(node)[0]
            else:
                version, verdict, needs = known.get(node, (0, 0, ()))
                if version != ledger.version(node):
                    verdict, chosen = unlimited.arrange(node)
                    needs = self._most_needed(chosen)
                    known[node] = ledger.version(node), verdict, needs
                if self._rooms and any(self._rooms.get(meter, NO_LIMIT).exceeded_by(n) for meter, n in needs):
                    verdict = self.arrange(node)[0]
            if verdict:
                refused[node] = verdict
        return refused

    def _most_needed(self, chosen: Chosen) -> tuple[tuple[str, GpuTotal], ...]:
        """By meter, as if all containers ran at once."""
        shares: dict[str, list[AnyShare]] = {}
        for ask, own in chosen.items():
            shares.setdefault(self._ledger.meter_of(ask.resource), []).extend(own)
        return tuple(
            (meter, GpuTotal(sum(each.memory for each in own), sum(each.cores for each in own)))
            for meter, own in shares.items()
        )

    def arrange(self, node: str, promised: Assignment = ()) -> tuple[int, Chosen]:
        """With `promised`, only those cards are tried."""
        vendors = {each.resource: each for each in self._shape.vendors}
        held = dict(zip((ask for ask in self._shape.asks if ask.shareable), promised, strict=False))
        chosen: Chosen = {}
        for resource, asks in self._asks.items():
            vendor, all_cards = vendors.get(resource), self._ledger.nodes[node].cards
            cards = [each for each in all_cards if each.resource == resource and isinstance(each, VendorCard)]
            if cards and cards[0].choice_optional and resource in self._left_to_plugin(node):
                cards = []
            if vendor is not None and cards and (vendor.restricts(asks) or vendor.prefers(asks, cards)):
                verdict, own = self._by_rule(node, vendor, cards, held)
            else:
                verdict, own = self._judge(node, asks, self._overlay, held)
            if verdict:
                return verdict, {}
            chosen |= own
        return Code.FITS, chosen

    def _left_to_plugin(self, node: str) -> set[str]:
        return left_to_plugin(self._ledger.nodes[node], self._overlay.charges(node))

    def _by_rule(
        self, node: str, vendor: PlainVendor, cards: list[VendorCard], held: Chosen
    ) -> tuple[int, Chosen]:
        asks, users = self._asks[vendor.resource], self._users(node, vendor.resource)
        self._tries_left, self._obstacle = _MOST_TRIES, Code.VENDOR_RULE

        def options(chosen: Chosen) -> Iterator[tuple[AnyShare, ...]]:
            return self._options(node, vendor, cards, users, chosen, held)

        for chosen in _complete(asks, {}, options):
            if self._within_quota(vendor, cards, chosen):
                return Code.FITS, chosen
            self._obstacle = Code.QUOTA
        if not vendor.restricts(asks):
            # Its groups were only a preference, and the kernel's own search is exact.
            return self._judge(node, asks, self._overlay, held)
        return self._obstacle if self._tries_left else Code.SEARCH_LIMIT, {}

    def _options(
        self,
        node: str,
        vendor: PlainVendor,
        cards: list[VendorCard],
        users: Mapping[str, list[Ask]],
        chosen: Chosen,
        held: Chosen,
    ) -> Iterator[tuple[AnyShare, ...]]:
        """The ways to serve the next container, the best first."""
        asks = self._asks[vendor.resource]
        ask = asks[len(chosen)]
        groups = _open_groups(vendor, ask, cards, users, chosen, held)
        overlay, piece = self._with_earlier(node, chosen), structs.replace(ask, count=vendor.step(ask))

        def shares_on(ids: frozenset[str], part: Ask) -> tuple[AnyShare, ...]:
            if not self._tries_left:
                return ()
            self._tries_left -= 1
            verdict, found = self._judge(node, [part], overlay, {part: held.get(ask, ())}, ids)
            return () if verdict else found[part]

        tried: set[frozenset[AnyShare]] = set()
        taken: tuple[AnyShare, ...] = ()
        for ids in groups:
            taken += shares_on(ids, piece)
            if len(taken) == ask.count:
                if frozenset(taken) not in tried:
                    tried.add(frozenset(taken))
                    yield taken
                taken = ()
        later = asks[len(chosen) + 1 :]
        if not (tried and later and vendor.restricts(asks)):
            return
        if not all(_open_groups(vendor, each, cards, users, {}, held) for each in later):
            return
        # A later container may need the very cards that were best for this one.
        one = structs.replace(ask, count=1)
        roomy = [s for card in sorted(frozenset().union(*groups)) for s in shares_on(frozenset([card]), one)]
        for taken in _choices(roomy, groups, piece.count, ask.count // piece.count):
            if not self._tries_left:
                return
            self._tries_left -= 1
            if frozenset(taken) not in tried:
                tried.add(frozenset(taken))
                yield taken

    def _judge(
        self,
        node: str,
        asks: Sequence[Ask],
        overlay: Overlay,
        held: Chosen,
        ids: frozenset[str] = frozenset(),
    ) -> tuple[int, Chosen]:
        """Ask the kernel about the cards of one vendor, and only those in `ids` if any are given."""
        shape, resource, kept = self._shape, asks[0].resource, self._pod.kept_room
        selection = shape.selection.of(resource)
        if ids:
            selection = selection.narrowed(ids)
        part = replace(shape, requests={}, ports=(), asks=tuple(asks), selection=selection)
        room = self._rooms.get(self._ledger.meter_of(resource), NO_LIMIT)
        promised = tuple(held[ask] for ask in asks if held.get(ask))
        query = build_query(part, self._ledger.settings, room, promised, barred=self._barred)
        loads = overlay.loads(node) if kept is None else overlay.loads_beside(kept, node)
        verdict, cards = fit.assign(self._ledger.books.table, query, node, loads)
        return verdict, {a: tuple(map(share_of, own)) for a, own in zip(asks, cards, strict=False)}

    def _users(self, node: str, resource: str) -> dict[str, list[Ask]]:
        """By card, what other pods ask of it."""
        charges, kept = self._overlay.charges(node), self._pod.kept_room
        if kept is not None:
            charges = self._overlay.charges_beside(kept, node)
        users: dict[str, list[Ask]] = {}
        for charge in charges.values():
            pod, uses = charge.pod, charge.uses
            shareable = [ask for ask in pod.shape.asks if ask.shareable]
            given = dict(zip(shareable, pod.cards, strict=False))
            for ask in shareable:
                if ask.resource == resource and (ask.lasting or not pod.state.inits_done):
                    for card in [share.card for share in given.get(ask, ())] or dict(uses):
                        users.setdefault(card, []).append(ask)
        return users

    def _with_earlier(self, node: str, chosen: Chosen) -> Overlay:
        running = {ask: shares for ask, shares in chosen.items() if ask.lasting}
        if not running:
            return self._overlay
        shape = replace(self._shape, requests={}, ports=(), asks=tuple(running))
        overlay = self._overlay.copy()
        overlay.add(_EARLIER, structs.replace(self._pod, shape=shape).placed(node, tuple(running.values())))
        return overlay

    def _within_quota(self, vendor: PlainVendor, cards: list[VendorCard], chosen: Chosen) -> bool:
        room = self._rooms.get(vendor.resource)
        if room is None:
            return True
        uses = shared_use(list(chosen), tuple(chosen.values()), False, {card.id: card for card in cards})
        needs = sum(use.memory for use in uses.values()), sum(use.cores for use in uses.values())
        return not room.exceeded_by(needs)


def _open_groups(
    vendor: PlainVendor,
    ask: Ask,
    cards: list[VendorCard],
    users: Mapping[str, list[Ask]],
    chosen: Chosen,
    held: Chosen,
) -> list[frozenset[str]]:
    """Of each group that could serve the ask, the ids that the vendor's rule leaves open to it."""
    own: dict[str, list[Ask]] = {}
    for earlier, shares in chosen.items():
        for share in shares:
            own.setdefault(share.card, []).append(earlier)
    wanted = {share.card for share in held.get(ask, ())} or {card.id for card in cards}
    allowed = frozenset(
        each for each in wanted if vendor.may_join(ask, users.get(each, ()), own.get(each, ()))
    )
    groups = vendor.groups(ask, cards, {*users, *own}, own)
    found = (allowed.intersection(card.id for card in group) for group in groups)
    return [ids for ids in found if len(ids) >= vendor.step(ask)]


def _choices(
    roomy: Sequence[AnyShare], groups: Sequence[frozenset[str]], step: int, steps: int
) -> Iterator[tuple[AnyShare, ...]]:
    """Every way to take `step` of the shares from each of `steps` groups."""
    pieces = (piece for ids in groups for piece in combinations([s for s in roomy if s.card in ids], step))
    return pieces if steps == 1 else (sum(several, ()) for several in combinations(pieces, steps))


def _complete(
    asks: Sequence[Ask], chosen: Chosen, options: Callable[[Chosen], Iterator[tuple[AnyShare, ...]]]
) -> Iterator[Chosen]:
    """Every way to serve the asks that are not in `chosen` yet."""
    if len(chosen) == len(asks):
        yield chosen
        return
    for shares in options(chosen):
        yield from _complete(asks, chosen | {asks[len(chosen)]: shares}, options)
