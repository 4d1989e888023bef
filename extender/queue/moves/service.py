"""Answers for `fastfit defrag` and the reports, and begins plans for work that has waited."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from functools import partial

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from extender.cluster.interface import ApiError
from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.model.errors import InvalidInputError, UnavailableError
from extender.model.remedy import MoveRemedy
from extender.model.wording import counted
from extender.queue.gangs.gangs import Gangs
from extender.queue.line.queue import Queue
from extender.queue.line.work import Work, first_of_each_kind
from extender.queue.moves.executor import BusyError, Executor
from extender.queue.moves.planner import GLANCING, NOT_WAITING, THOROUGH, NoPlan, Plan, plan_moves
from extender.queue.moves.scattered import scattered_memory
from extender.queue.moves.search import MOST_MOVES
from extender.queue.moves.views import Defrag, planned, progress
from extender.queue.rounds import repeat

log = logging.getLogger(__name__)

_LOOK_SECONDS = 2
# Searches that find nothing may come without end, so they get a twentieth of the processor.
_REST_FACTOR = 19
# How long work is passed over after a search that found nothing, and after a plan.
_HOPELESS_SECONDS = 30
_SERVED_SECONDS = 900
# When no pod is named, plans are tried for this many kinds of work.
_KINDS = 16
_FACTS_DROPPED = (
    "the snapshot does not record all opt-outs, local volumes and disruption budgets, so {} may not be "
    "movable; take a new snapshot with an account that may list budgets, or ask the cluster"
)


class Moves:
    def __init__(
        self, core: Core, gangs: Gangs, queue: Queue, wake: Callable[[list[PodRecord]], Awaitable[None]]
    ) -> None:
        self.executor = Executor(core, gangs, queue, wake)
        self._core = core
        self._queue = queue
        # Until when the work of each key is passed over.
        self._resting: dict[Hashable, float] = {}
        core.sliced_metrics.append(self._chunks)
        # In a demo or a snapshot, nothing would replace the evicted pod.
        if core.settings.moves.after_seconds is not None and core.cluster.live:
            core.tasks.append(self._serve_forever)

    async def defrag(self, pod: PodRecord | None, namespace: str = "", apply: bool = False) -> Defrag:
        """For that pod, or else for the first in line that moves would help. Raises BusyError."""
        if pod is not None and (pod.node or pod.terminating):
            return _refusal(pod.full_name, NOT_WAITING)
        underway, line = self.executor.underway, self._queue.line
        if underway is not None and (pod is None or line.work_for(pod).full_name == underway.plan.work):
            return self.status()
        if pod is not None:
            works = [line.work_for(pod)]
        else:
            asked_for = [work for work in await line.everything(Pacer()) if namespace in ("", work.namespace)]
            works = first_of_each_kind(filter(self._queue.is_waiting, asked_for))
        first = None
        for chosen in works[:_KINDS]:
            found = await plan_moves(self._core, self._queue, chosen)
            if isinstance(found, Plan) and apply:
                await self.executor.begin(found)
                return self.status()
            if isinstance(found, Plan):
                return self._preview(found)
            first = first or _refusal(chosen.full_name, found)
        return first or Defrag(reason="NothingWaits", message="no GPU pod or gang is waiting")

    def status(self) -> Defrag:
        """The plan that is under way, or else the last one."""
        underway, last = self.executor.underway, self.executor.last
        if underway is not None:
            plan = underway.plan
            made = f"{len(plan.steps) - len(underway.left)} of {counted(len(plan.steps), 'move')} made"
            return progress(
                plan, "Underway", f"{made}; stopping, since {plan.stopped}" if plan.stopped else made
            )
        if last is None:
            return Defrag(reason="Idle", message="no moves are under way")
        if last.stopped:
            return progress(last, "Stopped", f"the moves stopped, since {last.stopped}")
        return progress(last, "Completed", f"{last.work} has its room")

    async def remedy(self, pod: PodRecord) -> MoveRemedy | None:
        """For an explanation, which may be of a pod that does not exist yet."""
        underway = self.executor.underway
        if underway is not None and self.executor.makes_room_for(pod):
            return MoveRemedy([step.uid for step in underway.left], underway.plan.nodes[0], underway=True)
        if not (pod.shape.asks or pod.gang) or (pod.gang and pod.uid not in self._core.ledger.pending):
            return None
        try:
            found = await plan_moves(self._core, self._queue, self._queue.line.work_for(pod), GLANCING)
        except (ApiError, InvalidInputError) as error:
            log.debug("cannot plan moves for %s: %s", pod.full_name, error)
            return None
        if isinstance(found, NoPlan):
            return None
        return MoveRemedy([move.mover.running.uid for move in found.moves], found.room[0].node)

    async def scattered(self) -> int:
        return await scattered_memory(self._core.reservations, self._queue)

    async def serve_next(self, after_seconds: float) -> None:
        """One round: plan for the first in line of the work that has waited, and was not tried lately."""
        core, executor, now = self._core, self.executor, self._core.clock()
        if executor.underway is not None or not executor.moves_left or core.gate.why_not_granting():
            return
        self._resting = {key: until for key, until in self._resting.items() if until > now}
        line = await self._queue.line.everything(Pacer())
        works = [each for each in line if self._is_due(each, now - after_seconds)]
        if not works:
            return
        work = works[0]
        self._resting[work.key] = now + _HOPELESS_SECONDS
        try:
            most = _most_moves(work, executor.moves_left, core.settings.moves.max_per_hour)
            found = await plan_moves(core, self._queue, work, THOROUGH, most, work.priority)
            if isinstance(found, Plan):
                await executor.begin(found)
                self._resting[work.key] = now + _SERVED_SECONDS
                return
        except (ApiError, BusyError, InvalidInputError, UnavailableError) as error:
            log.warning("cannot move pods for %s yet: %s", work.full_name, error)
            return
        alike = (each.key for each in works if each.likeness == work.likeness)
        self._resting.update(dict.fromkeys(alike, now + _HOPELESS_SECONDS))

    def _is_due(self, work: Work, since: float) -> bool:
        ours = self._queue.line.is_ours(work)
        return ours and work.since <= since and work.key not in self._resting and self._queue.is_waiting(work)

    def _preview(self, plan: Plan) -> Defrag:
        view = planned(plan, f"{counted(len(plan.moves), 'move')} would let {plan.work.full_name} run")
        if unknown := [move for move in plan.moves if move.mover.running.disruption.unknown]:
            view.warnings.append(_FACTS_DROPPED.format(f"{len(unknown):,} of these pods"))
        if len(plan.moves) > self.executor.moves_left:
            view.warnings.append(f"moves.maxPerHour leaves only {self.executor.moves_left:,} for now")
        return view

    async def _chunks(self) -> AsyncIterator[bytes]:
        registry = CollectorRegistry()
        text = "Free GPU memory that waiting work cannot use because it is scattered."
        Gauge("fastfit_scattered_gpu_memory_bytes", text, registry=registry).set(await self.scattered() << 20)
        yield generate_latest(registry)

    async def _serve_forever(self) -> None:
        one_round = partial(self.serve_next, self._core.settings.moves.after_seconds or 0)
        await repeat(one_round, _LOOK_SECONDS, rest_factor=_REST_FACTOR)


def _most_moves(work: Work, left: int, cap: int) -> int:
    """Half of the cap is kept for plans that start a pod with each move, which gain the most."""
    return min(max(len(work.demands), left - cap // 2), left, MOST_MOVES)


def _refusal(work: str, why: NoPlan) -> Defrag:
    return Defrag(work=work, reason=why.reason, message=f"{work}: {why.message}")
