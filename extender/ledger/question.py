"""Asks the kernel about one pod. Every part that decides a fit comes through here."""

from collections import Counter
from collections.abc import Iterable, Set

import msgspec

from _fastfit import fit
from _fastfit.names import Offer as Offer
from _fastfit.query import Query
from _fastfit.table import Load
from _fastfit.verdicts import Verdicts as Verdicts
from extender.devices.cards import Assignment, share_of
from extender.ledger.arranging import Arranger
from extender.ledger.dra.shapes import reworded
from extender.ledger.ledger import Ledger
from extender.ledger.overlay import Overlay
from extender.ledger.queries import NOWHERE, build_query
from extender.ledger.quotas import NO_LIMIT, GpuLimit
from extender.ledger.reasons import Reason, describe, is_about_model
from extender.ledger.records import PodRecord
from extender.ledger.tally import left_to_plugin
from extender.model.decoding import decode

Names = Iterable[str] | msgspec.Raw


def make_offer(ledger: Ledger, names: Names | None = None) -> Offer:
    """From strings, from a JSON array, or of all nodes. It is valid until a node comes or goes."""
    index = ledger.books.table.index
    if names is None:
        return index.everyone()
    if isinstance(names, msgspec.Raw):
        offer = index.of_json(names)
        return index.of_names(decode(names, list[str], "NodeNames")) if offer is None else offer
    return index.of_names(names)


