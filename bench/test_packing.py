"""How much GPU each policy allocates, in the replay and through a real kube-scheduler."""

import random
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean

import pytest

from bench.mig import mig_trace
from bench.rounds import scheduler_config
from extender.replay import experiment
from extender.replay.manifests import node_manifest, pod_manifest
from extender.replay.trace import Trace, TraceNode, TracePod, generated_trace, read_traces
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.processes import wait_until
from tests.e2e.stack import refusal

# Means at 130% demand in github.com/hkust-adsl/kubernetes-scheduler-simulator.
PUBLISHED_FGD = {
    "default": 95.39,
    "cpu100": 95.35,
    "cpu250": 93.41,
    "gpushare40": 94.15,
    "gpushare100": 86.90,
    "gpuspec10": 94.95,
    "gpuspec33": 94.55,
    "multigpu20": 95.65,
    "multigpu50": 97.18,
}
PUBLISHED_BEST_FIT = 93.08
BATCH = 200


@pytest.fixture
def traces(request):
    return {trace.name: trace for trace in read_traces(Path(request.config.getoption("--traces")))}


def mean_allocated(trace, policy, seeds, churn=False):
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        jobs = [pool.submit(experiment.replay, trace, policy, seed, churn) for seed in range(seeds)]
        return fmean(job.result().allocated for job in jobs)


@pytest.mark.parametrize("churn", [False, True])
def test_mixed_cards(churn, report):
    title = "packing, mixed cards" + ", pods leave" * churn
    others = {
        name: mean_allocated(generated_trace(), name, 4, churn) for name in ("bestfit", "binpack", "spread")
    }
    for name, allocated in others.items():
        report(f"{title}: {name}", allocated, "%")
    ours = mean_allocated(generated_trace(), "fragmentation", 4, churn)
    report(f"{title}: fragmentation", ours, "%", at_least=round(max(others.values()), 2))


@pytest.mark.parametrize(("two_sizes", "mixes"), [(False, 24), (True, 12)])
def test_mig_cards(two_sizes, mixes, report):
    """Under `binpack` and `spread`, an instance lies where HAMi would put it."""
    policies = {
        "fragmentation": ("fragmentation", "fragmentation"),
        "HAMi's default": ("binpack", "spread"),
        "HAMi's binpack": ("binpack", "binpack"),
    }
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        jobs = {
            name: [
                pool.submit(experiment.replay, mig_trace(n, two_sizes), node, n, True, card)
                for n in range(mixes)
            ]
            for name, (node, card) in policies.items()
        }
        runs = {name: [job.result().allocated for job in each] for name, each in jobs.items()}
    title = f"packing, {mixes} MIG mixes, {'two sizes' if two_sizes else 'one size'}, pods leave"
    for name, allocated in runs.items():
        report(f"{title}: {name}", fmean(allocated), "%")
    ours = runs.pop("fragmentation")
    for name, theirs in runs.items():
        leads = [one - other for one, other in zip(ours, theirs, strict=True)]
        report(f"{title}: mean lead over {name}", fmean(leads), "points", at_least=3)
        report(f"{title}: least lead over {name}", min(leads), "points")


def test_lists_of_few_sizes(report):
    """Best fit's strongest ground: equal cards, no lack of CPU, and three to five sizes of pod."""
    rng, leads = random.Random(0), []
    for _ in range(40):
        pods = [TracePod(100, 100, 1, 160 * each) for each in rng.sample(range(10, 85, 5), rng.randint(3, 5))]
        trace = Trace("few sizes", [TraceNode(96_000, 393_216, 8, 16_000, "T4")] * 20, pods)
        ours, best_fit = (
            experiment.replay(trace, name, 0).allocated for name in ("fragmentation", "bestfit")
        )
        leads.append(ours - best_fit)
    report("packing, 40 lists of few sizes: mean lead over best fit", fmean(leads), "points", at_least=0)
    report("packing, 40 lists of few sizes: least lead", min(leads), "points")


def test_published_lists(traces, report):
    means = {name: mean_allocated(trace, "fragmentation", 10) for name, trace in traces.items()}
    for name, allocated in means.items():
        report(f"packing, {name}", allocated, "%", at_least=PUBLISHED_FGD.get(name))
    report("packing, mean of the lists", fmean(means.values()), "%", at_least=95.35)
    best_fit = mean_allocated(traces["default"], "bestfit", 10)
    report("packing, default, best fit", best_fit, "%")
    report(
        "packing, best fit's distance from its published figure",
        abs(best_fit - PUBLISHED_BEST_FIT),
        "points",
        0.3,
    )


def test_through_kube_scheduler(traces, api, control_plane, start, report):
    """Pods come in order, a batch at a time; those that are refused are then deleted."""
    trace = traces["default"]
    pods = experiment.arrivals(trace, random.Random(0))
    api.create_all(node_manifest(number, node) for number, node in enumerate(trace.nodes))
    start.scheduler(scheduler_config(api.kubeconfig, start.fastfit().url))

    def refused():
        # This list makes the API server walk every pod, so ask seldom.
        time.sleep(1)
        waiting = api.list("Pod", "default", fieldSelector="spec.nodeName=")
        return [waiting] if all(map(refusal, waiting)) else None

    with DevicePlugin(control_plane) as plugin:
        for first in range(0, len(pods), BATCH):
            for number, pod in enumerate(pods[first : first + BATCH], first):
                api.create(pod_manifest(number, pod))
            for pod in wait_until(refused, "a batch to be bound or refused", 600)[0]:
                api.delete("Pod", pod["metadata"]["name"])
        assert not plugin.failed
    bound = [pods[int(each["metadata"]["name"].rpartition("-")[2])] for each in api.list("Pod", "default")]
    size = trace.nodes[0].card_mib
    real = 100 * sum(pod.cards * (pod.card_mib or size) for pod in bound) / experiment.capacity(trace)
    report("packing, default, one run through kube-scheduler", real, "%")
    distance = abs(real - experiment.replay(trace, "fragmentation", 0).allocated)
    report("packing, its distance from the replay of the same pods", distance, "points", at_most=0.5)


def test_moves(report):
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        replay = partial(experiment.replay, generated_trace(), "fragmentation", churn=True, moves=True)
        runs = list(pool.map(replay, range(4)))
    title = "packing, mixed cards, pods leave and move"
    report(f"{title}: allocated", fmean(run.allocated for run in runs), "%", at_least=95)
    report(f"{title}: moves for 20 arrivals", 20 * max(run.moves for run in runs), "moves", at_most=1)
