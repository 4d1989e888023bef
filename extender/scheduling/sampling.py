"""Answers a kube-scheduler that offers only a sample of the nodes which pass its filters.

A pod that fits in the sample goes there. Any other is judged against the whole cluster, and is either sent
to a node that fits or refused for all of them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.ledger.holds import Hold
from extender.ledger.ledger import Ledger
from extender.ledger.question import Offer, Question, make_offer
from extender.ledger.records import PodRecord
from extender.placement.repairs import Repairs
from extender.placement.reservations import Reservations
from extender.placement.topology import hard_spreads, has_unchecked_rules, repelling_terms
from extender.scheduling.reach import MOST_DOUBT, doubts, favourites, objections
from extender.scheduling.refusals import Refusals, word_refusals
from extender.scheduling.scheduler import Decision, Scheduler
from extender.scheduling.steering import Steering

# kube-scheduler never stops its search before it has this many nodes, so a shorter offer is whole.
SMALLEST_SAMPLE = 100

_FAILURE_SECONDS = 600
_VOUCHED_SECONDS = 10
_LONGEST_REST_SECONDS = 120


class Answer(NamedTuple):
    decision: Decision
    # The pod fits outside the sample, and is being sent there.
    sent_on: bool = False
    # It fits nowhere. These cover the whole cluster.
    refusals: Refusals | None = None


@dataclass(slots=True)
class _Search:
    """What nominations have shown of kube-scheduler's filters for one pod."""

    # When each node failed them, and when each passed them and did not fit.
    failed: dict[str, float] = field(default_factory=dict)
    passed: dict[str, float] = field(default_factory=dict)
    # The nominated node has been refused, and the same try goes on with its usual offer.
    in_mid_try: bool = False
    # Nodes tried since the pod was refused.
    later_tries: int = 0


