"""The waiting GPU work, kept in order as pods and gangs change."""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator

from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.devices.sources import device_sources
from extender.devices.static_mig import is_instance
from extender.ledger.records import PodRecord
from extender.queue.gangs.gang import Gang, GangKey, Needs
from extender.queue.gangs.gangs import Gangs
from extender.queue.line.offers import Offers
from extender.queue.line.runtimes import Runtimes
from extender.queue.line.work import Key, Work, single, whole_gang


class Line:
    """Only work that could start, given room, is in it."""

    def __init__(self, core: Core, gangs: Gangs, runtimes: Runtimes, offers: Offers) -> None:
        self.works: dict[Key, Work] = {}
        self.by_rank: list[Work] = []
        self.by_seniority: list[Work] = []
        # What may have come, gone or changed since `update`.
        self.changed: set[Key] = set()
        # Grows whenever the line does change.
        self.serial = 0
        self._core = core
        self._gangs = gangs
        self._runtimes = runtimes
        self._offers = offers
        self._card_counts = device_sources(core.ledger.settings).count_resources
        self._largest_card = 0
        # By UID, when a pod without a creation time was first seen. Only one in memory lacks that.
        self._seen: dict[str, float] = {}

    def update(self) -> list[Work]:
        """Return the work that is new, or that has changed."""
        new = []
        while self.changed:
            key = self.changed.pop()
            old, work = self.works.get(key), self._read(key)
            if old and work and _is_same(old, work):
                old.pods = work.pods
                continue
            if old or work:
                self.serial += 1
            if old is not None:
                self._remove(old)
            if work is not None:
                self.works[key] = work
                insort(self.by_rank, work, key=lambda each: each.rank)
                insort(self.by_seniority, work, key=lambda each: each.seniority)
                new.append(work)
        return new

    def note_pod(self, pod: PodRecord) -> None:
        """For a pod that has begun or ceased to wait, or that has changed while it waits."""
        self.changed.add(pod.uid)
        if pod.uid not in self._core.ledger.pending:
            self._seen.pop(pod.uid, None)
        elif not pod.created:
            self._seen.setdefault(pod.uid, self._core.clock())

    def note_node(self, name: str) -> None:
        if node := self._core.ledger.nodes.get(name):
            self._largest_card = max([self._largest_card, *(card.memory for card in node.cards)])

    def note_nodes(self) -> None:
        for name in self._core.ledger.nodes:
            self.note_node(name)

    def oldest_after(self, moment: float) -> float:
        """When the oldest of the work that came after that moment did."""
        line, at, oldest = self.by_seniority, 0, math.inf
        while at < len(line):
            level = line[at].rank.minus_priority
            at = bisect_right(line, (level, moment), at, key=_level_and_age)
            if at < len(line) and line[at].rank.minus_priority == level:
                oldest = min(oldest, line[at].since)
            at = bisect_right(line, (level, math.inf), at, key=_level_and_age)
        return oldest

    def of_pod(self, pod: PodRecord) -> Work:
        return single(pod, self._runtimes, self._largest_card or 1, self.since)

    def of_gang(self, gang: Gang) -> Work:
        return whole_gang(self._core.ledger, gang, self._runtimes, self._largest_card or 1, self.since)

    def work_for(self, pod: PodRecord) -> Work:
        """What must start for this waiting pod to."""
        gang = self._gangs.of(pod)
        if gang is None:
            return self.of_pod(pod)
        if self._gangs.has_started(gang) or not gang.waiting:
            return self.of_pod(self._gangs.within_topology(gang, pod))
        return self.of_gang(gang)

    async def everything(self, pacer: Pacer) -> list[Work]:
        """By seniority. Also the work that could not start, and whether or not the queue is on."""
        found = [work async for work in pacer.over(self._each_waiting())]
        return sorted(found, key=lambda work: work.seniority)

    def _each_waiting(self) -> Iterator[Work]:
        ledger, seen = self._core.ledger, set()
        for pod in list(ledger.pending.values()):
            gang = self._gangs.of(pod)
            if pod.terminating or pod.uid not in ledger.pending or gang in seen:
                continue
            if gang is not None and gang.waiting and not self._gangs.has_started(gang):
                seen.add(gang)
                if gang.ours or pod.scheduler == "default-scheduler":
                    yield self.of_gang(gang)
            elif pod.shape.asks and (self._is_our_pod(pod) or pod.scheduler == "default-scheduler"):
                yield self.work_for(pod)

    def is_ours(self, work: Work) -> bool:
        """Whether kube-scheduler has asked fastfit about it, or will."""
        return work.gang.ours if work.gang else self._is_our_pod(work.pods[0])

    def _is_our_pod(self, pod: PodRecord) -> bool:
        return pod.scheduler in self._core.settings.scheduler_names or pod.uid in self._offers.asked

    def covers(self, namespace: str) -> bool:
        """With the queue off, only the work of teams that share is in line, so that they take turns."""
        is_on = self._core.settings.queue.patience_seconds is not None
        return is_on or self._core.ledger.loans.covers(namespace)

    def orders(self, gang: Gang) -> bool:
        """A gang that is partly bound goes before all others, and one without cards waits for nobody."""
        waits = gang in self._gangs.waiting and gang not in self._gangs.starts and not gang.bound
        return waits and self.covers(gang.key.namespace) and self._needs_cards(gang.needs)

    def _needs_cards(self, needs: Needs) -> bool:
        """A driver without cards may stand for executors with them."""
        for_late = any(name in self._card_counts or is_instance(name) for name, _ in needs.rest)
        return for_late or any(pod.shape.asks for pod in needs.pods)

    def since(self, pod: PodRecord) -> float:
        return pod.created or self._seen.get(pod.uid, math.inf)

    def _read(self, key: Key) -> Work | None:
        if isinstance(key, GangKey):
            gang = self._gangs.all.get(key)
            return self.of_gang(gang) if gang is not None and self.orders(gang) else None
        pod = self._core.ledger.pending.get(key)
        if pod is None or not pod.shape.asks or not self._is_our_pod(pod) or not self.covers(pod.namespace):
            return None
        if pod.terminating or pod.shape.problem or pod.shape.spec.scheduling_gates:
            return None
        if pod.gang is None:
            return self.of_pod(pod)
        # A member beyond the minimum stands in line by itself.
        gang = self._gangs.of(pod)
        if gang is None or pod.gang.problem or not self._gangs.has_started(gang):
            return None
        return self.work_for(pod)

    def _remove(self, work: Work) -> None:
        del self.works[work.key]
        at = bisect_left(self.by_rank, work.rank, key=lambda each: each.rank)
        del self.by_rank[self.by_rank.index(work, at)]
        at = bisect_left(self.by_seniority, work.seniority, key=lambda each: each.seniority)
        del self.by_seniority[self.by_seniority.index(work, at)]


def _level_and_age(work: Work) -> tuple[int, float]:
    return work.rank.minus_priority, work.since


def _is_same(old: Work, new: Work) -> bool:
    return old.gang is None and (old.rank, old.likeness) == (new.rank, new.likeness)
