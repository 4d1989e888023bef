"""What kube-scheduler has shown of its own filters, so that work which they refuse blocks nobody."""

import math
from collections.abc import Iterable

from extender.ledger.ledger import Ledger
from extender.ledger.question import Question, make_offer
from extender.ledger.records import PodRecord
from extender.placement.refusals import refused_nodes
from extender.placement.topology import has_unchecked_rules
from extender.queue.line.work import Work
from extender.scheduling.scheduler import Decision

# How long room that was given to a single pod waits for it. This outlasts kube-scheduler's default backoff.
GRANT_SECONDS = 15
# A new leader has been offered nothing yet, and for this long takes that for no refusal.
_DOUBT_SECONDS = 15
# A pod that did not come for its room, though fastfit checks all of its rules, is passed over this long.
_AWAY_SECONDS = 60
# Samples add up to whole clusters, so beyond this many pods only the last of each is kept.
_PODS_ADDED_UP = 128


class Offers:
    """All by UID."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.asked: set[str] = set()
        # Since when this replica has heard kube-scheduler's calls.
        self.listening_since = math.inf
        # The nodes that it offered at its last call, with those that it had to leave out as full.
        self._offered: dict[str, frozenset[str]] = {}
        # For a pod that it has never asked about, the nodes that have been seen to be full.
        self._left_out: dict[str, frozenset[str]] = {}
        self._away_until: dict[str, float] = {}
        # Where kube-scheduler samples, `_offered` is a presumption, and these nodes have really passed.
        self._sampled: dict[str, frozenset[str]] = {}

    def note(self, decision: Decision, had_room: bool) -> bool:
        """With `had_room`, the pod may have been refused because its room was on no offered node.

        Return whether a sample has shown new nodes.
        """
        pod = decision.question.pod
        earlier = self._sampled.pop(pod.uid, frozenset())
        if decision.verdicts.fitting:
            self._offered.pop(pod.uid, None)
        elif had_room or has_unchecked_rules(pod) or pod.uid in self._offered:
            nodes = self._full(pod).union(decision.verdicts.failed())
            # Replicas are offered the same nodes one after the other, and so share one set.
            last = next(reversed(self._offered.values()), None)
            self._offered[pod.uid] = last if last is not None and last == nodes else nodes
        if decision.vouched is None:
            return False
        adds_up = len(self._sampled) < _PODS_ADDED_UP or len(earlier) > len(decision.vouched)
        self._sampled[pod.uid] = earlier | decision.vouched if adds_up else decision.vouched
        return len(self._sampled[pod.uid]) > len(earlier)

    def note_call(self, pod: PodRecord) -> bool:
        """Return whether the pod had been away, or was never offered before."""
        news = self._away_until.pop(pod.uid, None) is not None or pod.uid not in self.asked
        self.asked.add(pod.uid)
        return news

    def note_absence(self, pod: PodRecord) -> None:
        seconds = math.inf if has_unchecked_rules(pod) else _AWAY_SECONDS
        self._away_until[pod.uid] = self._ledger.clock() + seconds

    def forget(self, uid: str) -> None:
        self.asked.discard(uid)
        self._offered.pop(uid, None)
        self._left_out.pop(uid, None)
        self._sampled.pop(uid, None)
        self._away_until.pop(uid, None)

    def expire(self) -> bool:
        """Return whether any pod is away no more."""
        now = self._ledger.clock()
        back = [uid for uid, until in self._away_until.items() if until <= now]
        for uid in back:
            del self._away_until[uid]
        return bool(back)

    def is_away(self, work: Work) -> bool:
        return work.key in self._away_until

    def offered(self, work: Work) -> frozenset[str] | None:
        """For a single pod. None stands for all nodes."""
        return self._offered.get(work.key) if isinstance(work.key, str) else None

    def unheard(self, work: Work) -> list[PodRecord]:
        """Its pods that kube-scheduler has turned away without asking, perhaps for a rule of its own."""
        pods = (self._ledger.pending.get(pod.uid, pod) for pod in work.pods if pod.uid not in self.asked)
        return [pod for pod in pods if pod.state.turned_away and has_unchecked_rules(pod)]

    def is_sampled(self, pod: PodRecord) -> bool:
        """Whether it has rules that only kube-scheduler can check, and was offered only a sample."""
        return pod.uid in self._sampled

    def reach(self, work: Work, alike: Iterable[PodRecord] = ()) -> frozenset[str] | None:
        """The nodes that may pass kube-scheduler's filters: those offered, and those left out as full.

        What a sample has shown for the pods that are `alike` holds for this one too.
        """
        unheard = self.unheard(work)
        if not unheard or self._ledger.clock() < self.listening_since + _DOUBT_SECONDS:
            offered, pod = self.offered(work), work.pods[0]
            if offered is None or pod.uid not in self._sampled:
                return offered
            # Room may be kept for days, so it is kept on no node that is only presumed to pass.
            passed = (self._sampled.get(each.uid, ()) for each in (pod, *alike))
            return offered & self._full(pod).union(*passed)
        pod = unheard[0]
        self._left_out[pod.uid] = self._full(pod).union(self._left_out.get(pod.uid, ()))
        return self._left_out[pod.uid]

    def _full(self, pod: PodRecord) -> frozenset[str]:
        question = Question(self._ledger, pod.placed("", ()))
        verdicts = question.scan(make_offer(self._ledger))
        return frozenset(refused_nodes(question, verdicts, lambda reason: reason.resolvable))
