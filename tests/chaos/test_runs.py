"""Seeded runs of faults on a cluster in memory. Each has a process of its own, in which time is simulated."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.chaos.faults import Faults

SEED = os.environ.get("CHAOS_SEED", "1")
# A run in which one of these never happened would prove too little.
MUST_HAPPEN = (
    "gangs started",
    "guaranteed apps placed",
    "guaranteed apps told of a loss first",
    "preemptors bound",
)


def run(faults: int, *options: str) -> dict:
    command = [sys.executable, "-m", "tests.chaos", SEED, str(faults), *options]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, (
        f"{done.stderr}\nSee what led to it: python {' '.join(command[1:])} --trace 0"
    )
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "faults", [pytest.param(400, id="short"), pytest.param(10_000, id="long", marks=pytest.mark.slow)]
)
def test_no_rule_is_broken(faults):
    report = run(faults)
    print(json.dumps(report, indent=1))
    assert report["violations"] == []
    assert sum(report["faults"].values()) >= faults
    assert len(report["faults"]) >= len(Faults.WEIGHTS) - 2
    assert report["seen"].keys() >= set(MUST_HAPPEN)


@pytest.mark.parametrize(
    "faults", [pytest.param(200, id="short"), pytest.param(2_000, id="long", marks=pytest.mark.slow)]
)
def test_no_rule_is_broken_when_kube_scheduler_samples(faults):
    report = run(faults, "--sample", "2")
    assert report["violations"] == []
    assert report["sent on"] and report["seen"]["gangs started"]


@pytest.mark.parametrize(
    "faults", [pytest.param(150, id="short"), pytest.param(2000, id="long", marks=pytest.mark.slow)]
)
def test_no_rule_of_lending_is_broken(faults):
    report = run(faults, "--sharing")
    print(json.dumps(report, indent=1))
    assert report["violations"] == []
    assert report["seen"].keys() >= {"pods that borrowed", "pods reclaimed", "preemptors bound"}


def test_a_seed_gives_the_same_history_each_time():
    assert run(30) == run(30)


@pytest.mark.parametrize(
    "faults", [pytest.param(400, id="short"), pytest.param(2000, id="long", marks=pytest.mark.slow)]
)
def test_no_rule_of_moves_is_broken(faults):
    report = run(faults, "--moves")
    print(json.dumps(report, indent=1))
    assert report["violations"] == []
    assert report["seen"].keys() >= {"pods moved", "replacements in their place"}
    assert faults < 1000 or report["seen"]["plans completed across a failover"]
