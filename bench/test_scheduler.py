"""What a real kube-scheduler gets done through fastfit, on 1,000 nodes."""

import statistics
import time

import pytest

from bench import clusters
from bench.rounds import BindWatch, clear, for_api, scheduler_config, unversioned
from bench.timing import Timing, report_timing
from tests.e2e.builders import namespace
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.processes import wait_until
from tests.e2e.stack import refusal

NODES = 1000
ROUND = 400
# Long enough for the waiting pods' last tries to end, and then for their backoff to run out.
LULL_SECONDS = 55


def asking(name, where, gpu, **spec):
    return for_api(clusters.plain(clusters.pod(name, where, "2", "8Gi", gpu)), where, **spec)


def test_whole_cards_against_no_extender(api, control_plane, start, report):
    api.create_all(unversioned(clusters.node(index, shared=False)) for index in range(NODES))
    api.create(namespace("burst"))
    rivals = {
        "no extender": (False, 100),
        "fastfit": (True, 100),
        "no extender, default sampling": (False, None),
    }
    rates = {name: [] for name in rivals}
    for _ in range(5):
        for name, (extended, share) in rivals.items():
            api.create_all(asking(f"whole-{n}", "burst", {"nvidia.com/gpu": "1"}) for n in range(ROUND))
            running = [start.fastfit()] if extended else []
            url = running[0].url if extended else None
            with BindWatch(control_plane, "burst") as watch:
                running.append(
                    start.scheduler(scheduler_config(api.kubeconfig, url, percentageOfNodesToScore=share))
                )
                rates[name].append(watch.rate(ROUND))
            for process in running:
                process.kill()
            clear(api, "burst")
    medians = {name: statistics.median(each) for name, each in rates.items()}
    for name, each in rates.items():
        report(f"whole cards: {name}", medians[name], "pods/s")
        report(f"whole cards: {name}: range of five rounds", max(each) - min(each), "pods/s")
    report(
        "whole cards: fastfit over no extender",
        medians["fastfit"] / medians["no extender"],
        "x",
        at_least=0.8,
    )
    sampled = medians["fastfit"] / medians["no extender, default sampling"]
    report("whole cards: fastfit over no extender with default sampling", sampled, "x")


@pytest.mark.parametrize("cards", ["whole", "shared"])
def test_past_waiting_pods_of_higher_priority(api, control_plane, start, report, cards):
    """Only fastfit can turn the waiting pods away. Shared cards add the node lock and the plugin's writes."""
    shared = cards == "shared"
    api.create_all(unversioned(clusters.node(index, shared)) for index in range(NODES))
    api.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000})
    api.create_all(map(namespace, ("alone", "past", "later", "waiting")))
    start.scheduler(scheduler_config(api.kubeconfig, start.fastfit().url))
    small = {"nvidia.com/gpu": "1"} | ({"nvidia.com/gpumem": "4096"} if shared else {})
    too_big = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "100000"}
    with DevicePlugin(control_plane):
        alone = trickle(api, control_plane, "alone", small)
        api.create_all(asking(f"big-{n}", "waiting", too_big, priorityClassName="high") for n in range(500))
        wait_until(lambda: all(map(refusal, api.list("Pod", "waiting"))), "the big pods to be refused", 600)
        past = trickle(api, control_plane, "past", small)
        time.sleep(LULL_SECONDS)
        later = trickle(api, control_plane, "later", small)
    report_timing(report, f"wait, {cards} cards, none waiting", Timing.of(alone))
    for when, waits in (("past 500", past), ("past 500 after a lull", later)):
        title = f"wait, {cards} cards, {when}"
        report(f"{title}: bound, of 200", len(waits), "pods", at_least=200)
        report_timing(report, title, Timing.of(waits))
        ratio = statistics.median(waits) / statistics.median(alone)
        report(f"{title}: over none waiting", ratio, "x", at_most=5)


def trickle(api, control_plane, where, gpu):
    """Create 200 pods at 10 a second, and return the seconds that each bound one waited."""
    created, began = {}, time.perf_counter()
    with BindWatch(control_plane, where) as watch:
        for number in range(200):
            time.sleep(max(began + number / 10 - time.perf_counter(), 0))
            created[f"small-{number}"] = time.perf_counter()
            api.create(asking(f"small-{number}", where, gpu))
        give_up = time.perf_counter() + 60
        wait_until(lambda: len(watch.times) == len(created) or time.perf_counter() > give_up, timeout=120)
        return [bound - created[name] for name, bound in watch.times.copy().items()]
