"""Gives out room to the waiting work in order, before any verb can give it to work further back."""

import asyncio
import math
from bisect import insort
from collections import deque
from collections.abc import Callable, Hashable

from extender.cluster.kinds import JOB
from extender.cluster.pacing import Pacer, run_now
from extender.core.core import Core
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.model.standing import ROOM_KEPT_FOR_OTHER
from extender.placement.slots import Reservation
from extender.placement.statement import Statement
from extender.queue.gangs.gang import Gang, key_of
from extender.queue.gangs.gangs import Gangs
from extender.queue.lending.turns import Turns
from extender.queue.line.endings import Endings
from extender.queue.line.first_in_line import FirstInLine
from extender.queue.line.kept_room import EvictionRule, KeptRoom, RoomPlanner
from extender.queue.line.line import Line
from extender.queue.line.offers import GRANT_SECONDS, Offers
from extender.queue.line.runtimes import Job, Runtimes
from extender.queue.line.work import Rank, Work, find_room
from extender.scheduling.scheduler import Decision, Holdback

# The text of each is fixed, since kube-scheduler retries at once when it changes.
QUEUED = Reason("Queued", "Queued: work that is ahead in fastfit's queue is being placed")
BEHIND = Reason(
    ROOM_KEPT_FOR_OTHER, "RoomKeptForOther: the free room is kept for the first in fastfit's queue"
)

# A verb waits while this many pods are placed, and while room is planned among this many. A task does more.
_PODS_PER_VERB = 128
_PODS_IN_SMALL_CLUSTER = 256


