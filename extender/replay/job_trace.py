"""A trace of training jobs, read from CSV."""

import random
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from extender.model.errors import InvalidInputError, quoted
from extender.model.membership import MAX_SIZE
from extender.replay.trace import read_rows, whole_number

CARDS_PER_NODE = 8

_DECLARED = "declared_duration"
_SECONDS = re.compile(r"[0-9]{1,11}(\.[0-9]{1,20})?([eE][-+]?[0-9]{1,2})?")
_LATEST_SECONDS = 10**10


@dataclass(frozen=True, slots=True)
class TraceJob:
    id: str
    # Seconds, like the next two.
    submitted: float
    duration: float
    declared: float | None
    cards: int
    # A job is the same job whichever tenant it is dealt to.
    tenant: str = field(default="", compare=False)

    @property
    def pods(self) -> list[int]:
        """The cards of each, with the smaller pod last."""
        whole, rest = divmod(self.cards, CARDS_PER_NODE)
        sizes = [CARDS_PER_NODE] * whole
        return [*sizes, rest] if rest else sizes


def read_jobs(path: Path, nodes: int) -> list[TraceJob]:
    """In order of submission. Without a column of declared times, each is 1 to 3 times the real one."""
    jobs: dict[str, TraceJob] = {}
    undeclared = False
    for where, row in read_rows(
        path, ("job_id", "submission_time", "duration", "num_gpu"), (_DECLARED, "tenant")
    ):
        undeclared = _DECLARED not in row
        declared = _seconds(row, _DECLARED, where) if row.get(_DECLARED) else None
        job = TraceJob(
            row["job_id"],
            _seconds(row, "submission_time", where),
            _seconds(row, "duration", where),
            declared,
            whole_number(row["num_gpu"], "num_gpu", where, MAX_SIZE * CARDS_PER_NODE),
            row.get("tenant", ""),
        )
        if not job.id or job.id in jobs:
            raise InvalidInputError(f"{where}: job_id is {quoted(job.id)}; each job needs one of its own")
        if not 1 <= job.cards <= nodes * CARDS_PER_NODE:
            raise InvalidInputError(
                f"{where}: num_gpu is {job.cards}; with --node-count {nodes} it must be from 1 to "
                f"{nodes * CARDS_PER_NODE}"
            )
        jobs[job.id] = job
    if not jobs:
        raise InvalidInputError(f"{path} has no jobs")
    ordered, rng = sorted(jobs.values(), key=lambda job: job.submitted), random.Random(0)
    if undeclared:
        return [replace(job, declared=job.duration * rng.uniform(1, 3)) for job in ordered]
    return ordered


def _seconds(row: dict[str, str], column: str, where: str) -> float:
    text = row[column]
    if not _SECONDS.fullmatch(text) or float(text) > _LATEST_SECONDS:
        raise InvalidInputError(f"{where}: {column} is {quoted(text)}; expected seconds, such as 90 or 90.5")
    return float(text)
