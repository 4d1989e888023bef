"""How long the jobs of published traces wait in fastfit's queue."""

import time
from pathlib import Path
from statistics import fmean, geometric_mean

import pytest

from extender.cli.replay_jobs import replay_job_trace
from tests.replay.schedules import check_schedule

# The nodes for a mean load of 80%, a greedy queue's mean wait, and a strict queue's longest, in hours.
BASELINES = {
    "cluster01": (8, 22.89, 62.5),
    "cluster02": (14, 10.31, 192.1),
    "cluster03": (22, 41.76, 176.5),
    "cluster04": (78, 0.99, 26.0),
    "cluster06": (14, 11.53, 186.4),
}


@pytest.fixture
def job_traces(request):
    return Path(request.config.getoption("--job-traces"))


def test_waits(job_traces, tmp_path, report):
    means, longest, schedule = [], [], tmp_path / "schedule.csv"
    for name, (nodes, greedy, strict) in BASELINES.items():
        trace, began = job_traces / f"{name}.csv", time.perf_counter()
        replay_job_trace(trace, nodes, None, schedule, None, None)
        report(f"queue, {name}: the replay", time.perf_counter() - began, "s", at_most=120)
        hours = [seconds / 3600 for seconds in check_schedule(trace, schedule, nodes).values()]
        report(f"queue, {name}: mean wait", fmean(hours), "h")
        report(f"queue, {name}: longest wait", max(hours), "h")
        means.append(fmean(hours) / greedy)
        longest.append(max(hours) / strict)
    report("queue: mean wait over a greedy queue's", geometric_mean(means), "times", at_most=0.9)
    report("queue: longest wait over a strict queue's", geometric_mean(longest), "times", at_most=1.05)
