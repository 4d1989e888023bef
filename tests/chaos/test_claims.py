"""Seeded runs of faults on a cluster in memory whose devices fastfit allocates."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.chaos.test_runs import SEED

MUST_HAPPEN = {
    *(f"{kind} pods bound" for kind in ("single", "plain", "sharing", "gang", "app")),
    *("preemptors bound", "allocations undone", "fault: kill", "fault: late writes"),
}


def run(*arguments: str) -> dict:
    command = [sys.executable, "-m", "tests.chaos.claims", SEED, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "seconds", [pytest.param("600", id="short"), pytest.param("3000", id="long", marks=pytest.mark.slow)]
)
def test_no_device_is_given_twice(seconds):
    report = run(seconds)
    assert report["violations"] == []
    assert report["seen"].keys() >= MUST_HAPPEN


def test_the_rule_fails_when_claims_are_not_charged():
    assert run("600", "--broken")["violations"][0].startswith("given twice")
