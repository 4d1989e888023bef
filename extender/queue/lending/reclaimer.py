"""Takes back what was lent, for the work that waits within its team's claim.

Nothing of this is stored. The waiting pods show a new leader who is owed what, and the room of victims
that are already leaving is held again as after any preemption.
"""

import asyncio
import math
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass

from prometheus_client import Counter

from extender.cluster.events import Subject
from extender.cluster.kinds import POD
from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.loans import assured
from extender.ledger.reasons import BORROWING_PAUSED, LENDING_UNAVAILABLE
from extender.model.balance import AWAITING_MIN_RUNTIME, RECLAIM_BLOCKED, RECLAIMING
from extender.model.errors import UnavailableError
from extender.placement.topology import has_unchecked_rules
from extender.placement.victims import Victim
from extender.queue.gangs.gangs import Gangs
from extender.queue.gangs.minimums import leaves_a_part
from extender.queue.lending.excess import excess_of, next_to_go
from extender.queue.lending.planner import find_borrowers
from extender.queue.lending.search import Reclaim, ReclaimSearch
from extender.queue.line.queue import Queue
from extender.queue.line.work import Key, Work
from extender.queue.preemption.backoff import Backoff
from extender.queue.preemption.planner import Plan
from extender.queue.preemption.preemptor import Preemptor
from extender.queue.rounds import repeat

_ROUND_SECONDS = 0.25
# Searches get a fifth of the processor, but wait five seconds at most.
_REST_FACTOR = 4
_LONGEST_REST_SECONDS = 5
# A budget, or what kube-scheduler offers, can change while the ledger does not.
_REVIEW_SECONDS = 2
_FOR_OWNER = "Evicted because its cards were borrowed, and a team needs its claim"
_FOR_SIZE = "Evicted because its cards were borrowed, and the pool is above its size"


@dataclass(slots=True)
class _Efforts(Backoff):
    # Where room was made for a pod that then did not come, as when its volume is elsewhere.
    shunned: frozenset[str] = frozenset()
    told: str = ""


