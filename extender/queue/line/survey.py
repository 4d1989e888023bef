"""Says where each piece of waiting work stands, and why it waits. It reserves and writes nothing."""

import math
from collections.abc import Awaitable, Callable, Hashable
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.devices.cards import Card
from extender.devices.static_mig import is_instance
from extender.ledger.loans import assured
from extender.ledger.question import Question, make_offer
from extender.ledger.records import PodRecord
from extender.model.standing import (
    MOVING,
    NEVER_FITS,
    NO_ROOM_FOR_POD,
    ROOM_KEPT_FOR_OTHER,
    STARTING,
    Standing,
)
from extender.model.visibility import Sees
from extender.model.wording import some, timestamp
from extender.placement.refusals import nearest_reasons
from extender.placement.statement import ChargeKey, Statement
from extender.queue.gangs.gang import NO_ROOM, Gang, key_of, problem_of
from extender.queue.gangs.gangs import Gangs
from extender.queue.lending.search import ReclaimSearch
from extender.queue.line.forecast import UNKNOWN, curable_nodes, nodes_examined
from extender.queue.line.kept_room import KeptRoom
from extender.queue.line.queue import Queue
from extender.queue.line.work import Key, Work, find_room

_NAMED = 3
# The free room is shared out among this many pieces of work at most.
_SHARED_OUT = 32


class _Finding(NamedTuple):
    reason: str
    message: str
    # It could not start even in its turn, so it stands behind all that could.
    aside: bool = False
    # Which settings of preemption would start it.
    advice: str = ""
    start: float = UNKNOWN


_HAS_ROOM = _Finding(STARTING, "there is room for it")
_ROOM_TAKEN = _Finding(NO_ROOM.name, "the free room goes to the work that is ahead of it")
_MOVING = _Finding(MOVING, "other pods are being moved to make room for it")
_UNEXAMINED = _Finding(NO_ROOM_FOR_POD, "it waits for its turn")


