"""Each node's charges, kept in step with the kernel's table."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from _fastfit.codes import Code
from _fastfit.rules import Traits
from _fastfit.table import Load, Table
from extender.devices.cards import MAX_LINKED_CARDS, Card, Placement
from extender.devices.sources import Sources
from extender.devices.usage import Use
from extender.ledger.nodes import NodeRecord
from extender.ledger.records import PodRecord
from extender.ledger.tally import NO_GPU, Charge, GpuTotal, Tally, charge_for, tally
from extender.model.autoscalers import is_leaving

MODE_MARK = "\0"
_QUOTES_KEPT = 16_384
_EMPTY = Tally({}, (), {}, {})
# As in the kernel's card.pxd.
_MPS, _TIME_SLICED = 2, 3
_STATE_CODES = {
    "ready": Code.FITS,
    "unhealthy": Code.CARD_UNHEALTHY,
    "cordoned": Code.CARD_CORDONED,
    "paused": Code.CARD_PAUSED,
    "partitioned": Code.CARD_PARTITIONED,
}


@dataclass(slots=True)
class Account:
    # None while pods name a node that does not exist. Their charges wait for it.
    node: NodeRecord | None = None
    # By owner: a pod's UID, or a slot's key.
    charges: dict[str, Charge] = field(default_factory=dict)
    tally: Tally = _EMPTY
    # Changes whenever the node or a charge does, and never repeats.
    version: int = 0
    # The last what-if for this node, and its sums. A reservation makes it true on many nodes at once.
    foreseen: "_Foreseen | None" = None


class _Foreseen(NamedTuple):
    charges: list[Charge]
    tally: Tally
    load: Load


class Books:
    """A change only marks its node. `settle` recomputes the marked rows from their charges."""

    def __init__(self, sources: Sources) -> None:
        self.table = Table()
        self.accounts: dict[str, Account] = {}
        self.nodes: dict[str, NodeRecord] = {}
        self.namespaces: dict[str, GpuTotal] = {}
        self.guests: frozenset[str] = frozenset()
        # The nodes that have changed since their use was counted for lending. None until a pool shares.
        self.touched: set[str] | None = None
        self._sources = sources
        self._unsettled: set[str] = set()
        self._versions = count(1)
        self._quotes: dict[object, tuple[NodeRecord, tuple[tuple[str, Use], ...]]] = {}

    def set_node(self, node: NodeRecord) -> None:
        taints = tuple((t.key, t.value, t.effect) for t in node.taints)
        traits = Traits(node.name, node.labels, taints, node.cordoned, is_leaving(node.taints))
        cards = [_card_row(card) for card in node.cards]
        self.table.set_node(traits, node.allocatable, cards, bool(node.problem), node.unified, _links(node))
        self.nodes[node.name] = node
        self._reprice(node.name, node)

    def remove_node(self, name: str) -> None:
        self.table.remove_node(name)
        del self.nodes[name]
        self._reprice(name, None)

    @contextmanager
    def visited_by(self, guests: Mapping[str, NodeRecord]) -> Iterator[None]:
        """Guests are empty, even if pods name them."""
        for node in guests.values():
            self.set_node(node)
        self.guests = frozenset(guests)
        try:
            yield
        finally:
            self.guests = frozenset()
            for name in guests:
                self.remove_node(name)

    def charge(self, owner: str, pod: PodRecord) -> None:
        """Replace the owner's charge on that node. A record that is charged alike recomputes nothing."""
        account = self.accounts.get(pod.node)
        old = account.charges.get(owner) if account else None
        if account and old and old.pod.charges_like(pod):
            account.charges[owner] = Charge(pod, old.uses)
        else:
            account = self._touch(pod.node)
            account.charges[owner] = self._quoted(pod, account.node) or charge_for(pod, account.node)

    def quote(self, pod: PodRecord) -> Charge:
        """What the pod would be charged. It is remembered, so that charging thousands at once is quick."""
        node = self.nodes.get(pod.node)
        if known := self._quoted(pod, node):
            return known
        charge = charge_for(pod, node)
        if node is not None and pod.cards:
            if len(self._quotes) >= _QUOTES_KEPT:
                self._quotes.clear()
            self._quotes[pod.cards, pod.shape.asks, pod.state.inits_done, pod.node] = node, charge.uses
        return charge

    def _quoted(self, pod: PodRecord, node: NodeRecord | None) -> Charge | None:
        known = pod.cards and self._quotes.get((pod.cards, pod.shape.asks, pod.state.inits_done, pod.node))
        return Charge(pod, known[1]) if known and known[0] is node else None

    def refund(self, owner: str, node: str) -> None:
        del self._touch(node).charges[owner]

    def settle(self, most: int | None = None) -> bool:
        """Recompute up to `most` rows, and return whether that was all."""
        for _ in range(len(self._unsettled) if most is None else min(most, len(self._unsettled))):
            name = self._unsettled.pop()
            account = self.accounts[name]
            before, account.tally = account.tally, _EMPTY
            if account.node is not None:
                account.tally, load = self._as_foreseen(account) or self._weigh(account.node, account.charges)
                self.table.set_load(load)
            elif not account.charges:
                del self.accounts[name]
            if before.namespaces != account.tally.namespaces:
                _shift_totals(self.namespaces, before, account.tally)
        return not self._unsettled

    def foresee(self, node: NodeRecord, charges: Mapping[str, Charge]) -> tuple[Tally, Load]:
        """Add up charges that the node does not have, or not yet."""
        total, load = self._weigh(node, charges)
        # Whole cards are dealt out by the owners' names, which a what-if does not know.
        if not any(card.whole for card in node.cards):
            self.accounts[node.name].foreseen = _Foreseen([*charges.values()], total, load)
        return total, load

    def _as_foreseen(self, account: Account) -> tuple[Tally, Load] | None:
        seen, account.foreseen = account.foreseen, None
        if seen is None or len(seen.charges) != len(account.charges):
            return None
        return (seen.tally, seen.load) if all(map(_alike, seen.charges, account.charges.values())) else None

    def _weigh(self, node: NodeRecord, charges: Mapping[str, Charge]) -> tuple[Tally, Load]:
        total = tally(node, {} if node.name in self.guests else charges, self._sources)
        return total, self.table.make_load(node.name, total.requested, total.ports, total.cards)

    def _reprice(self, name: str, node: NodeRecord | None) -> None:
        account = self._touch(name)
        account.node, account.foreseen = node, None
        account.charges = {owner: charge_for(each.pod, node) for owner, each in account.charges.items()}

    def _touch(self, name: str) -> Account:
        account = self.accounts.get(name) or self.accounts.setdefault(name, Account())
        account.version = next(self._versions)
        self._unsettled.add(name)
        if self.touched is not None:
            self.touched.add(name)
        return account


