"""The hooks into the verbs, which let no member pass or be bound before its gang has room."""

from typing import Protocol

from extender.cluster.pacing import Pacer, run_now
from extender.core.core import Core
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.queue.gangs.gang import INCOMPLETE, Gang
from extender.queue.gangs.gangs import Gangs
from extender.scheduling.bind.binding import BindError
from extender.scheduling.scheduler import Decision, Holdback

# A verb waits while gangs of this many pods in all are planned. The controller does the rest.
_PODS_PER_VERB = 128


class GangQueue(Protocol):
    """The queue, which starts the gangs that it orders."""

    def orders(self, gang: Gang) -> bool: ...

    def take_turn(self, gang: Gang) -> None: ...


class GangPlugin:
    def __init__(self, core: Core, gangs: Gangs, queue: GangQueue) -> None:
        # kube-scheduler asks fastfit about pods without cards too.
        self.sees_all_pods = False
        self._core = core
        self._gangs = gangs
        self._queue = queue
        core.scheduler.prefilters.append(self._prefilter)
        core.scheduler.on_decision.append(self._note_decision)
        if core.cluster.live:
            core.binder.permits.append(self._permit)

    def due(self) -> list[Gang]:
        """The gangs that may fit now though they did not before, in the order in which they are served."""
        gangs = self._gangs
        untried = (gang for gang in gangs.waiting if gang.tried < gangs.room and gang not in gangs.starts)
        found = [gang for gang in untried if not self._queue.orders(gang)]
        return sorted(found, key=lambda gang: (not gang.bound, gang.needs.rank, gang.key))

    def _prefilter(self, pod: PodRecord) -> PodRecord | Holdback:
        self._gangs.serve_first()
        self.sees_all_pods |= not pod.shape.asks and pod.uid in self._core.ledger.pending
        if pod.gang is None:
            return pod
        if pod.gang.problem:
            return Holdback(Reason("InvalidGang", f"InvalidGang: {pod.gang.problem}"))
        if (gang := self._gangs.of(pod)) is None:
            # The watch has yet to show it, or it exists nowhere.
            return pod if pod.gang.size == 1 else Holdback(INCOMPLETE)
        if self._gangs.has_started(gang) or pod.uid in gang.bound:
            pod = self._gangs.within_topology(gang, pod)
            if (kept := self._gangs.late_rooms.get(gang.key)) and pod.uid in gang.waiting:
                kept.make_way(pod)
            return pod
        if pod.uid in gang.away or not gang.ours:
            gang.away.discard(pod.uid)
            gang.ours = True
            self._gangs.review(gang)
        if gang not in self._gangs.starts and gang.tried < self._gangs.room:
            self._try_in_turn(gang)
        return Holdback(gang.reason, unless_in_slot=gang in self._gangs.starts)

    def _try_in_turn(self, gang: Gang) -> None:
        """Planning it here spares its members one refusal each. Gangs that rank above it go first."""
        if self._queue.orders(gang):
            self._queue.take_turn(gang)
            return
        budget = _PODS_PER_VERB
        for each in self.due() if gang.needs.pods else [gang]:
            budget -= max(len(each.needs.pods), 1)
            if budget < 0 and self._core.cluster.live:
                return
            run_now(self._gangs.try_start(each, Pacer(active=False)))
            if each is gang:
                return

    async def _permit(self, pod: PodRecord) -> None:
        gang = self._gangs.of(pod)
        if gang is None or (start := self._gangs.starts.get(gang)) is None:
            return
        start.progressed = self._core.clock()
        if not await start.wait(pod):
            raise BindError(f"the rest of gang {gang.title} did not reach bind", "GangIncomplete")

    def _note_decision(self, decision: Decision) -> None:
        pod = decision.question.pod
        if (gang := self._gangs.of(pod)) is None:
            return
        start, now = self._gangs.starts.get(gang), self._core.clock()
        if decision.question.refusal is None:
            if start is not None:
                start.progressed = now
            return
        self._gangs.held_back.setdefault(gang, set()).add(pod.uid)
        # No slot could move to a node that it was offered, so the next plan keeps to those nodes.
        stranded = start is not None and not start.open and bool(self._core.reservations.slots_for(pod))
        known = gang.offers.get(id(pod.shape))
        if stranded or known:
            nodes = frozenset(decision.verdicts.failed())
            gang.offers[id(pod.shape)] = nodes, known[1] if known else now
            if stranded:
                self._gangs.end_start(gang)
            elif known and nodes != known[0]:
                gang.changed()
