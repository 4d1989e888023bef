"""Has kube-scheduler try the pods that fastfit turned away again.

kube-scheduler retries such a pod when the cluster changes, or after five minutes. It cannot see a hold
expire, and it may retry before the ledger has seen the same change. A write to the pod makes it try again.
"""

import logging
from collections.abc import Callable
from functools import partial

from prometheus_client import Counter, Gauge

from extender.cluster.interface import ApiError
from extender.cluster.kinds import POD
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.placement.probes import one_of_each_shape
from extender.queue.new_room import NewRoom
from extender.queue.rounds import repeat
from extender.queue.waiters import Waiters
from extender.scheduling.steering import RETRIED, retry_stamp

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.5
_WAKES_PER_ROUND = 10


class Retries:
    def __init__(self, core: Core) -> None:
        # Called with the pods that an earlier process turned away, as this one begins to lead.
        self.on_adopt: list[Callable[[list[PodRecord]], None]] = []
        self._core = core
        self._waiters = Waiters(core.ledger, core.scheduler, core.reservations, core.repairs)
        self._adopted = False
        self._retries = Counter(
            "fastfit_retries",
            "Writes that made kube-scheduler try a waiting pod again.",
            registry=core.registry,
        )
        Gauge(
            "fastfit_waiting_pods",
            "Pods that fastfit turned away and that still wait.",
            registry=core.registry,
        ).set_function(self._waiters.__len__)
        self._new_room = NewRoom(core, self._was_turned_away, self._waiters.adopt)
        core.tasks.append(partial(repeat, self.retry, _ROUND_SECONDS))

    async def retry(self) -> None:
        """One round: wake the pods for which room has come."""
        if self._core.gate.why_not_granting():
            self._adopted = False
            return
        if not self._adopted:
            self._adopted = True
            earlier = [pod for pod in self._core.ledger.pending.values() if self._was_turned_away(pod)]
            self._waiters.adopt(earlier)
            for listener in self.on_adopt:
                listener(earlier)
        for pod in await self._waiters.due(_WAKES_PER_ROUND):
            if pod.uid in self._waiters and not await self.wake(pod, self._waiters.room_of(pod.uid)):
                self._waiters.not_woken(pod.uid)

    async def wake(self, pod: PodRecord, node: str = "") -> bool:
        if self._core.gate.why_not_granting():
            return False
        if await self._core.sampler.wake(pod, node):
            self._retries.inc()
            return True
        patch = {"metadata": {"uid": pod.uid, "annotations": {RETRIED: retry_stamp(self._core.clock())}}}
        try:
            await self._core.cluster.patch(POD, pod.namespace, pod.name, patch)
        except ApiError as error:
            if error.status != 404:
                log.warning("cannot have pod %s tried again: %s", pod.full_name, error)
            return False
        self._retries.inc()
        return True

    async def wake_members(self, pods: list[PodRecord]) -> None:
        """A write wakes those that fastfit turned away, and the end of a nomination wakes the others."""
        known = filter(None, (self._core.ledger.pending.get(pod.uid) for pod in pods))
        refused = [pod for pod in known if pod.state.turned_away and not pod.state.nominated]
        if self._core.cluster.live and not self._core.gate.why_not_granting():
            await self._new_room.retry_up_to(refused)
        for pod in one_of_each_shape(refused):
            await self.wake(pod)

    def _was_turned_away(self, pod: PodRecord) -> bool:
        # Where fastfit extends the default scheduler, that one's GPU pods come here too.
        ours = pod.scheduler in self._core.settings.scheduler_names or (
            pod.scheduler == "default-scheduler" and bool(pod.shape.asks)
        )
        return ours and pod.state.turned_away and not (pod.shape.problem or pod.shape.spec.scheduling_gates)
