"""Runs a trace of jobs through fastfit's queue, gangs and scheduler, on a clock that jumps ahead."""

import heapq
import math
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import structs

from extender.cluster.pacing import run_now
from extender.core.core import Core
from extender.ledger.question import make_offer
from extender.model.membership import GANG, SIZE
from extender.model.objects import (
    Condition,
    Container,
    Metadata,
    Node,
    NodeStatus,
    Pod,
    PodSpec,
    PodStatus,
    Resources,
)
from extender.model.timing import EXPECTED_RUNTIME
from extender.pools.service import Pools
from extender.queue.controller import Waiting
from extender.replay.job_trace import CARDS_PER_NODE, TraceJob
from extender.replay.tenants import GRACE_SECONDS, PodlessCluster, namespaces_of, pool_manifests
from extender.settings import Settings
from extender.settings.preemption import PreemptionSettings
from extender.settings.queue import QueueSettings

DEFAULT_SETTINGS = Settings(queue=QueueSettings(patience_seconds=86400))

# The trace's second 0, on the cluster's clock.
_EPOCH = 10**9
# Times of that size are exact to less than this.
_MOMENT = 1e-6
_TURNED_AWAY = PodStatus(conditions=(Condition("PodScheduled", "False"),))


class JobRun(NamedTuple):
    job: TraceJob
    start: float
    # One for each pod, with the smaller pod last.
    nodes: list[str]
    # For a run that was evicted, when its grace period ended. Its job then starts again from nothing.
    cut_at: float | None = None

    @property
    def end(self) -> float:
        return self.start + self.job.duration if self.cut_at is None else self.cut_at

    @property
    def wait(self) -> float:
        return self.start - self.job.submitted


def replay_jobs(jobs: Sequence[TraceJob], nodes: int, settings: Settings) -> Iterator[JobRun]:
    """`jobs` are in order of submission, and each fits the empty cluster.

    Yield each run once its end is known: as it starts, or among tenants as it ends.
    """
    namespaces = namespaces_of(jobs)
    cluster, arriving = _Cluster(nodes, settings, namespaces), deque(enumerate(jobs))
    runs: dict[int, JobRun] = {}
    # An evicted run leaves its first entry behind.
    ends: list[tuple[float, int]] = []
    while arriving or cluster.waiting or (namespaces and runs):
        cluster.now = min(
            arriving[0][1].submitted if arriving else math.inf,
            ends[0][0] if ends else math.inf,
            cluster.next_review(),
        )
        assert cluster.now < math.inf, "a job that fits the empty cluster starts in it"
        while ends and ends[0][0] <= cluster.now:
            end, number = heapq.heappop(ends)
            if number in runs and runs[number].end == end:
                cluster.finish(number)
                run = runs.pop(number)
                if run.cut_at is not None:
                    cluster.submit(number, run.job, again=True)
                if namespaces:
                    yield run
        while arriving and arriving[0][1].submitted <= cluster.now:
            cluster.submit(*arriving.popleft())
        for number, placed in cluster.schedule():
            run = runs[number] = JobRun(jobs[number], cluster.now, placed)
            heapq.heappush(ends, (run.end, number))
            if not namespaces:
                yield run
        while cluster.evicted:
            number, cut_at = cluster.evicted.pop(), cluster.now + GRACE_SECONDS
            if cut_at < runs[number].end:
                runs[number] = runs[number]._replace(cut_at=cut_at)
                heapq.heappush(ends, (cut_at, number))


