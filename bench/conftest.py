"""Collects figures, and prints them as a table and as JSON. A missed target is shown, and fails nothing."""

import json
import os
import platform
from pathlib import Path

import pytest

from tests.conftest import _no_default_cluster  # noqa: F401
from tests.e2e.conftest import _shared_control_plane, api, control_plane, start  # noqa: F401

FIGURES = pytest.StashKey[list]()


def pytest_addoption(parser):
    group = parser.getgroup("fastfit")
    group.addoption(
        "--figures", default=".benchmarks/figures.json", help="where to write the figures as JSON"
    )
    group.addoption("--peer-command", help="starts a peer extender; {kubeconfig} and {port} are filled in")
    group.addoption("--peer-url", help="a peer extender that you start yourself, with the kubeconfig shown")
    group.addoption("--baseline", help="a built checkout of another version, for the start-up benchmark")
    group.addoption("--job-traces", help="a folder of job traces for the queue benchmark")
    group.addoption("--lend-all", action="store_true", help="run the lending benchmark on every job trace")
    group.addoption("--traces", help="a folder of trace files for the packing benchmark")


@pytest.fixture
def report(request):
    figures = request.config.stash.setdefault(FIGURES, [])

    def add(name, value, unit, at_most=None, at_least=None):
        figure = {"name": name, "value": round(value, 4), "unit": unit}
        if at_most is not None:
            figure |= {"target": f"<= {at_most}", "met": value <= at_most}
        if at_least is not None:
            figure |= {"target": f">= {at_least}", "met": value >= at_least}
        figures.append(figure)

    return add


def pytest_terminal_summary(terminalreporter, config):
    figures = config.stash.get(FIGURES, [])
    if not figures:
        return
    terminalreporter.section("figures")
    width = max(len(figure["name"]) for figure in figures)
    for figure in figures:
        verdict = (
            f"{figure['target']:>9}  {'met' if figure['met'] else 'MISSED'}" if "target" in figure else ""
        )
        terminalreporter.line(
            f"{figure['name']:<{width}}  {figure['value']:>10.5g} {figure['unit']:<8}{verdict}"
        )
    path = Path(config.getoption("--figures"))
    path.parent.mkdir(parents=True, exist_ok=True)
    machine = {"cpus": os.cpu_count(), "machine": platform.machine(), "python": platform.python_version()}
    path.write_text(json.dumps({"machine": machine, "figures": figures}, indent=1) + "\n")
    terminalreporter.line(f"JSON: {path}")


def pytest_collection_modifyitems(config, items):
    """Leave out the benchmarks whose peer or trace files were not given."""
    given = {
        "peer": config.getoption("--peer-command") or config.getoption("--peer-url"),
        "baseline": config.getoption("--baseline"),
        "job_traces": config.getoption("--job-traces"),
        "traces": config.getoption("--traces"),
        "volcano": os.environ.get("VOLCANO_SCHEDULER"),
    }
    lacking = {name for name, value in given.items() if not value}
    left_out = [item for item in items if lacking.intersection(item.fixturenames)]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]
