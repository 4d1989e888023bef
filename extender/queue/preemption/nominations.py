"""Keeps cards for the pods for which kube-scheduler itself has preempted.

kube-scheduler keeps a nominated pod's CPU and memory free, but knows nothing of cards. A smaller pod could
take those while the victims are leaving, and they would have gone in vain.
"""

from dataclasses import dataclass
from functools import partial

from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.placement.slots import Reservation
from extender.placement.victims import bound_pods, reserve_after
from extender.queue.rounds import Backlog, repeat

_ROUND_SECONDS = 0.1
# A nomination may be seen before its victims are seen to leave.
_VICTIMS_SECONDS = 10


@dataclass(slots=True)
class _Nomination:
    node: str
    gives_up: float
    reservation: Reservation | None = None


class Nominations:
    """kube-scheduler withdraws a nomination when only cards are still short, so its room outlasts it."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._ledger = core.ledger
        self._nominations: dict[str, _Nomination] = {}
        # UIDs of the pods whose nomination is yet to be taken up.
        self._new = {uid for uid, pod in core.ledger.pending.items() if pod.state.nominated}
        self._backlog = Backlog(lambda: self._new or self._nominations)
        core.ledger.on_pod.append(self._note_pod)
        core.tasks.append(partial(repeat, self.keep, _ROUND_SECONDS, self._backlog))

    async def keep(self) -> None:
        """One round: reserve room for new nominees, and forget those that need none any more."""
        pacer = Pacer()
        for uid in [*self._new, *self._nominations]:
            await pacer.breathe()
            pod = self._ledger.pending.get(uid)
            if pod is None or pod.terminating:
                self._end(uid)
            elif not self._core.gate.why_not_granting():
                self._keep(pod)
            elif uid in self._nominations:
                self._end(uid)
                self._new.add(uid)

    def _note_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if new is None or not new.state.nominated:
            return
        if old is None or old.state.nominated != new.state.nominated:
            self._new.add(new.uid)
            self._backlog.notify()

    def _keep(self, pod: PodRecord) -> None:
        now = self._core.clock()
        if pod.uid in self._new:
            self._end(pod.uid)
            if pod.state.nominated and pod.shape.asks and not pod.shape.problem:
                self._nominations[pod.uid] = _Nomination(pod.state.nominated, now + _VICTIMS_SECONDS)
        if (each := self._nominations.get(pod.uid)) is None:
            return
        residents = [other for other, *_ in bound_pods(self._ledger, each.node) if not other.stuck(now)]
        leaving = [other.uid for other in residents if other.terminating and other.priority < pod.priority]
        if each.reservation is None:
            each.reservation = reserve_after(self._core.reservations, pod, each.node, leaving)
            if each.reservation is None and (now >= each.gives_up or self._ledger.holds.get(pod.uid)):
                self._end(pod.uid)
        elif each.reservation.ended:
            self._end(pod.uid)
        else:
            each.reservation.replaces = frozenset(leaving)

    def _end(self, uid: str) -> None:
        self._new.discard(uid)
        over = self._nominations.pop(uid, None)
        if over is not None and over.reservation is not None:
            self._core.reservations.end(over.reservation)