def _alike(one: Charge, other: Charge) -> bool:
    return one is other or (one.uses == other.uses and one.pod.charges_like(other.pod))


def _shift_totals(totals: dict[str, GpuTotal], before: Tally, after: Tally) -> None:
    for namespace in before.namespaces.keys() | after.namespaces.keys():
        old, new = before.namespaces.get(namespace, NO_GPU), after.namespaces.get(namespace, NO_GPU)
        memory, cores = totals.pop(namespace, NO_GPU)
        total = GpuTotal(memory + new.memory - old.memory, cores + new.cores - old.cores)
        if total != NO_GPU:
            totals[namespace] = total


def _card_row(card: Card) -> tuple[str, str, str, int, int, int, int, int, int, tuple[Placement, ...]]:
    # Pods filter on model and mode, so the kernel numbers each pair as one model.
    model = f"{card.model}{MODE_MARK}{card.mode}"
    state = _STATE_CODES[card.state]
    return (
        card.id,
        card.resource,
        model,
        card.memory,
        card.cores,
        card.slots,
        card.numa,
        state,
        _handing(card),
        card.placements,
    )


def _links(node: NodeRecord) -> list[list[int]]:
    """A square over all of the node's cards, or nothing if none has links."""
    linked = [at for at, card in enumerate(node.cards) if card.links]
    if not linked or len(node.cards) > MAX_LINKED_CARDS:
        return []
    rows = [dict(zip(linked, card.links, strict=False)) for card in node.cards]
    return [[row.get(at, 0) for at in range(len(rows))] for row in rows]


def _handing(card: Card) -> int:
    if card.time_sliced:
        return _TIME_SLICED
    return _MPS if card.under_mps else int(card.whole)
