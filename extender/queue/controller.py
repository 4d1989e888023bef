"""Puts together the parts that look after waiting work, and answers questions about it."""

from collections.abc import Sequence

from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.model.balance import TeamSharing, write_balance
from extender.model.lending import balances
from extender.model.standing import Standing
from extender.model.visibility import Sees
from extender.queue.gangs.controller import GangController
from extender.queue.gangs.gangs import Gangs
from extender.queue.gangs.minimums import veto_for
from extender.queue.lending.reclaimer import Reclaimer
from extender.queue.line.controller import QueueController
from extender.queue.line.publisher import Publisher
from extender.queue.line.queue import Queue
from extender.queue.line.survey import Survey
from extender.queue.moves.service import Moves
from extender.queue.preemption.budgets import Budgets
from extender.queue.preemption.nominations import Nominations
from extender.queue.preemption.planner import Planner
from extender.queue.preemption.preemptor import Preemptor
from extender.queue.preemption.preview import Preview
from extender.queue.retries import Retries

_KINDS_IN_A_GLANCE = 32


class Waiting:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.retries = Retries(core)
        wake, wake_members = self.retries.wake, self.retries.wake_members
        self.nominations = Nominations(core)
        gangs = Gangs(core)
        self.queue = Queue(core, gangs, lambda work: self.preemptor.eviction_rule(work))
        self.gangs = GangController(core, gangs, self.queue, wake)
        # After the gangs' hooks, so that the queue sees only the members that those let pass.
        self.queue.hook_in()
        core.scheduler.vetoes += [veto_for(gangs, core.ledger), self._crosses_teams]
        self.preemptor: Preemptor = Preemptor(core, wake, gangs, wake_members, self.queue)
        self.retries.on_adopt.append(self.preemptor.adopt)
        self.reclaimer = Reclaimer(core, gangs, self.queue, self.preemptor)
        self.preview = Preview(core, gangs, self._planner)
        self.queue_controller = QueueController(core, self.queue, wake)
        self.publisher = Publisher(core, self.survey, self._has_queue)
        self.moves = Moves(core, gangs, self.queue, wake_members)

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

    def _survey(self) -> Survey:
        return Survey(self._core, self.gangs.gangs, self.queue, self.preview.advice, self.reclaimer.search)

    def _crosses_teams(self, pod: PodRecord, uids: Sequence[str]) -> bool:
        ledger = self._core.ledger
        return any(ledger.loans.shields(ledger.pods[uid], pod) for uid in uids if uid in ledger.pods)

    def _planner(self) -> Planner:
        """With preemption off, it knows no budgets."""
        if self._core.settings.preemption.enabled:
            return self.preemptor.planner()
        return Planner(self._core.ledger, Budgets(()))

    def _has_queue(self) -> bool:
        return self.queue.patience is not None or bool(self.gangs.gangs.waiting or self.queue.line.works)