class _Cluster:
    """Plays the API server and kube-scheduler. A job is known by its number."""

    def __init__(self, nodes: int, settings: Settings, namespaces: dict[str, str]) -> None:
        self.now = 0.0
        self.waiting: dict[int, list[Pod]] = {}
        # The jobs whose pods have just been evicted.
        self.evicted: set[int] = set()
        self._namespaces = namespaces
        self._kept_at = -math.inf
        self._running: dict[int, list[Pod]] = {}
        self._cards: dict[int, int] = {}
        # A trace has no priorities.
        self._settings = structs.replace(settings, preemption=PreemptionSettings())
        api = PodlessCluster(self._find, self._evict)
        self._core = Core(api, self._settings, lambda: _EPOCH + self.now)
        self._parts = Waiting(self._core)
        amounts = {"pods": "110", settings.gpu.resources.count: str(CARDS_PER_NODE)}
        for number in range(nodes):
            node = Node(Metadata(name=f"node-{number:05}"), status=NodeStatus(allocatable=dict(amounts)))
            self._core.ledger.apply_node(node)
        if namespaces:
            Pools(self._core)
            for each in pool_manifests(
                [*namespaces.values()], settings.gpu.resources.count, nodes * CARDS_PER_NODE
            ):
                api.put(each)

    def next_review(self) -> float:
        if not self.waiting:
            return math.inf
        due = self._parts.queue.first.next_review() - _EPOCH
        due = due if due == math.inf else math.ceil(max(due, self.now + 1))
        return min(due, max(self._parts.reclaimer.next_due - _EPOCH, self.now + _MOMENT))

    def submit(self, number: int, job: TraceJob, again: bool = False) -> None:
        name, labels, notes = f"job-{number:08}", {}, {}
        if job.declared is not None:
            notes[EXPECTED_RUNTIME] = f"{max(job.declared, 0.001):.3f}"
        if len(job.pods) > 1:
            labels[GANG], notes[SIZE] = name, str(len(job.pods))
        self.waiting[number], self._cards[number] = [], job.cards
        for index, cards in enumerate(job.pods):
            meta = Metadata(
                f"{name}-{index}",
                self._namespaces.get(job.tenant, "default"),
                f"{number}/{index}/{self.now}" if again else f"{number}/{index}",
                labels=labels,
                annotations=notes,
            )
            main = Container("main", Resources(limits={self._settings.gpu.resources.count: str(cards)}))
            pod = Pod(
                structs.replace(meta, creation_timestamp=self._stamp()),
                PodSpec(containers=(main,), scheduler_name=self._settings.scheduler_name),
                _TURNED_AWAY,
            )
            self.waiting[number].append(pod)
            self._core.ledger.apply_pod(pod)

    def finish(self, number: int) -> None:
        for pod in self._running.pop(number):
            self._core.ledger.remove_pod(pod.uid)

    def schedule(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each job that starts now, with its nodes."""
        if self._namespaces:
            self._reclaim()
        elif self._parts.queue.patience is None:
            yield from self._offer_each_size()
        yield from self._start_all()
        # Room that was free for two owners has now gone to one.
        while self._namespaces and (started := self._reclaim_and_start()):
            yield from started

    def _reclaim_and_start(self) -> list[tuple[int, list[str]]]:
        self._reclaim()
        return list(self._start_all())

    def _reclaim(self) -> None:
        self._keep_reservations()
        self._parts.preemptor.keep()
        run_now(self._parts.reclaimer.reclaim())

    def _start_all(self) -> Iterator[tuple[int, list[str]]]:
        # Their room is on a node where the victims of another owner are still leaving.
        delayed: set[int] = set()
        while numbers := [number for number in self._given_room() if number not in delayed]:
            for number in numbers:
                if nodes := self._start(number):
                    yield number, nodes
                else:
                    assert self._is_evicting(), "a job that was given room is placed"
                    delayed.add(number)

    def _is_evicting(self) -> bool:
        return any(pod.terminating for pod in self._core.ledger.pods.values())

    def _offer_each_size(self) -> Iterator[tuple[int, list[str]]]:
        """Without the queue, kube-scheduler tries the oldest first."""
        refused = math.inf
        for number in list(self.waiting):
            if self._cards[number] < refused:
                if nodes := self._start(number):
                    yield number, nodes
                else:
                    refused = self._cards[number]

    def _given_room(self) -> list[int]:
        parts = self._parts
        self._keep_reservations()
        run_now(parts.gangs.plan())
        run_now(parts.queue_controller.serve())
        parts.queue.to_wake.clear()
        uids = [*parts.queue.grants, *(uid for gang in parts.gangs.gangs.starts for uid in gang.waiting)]
        uids += self._cleared()
        return sorted({int(uid.partition("/")[0]) for uid in uids})

    def _keep_reservations(self) -> None:
        """No node fails here, so the room that waits for victims need not be checked at every step."""
        if self._namespaces and self.now < self._kept_at + GRACE_SECONDS:
            self._core.reservations.settle()
        else:
            self._core.reservations.keep()
            self._kept_at = self.now

    def _cleared(self) -> Iterator[str]:
        """The single pods whose victims have gone."""
        keeper = self._core.reservations
        for reservation in keeper.active() if self._namespaces else ():
            if reservation.owner is None and not keeper.replaced(reservation):
                yield from (
                    slot.pod.uid for slot in reservation.slots if slot.pod.uid in keeper.ledger.pending
                )

    def _find(self, name: str) -> Pod:
        _, number, index = name.split("-")
        return (self.waiting.get(int(number)) or self._running[int(number)])[int(index)]

    def _evict(self, pod: Pod) -> None:
        leaving = structs.replace(pod.metadata, deletion_timestamp=self._stamp(GRACE_SECONDS))
        self._core.ledger.apply_pod(structs.replace(pod, metadata=leaving))
        self.evicted.add(int(pod.uid.partition("/")[0]))

    def _start(self, number: int) -> list[str]:
        ledger, nodes = self._core.ledger, []
        for pod in self.waiting[number]:
            node = self._core.scheduler.place(ledger.pending[pod.uid], make_offer(ledger)).best()
            if node is None:
                return []
            nodes.append(node)
        self._running[number] = []
        del self._cards[number]
        for pod, node in zip(self.waiting.pop(number), nodes, strict=True):
            status = PodStatus(phase="Running", start_time=self._stamp())
            self._running[number].append(Pod(pod.metadata, structs.replace(pod.spec, node_name=node), status))
            ledger.apply_pod(self._running[number][-1])
        return nodes

    def _stamp(self, later: float = 0) -> str:
        return datetime.fromtimestamp(_EPOCH + self.now + later, UTC).isoformat()
