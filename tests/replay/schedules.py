"""Checks a written schedule against its trace, with none of fastfit's code."""

import csv
from collections import Counter


def check_schedule(trace, schedule, nodes):
    """Return each job's wait in seconds, by its id."""
    jobs = {row["job_id"]: row for row in csv.DictReader(trace.read_text().splitlines())}
    waits, changes = {}, []
    for run in csv.DictReader(schedule.read_text().splitlines()):
        job, start, end = jobs[run["job_id"]], float(run["start"]), float(run["end"])
        assert run["job_id"] not in waits
        waits[run["job_id"]] = start - float(job["submission_time"])
        assert waits[run["job_id"]] >= 0 and end == start + float(job["duration"])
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
