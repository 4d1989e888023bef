"""How long pods may run, by what they and their Jobs declare."""

from collections.abc import Mapping

from msgspec import field

from extender.ledger.records import PodRecord
from extender.model.objects import Metadata, Shaped
from extender.model.timing import is_runtime, parse_time

# A pod takes a moment to start and to stop, which is no overrun.
GRACE_SECONDS = 10


class _JobSpec(Shaped, frozen=True):
    active_deadline_seconds: int | None = None


class _JobStatus(Shaped, frozen=True):
    start_time: str | None = None


class Job(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _JobSpec = _JobSpec()
    status: _JobStatus = _JobStatus()


class Runtimes:
    """A pod's own time counts from its start. A Job's deadline counts from the Job's, waiting included."""

    def __init__(self, jobs: Mapping[tuple[str, str], Job]) -> None:
        self._jobs = jobs

    def declared(self, pod: PodRecord) -> float | None:
        """The length by which work is ordered. It does not shrink while the pod waits."""
        job = self._job_of(pod)
        lengths = (pod.timing.runtime, job.spec.active_deadline_seconds if job else None)
        return min(filter(None, lengths), default=None)

    def end(self, pod: PodRecord, now: float) -> float | None:
        """When it should be over. A pod that has not started is taken to start now."""
        ends = []
        if pod.timing.runtime:
            ends.append((now if pod.timing.started is None else pod.timing.started) + pod.timing.runtime)
        if (job := self._job_of(pod)) and job.spec.active_deadline_seconds:
            ends.append((parse_time(job.status.start_time) or now) + job.spec.active_deadline_seconds)
        return min(ends, default=None)

    def has_overrun(self, pod: PodRecord, now: float) -> bool:
        end = self.end(pod, now)
        return end is not None and now > end + GRACE_SECONDS

    def _job_of(self, pod: PodRecord) -> Job | None:
        """None unless it has a deadline."""
        if pod.controller is None or pod.controller[0] != "Job":
            return None
        job = self._jobs.get((pod.namespace, pod.controller[1]))
        return job if job and is_runtime(job.spec.active_deadline_seconds or 0) else None
