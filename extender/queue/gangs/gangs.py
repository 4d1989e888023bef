"""All gangs: follows their members, and reserves room for each one's minimum."""

import dataclasses
from collections.abc import Callable

from msgspec import structs

from extender.cluster.pacing import Pacer, run_now
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.placement.slots import Slot
from extender.placement.statement import Statement
from extender.queue.gangs.gang import NO_ROOM, STARTING, Gang, GangKey, key_of
from extender.queue.gangs.late_room import LateRoom, recover_late_room
from extender.queue.gangs.planning import is_tied, plan_gang, required_value
from extender.queue.gangs.start import Start
from extender.queue.gangs.vacancies import Vacancies
from extender.queue.rounds import Backlog

# The longest that a gang's slots are kept. An attempt that makes no progress is given up long before.
_RESERVED_SECONDS = 600


class Gangs:
    """Every replica follows the members. Only the leader reserves."""

    def __init__(self, core: Core) -> None:
        self.all: dict[GangKey, Gang] = {}
        self.starts: dict[Gang, Start] = {}
        self.vacancies: dict[Gang, Vacancies] = {}
        # By key, since a gang may be without pods between two Jobs.
        self.late_rooms: dict[GangKey, LateRoom] = {}
        # Each is called as a gang is reviewed, and may note in it what the gang's pods do not say.
        self.on_review: list[Callable[[Gang], None]] = []
        # Those below their minimum, with members waiting.
        self.waiting: set[Gang] = set()
        # Those whose succeeded members should be counted.
        self.uncounted: set[Gang] = set()
        # By gang, the UIDs of members that were held back, and have not been woken since.
        self.held_back: dict[Gang, set[str]] = {}
        # Grows whenever a node may have more room.
        self.room = 0
        # Room may still be kept for a gang whose last pod has gone.
        self.backlog = Backlog(lambda: self.all or self.starts or self.vacancies or self.late_rooms)
        self._core = core
        self._keeper = core.reservations
        # These come before any other pod: the bound members that have just left, and gangs in mid-start.
        self._departed: dict[Gang, list[PodRecord]] = {}
        self._half_started: set[Gang] = set()
        self._taking_over = True
        for pod in core.ledger.pods.values():
            self._note_pod(None, pod)
        core.ledger.on_pod.append(self._note_pod)
        core.ledger.on_room.append(self._note_room)

    def of(self, pod: PodRecord) -> Gang | None:
        key = key_of(pod)
        return None if key is None else self.all.get(key)

    async def try_start(self, gang: Gang, pacer: Pacer, ahead: Statement | None = None) -> None:
        """Reserve room for its minimum if there is any beside that of work `ahead`, or note why not."""
        needs, room = gang.needs, self.room
        kept = self.late_rooms.get(gang.key)
        gone = kept.charges() if kept else []
        plan = await plan_gang(self._keeper, gang, pacer, gone, kept=ahead) if needs.pods else needs.message
        if gang.needs is not needs or gang in self.starts or self._core.gate.why_not_granting():
            return
        if isinstance(plan, str):
            gang.tried, gang.reason, gang.message = room, needs.reason, plan
            return
        if kept and kept.charges() != gone:
            return
        start = Start(gang, plan.kinds, self._core.clock())
        start.reservation = self._keeper.commit(plan.statement, start, _RESERVED_SECONDS, plan.slots)
        if start.reservation is not None:
            self.starts[gang] = start
            start.reservation.anywhere = not (gang.terms.required_topology or gang.terms.preferred_topology)
            self._keep_late_room(gang, plan.late)
            gang.reason, gang.message = STARTING, "room is reserved, and its members are being bound"

    def _keep_late_room(self, gang: Gang, slots: list[Slot]) -> None:
        if kept := self.late_rooms.pop(gang.key, None):
            kept.end()
        if slots:
            seconds = self._core.settings.gangs.late_member_seconds
            self.late_rooms[gang.key] = LateRoom(self._keeper, gang, slots, seconds)

    def end_start(self, gang: Gang) -> None:
        """Members that are on their way to bind will be refused there, and must be offered again."""
        start, holds = self.starts.pop(gang), self._core.ledger.holds
        for uid in gang.waiting:
            if not start.open and (hold := holds.get(uid)):
                gang.away.add(uid)
                if hold.kind == "provisional":
                    holds.release(uid)
        if not start.open and start.missing:
            self._keep_late_room(gang, [])
        start.abort()
        if start.reservation is not None:
            self._keeper.end(start.reservation)
        gang.reason, gang.message, gang.stalled = NO_ROOM, "", self._core.clock()
        self.review(gang)

    def serve_first(self) -> None:
        """Keep the places of members that have left, and finish what an earlier leader began."""
        while self._departed:
            gang, pods = self._departed.popitem()
            # Past the barrier its members are bound one by one, so one may be lost before the last is bound.
            if gang in self.starts and self.starts[gang].open:
                if gang.bound:
                    gang.running = True
                    self.review(gang)
                else:
                    self.end_start(gang)
            if gang.running and gang.ours:
                if gang not in self.vacancies:
                    self.vacancies[gang] = Vacancies(self._keeper, gang)
                self.vacancies[gang].keep(pods)
        while self._half_started:
            gang = self._half_started.pop()
            if gang in self.waiting and gang not in self.starts:
                run_now(self.try_start(gang, Pacer(active=False)))
        if self._taking_over:
            self._taking_over, seconds = False, self._core.settings.gangs.late_member_seconds
            for key, gang in self.all.items():
                started = gang.ours and gang.bound and gang not in self.waiting and key not in self.late_rooms
                if started and (room := recover_late_room(self._keeper, gang, seconds)):
                    self.late_rooms[key] = room

    def stand_by(self) -> None:
        """For a replica that does not lead, and so keeps no places."""
        for gang in list(self._departed):
            gang.running = False
            self.review(gang)
        self._departed.clear()
        self._taking_over = True

    def review(self, gang: Gang) -> None:
        """Bring a gang's standing up to date after a change. This only takes notes."""
        self.backlog.notify()
        for listener in self.on_review:
            listener(gang)
        gang.changed()
        if not gang.bound:
            gang.running = False
        elif gang.terms.size and not gang.missing:
            gang.running = True
        if start := self.starts.get(gang):
            start.review()
        if gang in self.waiting and self.has_started(gang):
            # Some were refused before the watch showed them, or by an earlier leader.
            refused = [pod.uid for pod in gang.waiting.values() if pod.state.turned_away]
            self.held_back.setdefault(gang, set()).update(refused)
        if gang.waiting and gang.ours and not self.has_started(gang):
            self.waiting.add(gang)
            if gang.bound:
                self._half_started.add(gang)
        else:
            self.waiting.discard(gang)
        if not (gang.waiting or gang.bound) and self.all.get(gang.key) is gang:
            del self.all[gang.key]
            self.uncounted.discard(gang)
            self.held_back.pop(gang, None)
            self._departed.pop(gang, None)
            self._half_started.discard(gang)

    @staticmethod
    def has_started(gang: Gang) -> bool:
        return gang.running or gang.loose or bool(gang.terms.size and not gang.missing)

    def within_topology(self, gang: Gang, pod: PodRecord) -> PodRecord:
        value = required_value(self._core.ledger, gang)
        if value is None or not is_tied(gang, pod):
            return pod
        selector = pod.shape.spec.node_selector | {gang.terms.required_topology: value}
        spec = structs.replace(pod.shape.spec, node_selector=selector)
        return structs.replace(pod, shape=dataclasses.replace(pod.shape, spec=spec))

    def _note_room(self, node: str) -> None:
        self.room += 1

    def _note_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if not ((old and old.gang) or (new and new.gang)):
            return
        before, after = _key_of_member(old), _key_of_member(new)
        if old is not None and new is not None and before == after and _stands_alike(old, new):
            if after is not None:
                self.all[after].join(new)
            return
        changed = []
        if old is not None and before is not None:
            changed.append(gang := self.all[before])
            gang.leave(old)
            if old.node and after != before:
                gang.departed.add(old.uid)
                self._note_departure(gang, old, old.state.preempted or bool(new and new.state.preempted))
        if new is not None and after is not None:
            if after not in self.all:
                self.uncounted.add(self.all.setdefault(after, Gang(after)))
            changed.append(gang := self.all[after])
            gang.join(new)
            gang.ours |= new.scheduler in self._core.settings.scheduler_names
        for gang in dict.fromkeys(changed):
            self.review(gang)

    def _note_departure(self, gang: Gang, pod: PodRecord, preempted: bool) -> None:
        self.uncounted.add(gang)
        if not (preempted or pod.uid in gang.preempted):
            self._departed.setdefault(gang, []).append(pod)
        elif gang.missing:
            # Its place is the preemptor's, and the gang starts again together or not at all.
            gang.running = False
        gang.preempted.discard(pod.uid)


def _key_of_member(pod: PodRecord | None) -> GangKey | None:
    return None if pod is None or pod.terminating else key_of(pod)


def _stands_alike(old: PodRecord, new: PodRecord) -> bool:
    return old.node == new.node and old.gang == new.gang and (bool(new.node) or old.shape is new.shape)
