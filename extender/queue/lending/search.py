"""Says what would be evicted for work within its team's claim, or what it waits for. It writes nothing."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.loans import assured
from extender.ledger.records import PodRecord
from extender.model.balance import AWAITING_MIN_RUNTIME, RECLAIM_BLOCKED, RECLAIMING, ReclaimPreview
from extender.model.lending import added
from extender.model.visibility import Sees
from extender.model.wording import counted, timestamp
from extender.queue.gangs.gangs import Gangs
from extender.queue.lending.borrowed import Borrower
from extender.queue.lending.excess import excess_of
from extender.queue.lending.planner import Heeding, ReclaimPlanner, find_borrowers, part_taken
from extender.queue.line.queue import Queue
from extender.queue.line.work import Work
from extender.queue.preemption.gang_planner import GangPlanner, GangPreemption, may_preempt_as_gang
from extender.queue.preemption.planner import Plan, Planner, may_preempt

_NAMED = 20


class Reclaim(NamedTuple):
    reason: str
    plan: Plan | GangPreemption
    # When the next borrowed pod has had its minimum run time, and when all of these victims have.
    next_mature: float = math.inf
    all_mature: float = math.inf
    # The namespaces whose disruption budgets are in the way.
    blockers: frozenset[str] = frozenset()

    @property
    def message(self) -> str:
        """It names no other team, so anybody who may see the work may read it."""
        pods = counted(len(self.plan.victims), "borrowed pod")
        if self.reason == RECLAIM_BLOCKED:
            return f"it is within its team's claim, but a disruption budget prevents evicting {pods}"
        if self.reason == AWAITING_MIN_RUNTIME:
            until = timestamp(math.ceil(self.all_mature))
            return f"it is within its team's claim, and {pods} may run until {until} before being evicted"
        if not self.plan.victims:
            return "it is within its team's claim, and will get the room of pods that are terminating"
        return f"it is within its team's claim, and {pods} will be evicted for it"

    def preview(self, sees: Sees) -> ReclaimPreview:
        victims = sorted(each.pod.full_name for each in self.plan.victims if sees(each.pod.namespace))
        until = timestamp(math.ceil(self.all_mature)) if self.reason == AWAITING_MIN_RUNTIME else None
        return ReclaimPreview(self.reason, self.message, len(self.plan.victims), victims[:_NAMED], until)


class ReclaimSearch:
    def __init__(self, core: Core, gangs: Gangs, queue: Queue, planner: Callable[[], Planner]) -> None:
        self._core = core
        self._ledger = core.ledger
        self._gangs = gangs
        self._queue = queue
        self._planner = planner

    async def find(
        self, work: Work, shunned: frozenset[str] = frozenset(), presuming: bool = False
    ) -> Reclaim | None:
        """None if the work has room, is beyond its claim, or would not fit even without all borrowed work.

        With `presuming`, the nodes outside kube-scheduler's sample count as passing its filters.
        """
        evicts = may_preempt_as_gang(work.gang) if work.gang else may_preempt(work.pods[0])
        if not evicts or not (nodes := self._own_nodes(work) - shunned):
            return None
        usual = self._planner()
        borrowers = await find_borrowers(self._ledger, self._gangs, usual, Pacer())

        async def search(heeding: Heeding) -> Plan | GangPreemption | None:
            planner = ReclaimPlanner(self._ledger, usual, borrowers, heeding)
            return await self._search(work, nodes, planner, presuming)

        if (ideal := await search(Heeding.NOTHING)) is None:
            return None
        now = self._core.clock()
        if _matures(ideal, borrowers) <= now and _unprotected(ideal, usual, work):
            return Reclaim(RECLAIMING, ideal)
        ready = await search(Heeding.MIN_RUNTIME)
        plan = ideal if _unprotected(ideal, usual, work) else await search(Heeding.BUDGETS)
        if ready and not (plan and self._is_worth_waiting(plan, ready, borrowers)):
            return Reclaim(RECLAIMING, ready)
        if plan:
            times = [at for each in borrowers.values() for at in each.matures.values() if at > now]
            return Reclaim(AWAITING_MIN_RUNTIME, plan, min(times, default=now), _matures(plan, borrowers))
        teams = {each.pod.namespace for each in ideal.victims}
        by_team = {team: [each for each in ideal.victims if each.pod.namespace == team] for team in teams}
        blockers = [
            team for team, victims in by_team.items() if not _unprotected(Plan("", victims, []), usual, work)
        ]
        return Reclaim(RECLAIM_BLOCKED, ideal, blockers=frozenset(blockers)) if blockers else None

    async def beyond_sample(self, work: Work, shunned: frozenset[str]) -> list[tuple[PodRecord, str]]:
        """The nodes that a reclaim needs and kube-scheduler has yet to pass, each with a pod to try it."""
        offers = self._queue.offers
        if not any(map(offers.is_sampled, work.pods)):
            return []
        if (found := await self.find(work, shunned, presuming=True)) is None:
            return []
        plan, tries = found.plan, list[tuple[PodRecord, str]]()
        for shape, pods in _by_shape(work.pods).items():
            if isinstance(plan, Plan):
                needed = {plan.node}
            else:
                needed = {pod.node for pod in plan.statement.placed if id(pod.shape) == shape}
            if (passed := self._passing(pods, presuming=False)) is not None:
                tries += zip(pods, sorted(needed - passed), strict=False)
        return tries

    async def is_only_way(self, work: Work) -> bool:
        """Whether it will be reclaimed for, and borrowers would have to go even if it got a new node."""
        loans, team = self._ledger.loans, work.namespace
        if not (kinds := loans.own_kinds(work.demands)):
            return False
        holdings = loans.holdings
        prices = holdings.total_prices(work.demands)
        for kind in kinds:
            used = holdings.used | {team: added(holdings.used.get(team, {}), prices[kind])}
            if not any(excess_of(pool, used) for pool in holdings.pools_of[team]):
                return False
        found = await self.find(work, presuming=True)
        return found is not None and found.reason != RECLAIM_BLOCKED

    def _is_worth_waiting(
        self, least: Plan | GangPreemption, ready: Plan | GangPreemption, borrowers: Mapping[str, Borrower]
    ) -> bool:
        """A large job is not lost only because a small one is too young to go in its place."""
        loans = self._ledger.loans
        fewer = part_taken(loans, least.victims) < part_taken(loans, ready.victims)
        return fewer and _matures(least, borrowers) > self._core.clock()

    async def _search(
        self, work: Work, nodes: frozenset[str], planner: ReclaimPlanner, presuming: bool
    ) -> Plan | GangPreemption | None:
        """The pods are planned as ones that may not borrow, so that no plan takes them beyond the claim."""
        search = GangPlanner(self._core, self._gangs, planner, evict_gangs=True)
        plan: Plan | GangPreemption | None
        if work.gang is None:
            plan = await search.for_pod(assured(work.pods[0]), self._reach(work.pods, nodes, presuming))
            needed = plan is not None and bool(plan.gone)
        else:
            needs = work.gang.needs
            gang = dataclasses.replace(work.gang, _needs=needs._replace(pods=list(map(assured, needs.pods))))
            members = _by_shape(needs.pods)
            plan = await search.for_gang(
                gang, lambda pod: self._reach(members.get(id(pod.shape), [pod]), nodes, presuming)
            )
            needed = plan is not None and bool(plan.statement.evicted)
        # Sparing a victim can leave a team's claim less full, so the final choice is judged again.
        return plan if plan and needed and planner.budgets.allow(plan.victims) else None

    def _own_nodes(self, work: Work) -> frozenset[str]:
        """Those with cards that the claim covers, and on which it has room for all of the work."""
        loans = self._ledger.loans
        kinds, holdings = loans.own_kinds(work.demands), loans.holdings
        nodes = self._ledger.nodes if kinds else ()
        return frozenset(node for node in nodes if not holdings.kinds_on(node).isdisjoint(kinds))

    def _reach(
        self, alike: list[PodRecord], own: frozenset[str], presuming: bool
    ) -> Mapping[str, Sequence[str]]:
        """kube-scheduler proposes no victims of equal priority, so the nodes that are full are tried too."""
        nodes = own if alike[0].shape.asks else frozenset(self._ledger.nodes)
        offered = self._passing(alike, presuming)
        return dict.fromkeys(sorted(nodes if offered is None else nodes & offered), ())

    def _passing(self, alike: list[PodRecord], presuming: bool) -> frozenset[str] | None:
        offers, work = self._queue.offers, self._queue.line.of_pod(alike[-1])
        if presuming and offers.is_sampled(alike[-1]):
            return offers.offered(work)
        return offers.reach(work, alike)


def _by_shape(pods: Sequence[PodRecord]) -> dict[int, list[PodRecord]]:
    found: dict[int, list[PodRecord]] = {}
    for pod in pods:
        found.setdefault(id(pod.shape), []).append(pod)
    return found


def _matures(plan: Plan | GangPreemption, borrowers: Mapping[str, Borrower]) -> float:
    times = [borrowers[each.pod.namespace].matures[each.pod.uid] for each in plan.victims]
    return max(times, default=-math.inf)


def _unprotected(plan: Plan | GangPreemption, usual: Planner, work: Work) -> bool:
    return usual.budgets.allow(plan.victims) and all(
        usual.could_go(work.pods[0], each) for each in plan.victims
    )