class Sampler:
    def __init__(
        self,
        ledger: Ledger,
        reservations: Reservations,
        repairs: Repairs,
        scheduler: Scheduler,
        steering: Steering,
    ) -> None:
        # Each says whether it counts on slots staying where they are.
        self.pins: list[Callable[[], bool]] = []
        self._ledger = ledger
        self._reservations = reservations
        self._repairs = repairs
        self._scheduler = scheduler
        self._steering = steering
        # The profiles of kube-scheduler that sampled at their last call.
        self._sampling: set[str] = set()
        self._searches: dict[str, _Search] = {}
        ledger.on_pod.append(self._note_pod)

    def answer(self, pod: PodRecord, offer: Offer, placing: bool, sampled: bool) -> Answer:
        """For filter and place. `sampled` is what kube-scheduler's configuration says of itself."""
        # Only a pod that exists can be remembered until it goes.
        known = pod.uid in self._ledger.pending
        if sampled:
            self._sampling.add(pod.scheduler)
        elif known:
            self._sampling.discard(pod.scheduler)
        nominated = pod.state.steered.node if pod.state.steered and pod.state.steered.standing else ""
        if known and nominated and (answer := self._on_nominated(pod, nominated, offer, placing)):
            return answer
        if sampled and SMALLEST_SAMPLE <= len(offer) < len(self._ledger.nodes):
            return self._on_sample(pod, offer, placing)
        verb = self._scheduler.place if placing else self._scheduler.filter
        return Answer(verb(pod, offer))

    async def wake(self, pod: PodRecord, node: str = "", asking: bool = False) -> bool:
        """Wake a pod by sending it to its own room, or else to `node`. False if a plain wake must do.

        Where all nodes are offered, that is worth it only for the members of gangs, which come in numbers.
        """
        large = len(self._ledger.nodes) > SMALLEST_SAMPLE
        if not (large and (pod.scheduler in self._sampling or pod.gang)):
            return False
        # kube-scheduler is preempting for it, or has already chosen its node.
        own = self._ledger.holds.get(pod.uid)
        if pod.state.nominated or (own and own.kind != "reserved" and not self._steering.awaits(pod.uid)):
            return False
        if own and not asking:
            node = own.pod.node
        elif not (asking or _depends_on_order(pod)):
            node = self._scheduler.hold_slot(pod) or node
        return bool(node) and await self._steering.wake(pod, node, asking)

    def _on_nominated(self, pod: PodRecord, node: str, offer: Offer, placing: bool) -> Answer | None:
        """kube-scheduler offers that node alone if it passes, and goes on as usual if either side refuses."""
        search = self._searches.setdefault(pod.uid, _Search())
        if search.in_mid_try:
            search.in_mid_try = False
            return None
        if not (len(offer) == 1 and node in offer):
            if self._is_surprising(pod, node):
                search.failed[node] = self._ledger.clock()
            return None
        search.failed.pop(node, None)
        decision = self._scheduler.judge(pod, offer, placing, makes_room=False)
        if decision.verdicts.fitting:
            return Answer(self._scheduler.announce(decision))
        search.in_mid_try, search.passed[node] = True, self._ledger.clock()
        return Answer(decision)

    def _is_surprising(self, pod: PodRecord, node: str) -> bool:
        """A node that has filled up meanwhile says nothing about the rules that fastfit cannot see."""
        if self._steering.is_asking(pod.uid) or self._ledger.charged_on(pod.uid) == node:
            return True
        return node in self._ledger.nodes and isinstance(Question(self._ledger, pod).assign(node), PodRecord)

    def _on_sample(self, pod: PodRecord, sample: Offer, placing: bool) -> Answer:
        search, within = self._search_of(pod), None
        if preferred := self._preferred_outside(pod, sample, search):
            decision = self._scheduler.judge(pod, make_offer(self._ledger, preferred), True, makes_room=False)
            if decision.held:
                return self._send_on(decision)
        if not self._must_take_slot(pod, sample, search):
            within = self._scheduler.judge(pod, sample, placing, makes_room=False)
            if within.verdicts.fitting and not (within.held and within.held.node in self._ledger.stuck):
                return Answer(self._scheduler.announce(within))
        for offer, is_last in self._wider_offers(pod, sample, search):
            decision = self._scheduler.judge(pod, offer, True, makes_room=is_last)
            if decision.verdicts.fitting:
                break
        if (best := decision.best()) is None:
            return self._refuse(decision, within, sample, search)
        if best in sample:
            return Answer(self._scheduler.announce(decision._replace(only=best)))
        return self._send_on(decision)

    def _search_of(self, pod: PodRecord) -> _Search:
        if (search := self._searches.get(pod.uid)) is None:
            return _Search()
        now = self._ledger.clock()
        search.failed = {node: at for node, at in search.failed.items() if now - at < _FAILURE_SECONDS}
        search.passed = {node: at for node, at in search.passed.items() if now - at < _VOUCHED_SECONDS}
        return search

    def _preferred_outside(self, pod: PodRecord, sample: Offer, search: _Search) -> list[str]:
        """A preference is worth one try."""
        if not pod.shape.spec.affinity.node_affinity.preferred or search.failed or pod.gang:
            return []
        if self._reservations.slots_for(pod):
            return []
        nodes = favourites(self._ledger, pod)
        return [] if any(node in sample for node in nodes) else nodes

    def _must_take_slot(self, pod: PodRecord, sample: Offer, search: _Search) -> bool:
        """Whether it has a slot outside the sample that cannot be brought there."""
        if pod.gang:
            # This may be the member that completes its gang, which only then gets slots.
            self._scheduler.prefilter(pod)
        slots = [hold for hold in self._reservations.each_slot_for(pod) if hold.pod.node not in search.failed]
        if not slots or any(hold.pod.node in sample for hold in slots):
            return False
        pod = self._reservations.kept_apart(pod)
        return not (self._may_move(pod, slots[0]) and self._repairs.bring_slot(pod, sample))

    def _may_move(self, pod: PodRecord, hold: Hold) -> bool:
        """Whether nothing but the fit chose the slot's node."""
        found = self._reservations.slot_of(hold)
        if found is None or not found[0].anywhere or found[1].ties is None or any(pin() for pin in self.pins):
            return False
        related = any(
            _depends_on_order(each) or repelling_terms(each) for each in found[0].templates.values()
        )
        return not (related or pod.shape.selection.by_links or Question(self._ledger, pod).has_preferences)

    def _wider_offers(self, pod: PodRecord, sample: Offer, search: _Search) -> Iterator[tuple[Offer, bool]]:
        """The nodes that may pass kube-scheduler's filters: the likeliest, and then more. Marks the last."""
        barred = objections(self._reservations, pod).union(search.failed)
        if not barred:
            yield make_offer(self._ledger), True
            return
        offered = sample.names()
        barred.difference_update(offered)
        doubt = doubts(self._ledger, offered, search.failed)
        for most in range(min(len(search.failed), MOST_DOUBT) + 1):
            nodes = [node for node, amount in doubt.items() if amount <= most and node not in barred]
            yield make_offer(self._ledger, nodes), most == min(len(search.failed), MOST_DOUBT)

    def _send_on(self, decision: Decision) -> Answer:
        self._scheduler.announce(decision)
        self._steering.send(decision.question.pod, decision.best() or "")
        return Answer(decision, sent_on=True)

    def _refuse(self, decision: Decision, within: Decision | None, sample: Offer, search: _Search) -> Answer:
        pod, refusal = decision.question.pod, decision.question.refusal
        decision = decision._replace(sample=within.verdicts if within else None)
        unchecked = has_unchecked_rules(pod) or self._reservations.neighbourhood.repels(pod)
        if unchecked or search.failed:
            decision = decision._replace(vouched=frozenset([*sample.names(), *search.passed]))
        self._scheduler.announce(decision)
        question = Question(self._ledger, pod)
        verdicts = question.scan(make_offer(self._ledger))
        if verdicts.fitting and not refusal:
            self._try_later(pod, verdicts.passed(), sample, search)
        # Where devices are claimed, kube-scheduler judges cards too.
        hidden = decision.vouched is not None or bool(self._ledger.dra.claim_books.claims)
        return Answer(decision, refusals=word_refusals(question, verdicts, refusal, hidden))

    def _try_later(self, pod: PodRecord, nodes: list[str], sample: Offer, search: _Search) -> None:
        """They have room, and are only presumed to fail kube-scheduler's filters. So each gets its turn."""
        # Without its nomination, a pod whose victims are leaving would preempt again.
        if pod.state.nominated or self._steering.awaits(pod.uid) or pod.uid not in self._ledger.pending:
            return
        doubt = doubts(self._ledger, sample.names(), search.failed)
        nodes.sort(key=lambda node: (node in search.failed, doubt[node], node))
        rest = min(4 * 2 ** min(search.later_tries, 8), _LONGEST_REST_SECONDS)
        self._steering.send(pod, nodes[search.later_tries % len(nodes)], after=rest)
        search.later_tries += 1
        self._searches[pod.uid] = search

    def _note_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if self._searches and old is not None and (new is None or new.node):
            self._searches.pop(old.uid, None)


def _depends_on_order(pod: PodRecord) -> bool:
    """Which of its slots kube-scheduler accepts then depends on the pods that it has placed before."""
    return bool(hard_spreads(pod) or pod.shape.spec.affinity.pod_affinity.required)