class Queue:
    """Without `queue.patienceSeconds` or a pool that shares, it only serves the reports."""

    def __init__(self, core: Core, gangs: Gangs, rule: EvictionRule) -> None:
        self.patience = core.settings.queue.patience_seconds
        self.runtimes = Runtimes({} if self.patience is None else self._follow_jobs(core))
        self.offers = Offers(core.ledger)
        self.endings = Endings(core.ledger, self.runtimes)
        self.planner = RoomPlanner(core.reservations, self.endings, self.offers, rule)
        self.line = Line(core, gangs, self.runtimes, self.offers)
        self.first = FirstInLine(core, self.line, self.offers, self.endings, self.planner, self.is_waiting)
        self.turns = Turns(core.ledger.loans)
        self.in_use = asyncio.Event()
        # By UID: the single pods that have been given room, and have not come for it yet.
        self.grants: dict[str, Reservation] = {}
        # UIDs of pods that should be tried again, and of those that must first wait for their turn.
        self.to_wake: set[str] = set()
        self._held_back: set[str] = set()
        # Each says whether room is being made for the work, which meanwhile takes any other that comes.
        self.making_room: list[Callable[[Work], bool]] = []
        self._core = core
        self._ledger = core.ledger
        self._gangs = gangs
        # The work that has not been tried since room last came, by rank.
        self._untried: deque[Work] = deque()
        self._more_room = True
        # What has found no room since then.
        self._refused: dict[Hashable, Work] = {}
        self._serving = False
        self.line.note_nodes()
        core.ledger.on_node.append(self.line.note_node)

    def hook_in(self) -> None:
        """Join the verbs, now or once a pool shares."""
        self._ledger.loans.on_terms.append(self._begin)
        if self.patience is not None:
            self._begin()

    def _begin(self) -> None:
        """Also called whenever the teams that share, or their claims, may have changed."""
        core, gangs = self._core, self._gangs
        self.line.changed.update(core.ledger.pending, gangs.all)
        if self.in_use.is_set():
            return
        self.in_use.set()
        core.ledger.on_pod.append(self._note_pod)
        core.ledger.on_room.append(self._note_room)
        core.ledger.on_less_room.append(self.first.note_less_room)
        core.ledger.on_node.append(self.endings.note_node)
        core.scheduler.prefilters.append(self._prefilter)
        core.scheduler.on_decision.append(self._note_decision)
        # The kept room is no charge, so a slot that moved could land on it.
        core.sampler.pins.append(lambda: self.kept is not None)
        gangs.on_review.append(self._note_gang)

    async def serve(self, pacer: Pacer, before: Rank | None = None, most_pods: float = math.inf) -> bool:
        """Give room to the work that fits, or to that ranked `before`. Return whether that is all done."""
        if self._serving or self._core.gate.why_not_granting():
            return False
        self._serving = True
        try:
            self.offers.listening_since = min(self.offers.listening_since, self._core.clock())
            self._gangs.serve_first()
            return await self._serve(pacer, before, most_pods)
        finally:
            self._serving = False

    def tend(self) -> None:
        """Take note of what time alone has changed."""
        if self._core.gate.why_not_granting():
            self._stand_by()
            return
        self._core.reservations.settle()
        for uid, grant in list(self.grants.items()):
            if not grant.ended:
                continue
            del self.grants[uid]
            if grant.ended != "failed" and uid in self._ledger.pending and not self._ledger.holds.get(uid):
                self.offers.note_absence(self._ledger.pending[uid])
                self._note_leaving(uid)
        self.line.changed.update(
            gang.key for gang in self._gangs.waiting if gang.tried == -math.inf and self.orders(gang)
        )
        if self.offers.expire():
            self._more_room = True
            self.first.review()

    @property
    def kept(self) -> KeptRoom | None:
        return self.first.kept

    @property
    def has_planned(self) -> bool:
        """Whether `kept` is this leader's answer. Until then, it is only not worked out."""
        return self.first.has_planned and not self._serving

    def is_due(self) -> bool:
        return bool(self.line.changed) or self.first.next_review() <= self._core.clock()

    def is_waiting(self, work: Work) -> bool:
        """False for work that has its room, or that did not come for it."""
        if work.gang is not None:
            return work.gang not in self._gangs.starts
        pod = work.pods[0]
        return not (self._has_room(pod) or pod.uid in self.grants or self.offers.is_away(work))

    def _has_room(self, pod: PodRecord) -> bool:
        return bool(self._ledger.holds.get(pod.uid) or self._core.reservations.slots_for(pod))

    def is_making_room(self, work: Work) -> bool:
        return any(makes_room(work) for makes_room in self.making_room)

    def keeps_room_for(self, pod: PodRecord) -> bool:
        return self.kept is not None and self.kept.work.key in (pod.uid, key_of(pod))

    def has_cheated(self, waiting: PodRecord, other: PodRecord) -> bool:
        """Whether the other pod passed this one by declaring a run time, and has overrun it."""
        started, since = other.timing.started, self.line.since(waiting)
        passed = started is not None and started >= since and other.priority == waiting.priority
        return passed and self.runtimes.has_overrun(other, self._core.clock())

    def orders(self, gang: Gang) -> bool:
        return self.line.orders(gang)

    def take_turn(self, gang: Gang) -> None:
        """For a verb that is asked about a member."""
        self.catch_up()
        if work := self.line.works.get(gang.key):
            self._serve_in_verb(work, work.rank._replace(name=f"{work.rank.name}\0"))

    async def _serve(self, pacer: Pacer, before: Rank | None, most_pods: float) -> bool:
        self.catch_up()
        if self.is_due():
            in_verb = most_pods < math.inf
            if in_verb and len(self._ledger.pods) > _PODS_IN_SMALL_CLUSTER and self.first.is_overdue():
                return False
            await self._keep_room(pacer)
        if self.kept is not None and self._more_room and await self._try(self.kept.work, pacer):
            await self._keep_room(pacer)
        if self._more_room:
            self._more_room, self._untried = False, deque(self.line.by_rank)
            self._refused.clear()
            self.turns.clear()
        while work := self._next(before):
            if self._core.gate.why_not_granting() or len(work.pods) > most_pods:
                return False
            if self._untried and self._untried[0] is work:
                self._untried.popleft()
            else:
                self.turns.remove_first()
            if self.line.works.get(work.key) is work and not self._is_refused(work):
                most_pods -= len(work.pods)
                await self._try(work, pacer)
            if pacer.spent:
                await pacer.breathe()
        if not (self._untried or self.turns):
            self.to_wake |= self._held_back
            self._held_back.clear()
        return True

    def _next(self, before: Rank | None) -> Work | None:
        """Once any work of a team that shares is due, all of theirs is, in the order of their turns."""
        loans, head = self._ledger.loans, self._untried[0] if self._untried else None
        if head is not None and before is not None and head.rank >= before:
            head = None
        if head is not None and loans.covers(head.namespace):
            shared = [work for work in self._untried if loans.covers(work.namespace)]
            self._untried = deque(work for work in self._untried if not loans.covers(work.namespace))
            self.turns.add(
                sorted(shared, key=lambda work: work.seniority) if self.patience is None else shared
            )
            return self._next(before)
        first = self.turns.first() if self.turns else None
        return head if first is None or (head is not None and head.priority > first.priority) else first

    def catch_up(self) -> None:
        for work in self.line.update():
            self._retry(work)
        self.first.check()

    def _retry(self, work: Work) -> None:
        """For work that has changed in a way that bears on no other."""
        if not self._more_room:
            insort(self._untried, work, key=lambda each: each.rank)
        self.first.note_work(work)

    async def _keep_room(self, pacer: Pacer) -> None:
        before = self.kept
        to_wake = await self.first.plan(pacer, self._try)
        self.to_wake.update(to_wake)
        self._more_room |= before is not None or self.kept is not None

    def room_in_the_way(self, work: Work, kept: KeptRoom | None) -> Statement | None:
        """The kept room, unless this work may use it."""
        if kept is None or kept.admits(work, self.runtimes, self._core.clock()):
            return None
        # A team is sure of its claim, whoever has waited longer.
        if self._ledger.loans.covers(work.namespace) and self.turns.is_within_claim(work):
            return None
        return kept.statement

    def _is_refused(self, work: Work) -> bool:
        """Work that finds no room stands for all that is like it."""
        twin = self._refused.get((work.likeness, False))
        if twin is None and (work.likeness, True) in self._refused and self.room_in_the_way(work, self.kept):
            twin = self._refused[work.likeness, True]
        if twin and twin.gang and work.gang and work.gang not in self._gangs.starts:
            work.gang.tried = self._gangs.room
            work.gang.reason, work.gang.message = twin.gang.reason, twin.gang.message
        return twin is not None

    async def _try(self, work: Work, pacer: Pacer) -> bool:
        """Return whether it was given room."""
        if self.line.works.get(work.key) is not work or not self.is_waiting(work):
            return False
        kept, nodes = self.room_in_the_way(work, self.kept), self.offers.offered(work)
        if work.gang is not None:
            await self._gangs.try_start(work.gang, pacer, kept)
            if work.gang in self._gangs.starts:
                return True
            if work.gang.tried < self._gangs.room:
                # The cluster changed while it was being planned.
                self._more_room = True
                return False
        else:
            found = await find_room(self._core.reservations, work, pacer, [], kept, nodes)
            if not isinstance(found, str):
                return self._grant(found[0])
        if nodes is None:
            self._refused[work.likeness, kept is not None] = work
        return False

    def _grant(self, placed: PodRecord) -> bool:
        if placed.uid not in self._ledger.pending or self._core.gate.why_not_granting():
            return False
        statement = Statement(self._ledger)
        statement.place(placed.uid, placed)
        if (grant := self._core.reservations.commit(statement, seconds=GRANT_SECONDS)) is None:
            return False
        grant.anywhere = True
        self.grants[placed.uid] = grant
        self.to_wake.add(placed.uid)
        return True

    def _serve_in_verb(self, work: Work, before: Rank | None) -> bool:
        if self._ledger.loans.covers(work.namespace):
            # Another team's turn may come first, whatever the rank of its work.
            before = None
        if self._core.cluster.live:
            return run_now(self.serve(Pacer(active=False), before, _PODS_PER_VERB))
        # The Python API runs no tasks.
        self.tend()
        return run_now(self.serve(Pacer(active=False), before))

    def _prefilter(self, pod: PodRecord) -> PodRecord | Holdback:
        if not pod.shape.asks or not self.line.covers(pod.namespace) or self._core.gate.why_not_granting():
            return pod
        if pod.uid in self._ledger.pending and self.offers.note_call(pod):
            self.line.changed.add(pod.uid)
            if (known := self.line.works.get(pod.uid)) and not self.keeps_room_for(pod):
                self._retry(known)
        work = self.line.of_pod(pod)
        if not self._has_room(pod) and not self._serve_in_verb(work, work.rank):
            self._held_back.add(pod.uid)
            return Holdback(QUEUED)
        if (kept := self.room_in_the_way(work, self.kept)) is None or self._core.reservations.slots_for(pod):
            return pod
        behind, now = kept.ahead_of(pod), Statement(self._ledger)
        if own := self._ledger.holds.get(pod.uid):
            # Room that it was given stays its own.
            return behind if now.fits_on(behind, own.pod.node, own.pod.cards) else pod
        # A pod that is held back is not preempted for, and that may still help it elsewhere.
        if self._core.settings.preemption.enabled or now.scan(behind).fitting:
            return behind
        return Holdback(BEHIND) if now.scan(pod).fitting else behind

    def _note_decision(self, decision: Decision) -> None:
        pod = decision.question.pod
        if pod.uid not in self._ledger.pending or not pod.shape.asks or not self.line.covers(pod.namespace):
            return
        grant, work = self.grants.get(pod.uid), self.line.works.get(pod.uid)
        if self.offers.note_call(pod) and (gang := self._gangs.of(pod)) and gang.key in self.line.works:
            # Room may now be kept for its gang.
            self.first.review(after=1)
        known = work and self.offers.offered(work)
        wider = self.offers.note(decision, had_room=grant is not None)
        self.to_wake.discard(pod.uid)
        if decision.verdicts.fitting:
            self.grants.pop(pod.uid, None)
        elif grant is not None:
            self._core.reservations.end(self.grants.pop(pod.uid))
        elif work is not None and (wider or self.offers.offered(work) != known):
            self._retry(work)

    def _note_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if new is not None and not new.node:
            self.line.note_pod(new)
        elif old is not None and not old.node:
            self.line.note_pod(old)
            self.offers.forget(old.uid)
            self.grants.pop(old.uid, None)
            self._note_leaving(old.uid)
        elif old is not None and new is None:
            self.endings.note_departure(old)
            self.first.note_departure(old)

    def _note_leaving(self, key: Hashable) -> None:
        """While no room is kept, that may be because this work was first in line."""
        if self.kept is None and key in self.line.works:
            self.first.review()

    def _note_gang(self, gang: Gang) -> None:
        self.line.changed.add(gang.key)
        self._note_leaving(gang.key)
        if gang not in self._gangs.starts:
            self.line.changed.update(gang.waiting)

    def _note_room(self, node: str) -> None:
        self._more_room = True
        self.first.note_room(node)

    def _follow_jobs(self, core: Core) -> dict[tuple[str, str], Job]:
        jobs = core.cache(JOB, Job)
        jobs.on_change.append(self._note_job)
        return jobs.objects

    def _note_job(self, old: Job | None, new: Job | None) -> None:
        deadlines = [(job.spec, job.status) for job in (old, new) if job and job.spec.active_deadline_seconds]
        if new is None or not deadlines or (len(deadlines) == 2 and deadlines[0] == deadlines[1]):
            return
        self.first.review()
        for pod in self._ledger.pods_in(new.metadata.namespace).values():
            if not pod.node and pod.controller == ("Job", new.metadata.name):
                gang = self._gangs.of(pod)
                self.line.changed.update((pod.uid, gang.key) if gang else (pod.uid,))

    def _stand_by(self) -> None:
        while self.grants:
            self._core.reservations.end(self.grants.popitem()[1])
        self.first.forget()
        self._more_room, self.offers.listening_since = True, math.inf
        self.catch_up()
