"""Runs a trace of jobs through fastfit's queue, gangs and scheduler, on a clock that jumps ahead."""

import heapq
import math
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import structs

from extender.cluster.memory import MemoryCluster
from extender.cluster.pacing import run_now
from extender.core.core import Core
from extender.ledger.question import make_offer
from extender.model.membership import GANG, SIZE
from extender.model.objects import Container, Metadata, Node, NodeStatus, Pod, PodSpec, PodStatus, Resources
from extender.model.timing import EXPECTED_RUNTIME
from extender.queue.controller import Waiting
from extender.replay.job_trace import CARDS_PER_NODE, TraceJob
from extender.settings import Settings
from extender.settings.preemption import PreemptionSettings
from extender.settings.queue import QueueSettings

DEFAULT_SETTINGS = Settings(queue=QueueSettings(patience_seconds=86400))

# The trace's second 0, on the cluster's clock.
_EPOCH = 10**9


class JobRun(NamedTuple):
    job: TraceJob
    start: float
    # One for each pod, with the smaller pod last.
    nodes: list[str]

    @property
    def end(self) -> float:
        return self.start + self.job.duration

    @property
    def wait(self) -> float:
        return self.start - self.job.submitted


def replay_jobs(jobs: Sequence[TraceJob], nodes: int, settings: Settings) -> Iterator[JobRun]:
    """`jobs` are in order of submission, and each fits the empty cluster. Yield each as it starts."""
    cluster, arriving = _Cluster(nodes, settings), deque(enumerate(jobs))
    running: list[tuple[float, int]] = []
    while arriving or cluster.waiting:
        cluster.now = min(
            arriving[0][1].submitted if arriving else math.inf,
            running[0][0] if running else math.inf,
            cluster.next_review(),
        )
        assert cluster.now < math.inf, "a job that fits the empty cluster starts in it"
        while running and running[0][0] <= cluster.now:
            cluster.finish(heapq.heappop(running)[1])
        while arriving and arriving[0][1].submitted <= cluster.now:
            cluster.submit(*arriving.popleft())
        for number, placed in cluster.schedule():
            run = JobRun(jobs[number], cluster.now, placed)
            heapq.heappush(running, (run.end, number))
            yield run


class _Cluster:
    """Plays the API server and kube-scheduler. A job is known by its number."""

    def __init__(self, nodes: int, settings: Settings) -> None:
        self.now = 0.0
        self.waiting: dict[int, list[Pod]] = {}
        self._running: dict[int, list[Pod]] = {}
        self._cards: dict[int, int] = {}
        # A trace has no priorities, and there is no kubelet to stop a pod.
        self._settings = structs.replace(settings, preemption=PreemptionSettings())
        self._core = Core(MemoryCluster(), self._settings, lambda: _EPOCH + self.now)
        self._parts = Waiting(self._core)
        amounts = {"pods": "110", settings.gpu.resources.count: str(CARDS_PER_NODE)}
        for number in range(nodes):
            node = Node(Metadata(name=f"node-{number:05}"), status=NodeStatus(allocatable=dict(amounts)))
            self._core.ledger.apply_node(node)

    def next_review(self) -> float:
        due = self._parts.queue.next_review() - _EPOCH if self.waiting else math.inf
        return due if due == math.inf else math.ceil(max(due, self.now + 1))

    def submit(self, number: int, job: TraceJob) -> None:
        name, labels, notes = f"job-{number:08}", {}, {}
        if job.declared is not None:
            notes[EXPECTED_RUNTIME] = f"{max(job.declared, 0.001):.3f}"
        if len(job.pods) > 1:
            labels[GANG], notes[SIZE] = name, str(len(job.pods))
        self.waiting[number], self._cards[number] = [], job.cards
        for index, cards in enumerate(job.pods):
            meta = Metadata(
                f"{name}-{index}", "default", f"{number}/{index}", labels=labels, annotations=notes
            )
            main = Container("main", Resources(limits={self._settings.gpu.resources.count: str(cards)}))
            pod = Pod(
                structs.replace(meta, creation_timestamp=self._stamp()),
                PodSpec(containers=(main,), scheduler_name=self._settings.scheduler_name),
            )
            self.waiting[number].append(pod)
            self._core.ledger.apply_pod(pod)

    def finish(self, number: int) -> None:
        for pod in self._running.pop(number):
            self._core.ledger.remove_pod(pod.uid)

    def schedule(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each job that starts now, with its nodes."""
        if self._parts.queue.patience is None:
            yield from self._offer_each_size()
        while numbers := self._given_room():
            for number in numbers:
                nodes = self._start(number)
                assert nodes, "a job that was given room is placed"
                yield number, nodes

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
        self._core.reservations.keep()
        run_now(parts.gangs.plan())
        run_now(parts.queue_controller.serve())
        parts.queue.to_wake.clear()
        uids = [*parts.queue.grants, *(uid for gang in parts.gangs.gangs.starts for uid in gang.waiting)]
        return sorted({int(uid.partition("/")[0]) for uid in uids})

    def _start(self, number: int) -> list[str]:
        ledger, nodes = self._core.ledger, []
        for pod in self.waiting[number]:
            node = self._core.scheduler.place(ledger.pending[pod.uid], make_offer(ledger)).best()
            if node is None:
                return []
            nodes.append(node)
        self._running[number] = self.waiting.pop(number)
        del self._cards[number]
        for pod, node in zip(self._running[number], nodes, strict=True):
            status = PodStatus(phase="Running", start_time=self._stamp())
            ledger.apply_pod(Pod(pod.metadata, structs.replace(pod.spec, node_name=node), status))
        return nodes

    def _stamp(self) -> str:
        return datetime.fromtimestamp(_EPOCH + self.now, UTC).isoformat()
