"""Carries out one plan at a time. Only the leader does, and the next one goes on where it stopped."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from prometheus_client import Counter

from extender.cluster.events import Subject
from extender.cluster.interface import ApiError
from extender.cluster.kinds import POD
from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.model.errors import InvalidInputError, UnavailableError
from extender.model.wording import counted
from extender.placement.probes import on_cards
from extender.placement.statement import Statement
from extender.placement.together import Arrangement, Wanted, place_together
from extender.queue.gangs.clearing import start_in
from extender.queue.gangs.gangs import Gangs
from extender.queue.line.queue import Queue
from extender.queue.line.work import Work
from extender.queue.moves import store
from extender.queue.moves.movable import STAYS, look
from extender.queue.moves.planner import Plan, room_after
from extender.queue.moves.store import Record, Step, StoredPlan
from extender.queue.moves.underway import MOVE_SECONDS, Underway
from extender.queue.preemption.evictions import post_eviction
from extender.queue.rounds import Backlog, repeat

log = logging.getLogger(__name__)

_HOUR = 3600
# For a replacement to be given a node once the old pod has gone, and for the work to take its room.
_BIND_SECONDS = 120
# For a budget to count a replacement that has just become ready, and for the watch to show an eviction.
_SETTLE_SECONDS = 15
_RETRY_SECONDS = 1
_ROUND_SECONDS = 0.2
_RIGHTS = "install the chart with allowMoves=true, which lets fastfit evict pods and store its plan"


class BusyError(Exception):
    """The plan cannot be begun now. Nothing was changed."""


class Executor:
    def __init__(
        self, core: Core, gangs: Gangs, queue: Queue, wake: Callable[[list[PodRecord]], Awaitable[None]]
    ) -> None:
        self.underway: Underway | None = None
        # The last plan that this process saw to its end.
        self.last: StoredPlan | None = None
        self._core = core
        self._ledger = core.ledger
        self._gangs = gangs
        self._queue = queue
        self._wake = wake
        self._recent: list[float] = []
        # A plan has ended, and the API has it still.
        self._outdated = False
        self._turn = asyncio.Lock()
        self._backlog = Backlog(lambda: self.underway is not None or self._outdated)
        self._moves = Counter("fastfit_moves", "Pods evicted to be moved.", registry=core.registry)
        self._plans = Counter(
            "fastfit_move_plans", "Plans of moves that have ended.", ["outcome"], registry=core.registry
        )
        core.tasks.append(partial(repeat, self.advance, _ROUND_SECONDS, self._backlog))
        core.before_leading.append(self.restore)
        core.after_leading.append(self.forget)
        queue.making_room.append(lambda work: self.makes_room_for(work.pods[0]))

    def makes_room_for(self, pod: PodRecord) -> bool:
        return (
            self.underway is not None
            and pod.uid in self.underway.plan.pods
            and not self.underway.plan.stopped
        )

    @property
    def moves_left(self) -> int:
        """Under the cap, for now."""
        self._recent = [at for at in self._recent if at > self._core.clock() - _HOUR]
        return max(self._core.settings.moves.max_per_hour - len(self._recent), 0)

    async def begin(self, plan: Plan) -> None:
        """Hold the room and store the plan. Raises BusyError, ApiError or UnavailableError."""
        async with self._turn:
            self._core.gate.check()
            if self.underway is not None:
                raise BusyError(f"moves for {self.underway.plan.work} are under way, and come first")
            if len(plan.moves) > self.moves_left:
                needed, left = counted(len(plan.moves), "move"), self.moves_left
                raise BusyError(f"the plan has {needed}, and moves.maxPerHour leaves {left} for now")
            underway = Underway(self._core.reservations, store.stored_plan(self._core, plan))
            if self._waiting_work(underway.plan) is None or not underway.begin(plan.room):
                raise BusyError("the cluster changed while the moves were planned; try again")
            self.underway = underway
            self._backlog.notify()
            try:
                await self._rehearse_all(plan)
                await self._save()
            except BaseException as error:
                # A write whose reply was lost may have landed.
                refused = isinstance(error, ApiError) and not error.outcome_unknown
                if not (refused or isinstance(error, BusyError)):
                    self._outdated = True
                underway.release()
                self.underway = None
                if isinstance(error, ApiError) and error.status == 403:
                    raise BusyError(f"{error}; {_RIGHTS}") from None
                raise

    async def stop(self, why: str) -> None:
        async with self._turn:
            self._core.gate.check()
            if self.underway is not None:
                self.underway.stop(why)
                await self._save()

    async def advance(self) -> None:
        """One round."""
        if (self.underway is None and not self._outdated) or self._core.gate.why_not_granting():
            return
        async with self._turn:
            try:
                if self.underway is not None:
                    await self._advance(self.underway)
                if self._outdated or (self.underway is not None and self.underway.changed):
                    await self._save()
            except (ApiError, UnavailableError) as error:
                log.warning("cannot go on with the moves yet: %s", error)
                if isinstance(error, ApiError) and error.status == 403:
                    self._outdated = False

    async def restore(self) -> None:
        """Hold the room of a stored plan again. It runs before this replica grants anything."""
        self.forget()
        while True:
            try:
                record = await store.load(self._core)
                break
            except ApiError as error:
                log.warning("cannot read the moves of an earlier process yet: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)
        self._recent = record.recent
        if record.plan is None:
            return
        underway = Underway(self._core.reservations, record.plan)
        try:
            room = await self._room_again(underway)
            if room is None:
                waits = self._waiting_work(record.plan) is not None
                underway.stop("the work's room was lost" if waits else "the work waits no more")
            underway.resume(room or [])
        except InvalidInputError as error:
            log.warning("dropping the stored moves for %s: %s", record.plan.work, error)
            self._outdated = True
        else:
            self.underway = underway
        self._backlog.notify()

    def forget(self) -> None:
        """For a replica that leads no more."""
        if self.underway is not None:
            self.underway.release()
        self.underway, self._outdated = None, False

    async def _room_again(self, underway: Underway) -> list[PodRecord] | None:
        if underway.plan.stopped or (work := self._waiting_work(underway.plan)) is None:
            return None
        taken = Statement(self._ledger)
        for slot in underway.destinations():
            taken.place(f"destination {slot.group}", slot.pod)
        return await room_after(
            self._core.reservations, work, underway.plan.nodes, underway.gone(), taken, Pacer()
        )

    async def _advance(self, underway: Underway) -> None:
        plan = underway.plan
        self._core.reservations.settle()
        if underway.handed_over:
            waits = any(uid in self._ledger.pending for uid in plan.pods)
            if not waits or plan.stopped or self._core.clock() > underway.progressed + _BIND_SECONDS:
                self._end(underway)
            return
        if (work := self._waiting_work(plan)) is None:
            underway.stop("the work waits no more")
        elif fault := underway.fault():
            underway.stop(fault)
        if (step := underway.present) is not None and step.began is not None:
            if self._follow(underway, step, step.began):
                underway.finish(step)
            elif not (underway.asked or plan.stopped or self._is_leaving(step)):
                # The plan was resumed, or could not be stored, between the decision and the eviction.
                await self._evict(underway, step)
        elif plan.stopped or work is None:
            self._end(underway)
        elif step is not None:
            await self._evict(underway, step)
        else:
            await self._hand_over(underway, work)

    def _follow(self, underway: Underway, step: Step, began: float) -> bool:
        """Return whether the move is over, for better or worse."""
        now, old, new = self._core.clock(), self._ledger.pods.get(step.uid), underway.replacement(step)
        last = len(underway.left) == 1 or bool(underway.plan.stopped)
        if old is None:
            if step.gone_at is None:
                step.gone_at, underway.changed = now, True
            # Only a further eviction has to wait until the replacement serves.
            if new is not None and (last or (new.state.running and new.state.sound)):
                return True
            if new is None and now > step.gone_at + _BIND_SECONDS:
                if not last or underway.replacement_waits(step):
                    underway.stop(f"no replacement for {step.full_name} was given a node")
                return True
        elif not old.terminating and underway.plan.stopped and now > began + _SETTLE_SECONDS:
            # It was never evicted.
            step.began = None
            return False
        elif old.stuck(now):
            underway.stop(f"{step.full_name} is stuck terminating")
            return True
        if now > began + MOVE_SECONDS:
            underway.stop(
                f"{step.full_name} was not replaced by a ready pod within {MOVE_SECONDS // 60} minutes"
            )
            return True
        return False

    async def _evict(self, underway: Underway, step: Step) -> None:
        reason, objection = await self._objection(underway, step)
        if reason == "Budget" and self._core.clock() < underway.progressed + _SETTLE_SECONDS:
            return
        if objection := objection or underway.recheck():
            underway.stop(objection)
            return
        if self.underway is not underway or (pod := self._ledger.pods.get(step.uid)) is None:
            return
        if step.began is None:
            underway.open(step)
            self._recent.append(self._core.clock())
        await self._save()
        if self.underway is not underway or underway.fault() or self._waiting_work(underway.plan) is None:
            return
        refusal = await post_eviction(self._core, pod)
        if refusal is not None and refusal.outcome_unknown:
            raise refusal
        underway.asked = True
        if refusal is not None:
            underway.stop(f"the eviction of {step.full_name} was refused: {refusal}")
            return
        self._moves.inc()
        where = "another card of its node" if step.node == step.source else f"node {step.node}"
        subject = Subject(POD, pod.namespace, pod.name, pod.uid)
        self._core.events.record(
            subject, "Moved", f"Evicted to make room; {where} is held for its replacement"
        )
        log.info("moving %s from %s to %s for %s", pod.full_name, step.source, step.node, underway.plan.work)

    async def _objection(self, underway: Underway, step: Step) -> tuple[str, str]:
        """Look anew at every pod that is still to go. Return a reason, and the same in words."""
        ledger, pacer = self._ledger, Pacer()
        waiting = [ledger.pending[uid] for uid in underway.plan.pods if uid in ledger.pending]
        movable = await look(self._core, waiting, pacer)
        for each in underway.left:
            pod = ledger.pods.get(each.uid)
            if pod is not None and each is step:
                await movable.mover(pod)
            if reason := "Leaving" if pod is None else movable.why_not(pod):
                return reason, f"{each.full_name} is now {STAYS[reason]}"
        if (pod := ledger.pods.get(step.uid)) is None or (mover := await movable.mover(pod)) is None:
            return "Leaving", f"{step.full_name} is now {STAYS['Leaving']}"
        cards = [share.card for shares in step.cards for share in shares]
        wanted = Wanted(
            on_cards(mover.successor, cards) if cards else mover.successor, mover.ties, frozenset([step.node])
        )
        gone = [*underway.holds(), (step.uid, step.source)]
        tried = await place_together(ledger, self._core.reservations.neighbourhood, [wanted], gone, pacer)
        if not isinstance(tried, Arrangement):
            return "NoPlace", f"{step.node} would no longer take the replacement of {step.full_name}"
        refusal = await post_eviction(self._core, pod, dry_run=True) if self._core.cluster.live else None
        if refusal is None:
            return "", ""
        if refusal.outcome_unknown:
            raise refusal
        reason = "Budget" if refusal.status == 429 else "Refused"
        return reason, f"the eviction of {step.full_name} would be refused: {refusal}"

    async def _rehearse_all(self, plan: Plan) -> None:
        """So that one pod is not moved and the next refused."""
        for move in plan.moves if self._core.cluster.live else ():
            if refusal := await post_eviction(self._core, move.mover.running, dry_run=True):
                hint = f"; {_RIGHTS}" if refusal.status == 403 else ""
                raise BusyError(f"cannot evict {move.mover.running.full_name}: {refusal}{hint}")

    async def _hand_over(self, underway: Underway, work: Work) -> None:
        """Nothing is awaited until the work has the room, so no other pod sees it free."""
        room = underway.room()
        underway.release()
        underway.handed_over, underway.progressed = True, self._core.clock()
        if work.gang is not None:
            nodes = frozenset(pod.node for pod in room)
            start_in(self._gangs, work.gang, {id(pod.shape): nodes for pod in work.pods})
        else:
            statement = Statement(self._ledger)
            if placed := statement.fits_on(work.pods[0], room[0].node, room[0].cards):
                statement.place(placed.uid, placed)
                self._core.reservations.commit(statement)
        await self._wake(work.pods)

    def _waiting_work(self, plan: StoredPlan) -> Work | None:
        """None once any of its pods has gone, or it has been given other room."""
        pods = [self._ledger.pending.get(uid) for uid in plan.pods]
        if not pods or pods[0] is None or any(pod is None or pod.terminating for pod in pods):
            return None
        work = self._queue.line.work_for(pods[0])
        return work if self._queue.is_waiting(work) else None

    def _is_leaving(self, step: Step) -> bool:
        pod = self._ledger.pods.get(step.uid)
        return pod is None or pod.terminating

    def _end(self, underway: Underway) -> None:
        plan = underway.plan
        underway.release()
        # After a failover, the work may have taken its room before that was stored.
        if not underway.left and all(self._ledger.charged_on(uid) for uid in plan.pods):
            if not any(map(underway.replacement_waits, plan.steps)):
                plan.stopped = ""
        elif not plan.stopped:
            plan.stopped = "the work did not take the room that was made for it"
        self.underway, self.last, self._outdated = None, plan, True
        self._plans.labels("Stopped" if plan.stopped else "Completed").inc()
        early = f" early: {plan.stopped}" if plan.stopped else ""
        log.info("the moves for %s have ended%s", plan.work, early)
        if plan.stopped and (pod := self._ledger.pending.get(next(iter(plan.pods), ""))):
            # Whoever can read a pod's events may have no right to the names in other namespaces.
            subject = Subject(POD, pod.namespace, pod.name, pod.uid)
            self._core.events.record(subject, "MovesStopped", "The moves for it ended early", warning=True)

    async def _save(self) -> None:
        underway = self.underway
        if underway is not None:
            underway.changed = False
        try:
            await store.save(self._core, Record(underway.plan if underway else None, self._recent))
        except (ApiError, UnavailableError):
            if underway is not None:
                underway.changed = True
            raise
        self._outdated = False
