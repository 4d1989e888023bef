"""Runs the queue between verbs, wakes the pods whose turn has come, and notes kept room on its pod."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from extender.cluster.interface import ApiError
from extender.cluster.kinds import POD
from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.model.timing import ROOM_KEPT_ON
from extender.queue.line.forecast import UNKNOWN
from extender.queue.line.queue import Queue
from extender.queue.rounds import repeat

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.05
# A round gets half of the processor at most, since verbs hold pods back until it is done.
_LONGEST_REST_SECONDS = 1
_WAKE_AGAIN_SECONDS = 1
_WAKES_AT_ONCE = 16
_NOTE_SECONDS = 0.5


class QueueController:
    def __init__(self, core: Core, queue: Queue, wake: Callable[[PodRecord], Awaitable[bool]]) -> None:
        self._core = core
        self._queue = queue
        self._wake = wake
        # By UID, when a pod with a grant was last woken.
        self._woken: dict[str, float] = {}
        core.tasks += [self._serve_forever, self._wake_forever]
        if queue.patience is not None:
            core.tasks.append(partial(repeat, self.note, _NOTE_SECONDS))

    async def serve(self) -> None:
        """One round."""
        self._queue.tend()
        await self._queue.serve(Pacer())

    async def wake(self) -> None:
        """One round. A wake may cross a refusal that is still on its way, so one for a grant is repeated."""
        queue, now = self._queue, self._core.clock()
        self._woken = {uid: self._woken.get(uid, now) for uid in queue.grants}
        uids = queue.to_wake | {uid for uid, at in self._woken.items() if now - at >= _WAKE_AGAIN_SECONDS}
        queue.to_wake.clear()
        self._woken.update(dict.fromkeys(uids, now))
        waiting = filter(None, map(self._core.ledger.pending.get, uids))
        pods = [pod for pod in waiting if pod.state.turned_away or pod.uid in queue.offers.asked]
        for at in range(0, len(pods), _WAKES_AT_ONCE):
            await asyncio.gather(*map(self._wake, pods[at : at + _WAKES_AT_ONCE]))

    async def note(self) -> None:
        """One round. Only this process saw where undeclared pods end, so the next finds that on the pod."""
        if not self._queue.has_planned:
            return
        kept, wanted = self._queue.kept, {}
        if kept is not None:
            nodes = {node for (_, node), end in kept.forecast.awaited.items() if end == UNKNOWN}
            wanted[kept.work.pods[0].uid] = ",".join(sorted(nodes))
        for pod in list(self._core.ledger.pending.values()):
            if pod.timing.kept_on == wanted.get(pod.uid, "") or self._core.gate.why_not_granting():
                continue
            patch = {"metadata": {"uid": pod.uid, "annotations": {ROOM_KEPT_ON: wanted.get(pod.uid) or None}}}
            try:
                await self._core.cluster.patch(POD, pod.namespace, pod.name, patch)
            except ApiError as error:
                if error.status != 404:
                    log.warning("cannot note the room that is kept for pod %s: %s", pod.full_name, error)

    async def _serve_forever(self) -> None:
        await self._queue.in_use.wait()
        await repeat(self.serve, _ROUND_SECONDS, rest_factor=1, longest_rest=_LONGEST_REST_SECONDS)

    async def _wake_forever(self) -> None:
        await self._queue.in_use.wait()
        await repeat(self.wake, _ROUND_SECONDS)
