"""What lending between four tenants costs and gives, on published traces."""

import time

from bench.test_queue import BASELINES, job_traces  # noqa: F401
from extender.cli.replay_jobs import replay_job_trace
from extender.replay.tenants import GRACE_SECONDS, MIN_RUNTIME_SECONDS
from tests.replay.schedules import check_schedule
from tests.replay.tenants import deal_in_bursts, longest_wait_within_claim, read_runs, rows, work_of

TENANTS, BURST = 4, 50
SHORTEST = "cluster01", "cluster06"


def pytest_generate_tests(metafunc):
    """The two shortest traces take a minute, and the others several."""
    metafunc.parametrize("name", BASELINES if metafunc.config.getoption("--lend-all") else SHORTEST)


def test_lending(name, job_traces, tmp_path, report):  # noqa: F811
    trace, nodes = job_traces / f"{name}.csv", BASELINES[name][0]
    dealt, alone, shared = tmp_path / "dealt.csv", tmp_path / "alone.csv", tmp_path / "shared.csv"
    deal_in_bursts(trace, dealt, TENANTS, BURST)
    replay_job_trace(trace, nodes, None, alone, None, None)
    began = time.process_time()
    replay_job_trace(dealt, nodes, None, shared, None, None)
    report(f"lending, {name}: the replay", time.process_time() - began, "CPU s")
    check_schedule(dealt, shared, nodes)

    undivided, runs = read_runs(trace, alone), read_runs(dealt, shared)
    arrivals = [float(job["submission_time"]) for job in rows(trace)]

    def span(schedule):
        return max(run.end for run in schedule) - min(arrivals)

    def done_in_time(schedule):
        """The work that counts, up to the last arrival. After that the cluster only drains."""
        kept = [run for run in schedule if run.whole and run.start < max(arrivals)]
        return work_of(run._replace(end=min(run.end, max(arrivals))) for run in kept)

    title, most = f"lending, {name}", MIN_RUNTIME_SECONDS + GRACE_SECONDS
    lost = work_of(run for run in runs if not run.whole) / work_of(undivided)
    report(f"{title}: throughput to the last end", 100 * span(undivided) / span(runs), "%", at_least=95)
    report(
        f"{title}: throughput to the last arrival",
        100 * done_in_time(runs) / done_in_time(undivided),
        "%",
        at_least=95,
    )
    report(
        f"{title}: longest wait within a claim",
        round(longest_wait_within_claim(dealt, shared, nodes), 3),
        "s",
        at_most=most,
    )
    report(f"{title}: work lost to evictions", 100 * lost, "%")
