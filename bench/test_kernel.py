"""The compiled filter against the plain Python model, and how costs grow with the cluster."""

import functools
import gc
import itertools
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import msgspec
import pytest

from bench import clusters
from bench.timing import alternate
from extender.cluster.kinds import NODE, POD
from extender.ledger.question import Question, make_offer
from extender.server import heap
from tests.kernel import oracle
from tests.manifests import record

SIZES = [100, 1000, 5000]
ARRIVALS = [clusters.plain(each) for each in clusters.arrivals(60)]


@functools.cache
def rivals(size):
    """Each is given a pod that is already read, and returns the names of the nodes that fit."""
    ledger = clusters.loaded_runtime(size, 10).core.ledger
    running = [clusters.plain(each) for index in range(size) for each in clusters.pods_on(index, 10)]
    machines = oracle.build(map(clusters.node, range(size)), running)
    names = list(machines)
    offer = make_offer(ledger, names)
    pods = [(record(ledger, each), oracle.Wanted(each)) for each in ARRIVALS]
    calls = {
        "compiled": lambda pod: Question(ledger, pod[0]).scan(offer).passed(),
        "model": lambda pod: oracle.filter_nodes(machines, pod[1], names),
    }
    assert all(calls["compiled"](pod) == calls["model"](pod) for pod in pods)
    return calls, pods


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("rival", ["compiled", "model"])
def test_filter(benchmark, size, rival):
    calls, pods = rivals(size)
    benchmark.group = f"filter, {size:>4} nodes"
    turns = itertools.cycle(pods)
    benchmark.pedantic(calls[rival], setup=lambda: ((next(turns),), {}), rounds=len(pods))


@pytest.mark.parametrize("size", SIZES)
def test_filter_against_the_model(size, report):
    calls, pods = rivals(size)
    timings = alternate(calls, pods, turn=20)
    report(f"filter in process, {size} nodes: compiled", timings["compiled"].median, "ms")
    ratio = timings["model"].median / timings["compiled"].median
    report(f"filter in process, {size} nodes: Python model over compiled", ratio, "x", at_least=50)


def test_growth(report):
    rivals.cache_clear()
    gc.collect()
    gc.freeze()
    sizes, seconds = (5000, 50_000), {5000: 0, 50_000: 0}
    cores = {size: clusters.loaded_runtime(0).core for size in sizes}
    # In turns: a whole small cluster, in a process whose heap is its own, then a tenth of the large one.
    for first in range(0, 50_000, 5000):
        indices = range(first, first + 5000)
        with ProcessPoolExecutor(1, get_context("spawn")) as elsewhere:
            seconds[5000] += elsewhere.submit(start_up, indices).result() / 10
        seconds[50_000] += start_up(indices, cores[50_000])
    start_up(indices, cores[5000])
    offers = {size: msgspec.Raw(msgspec.json.encode(list(cores[size].ledger.nodes))) for size in sizes}

    def filtering(size, pod):
        ledger = cores[size].ledger
        Question(ledger, record(ledger, pod)).scan(make_offer(ledger, offers[size])).passed_json()

    def event(size, raw):
        cores[size].handlers[POD].remove(raw)
        cores[size].handlers[POD].apply(raw)

    filters = alternate({size: functools.partial(filtering, size) for size in sizes}, ARRIVALS * 3)
    pods = [msgspec.json.encode(next(clusters.pods_on(index))) for index in range(45_000, 50_000, 5)]
    events = alternate({size: functools.partial(event, size) for size in sizes}, pods)
    gc.unfreeze()
    report("growth: start-up, 50,000 over 5,000 nodes", seconds[50_000] / seconds[5000], "x", at_most=10)
    report(
        "growth: filter, 50,000 over 5,000 nodes",
        filters[50_000].median / filters[5000].median,
        "x",
        at_most=10,
    )
    report("growth: pod event, 50,000 over 5,000 nodes", events[50_000].median / events[5000].median, "x")
    report("growth: pod event at 50,000 nodes, 3 pods each", events[50_000].median / 2, "ms")


def start_up(indices, core=None):
    """Count only the time that fastfit takes, not that of making the objects."""
    if core is None:
        core = clusters.loaded_runtime(0).core
    objects = [(NODE, msgspec.json.encode(clusters.node(index))) for index in indices]
    objects += [(POD, msgspec.json.encode(each)) for index in indices for each in clusters.pods_on(index, 3)]
    began = time.perf_counter()
    with heap.loading():
        for kind, raw in objects:
            core.handlers[kind].apply(raw)
        core.ledger.books.settle()
    return time.perf_counter() - began
