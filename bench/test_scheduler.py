"""What a real kube-scheduler gets done through fastfit, beside what it gets done alone."""

import statistics
from pathlib import Path

import pytest

from bench import clusters
from bench.rounds import BindWatch, asking, clear, scheduler_config, unversioned
from tests.e2e.builders import namespace
from tests.e2e.processes import _running, wait_until

BACKLOG = 300
# A round lasts about a second, and swings by a fifth.
ROUNDS = 7
_MILLISECONDS_PER_TICK = 10


def cpu_milliseconds():
    """Of etcd, kube-apiserver, kube-scheduler and fastfit together."""
    stats = [Path(f"/proc/{each.pid}/stat").read_text().rpartition(")")[2].split() for each in _running]
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) * _MILLISECONDS_PER_TICK


def one_round(api, control_plane, start, extended):
    """Return pods a second, and the processor time for each pod."""
    api.create_all(asking(f"whole-{n}", "burst", {"nvidia.com/gpu": "1"}) for n in range(BACKLOG))
    running = [start.fastfit()] if extended else []
    if extended:
        config = scheduler_config(api.kubeconfig, running[0].url)
    else:
        config = scheduler_config(api.kubeconfig, percentageOfNodesToScore=None)
    with BindWatch(control_plane, "burst") as watch:
        running.append(start.scheduler(config))
        wait_until(lambda: watch.times, "the first pod to be bound")
        before, left = cpu_milliseconds(), BACKLOG - len(watch.times)
        rate = watch.rate(BACKLOG)
        cost = (cpu_milliseconds() - before) / left
    for process in running:
        process.kill()
    clear(api, "burst")
    return rate, cost


@pytest.mark.parametrize(("nodes", "target"), [(1000, 0.9), (5000, 1.0)])
def test_whole_cards_against_no_extender(api, control_plane, start, report, nodes, target):
    api.create_all(unversioned(clusters.node(index, shared=False)) for index in range(nodes))
    api.create(namespace("burst"))
    rounds = {"no extender, default sampling": [], "fastfit": []}
    for _ in range(ROUNDS):
        for name, results in rounds.items():
            results.append(one_round(api, control_plane, start, extended=name == "fastfit"))
    medians = []
    for name, results in rounds.items():
        rates, costs = zip(*results, strict=True)
        medians.append(statistics.median(rates))
        report(f"{nodes} nodes: {name}", medians[-1], "pods/s")
        report(f"{nodes} nodes: {name}: range of the rounds", max(rates) - min(rates), "pods/s")
        report(f"{nodes} nodes: {name}: CPU for each pod", statistics.median(costs), "ms")
    report(f"{nodes} nodes: fastfit over no extender", medians[1] / medians[0], "x", at_least=target)