class Question:
    """Valid until the next await. The pod never competes with its own hold or its own charge."""

    def __init__(
        self,
        ledger: Ledger,
        pod: PodRecord,
        overlay: Overlay | None = None,
        as_kubelet: bool = False,
        refusal: Reason | None = None,
    ) -> None:
        ledger.refresh()
        self.pod = pod
        # When set, every node is refused for this reason.
        self.refusal = refusal
        self._overlay = ledger.overlay() if overlay is None else overlay
        self._ledger = ledger
        self._as_kubelet = as_kubelet
        if node := ledger.charged_on(pod.uid):
            self._overlay = self._overlay.copy()
            self._overlay.remove(pod.uid, node)
        # As the kernel is asked about it, and why its claims cannot be met.
        self._shape, self._unmet = pod.shape, None
        if pod.shape.claims or ledger.dra.bars_cards:
            self._shape, self._unmet = ledger.dra.narrowed(pod.shape)
        if ledger.dra.claim_books.claims:
            self._leave_out_own_claims()
        rooms = {} if as_kubelet else self._quota_rooms()
        # The kernel holds a pod to one quota. The arranger sees to any others.
        self._meter, self._room = next(iter(rooms.items())) if rooms else ("", NO_LIMIT)
        # By model of card, why the pod's team may not have more of those.
        self._barred: dict[str, Reason] = {}
        if not as_kubelet and pod.shape.asks and ledger.loans.covers(pod.namespace):
            self._barred = ledger.loans.objections(pod, self._overlay)
        self._arranger = None
        if self._shape.vendors and not self._shape.asks_by_claim and not as_kubelet:
            self._arranger = Arranger(ledger, pod, self._shape, self._overlay, rooms, frozenset(self._barred))
        self._query = NOWHERE if refusal or self._unmet else self._build()

    @property
    def has_preferences(self) -> bool:
        return self._query.rules.has_preferences

    def scan(self, offer: Offer, scored: bool = False, last_resorts: Set[str] = frozenset()) -> Verdicts:
        """A pod with cards is kept from `last_resorts` while any other node fits."""
        table = self._ledger.books.table
        refused = None if self._arranger is None else self._refused(self._arranger, offer)
        return fit.scan(table, self._query, offer, self._loads(), scored, last_resorts, refused)

    def most_copies(self, offer: Offer) -> dict[str, int]:
        """For each node that fits the pod, an upper bound on how many such pods it could take."""
        copies = fit.most_copies(self._ledger.books.table, self._query, offer, self._overlay.loads())
        if self._arranger is not None and self._arranger.may_refuse:
            for node in self._arranger.refusals(copies):
                del copies[node]
        return copies

    def assign(self, node: str, promised: Assignment = ()) -> PodRecord | Reason:
        """Return the pod as placed on that node, or why it does not fit.

        Cards that it was `promised` there are kept if they still serve.
        """
        if self._unmet:
            return self._unmet
        table, loads = self._ledger.books.table, self._loads(node)
        verdict, cards = fit.assign(table, self._build(promised) if promised else self._query, node, loads)
        if verdict and promised:
            verdict, cards = fit.assign(table, self._query, node, loads)
        if self._arranger is not None and not verdict:
            verdict, arranged = self._arranger.arrange(node, promised)
            if verdict and promised:
                verdict, arranged = self._arranger.arrange(node)
            cards = tuple(arranged.get(ask, ()) for ask in self._shape.asks)
        if verdict:
            return self.reason(verdict)
        record = self._ledger.nodes[node]
        obeyed = {card.resource for card in record.cards if card.shared_by_plugin}
        if self._shape.vendors:
            obeyed -= left_to_plugin(record, self._overlay.charges(node))
        if record.has_dra_cards and not any(card.whole and not card.dra for card in record.cards):
            # For a plain request these cards are a guess, until kube-scheduler's claim is seen.
            obeyed.add(record.cards[-1].resource)
        asks = zip(self._shape.asks, cards, strict=True)
        shareable = [shares if ask.resource in obeyed else () for ask, shares in asks if ask.shareable]
        if self._shape.asks_by_claim:
            shareable = list(cards)
        chosen = tuple(tuple(map(share_of, shares)) for shares in shareable)
        return self.pod.placed(node, chosen if any(chosen) else ())

    def failures(self, node: str) -> list[Reason]:
        """Every reason, in the kubelet's order."""
        verdicts = fit.failures(self._ledger.books.table, self._query, node, self._overlay.loads(node))
        if self._arranger is not None and not verdicts:
            verdicts = list(self._arranger.refusals([node]).values())
        return [self.reason(verdict) for verdict in verdicts]

    def reasons(self, verdicts: Verdicts) -> Counter[Reason]:
        """How many nodes gave each reason."""
        counts: Counter[Reason] = Counter()
        for verdict, nodes in verdicts.tally().items():
            counts[self.reason(verdict)] += nodes
        return counts

    def reason(self, verdict: int) -> Reason:
        if refusal := self.refusal or self._unmet:
            return refusal
        if self._barred and is_about_model(verdict):
            return min(self._barred.values())
        books = self._ledger.books
        reason = describe(
            verdict, self._shape, self._query, lambda row: books.nodes[books.table.name_at(row)].problem
        )
        return reason if self._shape is self.pod.shape else reworded(reason, self.pod.shape)

    def _leave_out_own_claims(self) -> None:
        """kube-scheduler allocates them before it asks for the bind, and the pod still asks for them then."""
        claims = self.pod.shape.claims
        if self._shape.asks and not (claims and (claims.chosen or claims.node)):
            for owner, node in self._ledger.dra.claim_books.charged_apart(self.pod.uid):
                self._overlay = self._overlay.copy()
                self._overlay.remove(owner, node)

    def _loads(self, only: str | None = None) -> list[Load]:
        kept = self.pod.kept_room
        return self._overlay.loads(only) if kept is None else self._overlay.loads_beside(kept, only)

    def _refused(self, arranger: Arranger, offer: Offer) -> dict[str, int]:
        if not arranger.may_refuse:
            return {}
        roomy = fit.scan(self._ledger.books.table, self._query, offer, self._loads(), False)
        return arranger.refusals(roomy.passed())

    def _build(self, promised: Assignment = ()) -> Query:
        ledger, shape = self._ledger, self._shape
        uncounted: tuple[str, ...] = ()
        if self._room is not NO_LIMIT:
            uncounted = tuple(a.resource for a in shape.asks if ledger.meter_of(a.resource) != self._meter)
        return build_query(
            shape, ledger.settings, self._room, promised, self._as_kubelet, uncounted, self._barred
        )

    def _quota_rooms(self) -> dict[str, GpuLimit]:
        rooms = {}
        for meter, limit in self._ledger.limits_on(self.pod).items():
            used = self._overlay.gpu_used(self.pod.namespace, meter)
            rooms[meter] = GpuLimit(
                None if limit.memory is None else max(limit.memory - used.memory, 0),
                None if limit.cores is None else max(limit.cores - used.cores, 0),
            )
        return rooms