class Reclaimer:
    def __init__(self, core: Core, gangs: Gangs, queue: Queue, preemptor: Preemptor) -> None:
        self.search = ReclaimSearch(core, gangs, queue, preemptor.planner)
        # When a borrowed pod that an owner waits for has had its minimum run time.
        self.next_due = math.inf
        self._core = core
        self._loans = core.ledger.loans
        self._gangs = gangs
        self._queue = queue
        self._preemptor = preemptor
        self._efforts: dict[Key, _Efforts] = {}
        # What the last round saw, and until when that is no reason for another.
        self._seen: Hashable = None
        self._review_at = -math.inf
        self._wanted = asyncio.Event()
        self._count = Counter(
            "fastfit_reclaimed_pods", "Borrowed pods that were evicted.", registry=core.registry
        )
        self._loans.on_terms.append(self._wanted.set)
        # A follower would go on refusing for owners that the next leader has long served.
        core.after_leading.append(lambda: self._publish([]))
        core.tasks.append(self._reclaim_forever)

    async def reclaim(self) -> None:
        """One round."""
        loans, now = self._loans, self._core.clock()
        # Also on a follower, which so keeps track of each team's recent use.
        loans.refresh()
        if self._preemptor.budgets.forbidden:
            loans.restrict(dict.fromkeys(loans.pools, LENDING_UNAVAILABLE), frozenset())
            return
        if self._core.gate.why_not_granting() or not self._preemptor.budgets.synced:
            self._seen = None
            return
        self._queue.catch_up()
        seen = loans.serial, self._queue.line.serial
        if seen == self._seen and now < min(self._review_at, self.next_due):
            return
        self._seen, self._review_at = seen, now + _REVIEW_SECONDS
        self._publish(await self._serve_owners())
        await self._trim()

    async def _serve_owners(self) -> list[tuple[Work, Reclaim]]:
        """Return the work that has to wait for borrowed pods to become evictable."""
        pacer, waiting = Pacer(), []
        # Work that finds nothing to evict now stands for all that is like it.
        known: dict[Hashable, Reclaim | None] = {}
        async for work in pacer.over(list(self._queue.line.by_seniority)):
            if not self._is_due(work):
                continue
            shunned = self._efforts[work.key].shunned if work.key in self._efforts else frozenset()
            kind = work.likeness, shunned, self._queue.offers.offered(work)
            needs = work.gang.needs if work.gang else None
            found = known[kind] if kind in known else await self.search.find(work, shunned)
            if kind not in known and (found is None or found.reason == RECLAIM_BLOCKED):
                await self._ask_beyond_sample(work, shunned)
            if found is None or found.reason != RECLAIMING:
                known[kind] = found
                if found is not None:
                    waiting.append((work, found))
            elif work.gang is None or work.gang.needs is needs:
                await self._carry_out(work, found)
        return waiting

    async def _ask_beyond_sample(self, work: Work, shunned: frozenset[str]) -> None:
        """The borrowed pods may be on other nodes than were offered. A try there shows whether they pass."""
        if not any(self._core.steering.awaits(pod.uid) for pod in work.pods):
            for pod, node in await self.search.beyond_sample(work, shunned):
                await self._core.sampler.wake(pod, node, asking=True)

    def _is_due(self, work: Work) -> bool:
        if not (self._loans.covers(work.namespace) and self._queue.turns.is_within_claim(work)):
            return False
        if self._queue.line.works.get(work.key) is not work or not self._queue.is_waiting(work):
            return False
        # It has room of its own that the search would take for used.
        if work.key in self._gangs.late_rooms:
            return False
        # The pods that have been moved for it would have gone in vain.
        if self._queue.is_making_room(work):
            return False
        # Until kube-scheduler has reported its failure, it may yet find room or preempt by itself.
        pending = self._core.ledger.pending
        if not any(pending.get(pod.uid, pod).state.turned_away for pod in work.pods):
            self._seen = None
            return False
        return work.key not in self._efforts or self._efforts[work.key].rests_until <= self._core.clock()

    async def _carry_out(self, work: Work, reclaim: Reclaim) -> None:
        plan = reclaim.plan._replace(cause=_FOR_OWNER)
        if isinstance(plan, Plan):
            await self._preemptor.carry_out(assured(work.pods[0]), plan)
        elif work.gang is not None:
            await self._preemptor.for_gangs.carry_out(work.gang, plan)
        if not self._count_evicted(plan.victims):
            return
        efforts = self._efforts.setdefault(work.key, _Efforts())
        if self._queue.is_waiting(work) and not (work.gang and work.gang.clearing):
            # An eviction failed halfway. The next round counts on the victims that are leaving.
            return
        efforts.note_evictions(self._core.clock())
        if isinstance(plan, Plan) and has_unchecked_rules(work.pods[0]):
            efforts.shunned |= {plan.node}

    def _count_evicted(self, victims: list[Victim]) -> int:
        planner, pods = self._preemptor.planner(), self._core.ledger.pods
        gone = [pod for pod, *_ in victims if pod.uid not in pods or planner.is_leaving(pods[pod.uid])]
        self._count.inc(len(gone))
        return len(gone)

    def _publish(self, waiting: list[tuple[Work, Reclaim]]) -> None:
        """New borrowers would start the minimum run time afresh, so none starts while an owner waits."""
        loans, pools_of = self._loans, self._loans.holdings.pools_of
        young = [work for work, found in waiting if found.reason == AWAITING_MIN_RUNTIME]
        paused = {pool.name: BORROWING_PAUSED for work in young for pool in pools_of.get(work.namespace, ())}
        loans.restrict(paused, frozenset(team for _, found in waiting for team in found.blockers))
        loans.obstructed = frozenset(
            work.namespace for work, found in waiting if found.reason == RECLAIM_BLOCKED
        )
        self.next_due = min((found.next_mature for _, found in waiting), default=math.inf)
        pending = self._core.ledger.pending
        self._efforts = {
            key: each for key, each in self._efforts.items() if key in pending or key in self._gangs.all
        }
        for work, found in waiting:
            efforts, pod = self._efforts.setdefault(work.key, _Efforts()), work.pods[0]
            if efforts.told != found.reason:
                efforts.told = found.reason
                subject = Subject(POD, pod.namespace, pod.name, pod.uid)
                self._core.events.record(
                    subject, found.reason, found.message, found.reason == RECLAIM_BLOCKED
                )

    async def _trim(self) -> None:
        ledger, evictions = self._core.ledger, self._preemptor.evictions
        for pool in list(self._loans.pools.values()):
            if not excess_of(pool, self._loans.holdings.used):
                continue
            planner = self._preemptor.planner()
            borrowers = await find_borrowers(ledger, self._gangs, planner, Pacer())
            victims = next_to_go(ledger, pool, borrowers, planner)
            if not victims or not await evictions.rehearse(victims):
                continue
            if not leaves_a_part(self._gangs, (each.pod for each in victims)):
                await evictions.evict_for_nobody(victims, _FOR_SIZE)
                self._count_evicted(victims)
                self._seen = None

    async def _reclaim_forever(self) -> None:
        async def one_round() -> None:
            with suppress(UnavailableError):
                await self.reclaim()

        await self._wanted.wait()
        await repeat(one_round, _ROUND_SECONDS, rest_factor=_REST_FACTOR, longest_rest=_LONGEST_REST_SECONDS)
