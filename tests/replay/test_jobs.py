import random
from xml.etree import ElementTree

import pytest

from extender import InvalidInputError
from extender.replay.job_trace import TraceJob, read_jobs
from tests.cli.support import fastfit, refusal
from tests.replay.schedules import check_schedule
from tests.replay.tenants import longest_wait_within_claim, read_runs

HEADER = "job_id,submission_time,duration,num_gpu"
JOBS = f"{HEADER},declared_duration,tenant\nb,50,10.5,12,,x\na,0,4000,1,7200,y\n"


def saved(tmp_path, text, name="jobs.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


def waits(tmp_path, rows, nodes, settings):
    trace, schedule = saved(tmp_path, "\n".join([HEADER, *rows])), tmp_path / "out.csv"
    config = ["--config", saved(tmp_path, settings, "settings.yaml")] if settings else []
    ran = fastfit(
        "replay", "--jobs", trace, "--node-count", nodes, "--schedule", schedule, "-o", "json", *config
    )
    found = check_schedule(trace, schedule, nodes)
    assert ran.data["longestWaitHours"] == pytest.approx(max(found.values()) / 3600, abs=1e-4)
    return found


@pytest.mark.parametrize(
    "settings", ["", "queue: {patienceSeconds: 0}", "queue: {patienceSeconds: 900}", "{}"]
)
def test_schedules_are_valid(tmp_path, settings):
    rng = random.Random(1)
    sizes = 1, 1, 2, 3, 4, 8, 12, 16, 24
    rows = [f"j{n},{rng.randrange(20000) / 2},{rng.randrange(1500)},{rng.choice(sizes)}" for n in range(60)]
    assert max(waits(tmp_path, rows, 3, settings).values()) > 0


def test_patience_ends_a_large_job_s_starving(tmp_path):
    rows = ["large,1,100,8", *(f"s{n},{100 * n},250,1" for n in range(40))]
    assert waits(tmp_path, rows, 1, "{}")["large"] == 4149
    assert waits(tmp_path, rows, 1, "queue: {patienceSeconds: 500}")["large"] < 1500


def test_the_plot_has_a_row_for_each_size(tmp_path):
    plot = tmp_path / "waits.svg"
    fastfit("replay", "--jobs", saved(tmp_path, JOBS, "<b>.csv"), "--node-count", 2, "--plot", plot)
    assert {"1 card", "9-16 cards"} <= {each.text for each in ElementTree.parse(plot).iter()}


@pytest.mark.parametrize(
    "text",
    [
        JOBS,
        JOBS.replace("\n", "\r\n").encode("utf-8-sig"),
        JOBS.replace(",", "\t").encode("utf-16"),
        JOBS.replace(",", ";") + ";;;\n\n",
        JOBS.replace("4000", "4.0E+03").replace("12", '"12.0"').replace("job_id", "Job_ID"),
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, text):
    expected = [TraceJob("a", 0, 4000, 7200, 1), TraceJob("b", 50, 10.5, None, 12)]
    assert read_jobs(saved(tmp_path, text), 2) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER, "has no jobs"),
        (JOBS.replace("num_gpu", "gpus"), "expected one column named num_gpu"),
        (JOBS.replace("10.5", "-1"), "jobs.csv:2: duration is '-1'"),
        (JOBS.replace("50", "nan"), "submission_time is 'nan'"),
        (JOBS.replace("12", "17"), "must be from 1 to 16"),
        (JOBS.replace("\nb,", "\na,"), "jobs.csv:3: job_id is 'a'"),
    ],
)
def test_a_bad_trace_is_named(tmp_path, text, message):
    with pytest.raises(InvalidInputError, match=message):
        read_jobs(saved(tmp_path, text), 2)


def test_flags_that_do_not_go_together(tmp_path):
    trace = saved(tmp_path, JOBS)
    assert "needs --node-count" in refusal("replay", "--jobs", trace)
    assert "need --jobs" in refusal("replay", "--node-count", 2)
    assert "would be overwritten" in refusal(
        "replay", "--jobs", trace, "--node-count", 2, "--schedule", trace
    )


def replay_tenants(trace, tmp_path, nodes):
    schedule = tmp_path / "out.csv"
    ran = fastfit("replay", "--jobs", trace, "--node-count", nodes, "--schedule", schedule, "-o", "json")
    check_schedule(trace, schedule, nodes)
    return ran.data, schedule


def test_a_tenant_borrows_and_its_evicted_job_runs_again(tmp_path):
    trace = saved(tmp_path, f"{HEADER},tenant\nbig,0,1000,8,Team X\nown,100,50,4,y\n")
    data, schedule = replay_tenants(trace, tmp_path, 1)
    runs = [(run.job, run.start, run.end) for run in read_runs(trace, schedule)]
    assert runs == [("big", 0, 630), ("own", 630, 680), ("big", 680, 1680)]
    assert (data["tenants"], data["evictedRuns"], data["lostGpuHours"]) == (2, 1, 1.4)


def test_no_job_within_its_claim_waits_longer_than_promised(tmp_path):
    rng, sizes = random.Random(1), (1, 1, 2, 4, 8, 8, 16)
    rows = [f"j{n},{n * 150},{rng.randrange(60, 4000)},{rng.choice(sizes)},t{n // 10 % 2}" for n in range(60)]
    trace = saved(tmp_path, "\n".join([f"{HEADER},tenant", *rows]))
    data, schedule = replay_tenants(trace, tmp_path, 4)
    assert data["evictedRuns"] > 0
    assert 0 < longest_wait_within_claim(trace, schedule, 4) <= 630


def test_an_owner_starts_once_the_victims_of_the_next_have_left_its_node(tmp_path):
    rows = ["b0,0,5000,4,x", "b1,1,5000,2,x", "b2,2,5000,2,x", "o1,700,50,2,y", "o2,710,50,2,y"]
    trace = saved(tmp_path, "\n".join([f"{HEADER},tenant", *rows]))
    _, schedule = replay_tenants(trace, tmp_path, 1)
    assert [run.start for run in read_runs(trace, schedule) if run.tenant == "y"] == [740, 740]
