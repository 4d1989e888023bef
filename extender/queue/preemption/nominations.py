"""Holds cards for the pods for which kube-scheduler itself has preempted.

kube-scheduler keeps a nominated pod's CPU and memory free, but knows nothing of cards. A smaller pod could
take those while the victims are leaving, and they would have gone in vain.
"""

import asyncio
from dataclasses import dataclass

from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.holds import Hold
from extender.ledger.records import PodRecord
from extender.placement.victims import bound_pods, placed_without

_ROUND_SECONDS = 0.1
# How long room stays held once it is free. The pod's retry comes within seconds.
_PATIENCE_SECONDS = 60
# A nomination may be seen before its victims are seen to leave.
_VICTIMS_SECONDS = 10


@dataclass(slots=True)
class _Nomination:
    node: str
    gives_up: float
    hold: Hold | None = None


class Nominations:
    """kube-scheduler withdraws a nomination when only cards are still short, so a hold outlasts it."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._ledger = core.ledger
        self._nominations: dict[str, _Nomination] = {}
        # UIDs of the pods whose nomination is yet to be taken up.
        self._new = {uid for uid, pod in core.ledger.pending.items() if pod.nominated}
        core.ledger.on_pod.append(self._note_pod)
        core.tasks.append(self._keep_forever)

    async def keep(self) -> None:
        """One round: hold room for new nominees, and end each hold that is of no use any more."""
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

    async def _keep_forever(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            await self.keep()

    def _note_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if new is not None and new.nominated and (old is None or old.nominated != new.nominated):
            self._new.add(new.uid)

    def _keep(self, pod: PodRecord) -> None:
        ledger, now = self._ledger, self._core.clock()
        if pod.uid in self._new:
            self._end(pod.uid)
            if pod.nominated and pod.shape.asks and not pod.shape.problem:
                self._nominations[pod.uid] = _Nomination(pod.nominated, now + _VICTIMS_SECONDS)
        if (each := self._nominations.get(pod.uid)) is None:
            return
        if ledger.holds.get(pod.uid) is not each.hold:
            self._end(pod.uid)
            return
        residents = [resident.pod for resident in bound_pods(ledger, each.node)]
        leaving = [other.uid for other in residents if other.terminating and other.priority < pod.priority]
        placed = placed_without(ledger, pod, each.node, leaving)
        if placed is not None and (leaving or each.hold is None):
            each.hold = each.hold or ledger.holds.put(pod.uid, placed, "reserved")
            each.gives_up = now + _PATIENCE_SECONDS
        elif now >= each.gives_up or (placed is None and each.hold is not None):
            self._end(pod.uid)

    def _end(self, uid: str) -> None:
        self._new.discard(uid)
        over = self._nominations.pop(uid, None)
        if over is not None and over.hold is not None and self._ledger.holds.get(uid) is over.hold:
            self._ledger.holds.release(uid)