class Survey:
    """One look at the queue. The work is sliced, so the cluster may change meanwhile."""

    def __init__(
        self,
        core: Core,
        gangs: Gangs,
        queue: Queue,
        advise: Callable[[Work], Awaitable[str]],
        reclaims: ReclaimSearch,
    ) -> None:
        self.works: list[Work] = []
        self._core = core
        self._ledger = core.ledger
        self._gangs = gangs
        self._queue = queue
        self._advise = advise
        self._reclaims = reclaims
        self._pacer = Pacer()
        self._kept: KeptRoom | None = None
        self._lowest: float | None = None
        self._findings: dict[Key, _Finding] = {}
        self._positions: dict[Key, int] = {}
        # By likeness. Each keeps its work, and so the shapes whose identities are in the key.
        self._shortages: dict[Hashable, tuple[Work, _Finding]] = {}

    async def take(self, most_kinds: float = math.inf) -> "Survey":
        """Room is looked for only for so many kinds of work. For the rest, `of_pod` does that."""
        queue = self._queue
        found = await queue.line.everything(self._pacer)
        if queue.has_planned and not queue.is_due():
            self._kept = queue.kept
        elif queue.patience is not None:
            line = [work for work in found if self._obstacle(work) is None]
            overdue_since = self._core.clock() - queue.patience
            self._kept = await queue.planner.choose(line, overdue_since, self._pacer, queue.kept)
        for work in found:
            if len(self._shortages) < most_kinds:
                self._findings[work.key] = await self._diagnose(work)
            else:
                self._findings[work.key] = self._obstacle(work) or _UNEXAMINED
                await self._pacer.breathe()
        self.works = sorted(found, key=lambda work: self._order(work, self._findings[work.key]))
        self._positions = {work.key: index for index, work in enumerate(self.works)}
        await self._share_out_room()
        await self._date_the_first()
        return self

    def standings(self, sees: Sees) -> list[Standing]:
        """Of the namespaces that the caller sees, in order."""
        visible = [work for work in self.works if sees(work.namespace)]
        return [
            self._standing(
                work, self._findings[work.key], self._positions[work.key], visible[: min(at, _NAMED)]
            )
            for at, work in enumerate(visible)
        ]

    def position(self, pod: PodRecord) -> float:
        """Infinite for a pod that is not in the queue."""
        keys = (key for key in (pod.uid, key_of(pod)) if key is not None)
        return min(self._positions.get(key, math.inf) for key in keys) + 1

    def standing(self, work: Work, sees: Sees) -> Standing:
        return self._at(work, self._findings[work.key], self._positions[work.key], sees)

    async def of_pod(self, pod: PodRecord, sees: Sees) -> Standing | None:
        """A pod that is not in the cluster gets the standing that it would have."""
        for key in (pod.uid, key_of(pod)):
            if key in self._positions and (key == pod.uid or pod.uid in self._ledger.pending):
                known = self.works[self._positions[key]]
                if self._findings[known.key] is _UNEXAMINED:
                    self._findings[known.key] = await self._diagnose(known)
                return self.standing(known, sees)
        if pod.uid in self._ledger.pods or (work := self._imagine(pod)) is None:
            return None
        finding = await self._judge(work)
        if work.gang is None and finding.reason != ROOM_KEPT_FOR_OTHER:
            return None
        if work.gang is not None:
            finding = finding._replace(message=f"{finding.message}, if its members are all like this one")
        order = self._order(work, finding)
        ahead = [each for each in self.works if self._order(each, self._findings[each.key]) < order]
        return self._at(work, finding, len(ahead), sees)

    def _imagine(self, pod: PodRecord) -> Work | None:
        pod = structs.replace(pod, created=int(self._core.clock()))
        key = key_of(pod)
        if key is None or pod.gang is None or pod.gang.size <= 1 or key in self._gangs.all:
            return self._queue.line.of_pod(pod) if pod.shape.asks and self._kept else None
        gang = Gang(key)
        for index in range(pod.gang.size):
            gang.join(structs.replace(pod, uid=f"member {index}"))
        return self._queue.line.of_gang(gang) if gang.needs.pods else None

    def _at(self, work: Work, finding: _Finding, index: int, sees: Sees) -> Standing:
        visible = (each for each in islice(self.works, index) if sees(each.namespace))
        return self._standing(work, finding, index, list(islice(visible, _NAMED)))

    def _standing(self, work: Work, finding: _Finding, index: int, ahead: list[Work]) -> Standing:
        notes = [finding.message, *filter(None, [work.pods[0].timing.problem, finding.advice])]
        return Standing(
            namespace=work.namespace,
            name=work.name,
            gang=work.gang is not None,
            pods=max(len(work.gang.waiting), len(work.pods)) if work.gang else 1,
            position=index + 1,
            priority=work.priority,
            reason=finding.reason,
            message="; ".join(notes),
            expected_start=timestamp(finding.start) if math.isfinite(finding.start) else None,
            waiting_since=timestamp(work.since) if math.isfinite(work.since) else None,
            ahead=[each.full_name for each in ahead],
            preemption_would_help=bool(finding.advice),
        )

    def _order(self, work: Work, finding: _Finding) -> tuple[bool, int, bool, tuple[object, ...]]:
        kept = self._kept is not None and self._kept.work.key == work.key
        return (
            finding.aside,
            -work.priority,
            not kept,
            work.seniority if self._queue.patience is None else work.rank,
        )

    async def _share_out_room(self) -> None:
        """Each was judged as if it were alone, and two gangs may have found the same room."""
        fitting = [work for work in self.works if self._findings[work.key] is _HAS_ROOM][:_SHARED_OUT]
        if len(fitting) < 2 or not any(work.gang for work in fitting):
            return
        taken = Statement(self._ledger)
        for work in fitting:
            await self._pacer.breathe()
            found = await self._room(work, [], taken)
            if not isinstance(found, str):
                for index, pod in enumerate(each for each in found if each.node in self._ledger.nodes):
                    taken.place(f"ahead {work.key} {index}", pod)
            elif work.gang is not None:
                self._findings[work.key] = _ROOM_TAKEN

    async def _date_the_first(self) -> None:
        """The start of any other depends on what those ahead of it will take."""
        waiting = (work for work in self.works if self._findings[work.key].reason != STARTING)
        first = next(waiting, None)
        if first is None or self._kept is not None or self._findings[first.key].aside:
            return
        if self._findings[first.key] is _MOVING:
            return
        plan = await self._queue.planner.plan(first, self._queue.offers.reach(first), self._pacer)
        if plan is not None:
            self._findings[first.key] = self._findings[first.key]._replace(start=plan.forecast.start)

    async def _diagnose(self, work: Work) -> _Finding:
        await self._pacer.breathe()
        if obstacle := self._obstacle(work):
            return obstacle
        if self._queue.is_making_room(work):
            return _MOVING
        finding, kept = await self._judge(work), self._kept
        if kept is None or kept.work.key != work.key or finding.reason == STARTING:
            return finding
        until = "as pods that declare no run time end" if kept.forecast.start == UNKNOWN else "as pods end"
        message = (
            f"it is first in line, and room is kept for it on {some(sorted(kept.nodes), _NAMED)} {until}"
        )
        return finding._replace(reason="RoomKept", message=message, aside=False, start=kept.forecast.start)

    def _obstacle(self, work: Work) -> _Finding | None:
        """What can be said without looking for room."""
        pod, gang = work.pods[0], work.gang
        if problem := problem_of(pod):
            return _Finding("Invalid", problem, aside=True)
        if not self._queue.line.is_ours(work):
            return _Finding("OtherScheduler", f"{pod.scheduler} has not asked fastfit about it", aside=True)
        if gang is not None and gang not in self._gangs.starts and not gang.needs.pods:
            return _Finding(gang.needs.reason.name, gang.needs.message, aside=True)
        if pod.shape.spec.scheduling_gates:
            return _Finding("SchedulingGated", "it waits for its scheduling gates to be removed", aside=True)
        if self._queue.offers.is_away(work) or self._queue.offers.reach(work) == frozenset():
            return _Finding("RefusedByScheduler", "kube-scheduler's own filters refuse it", aside=True)
        if not self._queue.is_waiting(work):
            return _Finding(STARTING, "room is held for it")
        return None

    async def _judge(self, work: Work) -> _Finding:
        in_the_way = self._queue.room_in_the_way(work, self._kept)
        kind = work.likeness, work.priority, in_the_way is not None
        if kind not in self._shortages:
            self._shortages[kind] = work, await self._shortage(work, in_the_way)
        return self._shortages[kind][1]

    async def _shortage(self, work: Work, kept: Statement | None) -> _Finding:
        found = await self._room(work, [])
        if not isinstance(found, str):
            if kept is not None and isinstance(await self._room(work, [], kept), str):
                message = "the free room is kept for the first in line, which this work could delay"
                return _Finding(ROOM_KEPT_FOR_OTHER, message)
            return _HAS_ROOM
        question = Question(self._ledger, max(work.demands, key=lambda pod: bool(pod.shape.asks)))
        reasons = question.reasons(question.scan(make_offer(self._ledger)))
        if any(reason.name == "ResourceQuotaNotFit" for reason in reasons) or self._exceeds_quota(work):
            return _Finding("ResourceQuotaNotFit", "it waits for its namespace's GPU quota", aside=True)
        if self._ledger.loans.covers(work.namespace) and (lending := await self._lending(work)):
            return lending
        if work.gang is None and reasons:
            found += f" ({nearest_reasons(reasons, _NAMED)})"
        nodes = curable_nodes(self._ledger, work)
        if len(nodes) <= nodes_examined(work) and not await self._fits_when_empty(work, nodes):
            return _Finding(
                NEVER_FITS, f"it would not fit even if every other pod ended: {found}", aside=True
            )
        advice = await self._advise(work) if work.priority > await self._lowest_priority() else ""
        return _Finding(NO_ROOM.name if work.gang else NO_ROOM_FOR_POD, found, advice=advice)

    async def _lending(self, work: Work) -> _Finding | None:
        """For work that waits for what it lent, or that may not borrow."""
        if reclaim := await self._reclaims.find(work):
            return _Finding(reclaim.reason, reclaim.message)
        pods = list(map(assured, work.demands)) if work.gang and work.gang.never_borrows else work.demands
        if (reason := self._ledger.loans.refusal(pods)) is not None:
            return _Finding(reason.name, f"it is {reason.text.partition(': ')[2]}")
        return None

    def _exceeds_quota(self, work: Work) -> bool:
        """Whether its shares, on the smallest of cards, add up to more than the quota has left."""
        ledger = self._ledger
        for meter, limit in ledger.quotas.limits(work.namespace).items():
            lasting = (ask for pod in work.demands for ask in pod.shape.asks if ask.lasting)
            asks = [ask for ask in lasting if ledger.meter_of(ask.resource) == meter]
            # A static MIG instance may be far smaller than any first card.
            asks = [ask for ask in asks if not is_instance(ask.resource)]
            if not asks or (card := self._smallest_card(meter)) is None:
                continue
            memory, cores = ledger.gpu_used(work.namespace, meter)
            memory += sum(ask.count * ask.memory_on(card) for ask in asks)
            if limit.exceeded_by((memory, cores + sum(ask.count * ask.cores for ask in asks))):
                return True
        return False

    def _smallest_card(self, meter: str) -> Card | None:
        """Only the first card of each node is looked at."""
        ledger = self._ledger
        firsts = (
            next((card for card in node.cards if ledger.meter_of(card.resource) == meter), None)
            for node in ledger.nodes.values()
        )
        return min(filter(None, firsts), key=lambda each: each.memory, default=None)

    async def _lowest_priority(self) -> float:
        if self._lowest is None:
            self._lowest = math.inf
            for pod in list(self._ledger.pods.values()):
                if pod.node and pod.priority < self._lowest:
                    self._lowest = pod.priority
                if self._pacer.spent:
                    await self._pacer.breathe()
        return self._lowest

    async def _fits_when_empty(self, work: Work, nodes: list[str]) -> bool:
        by_node = []
        for node in nodes:
            await self._pacer.breathe()
            if keys := [(owner, node) for owner in self._ledger.charges(node)]:
                by_node.append(keys)
        # Mostly the first few nodes settle it.
        for count in dict.fromkeys((min(len(work.demands), len(by_node)), len(by_node))):
            gone = [key for keys in by_node[:count] for key in keys if key[1] in self._ledger.nodes]
            if gone and not isinstance(await self._room(work, gone), str):
                return True
        return False

    async def _room(
        self, work: Work, gone: list[ChargeKey], kept: Statement | None = None
    ) -> list[PodRecord] | str:
        return await find_room(self._core.reservations, work, self._pacer, gone, kept)
