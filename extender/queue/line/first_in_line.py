"""The room that is kept for the first in line, and when to plan it again."""

import math
from collections.abc import Awaitable, Callable

from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.queue.line.endings import Endings
from extender.queue.line.kept_room import KeptRoom, RoomPlanner
from extender.queue.line.line import Line
from extender.queue.line.offers import GRANT_SECONDS, Offers
from extender.queue.line.work import Work

# The room is planned again at once when its own nodes change, and after this long when others do.
_REVIEW_SECONDS = 60


class FirstInLine:
    def __init__(
        self,
        core: Core,
        line: Line,
        offers: Offers,
        endings: Endings,
        planner: RoomPlanner,
        is_waiting: Callable[[Work], bool],
    ) -> None:
        self.kept: KeptRoom | None = None
        self._core = core
        self._patience = core.settings.queue.patience_seconds
        self._line = line
        self._offers = offers
        self._endings = endings
        self._planner = planner
        self._is_waiting = is_waiting
        # When the room was last planned, is to be planned again, and last came nearer.
        self._planned = self._plan_at = self._progressed = -math.inf

    @property
    def has_planned(self) -> bool:
        return self._planned > -math.inf

    def next_review(self) -> float:
        """When time alone may next change what is kept."""
        if self._patience is None:
            return math.inf
        if self.kept is not None:
            return self._plan_at
        return min(self._plan_at, self._line.oldest_after(self._planned - self._patience) + self._patience)

    def is_overdue(self) -> bool:
        since = self._core.clock() - (self._patience or 0)
        return self._patience is not None and any(work.since <= since for work in self._line.by_seniority)

    async def plan(self, pacer: Pacer, start: Callable[[Work, Pacer], Awaitable[bool]]) -> list[str]:
        """Work whose room is free already is given to `start`. Return the UIDs of the pods to wake."""
        before, now, patience = self.kept, self._core.clock(), self._patience or 0
        if before is not None and now >= self._gives_up(before):
            self._endings.give_up(before.forecast.awaited)
            self._progressed = now
        self._planned, self._plan_at = now, math.inf
        started: set[Work] = set()
        while True:
            waiting = (
                each for each in self._line.by_seniority if each not in started and self._is_waiting(each)
            )
            kept = self.kept = await self._planner.choose(
                waiting if self.is_overdue() else (), now - patience, pacer, before
            )
            if kept is None:
                return []
            if kept.forecast.awaited:
                return self._follow(kept, before, now)
            started.add(kept.work)
            await start(kept.work, pacer)

    def review(self, after: float = -math.inf) -> None:
        """Plan again at once, or at the latest that long after the last time."""
        self._plan_at = min(self._plan_at, self._planned + after)

    def forget(self) -> None:
        self.kept, self._planned, self._plan_at = None, -math.inf, -math.inf

    def check(self) -> None:
        """The work may have changed, or ceased to wait."""
        work = self.kept.work if self.kept else None
        if work is not None and not (self._line.works.get(work.key) is work and self._is_waiting(work)):
            self.review()

    def note_work(self, work: Work) -> None:
        """For work that is new or has changed, and may now be the first."""
        if self.kept is None:
            is_first = work.since + (self._patience or 0) <= self._planned
        else:
            is_first = work.seniority <= self.kept.work.seniority
        if is_first:
            self.review()

    def note_departure(self, pod: PodRecord) -> None:
        if self.kept is None:
            self.review()
        elif (pod.uid, pod.node) in self.kept.forecast.awaited:
            self._progressed = self._core.clock()

    def note_room(self, node: str) -> None:
        near = self.kept is None or not node or node in self.kept.nodes
        self.review(-math.inf if near else _REVIEW_SECONDS)

    def note_less_room(self, node: str, pod: PodRecord | None) -> None:
        if self.kept is not None and node in self.kept.nodes:
            self.review()

    def _follow(self, kept: KeptRoom, before: KeptRoom | None, now: float) -> list[str]:
        to_wake, unheard = [], self._offers.unheard(kept.work)
        if before is None or before.work.key != kept.work.key:
            self._progressed = now
            to_wake += [pod.uid for pod in unheard]
        awaited = (self._core.ledger.pods.get(owner) for owner, _ in kept.forecast.awaited)
        if all(pod and kept.evictable(pod) for pod in awaited):
            # Its next refusal has it preempt.
            to_wake.append(kept.work.pods[0].uid)
        self._plan_at = min(self._plan_at, kept.next_overrun(now), self._gives_up(kept))
        if unheard:
            self._plan_at = min(self._plan_at, now + GRANT_SECONDS)
        return to_wake

    def _gives_up(self, kept: KeptRoom) -> float:
        wait = self._endings.longest_wait(kept.forecast.awaited, self._patience or 0)
        return max(self._progressed, kept.forecast.not_before) + wait
