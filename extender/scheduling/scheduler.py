"""The verbs that decide and do no I/O: filter, place, prioritize, preempt, and bind's recheck."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from extender.ledger.holds import Hold
from extender.ledger.ledger import Ledger
from extender.ledger.question import Offer, Question, Verdicts, make_offer
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.placement.repairs import MOVING, Repairs
from extender.placement.reservations import Reservations
from extender.placement.victims import placed_without

PROVISIONAL_SECONDS = 30
# kube-scheduler may wait this long between filter and bind, for a volume or for the rest of a gang.
PATIENT_SECONDS = 600


class Decision(NamedTuple):
    question: Question
    verdicts: Verdicts
    # When set, the answer is this node alone, whatever else fits.
    only: str | None = None
    # The pod as it is now held.
    held: PodRecord | None = None
    # Set if kube-scheduler offered only this sample, and `verdicts` also cover nodes that it left out.
    sample: Verdicts | None = None
    # Set if only these of the nodes can be trusted to pass kube-scheduler's own filters.
    vouched: frozenset[str] | None = None

    def nodes(self) -> list[str]:
        return self.verdicts.passed() if self.only is None else [self.only]

    def best(self) -> str | None:
        """Only for a result of `place`."""
        return self.only or self.verdicts.best()

    def failures(self) -> dict[str, Reason]:
        failed = self.verdicts.failed()
        reasons = {verdict: self.question.reason(verdict) for verdict in set(failed.values())}
        return {node: reasons[verdict] for node, verdict in failed.items()}


class Holdback(NamedTuple):
    """A prefilter's no."""

    reason: Reason
    # The pod may pass if it takes a slot that is kept for it.
    unless_in_slot: bool = False


# Returns the pod, perhaps with more constraints, or holds it back. It may reserve room.
Prefilter = Callable[[PodRecord], PodRecord | Holdback]


