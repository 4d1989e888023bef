"""Checks a written schedule against its trace, with none of fastfit's code."""

import csv
from collections import Counter


def check_schedule(trace, schedule, nodes):
    """Return each job's wait in seconds until its whole run, by its id. Only a tenant's run is cut short."""
    jobs = {row["job_id"]: row for row in csv.DictReader(trace.read_text().splitlines())}
    waits, changes, free_at = {}, [], {}
    for run in csv.DictReader(schedule.read_text().splitlines()):
        job, start, end = jobs[run["job_id"]], float(run["start"]), float(run["end"])
        assert run["job_id"] not in waits
        assert start >= free_at.get(run["job_id"], float(job["submission_time"]))
        free_at[run["job_id"]] = end
        if end == start + float(job["duration"]):
            waits[run["job_id"]] = start - float(job["submission_time"])
        else:
            assert job.get("tenant") and start < end < start + float(job["duration"])
        left = int(job["num_gpu"])
        for node in run["nodes"].split():
            cards = min(left, 8)
            assert cards > 0
            changes += [(start, cards, node), (end, -cards, node)]
            left -= cards
        assert left == 0
    used = Counter()
    for _, cards, node in sorted(changes):
        used[node] += cards
        assert used[node] <= 8
    assert waits.keys() == jobs.keys() and len(used) <= nodes
    return waits
