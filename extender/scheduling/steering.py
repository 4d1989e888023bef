"""Sends pods to a node by `status.nominatedNodeName`, which kube-scheduler tries first and alone.

An annotation tells such a nomination from one for a preemption. It lasts for one try: autoscalers ignore a
nominated pod, and kube-scheduler keeps CPU and memory for it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice

from prometheus_client import CollectorRegistry, Counter

from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import POD
from extender.ledger.holds import Hold
from extender.ledger.ledger import Ledger
from extender.ledger.question import Question
from extender.ledger.records import STEERED_TO, PodRecord, Steered
from extender.scheduling.scheduler import Decision, Scheduler

log = logging.getLogger(__name__)

RETRIED = "fastfit.dev/retried-at"

_ROUND_SECONDS = 0.1
# This outlasts kube-scheduler's default backoff.
_TRY_SECONDS = 30
# kube-scheduler may clear the first write, as it reports the try that came before it.
_MOST_WRITES = 2
_WRITES_AT_ONCE = 16
_REST_SECONDS = 5
# kube-scheduler does nothing else while it waits for a reply.
_MID_TRY_SECONDS = 0.25


@dataclass(slots=True)
class _Nomination:
    pod: PodRecord
    node: str
    due: float
    # The room that is held for this try, if any is.
    hold: Hold | None = None
    # The pod does not fit there. The try only shows whether kube-scheduler's own filters pass the node.
    asking: bool = False
    writes: int = 0
    # The version of the pod that the last write was for.
    written_on: str | None = None
    # It was written during a try that then ends in a refusal, though the pod has room.
    mid_try: bool = False
    # Set once the watch has shown it.
    shown: asyncio.Event = field(default_factory=asyncio.Event)


class Steering:
    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        scheduler: Scheduler,
        why_not_granting: Callable[[], str],
        registry: CollectorRegistry,
    ) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._why_not_granting = why_not_granting
        # All by UID.
        self._nominations: dict[str, _Nomination] = {}
        self._marked: set[str] = set()
        # kube-scheduler has preempted for these, so their nomination is now its own.
        self._preempting: set[str] = set()
        self._written = Counter(
            "fastfit_nominations", "Writes that sent a waiting pod to a node.", registry=registry
        )
        ledger.on_pod.append(self._note_pod)
        scheduler.on_decision.append(self._note_decision)
        scheduler.on_preempt.append(self._note_preemption)
        scheduler.vetoes.append(self._needs_no_victims)

    def send(self, pod: PodRecord, node: str, after: float = 0, asking: bool = False) -> None:
        """Have the pod tried on that node. A provisional hold of its own there ends if no try comes."""
        own = self._ledger.holds.get(pod.uid)
        hold = own if own and own.kind == "provisional" and own.pod.node == node else None
        self._nominations[pod.uid] = _Nomination(pod, node, self._ledger.clock() + after, hold, asking)

    def awaits(self, uid: str) -> bool:
        """Whether the pod has been sent to a node, and not been tried since."""
        return uid in self._nominations

    def is_asking(self, uid: str) -> bool:
        return uid in self._nominations and self._nominations[uid].asking

    async def wake(self, pod: PodRecord, node: str, asking: bool = False) -> bool:
        """Send it there now. Return whether the write was made."""
        self.send(pod, node, asking=asking)
        nomination = self._nominations[pod.uid]
        if await self._nominate(self._ledger.pending.get(pod.uid, pod), nomination):
            return True
        if self._nominations.get(pod.uid) is nomination:
            self._end(pod.uid)
        return False

    async def write_mid_try(self, pod: PodRecord) -> bool:
        """Write the nomination of a pod that has just been sent on, before kube-scheduler hears of that.

        `pod` is as kube-scheduler has it. Return whether the write is sure to bring another try.
        """
        nomination, steered = self._nominations.get(pod.uid), pod.state.steered
        # kube-scheduler ends a failed try by clearing the field, if the try began with it set.
        if nomination is None or not pod.version or pod.state.nominated or (steered and steered.standing):
            return False
        try:
            async with asyncio.timeout(_MID_TRY_SECONDS):
                await self._nominate(pod, nomination)
                if nomination.writes:
                    # By then kube-scheduler has most likely seen it too, which spares the backoff on 1.30.
                    await nomination.shown.wait()
        except TimeoutError:
            if not nomination.writes:
                nomination.written_on = None
        nomination.mid_try = nomination.writes > 0
        return nomination.mid_try

    async def keep(self) -> bool:
        """One round: write the nominations that are due, and withdraw all others. False if a write failed."""
        if self._why_not_granting():
            for uid in list(self._nominations):
                self._end(uid)
            return True
        writes, sound = filter(None, map(self._next_write, self._nominations.keys() | self._marked)), True
        while batch := list(islice(writes, _WRITES_AT_ONCE)):
            if not all(await asyncio.gather(*batch)):
                sound = False
        return sound

    async def keep_forever(self) -> None:
        while True:
            sound = await self.keep()
            await asyncio.sleep(_ROUND_SECONDS if sound else _REST_SECONDS)

    def _next_write(self, uid: str) -> Awaitable[bool] | None:
        pod, nomination = self._ledger.pending.get(uid), self._nominations.get(uid)
        if nomination is None or self._ledger.clock() < nomination.due:
            return self._withdraw(pod) if pod and self._is_left_over(pod) else None
        if self._is_over(nomination):
            self._end(uid)
        elif (
            pod
            and pod.state.steered != Steered(nomination.node, True)
            and pod.version != nomination.written_on
        ):
            if nomination.writes < _MOST_WRITES:
                return self._nominate(pod, nomination)
            self._end(uid)
        return None

    def _is_left_over(self, pod: PodRecord) -> bool:
        """A pod on its way to a Binding is left alone, since that names its version."""
        own = self._ledger.holds.get(pod.uid)
        return pod.state.steered is not None and (own is None or own.kind == "reserved")

    def _is_over(self, nomination: _Nomination) -> bool:
        ledger, hold = self._ledger, nomination.hold
        if ledger.clock() >= nomination.due + _TRY_SECONDS or nomination.node not in ledger.nodes:
            return True
        if hold is not None and ledger.holds.get(hold.owner) is not hold:
            return True
        if nomination.asking or (hold is not None and (hold.slot or ledger.holds.still_fits(hold))):
            return False
        return not isinstance(Question(ledger, nomination.pod).assign(nomination.node), PodRecord)

    def _end(self, uid: str) -> None:
        hold = self._nominations.pop(uid).hold
        if hold is not None and self._ledger.holds.get(uid) is hold:
            self._ledger.holds.release(uid)

    async def _nominate(self, pod: PodRecord, nomination: _Nomination) -> bool:
        nomination.written_on = pod.version
        notes = {STEERED_TO: nomination.node, RETRIED: retry_stamp(self._ledger.clock())}
        try:
            await self._patch(pod, notes, {"nominatedNodeName": nomination.node})
        except ApiError as error:
            if _is_behind(error):
                return True
            nomination.written_on = None
            log.warning("cannot nominate a node for pod %s: %s", pod.full_name, error)
            return False
        nomination.writes += 1
        self._written.inc()
        return True

    async def _withdraw(self, pod: PodRecord) -> bool:
        ours = pod.state.steered and pod.state.steered.standing and pod.uid not in self._preempting
        try:
            await self._patch(pod, {STEERED_TO: None}, {"nominatedNodeName": None} if ours else {})
        except ApiError as error:
            if not _is_behind(error):
                log.warning("cannot withdraw the nomination of pod %s: %s", pod.full_name, error)
                return False
        return True

    async def _patch(self, pod: PodRecord, notes: Mapping[str, object], status: Mapping[str, object]) -> None:
        # The version keeps this from overwriting a nomination or a Binding that the watch has yet to show.
        patch = {"metadata": {"resourceVersion": pod.version, "annotations": notes}, "status": status}
        await self._cluster.patch(POD, pod.namespace, pod.name, patch, "status")

    def _note_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if new is not None and new.state.steered is not None:
            self._marked.add(new.uid)
            nomination = self._nominations.get(new.uid)
            if nomination and new.state.steered == Steered(nomination.node, True):
                nomination.shown.set()
        elif old is not None and old.state.steered is not None:
            self._marked.discard(old.uid)
            self._preempting.discard(old.uid)
        if old is not None and self._nominations and (new is None or new.node):
            self._nominations.pop(old.uid, None)

    def _note_decision(self, decision: Decision) -> None:
        uid = decision.question.pod.uid
        if (nomination := self._nominations.get(uid)) is None:
            return
        if decision.verdicts.fitting:
            del self._nominations[uid]
        elif nomination.due <= self._ledger.clock():
            self._end(uid)

    def _needs_no_victims(self, pod: PodRecord, _: Sequence[str]) -> bool:
        return pod.uid in self._nominations and self._nominations[pod.uid].mid_try

    def _note_preemption(self, pod: PodRecord, _: Mapping[str, Sequence[str]], useful: list[str]) -> None:
        if useful:
            self._nominations.pop(pod.uid, None)
            if pod.uid in self._marked:
                self._preempting.add(pod.uid)


def retry_stamp(now: float) -> str:
    return datetime.fromtimestamp(now, UTC).isoformat(timespec="milliseconds")


def _is_behind(error: ApiError) -> bool:
    """The watch will show a newer pod, or none."""
    return error.status in (404, 409)