class Scheduler:
    def __init__(self, ledger: Ledger, reservations: Reservations, repairs: Repairs) -> None:
        self._repairs = repairs
        self._ledger = ledger
        self._reservations = reservations
        # Each is asked before filter, place, preempt and bind.
        self.prefilters: list[Prefilter] = []
        # Called with each result of filter and place, while it is still valid.
        self.on_decision: list[Callable[[Decision], None]] = []
        # Called with the pod, kube-scheduler's victims by node, and the nodes where they are enough.
        self.on_preempt: list[Callable[[PodRecord, Mapping[str, Sequence[str]], list[str]], None]] = []
        # Called with the pod and kube-scheduler's victims by node, even if the pod is then held back.
        self.on_proposal: list[Callable[[PodRecord, Mapping[str, Sequence[str]]], None]] = []
        # Each may forbid kube-scheduler to evict the pods with those UIDs for the pod.
        self.vetoes: list[Callable[[PodRecord, Sequence[str]], bool]] = []

    def filter(self, pod: PodRecord, offer: Offer) -> Decision:
        """Every node that fits, with no charge."""
        return self.announce(self.judge(pod, offer, placing=False))

    def place(self, pod: PodRecord, offer: Offer) -> Decision:
        """Hold the best node. Answer with it alone, unless kube-scheduler has something to add."""
        return self.announce(self.judge(pod, offer, placing=True))

    def hold_slot(self, pod: PodRecord) -> str:
        """Set one of the pod's slots aside for it, ahead of its try. Return that node, or ""."""
        for slot in self._slots(pod):
            if (taken := self._in_slot(pod, slot)) and self._hold(taken[1], slot):
                return slot.pod.node
        return ""

    def prioritize(self, pod: PodRecord, offer: Offer) -> Verdicts:
        return self._question(pod).scan(offer, scored=True, last_resorts=self._ledger.stuck)

    def preempt(self, pod: PodRecord, victims: Mapping[str, Sequence[str]]) -> list[str]:
        """Return the nodes on which the pod would fit once the pods with those UIDs are gone."""
        for hear in self.on_proposal:
            hear(pod, victims)
        if (own := self._ledger.holds.get(pod.uid)) and own.kind == "reserved":
            return []  # fastfit is already making room for it.
        if isinstance(ruling := self.prefilter(pod), Holdback):
            return []
        pod = self._reservations.kept_apart(ruling)
        useful = [node for node, uids in victims.items() if placed_without(self._ledger, pod, node, uids)]
        useful = [node for node in useful if not any(veto(pod, victims[node]) for veto in self.vetoes)]
        for listener in self.on_preempt:
            listener(pod, victims, useful)
        return useful

    def commit(self, pod: PodRecord, node: str) -> Hold | Reason:
        """Check the node again and, in the same step, charge it with a hold that never expires."""
        holds, ruling = self._ledger.holds, self.prefilter(pod)
        if isinstance(ruling, PodRecord):
            pod = ruling
        elif not (ruling.unless_in_slot and self._has_slot_among(pod, make_offer(self._ledger, [node]))):
            return ruling.reason
        for slot in self._slots(pod):
            if slot.pod.node == node and (taken := self._in_slot(pod, slot)):
                return holds.put(pod.uid, taken[1], "binding", slot=slot)
        own = holds.get(pod.uid)
        promised = own.pod.cards if own and own.pod.node == node else ()
        if own and own.pod.node == node and self._needs_no_check(own, pod):
            return holds.put(pod.uid, pod.placed(node, promised), "binding")
        placed = self._question(pod).assign(node, promised)
        if isinstance(placed, Reason) and placed.about_cards and promised and self._is_guess(pod, own):
            placed = pod.placed(node, promised)
        return placed if isinstance(placed, Reason) else holds.put(pod.uid, placed, "binding")

    def judge(self, pod: PodRecord, offer: Offer, placing: bool, makes_room: bool = True) -> Decision:
        """Filter or place, and tell no listener. Without `makes_room`, no other pod's slot gives way."""
        verb = self._place if placing else self._filter
        ruling = self.prefilter(pod)
        if isinstance(ruling, PodRecord) and self._repairs.behind and self._would_overtake(ruling, offer):
            ruling = Holdback(MOVING)
        if isinstance(ruling, PodRecord):
            decision = verb(ruling, offer)
            needs_room = makes_room and not decision.verdicts.fitting
            if needs_room and self._repairs.make_room(decision.question.pod, offer):
                decision = verb(ruling, offer)
        elif ruling.unless_in_slot and self._has_slot_among(pod, offer):
            decision = verb(pod, offer)
        else:
            question = Question(self._ledger, pod, refusal=ruling.reason)
            decision = Decision(question, question.scan(offer))
        return decision

    def announce(self, decision: Decision) -> Decision:
        for listener in self.on_decision:
            listener(decision)
        return decision

    def prefilter(self, pod: PodRecord) -> PodRecord | Holdback:
        self._repairs.mend()
        for prefilter in self.prefilters:
            ruling = prefilter(pod)
            if isinstance(ruling, Holdback):
                return ruling
            pod = ruling
        return pod

    def _would_overtake(self, pod: PodRecord, offer: Offer) -> bool:
        """Whether it would get room that was not kept for it."""
        own_room = self._ledger.holds.get(pod.uid) or self._steer(pod, offer)
        return not own_room and self._question(pod).scan(offer).fitting > 0

    def _has_slot_among(self, pod: PodRecord, offer: Offer) -> bool:
        if self._steer(pod, offer):
            return True
        return self._repairs.bring_slot(pod, offer) and self._steer(pod, offer) is not None

    def _filter(self, pod: PodRecord, offer: Offer) -> Decision:
        if steered := self._steer(pod, offer):
            return steered[0]
        question = self._question(pod)
        return Decision(question, question.scan(offer))

    def _place(self, pod: PodRecord, offer: Offer) -> Decision:
        if steered := self._steer(pod, offer):
            decision, placed, slot = steered
            return decision._replace(held=self._hold(placed, slot))
        question = self._question(pod)
        verdicts = question.scan(offer, scored=True, last_resorts=self._ledger.stuck)
        best = verdicts.best()
        if best is None:
            if (stale := self._ledger.holds.get(pod.uid)) and stale.kind == "provisional":
                self._ledger.holds.release(pod.uid)
            return Decision(question, verdicts)
        chosen = question.assign(best)
        assert isinstance(chosen, PodRecord), "the scan and the assignment apply the same rules"
        alone = bool(pod.shape.asks) and not (question.has_preferences or verdicts.divided)
        return Decision(question, verdicts, best if alone else None, self._hold(chosen))

    def _is_guess(self, pod: PodRecord, own: Hold | None) -> bool:
        """kube-scheduler has allocated its devices by now, and other pods' guesses must not undo that."""
        node = own and self._ledger.nodes.get(own.pod.node)
        return bool(own and node and node.has_by_claim(own.pod)) and not pod.shape.devices_chosen

    def _needs_no_check(self, own: Hold, pod: PodRecord) -> bool:
        # A hold for a preemptor, or in a slot, was checked with other charges set aside.
        plain = own.kind != "reserved" and own.slot is None and own.pod.shape is pod.shape
        return plain and self._ledger.holds.still_fits(own) and not self._ledger.quotas.limits(pod.namespace)

    def _steer(self, pod: PodRecord, offer: Offer) -> tuple[Decision, PodRecord, Hold] | None:
        if (first := next(self._slots(pod), None)) is None:
            return None
        slots: Iterable[Hold] = self._slots(pod)
        stuck = bool(pod.shape.asks) and first.pod.node in self._ledger.stuck
        if stuck and len(offer) > 1 and self._repairs.bring_slot(pod, offer):
            slots = sorted(slots, key=lambda slot: slot.pod.node in self._ledger.stuck)
        for slot in slots:
            node = slot.pod.node
            if node in offer and (taken := self._in_slot(pod, slot)):
                question, placed = taken
                return Decision(question, question.scan(make_offer(self._ledger, [node])), node), placed, slot
        return None

    def _slots(self, pod: PodRecord) -> Iterator[Hold]:
        self._ledger.refresh()
        return self._reservations.each_slot_for(pod)

    def _in_slot(self, pod: PodRecord, slot: Hold) -> tuple[Question, PodRecord] | None:
        question = self._reservations.freeing(slot).question(pod)
        placed = question.assign(slot.pod.node, slot.pod.cards)
        return (question, placed) if isinstance(placed, PodRecord) else None

    def _hold(self, pod: PodRecord, slot: Hold | None = None) -> PodRecord | None:
        ledger = self._ledger
        own, known = ledger.holds.get(pod.uid), ledger.pods.get(pod.uid)
        # A Binding may still land, or has: neither gives way to a guess.
        if (own and own.kind == "binding") or (known and known.node):
            return None
        if not pod.uid or ledger.is_guest(pod.node):
            return None
        patient = pod.in_group or pod.shape.spec.volumes or pod.shape.spec.resource_claims
        ledger.holds.put(
            pod.uid, pod, "provisional", PATIENT_SECONDS if patient else PROVISIONAL_SECONDS, slot
        )
        return pod

    def _question(self, pod: PodRecord) -> Question:
        return Question(self._ledger, self._reservations.kept_apart(pod))
