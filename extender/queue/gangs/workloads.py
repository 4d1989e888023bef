"""Learns what a gang's pods do not say: its workload's topology, and whether members will come late."""

import asyncio
import logging

from msgspec import field

from extender.cluster.interface import ApiError
from extender.cluster.kinds import JOB, REPLICA_SET, STATEFUL_SET
from extender.cluster.pacing import run_now
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.model.decoding import decode
from extender.model.errors import InvalidInputError
from extender.model.membership import JOB_SET, read_topology
from extender.model.objects import Condition, Named, Shaped
from extender.queue.gangs.gang import Gang
from extender.queue.gangs.gangs import Gangs
from extender.queue.rounds import Backlog

log = logging.getLogger(__name__)

# Operators create at once all that they do not hold back, so this long without a new member is a pause.
QUIET_SECONDS = 2
_READS_AT_ONCE = 16
# A Deployment hands its annotations on to its ReplicaSets.
_READABLE = {kind.name: kind for kind in (JOB, REPLICA_SET, STATEFUL_SET)}
_JOBS_IN_ALL = "jobset.sigs.k8s.io/global-replicas"
_OPERATOR = "training.kubeflow.org/operator-name"
_MPI_ROLE = "training.kubeflow.org/job-role"


class _JobSpec(Shaped, frozen=True):
    parallelism: int = 1
    completions: int | None = None


class _JobStatus(Shaped, frozen=True):
    conditions: tuple[Condition, ...] = ()


class _Job(Shaped, frozen=True):
    spec: _JobSpec = field(default_factory=_JobSpec)
    status: _JobStatus = field(default_factory=_JobStatus)

    @property
    def pods(self) -> int:
        """How many it runs at once."""
        if any(each.type == "Complete" and each.status == "True" for each in self.status.conditions):
            return 0
        spec = self.spec
        return spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)


class Workloads:
    def __init__(self, core: Core, gangs: Gangs) -> None:
        self._core = core
        self._gangs = gangs
        self._unread: set[Gang] = set()
        self.backlog = Backlog(lambda: self._unread)
        # Gangs that are short of members, with how many are waiting, and since when.
        self._short: dict[Gang, tuple[int, float]] = {}
        gangs.on_review.append(self._note_gang)

    async def read(self) -> None:
        """One round: read the workloads of new gangs."""
        unread = list(self._unread)
        for at in range(0, len(unread), _READS_AT_ONCE):
            await asyncio.gather(*map(self._read_and_review, unread[at : at + _READS_AT_ONCE]))

    async def find_late(self) -> None:
        """One round: excuse the members that will be created only once the others run."""
        for gang, (waiting, since) in list(self._short.items()):
            if self._core.gate.why_not_granting():
                return
            if self._core.clock() - since < QUIET_SECONDS or self._short.get(gang) != (waiting, since):
                continue
            del self._short[gang]
            present = frozenset(pod.uid for pod in gang.members)
            try:
                if _lacks_its_launcher(gang) or await self._lacks_later_jobs(gang):
                    gang.early = present
                    self._gangs.review(gang)
            except (ApiError, InvalidInputError) as error:
                log.warning("cannot list the Jobs of gang %s: %s", gang.title, error)
                self._short[gang] = waiting, self._core.clock()

    def _note_gang(self, gang: Gang) -> None:
        waiting = len(gang.waiting)
        if not (gang.ours and 0 < waiting < gang.missing) or gang.late:
            self._short.pop(gang, None)
        elif gang not in self._short or self._short[gang][0] != waiting:
            self._short[gang] = waiting, self._core.clock()
        if gang.workload_read or gang in self._unread or not (gang.ours and gang.waiting):
            return
        if self._core.cluster.live and _readable(gang):
            self._unread.add(gang)
            self.backlog.notify()
            # A gang in mid-start cannot wait, or strangers would take its room.
            gang.awaits_workload = not gang.bound
        else:
            run_now(self._read(gang))

    async def _read_and_review(self, gang: Gang) -> None:
        await self._read(gang)
        self._unread.discard(gang)
        self._gangs.review(gang)

    async def _read(self, gang: Gang) -> None:
        """A workload that cannot be read says nothing, so that the gang does not wait for it."""
        if pod := _readable(gang):
            assert pod.controller is not None
            kind, name = pod.controller
            try:
                raw = await self._core.cluster.get(_READABLE[kind], pod.namespace, name)
                gang.workload_topology = read_topology(decode(raw, Named, kind).metadata.annotations)
            except (ApiError, InvalidInputError) as error:
                if not (isinstance(error, ApiError) and error.status == 404):
                    log.warning("cannot read %s %s/%s for its topology: %s", kind, pod.namespace, name, error)
        gang.workload_read, gang.awaits_workload = True, False

    async def _lacks_later_jobs(self, gang: Gang) -> bool:
        """Whether a JobSet's Jobs have all their pods, and it has yet to create other Jobs."""
        members = gang.members
        labels = members[0].labels if members else {}
        if JOB_SET not in labels or gang.key.format == "controller":
            return False
        listed = await self._core.cluster.list(JOB, gang.key.namespace, f"{JOB_SET}={labels[JOB_SET]}")
        jobs = [decode(raw, _Job, "Job") for raw in listed]
        if sum(job.pods for job in jobs) > len(members):
            return False
        in_all = labels.get(_JOBS_IN_ALL, "")
        return len(jobs) < int(in_all) if in_all.isdecimal() else _made_for(gang, "TrainJob")


def _readable(gang: Gang) -> PodRecord | None:
    """The member whose controller stands for the workload."""
    pod = next(iter(gang.waiting.values()), None)
    return pod if pod and pod.controller and pod.controller[0] in _READABLE else None


def _made_for(gang: Gang, kind: str) -> bool:
    owners = gang.group.metadata.owner_references if gang.group else ()
    return any(each.kind == kind for each in owners)


def _lacks_its_launcher(gang: Gang) -> bool:
    """Whether only an MPIJob's launcher is missing."""
    members = gang.members
    has_launcher = any(pod.labels.get(_MPI_ROLE) == "launcher" for pod in members)
    if has_launcher or gang.missing - len(gang.waiting) != 1:
        return False
    return _made_for(gang, "MPIJob") or any(map(_is_mpi_worker, members))


def _is_mpi_worker(pod: PodRecord) -> bool:
    owned = pod.controller is not None and pod.controller[0] == "MPIJob"
    return owned or pod.labels.get(_OPERATOR) == "mpi-operator"
