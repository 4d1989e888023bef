"""Deals a trace's jobs among tenants, and judges their schedule with none of fastfit's code."""

import csv
import random
from collections import Counter, defaultdict
from typing import NamedTuple


class Run(NamedTuple):
    start: float
    end: float
    job: str
    tenant: str
    cards: int
    nodes: tuple[str, ...]
    whole: bool


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def deal_in_bursts(trace, out, tenants, burst):
    """Each `burst` jobs in a row go to one tenant, who is drawn by lot."""
    jobs, chance = sorted(rows(trace), key=lambda job: float(job["submission_time"])), random.Random(1)
    for first in range(0, len(jobs), burst):
        tenant = f"t{chance.randrange(tenants)}"
        for job in jobs[first : first + burst]:
            job["tenant"] = tenant
    with out.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(jobs[0]))
        writer.writeheader()
        writer.writerows(jobs)


def read_runs(trace, schedule):
    jobs, runs = {job["job_id"]: job for job in rows(trace)}, []
    for row in rows(schedule):
        job, start, end = jobs[row["job_id"]], float(row["start"]), float(row["end"])
        whole, nodes = end == start + float(job["duration"]), tuple(row["nodes"].split())
        runs.append(Run(start, end, row["job_id"], job.get("tenant", ""), int(job["num_gpu"]), nodes, whole))
    return runs


def work_of(runs):
    return sum((run.end - run.start) * run.cards for run in runs)


def longest_wait_within_claim(trace, schedule, nodes):
    """The longest time for which a job waited though its claim had room for it, and a placement existed.

    One exists if the job fits once the work is gone that does not fit in its own claim, oldest first.
    """
    jobs = {job["job_id"]: job for job in rows(trace)}
    claim = nodes * 8 // len({job["tenant"] for job in jobs.values()})
    arrivals, starts, ends = defaultdict(list), defaultdict(list), defaultdict(list)
    for name, job in jobs.items():
        arrivals[float(job["submission_time"])].append(name)
    for run in read_runs(trace, schedule):
        starts[run.start].append(run)
        ends[run.end].append(run)
        if not run.whole:
            arrivals[run.end].append(run.job)
    running, owed_since, longest = set(), {}, 0.0
    # By tenant and cards.
    waiting = defaultdict(set)
    for now in sorted({*arrivals, *starts, *ends}):
        longest = max([longest, *(now - since for since in owed_since.values())])
        for name in arrivals.get(now, ()):
            waiting[jobs[name]["tenant"], int(jobs[name]["num_gpu"])].add(name)
        for run in starts.get(now, ()):
            waiting[run.tenant, run.cards].remove(run.job)
        running = (running | set(starts.get(now, ()))) - set(ends.get(now, ()))
        used = Counter()
        for run in running:
            used[run.tenant] += run.cards
        within = [kind for kind, names in waiting.items() if names and used[kind[0]] + kind[1] <= claim]
        free = _free_without_borrowers(running, nodes, claim) if within else []
        owed = [name for kind in within if _fits(kind[1], free) for name in waiting[kind]]
        owed_since = {name: owed_since.get(name, now) for name in owed}
    return longest


def _free_without_borrowers(running, nodes, claim):
    owned, taken = Counter(), Counter()
    for run in sorted(running):
        if owned[run.tenant] + run.cards <= claim:
            owned[run.tenant] += run.cards
            for index, node in enumerate(run.nodes):
                taken[node] += min(run.cards - 8 * index, 8)
    return [8 - cards for cards in taken.values()] + [8] * (nodes - len(taken))


def _fits(cards, free):
    whole, rest = divmod(cards, 8)
    best = sorted(free, reverse=True)
    return best.count(8) >= whole and (not rest or (len(best) > whole and best[whole] >= rest))
