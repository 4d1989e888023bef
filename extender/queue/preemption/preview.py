"""Says what preemption would do for some waiting work, and which settings stop it. It writes nothing."""

from collections.abc import Callable

from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.queue.gangs.gang import Gang
from extender.queue.gangs.gangs import Gangs
from extender.queue.line.work import Work
from extender.queue.preemption.gang_planner import GangPlanner
from extender.queue.preemption.planner import Planner, may_preempt

_OFF = "preemption is off, and evicting pods of lower priority would make room"
_GANGS_OFF = "preemption.evictGangs is off, and evicting gangs of lower priority would make room"
_BOTH_OFF = "preemption is off, and with preemption.evictGangs it would make room"


class Preview:
    """It does not ask kube-scheduler, so any node will do."""

    def __init__(self, core: Core, gangs: Gangs, planner: Callable[[], Planner]) -> None:
        self._core = core
        self._gangs = gangs
        self._planner = planner

    async def for_gang(self, gang: Gang, evict_gangs: bool) -> list[PodRecord] | None:
        """The victims, or None if no evictions would start it."""
        plan = await GangPlanner(self._core, self._gangs, self._planner(), evict_gangs).for_gang(gang)
        return None if plan is None else [each.pod for each in plan.victims]

    async def advice(self, work: Work) -> str:
        """For work that has no room. Empty unless a setting that is off would have it started."""
        settings = self._core.settings.preemption
        gangs_matter = self._outranks_a_gang(work)
        if settings.enabled and (settings.evict_gangs or not gangs_matter):
            return ""
        if (victims := await self._victims(work, settings.evict_gangs and gangs_matter)) is not None:
            return _OFF if victims and not settings.enabled else ""
        if gangs_matter and not settings.evict_gangs and await self._victims(work, evict_gangs=True):
            return _GANGS_OFF if settings.enabled else _BOTH_OFF
        return ""

    def _outranks_a_gang(self, work: Work) -> bool:
        members = (pod for gang in self._gangs.all.values() for pod in gang.bound.values())
        return any(pod.priority < work.priority for pod in members)

    async def _victims(self, work: Work, evict_gangs: bool) -> list[PodRecord] | None:
        if work.gang is not None:
            return await self.for_gang(work.gang, evict_gangs)
        pod, planner, anywhere = work.pods[0], self._planner(), dict.fromkeys(self._core.ledger.nodes, ())
        if not may_preempt(pod):
            return None
        plan = await planner.plan(pod, anywhere)
        if plan is None and evict_gangs:
            plan = await GangPlanner(self._core, self._gangs, planner, evict_gangs).for_pod(pod, anywhere)
        return None if plan is None else [each.pod for each in plan.victims]
