"""Chooses the work that room is kept for, and says who may use that room meanwhile."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

from extender.cluster.pacing import Pacer
from extender.ledger.records import PodRecord
from extender.placement.reservations import Reservations
from extender.placement.statement import Statement
from extender.queue.line.endings import Endings
from extender.queue.line.forecast import UNKNOWN, Forecast, forecast
from extender.queue.line.offers import Offers
from extender.queue.line.runtimes import GRACE_SECONDS, Runtimes
from extender.queue.line.work import Work

# For some work, the test of whether fastfit would evict a pod for it.
EvictionRule = Callable[[Work], Callable[[PodRecord], bool]]


@dataclass(slots=True, eq=False)
class KeptRoom:
    """The ledger is not charged for it, since its cards are still in use. It goes with each question."""

    work: Work
    forecast: Forecast
    # Holds the work's pods, and evicts nothing.
    statement: Statement
    nodes: frozenset[str]
    evictable: Callable[[PodRecord], bool]

    def yields_to(self, work: Work) -> bool:
        return work.key == self.work.key or work.priority > self.work.priority

    def admits(self, work: Work, runtimes: Runtimes, now: float) -> bool:
        """Whether the work may use this room: it outranks the first in line, or cannot delay it."""
        if self.yields_to(work):
            return True
        not_before = self.forecast.not_before
        for pod in work.demands:
            end = runtimes.end(pod, now)
            if pod.shape.asks and (end is None or end > not_before) and not self.evictable(pod):
                return False
        return True

    def next_overrun(self, now: float) -> float:
        """A pod that is leaving, or that could be evicted, was given the time of planning as its end."""
        first = min(self.forecast.awaited.values(), default=UNKNOWN)
        return max(first, now) + GRACE_SECONDS + 1


class RoomPlanner:
    def __init__(self, keeper: Reservations, endings: Endings, offers: Offers, rule: EvictionRule) -> None:
        self._keeper = keeper
        self._endings = endings
        self._offers = offers
        self._rule = rule

    async def choose(
        self, line: Iterable[Work], overdue_since: float, pacer: Pacer, before: KeptRoom | None = None
    ) -> KeptRoom | None:
        """`line` is by seniority. Work whose room will not come free does not count as first in it."""
        works = list(line)
        overdue = [index for index, work in enumerate(works) if work.since <= overdue_since]
        hopeless: set[Hashable] = set()
        for work in works[: overdue[-1] + 1] if overdue else ():
            # What an earlier process wrote on a pod is that pod's own.
            kind = work.likeness, work.priority, work.pods[0].timing.kept_on
            if kind in hopeless:
                continue
            reach = self._offers.reach(work)
            kept = await self.plan(work, reach, pacer, before)
            if kept is None and reach is None:
                hopeless.add(kind)
            elif kept is not None and work.since <= overdue_since:
                return kept
            elif kept is not None and kept.forecast.awaited:
                return None
        return None

    async def plan(
        self, work: Work, reach: frozenset[str] | None, pacer: Pacer, before: KeptRoom | None = None
    ) -> KeptRoom | None:
        ledger, evictable = self._keeper.ledger, self._rule(work)
        if reach is not None and not reach:
            return None
        ending = self._endings.for_work(work, evictable)
        found = await forecast(self._keeper, work, ending, pacer, reach, before.nodes if before else ())
        if found is None or any(pod.node not in ledger.nodes for pod in found.placed):
            return None
        statement = Statement(ledger)
        for index, pod in enumerate(found.placed):
            statement.place(f"kept {index}", pod)
        if statement.over_quota(work.namespace):
            return None
        return KeptRoom(work, found, statement, frozenset(pod.node for pod in found.placed), evictable)
