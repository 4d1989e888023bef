"""Starts gangs when room appears, wakes their members, and gives up attempts that stall."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from functools import partial

from extender.cluster.interface import ApiError
from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.model.errors import InvalidInputError
from extender.queue.gangs.freed import Freed
from extender.queue.gangs.gang import INCOMPLETE, Gang
from extender.queue.gangs.gangs import Gangs
from extender.queue.gangs.plugin import GangPlugin, GangQueue
from extender.queue.gangs.pod_groups import PodGroups
from extender.queue.gangs.start import Start
from extender.queue.gangs.statuses import Statuses
from extender.queue.gangs.successes import find_succeeded
from extender.queue.gangs.workloads import Workloads
from extender.queue.rounds import repeat

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.05
# Plans that find nothing may come without end. They get a tenth of the processor, but wait a second at most.
_REST_FACTOR = 9
_LONGEST_REST_SECONDS = 1
# A round that finds nothing for this long rests before it goes on.
_STRETCH_SECONDS = 0.1
_COUNT_SECONDS = 1
_READ_SECONDS = 0.02
_STATUS_SECONDS = 0.25
# An attempt is given up when no member has come for this long. It outlasts kube-scheduler's default backoff.
STALL_SECONDS = 15
# How long a member is waited for that may be of a kind that kube-scheduler never offers.
AWAY_SECONDS = 60
# A PodGroup may ask for more, but no tenant should keep room idle for long.
_LONGEST_STALL_SECONDS = 100
_WAKE_AGAIN_SECONDS = 1
_WAKES_AT_ONCE = 16
_OFFER_SECONDS = 60


class GangController:
    def __init__(
        self, core: Core, gangs: Gangs, queue: GangQueue, wake: Callable[[PodRecord], Awaitable[bool]]
    ) -> None:
        self.gangs = gangs
        self.plugin = GangPlugin(core, gangs, queue)
        self._core = core
        self._wake = wake
        self.groups = PodGroups(core, gangs)
        self.workloads = Workloads(core, gangs)
        self.statuses = Statuses(core, gangs, self.groups)
        for gang in list(gangs.all.values()):
            gangs.review(gang)
        self._freed = Freed(core.reservations, gangs)
        # When planning last rested. Time by the clock keeps its share the same on a throttled processor.
        self._rested = 0.0
        core.tasks += [
            self._plan_forever,
            partial(repeat, self.wake, _ROUND_SECONDS, gangs.backlog),
            partial(repeat, self.count_successes, _COUNT_SECONDS, gangs.backlog),
            partial(repeat, self.workloads.read, _READ_SECONDS, self.workloads.backlog),
            partial(repeat, self.workloads.find_late, _STATUS_SECONDS, gangs.backlog),
            partial(repeat, self.statuses.write, _STATUS_SECONDS, self.statuses.backlog),
        ]

    async def plan(self, rests: bool = False) -> None:
        """One round: end what is over, and try each gang for which room may have come."""
        gangs = self.gangs
        self._tend()
        if self._core.gate.why_not_granting():
            gangs.stand_by()
            return
        gangs.serve_first()
        pacer, room = Pacer(), gangs.room
        refused: dict[Hashable, Gang] = {}
        # By likeness, a serial number from which on the room that came is of no use to such gangs.
        useless: dict[Hashable, float] = {}
        for gang in self.plugin.due():
            await pacer.breathe()
            likeness = gang.needs.likeness
            if twin := refused.get(likeness):
                gang.tried, gang.reason, gang.message = room, twin.reason, twin.message
            elif gang not in gangs.waiting:
                continue
            elif gang.tried >= useless.get(likeness, math.inf):
                gang.tried = max(gang.tried, room)
            elif not self._freed.may_help(gang):
                useless[likeness], gang.tried = gang.tried, room
            else:
                await gangs.try_start(gang, pacer)
                if gang.needs.pods and gang.tried >= room:
                    refused[gang.needs.likeness] = gang
            if rests and gang not in gangs.starts and time.monotonic() - self._rested > _STRETCH_SECONDS:
                await self._rest()
                self._tend()

    async def wake(self) -> None:
        """One round: have kube-scheduler try the members that would now pass."""
        gangs, now, pods = self.gangs, self._core.clock(), []
        for gang, start in gangs.starts.items():
            # The first wake may cross a refusal that is still on its way.
            if not start.woken or now - max(start.woken, start.progressed) >= _WAKE_AGAIN_SECONDS:
                start.woken = now
                refused = gangs.held_back.get(gang, set())
                tried = [pod for pod in gang.waiting.values() if pod.state.turned_away or pod.uid in refused]
                pods += [pod for pod in tried if self._has_free_slot(pod)]
        for gang in [each for each in gangs.held_back if gangs.has_started(each)]:
            pods += [gang.waiting[uid] for uid in gangs.held_back.pop(gang) if uid in gang.waiting]
        for at in range(0, len(pods), _WAKES_AT_ONCE):
            batch = [pod for pod in pods[at : at + _WAKES_AT_ONCE] if not self._has_come(pod)]
            await asyncio.gather(*map(self._wake, batch))

    async def count_successes(self) -> None:
        """One round. Only a gang that is short of members is worth the call."""
        gangs = self.gangs
        for gang in list(gangs.uncounted):
            if self._core.gate.why_not_granting():
                return
            short = gang in gangs.waiting and gang.needs.reason is INCOMPLETE
            if not (short or gang in gangs.vacancies):
                continue
            gangs.uncounted.discard(gang)
            try:
                departed = set(gang.departed)
                gang.succeeded |= await find_succeeded(self._core.cluster, gang)
                gang.departed -= departed
            except (ApiError, InvalidInputError) as error:
                log.warning("cannot count the finished members of gang %s: %s", gang.title, error)
                if gangs.all.get(gang.key) is gang:
                    gangs.uncounted.add(gang)
            gangs.review(gang)

    def _has_free_slot(self, pod: PodRecord) -> bool:
        return not self._has_come(pod) and any(self._core.reservations.each_slot_for(pod))

    def _has_come(self, pod: PodRecord) -> bool:
        """A member that has been sent to a slot holds it before kube-scheduler tries it there."""
        return bool(self._core.ledger.charged_on(pod.uid)) and not self._core.steering.awaits(pod.uid)

    def _tend(self) -> None:
        gangs, now = self.gangs, self._core.clock()
        leading = not self._core.gate.why_not_granting()
        self.groups.tend()
        self._tend_late_rooms(leading)
        for gang, start in list(gangs.starts.items()):
            if not start.open and now - start.progressed >= _stall_seconds(gang):
                gang.away.update(pod.uid for pod in gang.waiting.values() if self._has_free_slot(pod))
                gangs.end_start(gang)
            elif not leading or _is_over(start):
                gangs.end_start(gang)
        for gang, vacancies in list(gangs.vacancies.items()):
            vacancies.trim(gang.missing if leading and gang.running else 0)
            if not vacancies:
                # Whoever is still missing now joins with all the others, or not at all.
                del gangs.vacancies[gang]
                gang.running = False
                gangs.review(gang)
        for gang in gangs.waiting:
            if gang.offers and min(since for _, since in gang.offers.values()) + _OFFER_SECONDS <= now:
                gang.offers.clear()
                gang.changed()
            if gang.away and not self.plugin.sees_all_pods and now - gang.stalled >= AWAY_SECONDS:
                # Coscheduling may be holding a launcher, unseen, until fastfit passes its workers.
                gang.away = {uid for uid in gang.away if gang.waiting[uid].shape.asks}
                gang.stalled = math.inf
                gang.changed()

    def _tend_late_rooms(self, leading: bool) -> None:
        for key, room in list(self.gangs.late_rooms.items()):
            room.tend(self.gangs.all.get(key))
            if room.reservation.ended or not leading:
                self.gangs.late_rooms.pop(key).end()

    async def _plan_forever(self) -> None:
        while True:
            await self.gangs.backlog.wait()
            self._rested = time.monotonic()
            await self.plan(rests=True)
            await self._rest()

    async def _rest(self) -> None:
        rest = min((time.monotonic() - self._rested) * _REST_FACTOR, _LONGEST_REST_SECONDS)
        await asyncio.sleep(max(rest, _ROUND_SECONDS))
        self._rested = time.monotonic()


def _stall_seconds(gang: Gang) -> int:
    timeout = gang.group.spec.schedule_timeout_seconds if gang.group else 0
    return min(timeout, _LONGEST_STALL_SECONDS) if timeout > 0 else STALL_SECONDS


def _is_over(start: Start) -> bool:
    gang, reservation = start.gang, start.reservation
    if reservation is None or not start.missing or not gang.waiting:
        return True
    if start.open:
        # With every slot taken and members still missing, some were lost, and need a new attempt.
        # One that never had a slot relies on an app's.
        return reservation.ended is not None and bool(reservation.templates)
    lost = reservation.ended not in (None, "taken") or any(slot.lost for slot in reservation.slots)
    return lost or len(gang.waiting) < start.missing
