"""Evicts for pods that are short of what only fastfit can see, and holds the room until they take it."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from extender.cluster.interface import ApiError
from extender.core.core import Core
from extender.ledger.question import Verdicts
from extender.ledger.records import PodRecord
from extender.model.errors import UnavailableError
from extender.placement.slots import Reservation
from extender.placement.victims import Victim, cost, reserve_after
from extender.queue.gangs.gangs import Gangs
from extender.queue.gangs.minimums import leaves_a_part
from extender.queue.line.queue import Queue
from extender.queue.line.work import Work
from extender.queue.preemption.budget_watch import BudgetWatch
from extender.queue.preemption.evictions import PREEMPTING, Evictions
from extender.queue.preemption.gang_planner import GangPlanner, may_preempt_as_gang
from extender.queue.preemption.gang_preemptor import GangPreemptor, Retry
from extender.queue.preemption.planner import Plan, Planner, may_bar, may_preempt
from extender.scheduling.scheduler import Decision

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.25
# What kube-scheduler said about nodes is trusted this long.
_FRESH_SECONDS = 10
# An offer of 5,000 nodes takes some 200 kB, so only this many are kept.
_OFFERS_KEPT = 128
_GANG_REST_FACTOR = 9
_LONGEST_REST_SECONDS = 5
_RESTORING = "fastfit is not ready: holding room again for pods that were preempting"


class _Request(NamedTuple):
    pod: PodRecord
    at: float
    # The nodes that passed kube-scheduler's filters, as fastfit judged them.
    offered: Verdicts | None = None
    # Nodes that would pass them once the pods with those UIDs are gone.
    proposed: Mapping[str, Sequence[str]] | None = None
    # Set if kube-scheduler has shown only these of `offered` to pass.
    vouched: frozenset[str] | None = None


class _Underway(NamedTuple):
    pod: PodRecord
    reservation: Reservation


class Preemptor:
    """Without `preemption.enabled` it only carries out the plans of reclaims, and keeps their room."""

    def __init__(
        self,
        core: Core,
        wake: Callable[[PodRecord], Awaitable[bool]],
        gangs: Gangs,
        retry: Retry,
        queue: Queue,
    ) -> None:
        self._core = core
        self._ledger = core.ledger
        self._wake = wake
        self.evictions = Evictions(core, gangs)
        self._gangs = gangs
        self._queue = queue
        self._enabled = core.settings.preemption.enabled
        self.budgets = BudgetWatch(core, from_the_start=self._enabled)
        self._in_use = asyncio.Event()
        self._requests: dict[str, _Request] = {}
        self._underway: dict[str, _Underway] = {}
        # No pod was ever below this, which spares a cluster without priorities all searches.
        self._lowest = min((pod.priority for pod in core.ledger.pods.values()), default=math.inf)
        self.for_gangs = GangPreemptor(core, gangs, self.evictions, self.planner, retry, self._outranks_any)
        self._restored = not core.cluster.live
        core.ledger.loans.on_terms.append(self._begin)
        core.tasks.append(self._keep_forever)
        if not self._enabled:
            return
        self._begin()
        core.ledger.on_pod.append(self._note_pod)
        core.scheduler.on_decision.append(self._note_decision)
        core.scheduler.on_preempt.append(self._note_proposal)
        core.tasks += [
            partial(self._preempt_forever, self.preempt_next, 1),
            partial(self._preempt_forever, self.preempt_next_gang, _GANG_REST_FACTOR),
        ]

    def _begin(self) -> None:
        if not self._in_use.is_set():
            self._in_use.set()
            self.budgets.want()
            self._core.gate.granting_when.append(self._why_not_restored)

    def adopt(self, pods: Iterable[PodRecord]) -> None:
        """For pods that an earlier process turned away."""
        for pod in pods:
            if self._is_eligible(pod):
                self._requests.setdefault(pod.uid, _Request(pod, -math.inf))

    def eviction_rule(self, work: Work) -> Callable[[PodRecord], bool]:
        """The test of whether a pod could be evicted for this work, were it first in line."""
        if not self._enabled:
            return lambda _: False
        evicted, refused = self.evictions.recent()
        planner = Planner(self._ledger, self.budgets.current(), evicted, refused, self._queue.has_cheated)
        pod = min(work.pods, key=lambda each: each.priority)
        preempts = may_preempt_as_gang(work.gang) if work.gang else may_preempt(pod)
        return lambda other: preempts and planner.may_evict(pod, Victim(other))

    async def restore(self) -> None:
        """Hold room again for pods whose victims an earlier process evicted. This evicts nothing."""
        marked = [pod for pod in self._ledger.pending.values() if PREEMPTING in pod.labels]
        for pod in sorted(marked, key=lambda pod: (-pod.priority, pod.created)):
            if may_preempt(pod) and not pod.shape.problem:
                plan = await self.planner().plan_without_victims(pod)
                if plan is not None:
                    self._hold(pod, plan)
        await self.for_gangs.restore()

    def keep(self) -> None:
        """Forget the pods whose room is no longer kept. Those that did not take it are served again."""
        for uid, (pod, reservation) in list(self._underway.items()):
            if reservation.ended:
                self._release(uid)
                if reservation.ended != "taken":
                    self.adopt([pod])
        self.for_gangs.keep()

    async def preempt_next_gang(self) -> bool:
        """Serve the most important gang that is due. Return whether there was one."""
        ready = self.budgets.synced and not self._core.gate.why_not_granting()
        return ready and await self.for_gangs.preempt_next()

    async def preempt_next(self) -> bool:
        """Serve the most important pod that asked. Return whether there was one."""
        ledger, now = self._ledger, self._core.clock()
        if self._core.gate.why_not_granting() or not self.budgets.synced:
            return False
        ready = []
        for uid, request in list(self._requests.items()):
            # Until kube-scheduler has reported its failure, it may yet preempt by itself.
            if (known := ledger.pending.get(uid)) and known.state.turned_away:
                ready.append(request)
            elif now - request.at > _FRESH_SECONDS:
                del self._requests[uid]
        for request in sorted(ready, key=lambda each: (-each.pod.priority, each.pod.created)):
            # kube-scheduler does not know where preemptors will go, so rivals take turns.
            if not any(may_bar(each.pod, request.pod) for each in self._underway.values()):
                del self._requests[request.pod.uid]
                if self._is_eligible(request.pod):
                    await self._serve(request)
                return True
        return False

    def _note_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if new is not None and new.priority < self._lowest:
            self._lowest = new.priority

    def _note_decision(self, decision: Decision) -> None:
        pod = decision.question.pod
        if decision.verdicts.fitting or decision.question.refusal:
            self._requests.pop(pod.uid, None)
        elif self._is_eligible(pod):
            kept = decision.verdicts if len(self._requests) < _OFFERS_KEPT else None
            self._requests[pod.uid] = _Request(pod, self._core.clock(), kept, vouched=decision.vouched)

    def _note_proposal(self, pod: PodRecord, victims: Mapping[str, Sequence[str]], useful: list[str]) -> None:
        if useful:
            self._requests.pop(pod.uid, None)
        elif self._is_eligible(pod):
            now, earlier = self._core.clock(), self._requests.get(pod.uid)
            if earlier is None or now - earlier.at > _FRESH_SECONDS:
                earlier = _Request(pod, now)
            self._requests[pod.uid] = earlier._replace(proposed=victims)

    def _is_eligible(self, pod: PodRecord) -> bool:
        return self._outranks_any(pod) and pod.uid not in self._underway and may_preempt(pod)

    def _outranks_any(self, pod: PodRecord) -> bool:
        """The first in line may also evict its equals, if they have overrun."""
        return self._enabled and (pod.priority > self._lowest or self._queue.keeps_room_for(pod))

    async def _keep_forever(self) -> None:
        await self._in_use.wait()
        while True:
            if self._core.gate.closed_by_other_than(self._why_not_restored):
                self._restored = False
                for uid in list(self._underway):
                    self._release(uid)
                self.for_gangs.release_all()
            elif not self._restored:
                await self.restore()
                self._restored = True
            else:
                self.keep()
            await asyncio.sleep(_ROUND_SECONDS if self._restored else _ROUND_SECONDS / 5)

    def _why_not_restored(self) -> str:
        return "" if self._restored else _RESTORING

    async def _preempt_forever(self, serve: Callable[[], Awaitable[bool]], rest_factor: int) -> None:
        while True:
            began = time.process_time()
            served = await serve()
            # Searches that find nothing may come without end, so each is followed by a rest in proportion.
            rest = min((time.process_time() - began) * rest_factor, _LONGEST_REST_SECONDS)
            await asyncio.sleep(rest if served else _ROUND_SECONDS)

    async def _serve(self, request: _Request) -> None:
        pod = request.pod
        nodes = dict(request.proposed or {})
        offered = request.offered.failed() if request.offered else {}
        nodes |= {node: () for node in offered if request.vouched is None or node in request.vouched}
        proven = bool(nodes) and self._core.clock() - request.at <= _FRESH_SECONDS
        plan = await self._plan(pod, nodes if proven else dict.fromkeys(self._ledger.nodes, ()))
        if plan is None and proven and offered.keys() - nodes.keys():
            # The victims may be outside kube-scheduler's sample. A try on their node shows whether it passes.
            if beyond := await self._plan(pod, dict.fromkeys(offered, ())):
                await self._core.sampler.wake(pod, beyond.node, asking=True)
        elif plan is None:
            self._drop_alike(pod)
        elif not proven:
            # Only kube-scheduler knows about volumes and pod affinity. Its next try says which nodes pass.
            await self._wake(pod)
        elif not await self.carry_out(pod, plan):
            self._requests.setdefault(pod.uid, request)

    async def _plan(self, pod: PodRecord, nodes: Mapping[str, Sequence[str]]) -> Plan | None:
        planner, pods = self.planner(), self._ledger.pods
        plans = [await planner.plan(pod, nodes)]
        # Where kube-scheduler proposed a member of a gang, another victim may do.
        proposed = any(pods[uid].gang for uids in nodes.values() for uid in uids if uid in pods)
        evict_gangs = self._core.settings.preemption.evict_gangs
        if proposed or (evict_gangs and self._gangs.all):
            plans.append(await GangPlanner(self._core, self._gangs, planner, evict_gangs).for_pod(pod, nodes))
        return min(filter(None, plans), key=lambda plan: cost(plan.victims), default=None)

    async def carry_out(self, pod: PodRecord, plan: Plan) -> bool:
        """Return False when another plan is worth a search."""
        try:
            if not await self.evictions.rehearse(plan.victims):
                return False
            version = await self.evictions.still_waiting(pod)
            if version is None:
                return True
            self._core.gate.check()
            if leaves_a_part(self._gangs, (each.pod for each in plan.victims)):
                return True
            if not self._hold(pod, plan):
                return self._ledger.holds.get(pod.uid) is not None
            if await self.evictions.evict(pod, version, plan, lambda: self._is_held(pod.uid)):
                return True
        except (ApiError, UnavailableError) as error:
            log.warning("cannot preempt for pod %s yet: %s", pod.full_name, error)
            self._release(pod.uid)
            await asyncio.sleep(_ROUND_SECONDS)
        self._release(pod.uid)
        return False

    def _hold(self, pod: PodRecord, plan: Plan) -> bool:
        reservation = reserve_after(self._core.reservations, pod, plan.node, plan.gone)
        if reservation is not None:
            self._underway[pod.uid] = _Underway(pod, reservation)
        return reservation is not None

    def _is_held(self, uid: str) -> bool:
        return uid in self._underway and self._core.reservations.holding(uid) is not None

    def _release(self, uid: str) -> None:
        if over := self._underway.pop(uid, None):
            self._core.reservations.end(over.reservation)
            # What kube-scheduler offered these pods took no account of this one.
            for other, request in self._requests.items():
                if may_bar(over.pod, request.pod):
                    self._requests[other] = _Request(request.pod, -math.inf)

    def _drop_alike(self, pod: PodRecord) -> None:
        for uid, (other, *_) in list(self._requests.items()):
            if (
                other.shape is pod.shape
                and other.namespace == pod.namespace
                and other.priority == pod.priority
            ):
                del self._requests[uid]

    def planner(self) -> Planner:
        evicted, refused = self.evictions.recent()
        return Planner(self._ledger, self.budgets.current(), evicted, refused, self._forfeits)

    def _forfeits(self, preemptor: PodRecord, victim: PodRecord) -> bool:
        return self._queue.keeps_room_for(preemptor) and self._queue.has_cheated(preemptor, victim)
