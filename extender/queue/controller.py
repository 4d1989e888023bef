"""Looks after pods that fastfit turned away: retries, preemption, gangs and the queue.

kube-scheduler retries such a pod when the cluster changes, or after five minutes. It cannot see a hold
expire, and it may retry before the ledger has seen the same change. A write to the pod makes it try again.
"""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from prometheus_client import Counter, Gauge

from extender.cluster.interface import ApiError
from extender.cluster.kinds import POD
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.model.balance import TeamSharing, write_balance
from extender.model.lending import balances
from extender.model.standing import Standing
from extender.model.visibility import Sees
from extender.queue.gangs.controller import GangController
from extender.queue.gangs.gang import Gang
from extender.queue.gangs.minimums import veto_for
from extender.queue.lending.reclaimer import Reclaimer
from extender.queue.line.controller import QueueController
from extender.queue.line.publisher import Publisher
from extender.queue.line.queue import Queue
from extender.queue.line.survey import Survey
from extender.queue.line.work import Work
from extender.queue.moves.service import Moves
from extender.queue.new_room import NewRoom
from extender.queue.preemption.nominations import Nominations
from extender.queue.preemption.planner import Budgets, Planner
from extender.queue.preemption.preemptor import Preemptor
from extender.queue.preemption.preview import Preview
from extender.queue.rounds import repeat
from extender.queue.waiters import Waiters
from extender.scheduling.steering import RETRIED as RETRIED
from extender.scheduling.steering import retry_stamp

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.5
_WAKES_PER_ROUND = 10
_KINDS_IN_A_GLANCE = 32


class Waiting:
    def __init__(self, core: Core) -> None:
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
        self.new_room = NewRoom(core, self._was_turned_away, self._waiters.adopt)
        self.nominations = Nominations(core)
        self.gangs = GangController(core, self._wake)
        core.scheduler.vetoes.append(veto_for(self.gangs.gangs, core.ledger))
        self.queue = Queue(core, self.gangs.gangs, self._eviction_rule)
        core.scheduler.vetoes.append(self._crosses_teams)
        self.evictor = Preemptor(core, self._wake, self.gangs.gangs, self._wake_members, self.queue)
        self.preemptor = self.evictor if core.settings.preemption.enabled else None
        self.reclaimer = Reclaimer(core, self.gangs.gangs, self.queue, self.evictor)
        self._preview = Preview(core, self.gangs.gangs, self._planner)
        self.queue_controller = QueueController(core, self.queue, self._wake)
        self.publisher = Publisher(core, self.survey, self._has_queue)
        self.moves = Moves(core, self.gangs.gangs, self.queue, self._wake_members)
        core.tasks.append(partial(repeat, self.retry, _ROUND_SECONDS))

    async def glance(self) -> Survey:
        """For a caller that will ask about a few pods only."""
        return await self._survey().take(_KINDS_IN_A_GLANCE)

    async def survey(self) -> Survey:
        return await self._survey().take()

    async def standing(self, pod: PodRecord, sees: Sees) -> Standing | None:
        if not (pod.shape.asks or pod.gang) or self._core.ledger.pods.get(pod.uid, pod).node:
            return None
        return await (await self.glance()).of_pod(pod, sees)

    async def sharing(self, pod: PodRecord, sees: Sees) -> TeamSharing | None:
        """Its team's balances, and what would be evicted for it. This changes nothing."""
        ledger, gangs = self._core.ledger, self.gangs.gangs
        if not (pod.shape.asks or pod.gang) or not ledger.loans.covers(pod.namespace):
            return None
        holdings = ledger.loans.holdings
        pools = {
            pool.name: write_balance(balances(pool, holdings.used)[pod.namespace])
            for pool in holdings.pools_of[pod.namespace]
        }
        gang = gangs.of(pod)
        if ledger.charged_on(pod.uid) or (pod.gang and (gang is None or gang not in gangs.waiting)):
            return TeamSharing(pools)
        work = self.queue.line.of_gang(gang) if gang else self.queue.line.of_pod(pod)
        reclaim = await self.reclaimer.search.find(work)
        return TeamSharing(pools, reclaim.preview(sees) if reclaim else None)

    async def retry(self) -> None:
        """One round: wake the pods for which room has come."""
        if self._core.gate.why_not_granting():
            self._adopted = False
            return
        if not self._adopted:
            self._adopted = True
            earlier = [pod for pod in self._core.ledger.pending.values() if self._was_turned_away(pod)]
            self._waiters.adopt(earlier)
            if self.preemptor:
                self.preemptor.adopt(earlier)
        for pod in await self._waiters.due(_WAKES_PER_ROUND):
            if pod.uid in self._waiters and not await self._wake(pod, self._waiters.room_of(pod.uid)):
                self._waiters.not_woken(pod.uid)

    async def would_evict(self, gang: Gang) -> list[PodRecord] | None:
        """The pods that would be evicted for a waiting gang, or None if no evictions would start it.

        It changes nothing and does not ask kube-scheduler. With preemption off, it knows no budgets.
        """
        return await self._preview.for_gang(gang, self._core.settings.preemption.evict_gangs)

    def _survey(self) -> Survey:
        return Survey(self._core, self.gangs.gangs, self.queue, self._preview.advice, self.reclaimer.search)

    def _crosses_teams(self, pod: PodRecord, uids: Sequence[str]) -> bool:
        ledger = self._core.ledger
        return any(ledger.loans.shields(ledger.pods[uid], pod) for uid in uids if uid in ledger.pods)

    def _planner(self) -> Planner:
        return self.preemptor.planner() if self.preemptor else Planner(self._core.ledger, Budgets(()))

    async def _wake_members(self, pods: list[PodRecord]) -> None:
        """A write wakes those that fastfit turned away, and the end of a nomination wakes the others."""
        known = filter(None, (self._core.ledger.pending.get(pod.uid) for pod in pods))
        refused = [pod for pod in known if pod.state.turned_away and not pod.state.nominated]
        if self._core.cluster.live and not self._core.gate.why_not_granting():
            await self.new_room.retry_up_to(refused)
        for pod in {id(pod.shape): pod for pod in refused}.values():
            await self._wake(pod)

    def _has_queue(self) -> bool:
        return self.queue.patience is not None or bool(self.gangs.gangs.waiting or self.queue.line.works)

    def _eviction_rule(self, work: Work) -> Callable[[PodRecord], bool]:
        if self.preemptor is None:
            return lambda _: False
        return self.preemptor.eviction_rule(work)

    def _was_turned_away(self, pod: PodRecord) -> bool:
        # Where fastfit extends the default scheduler, that one's GPU pods come here too.
        ours = pod.scheduler in self._core.settings.scheduler_names or (
            pod.scheduler == "default-scheduler" and bool(pod.shape.asks)
        )
        return ours and pod.state.turned_away and not (pod.shape.problem or pod.shape.spec.scheduling_gates)

    async def _wake(self, pod: PodRecord, node: str = "") -> bool:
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
