"""The verbs over HTTP at 5,000 nodes of 8 cards and 150,000 pods, against an echo route."""

import functools
import itertools
import json
import random
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from bench import clusters
from bench.client import Client, answers
from bench.servers import write_kubeconfig
from bench.timing import Timing, alternate, report_timing
from tests.e2e.processes import Process, free_port, wait_until

NODES = 5000
PODS = 500
NEW_SIZES = "place, every size new"
VERBS = {"filter": 2, "place": 2.5, "prioritize": 4}
# kube-scheduler does its own work between two calls.
PAUSE_SECONDS = 0.004
# Calls in a row to one route. With single turns, the echo server would always be met idle and cold.
TURN = 25
_DISTURB = """
import sys, threading, time, urllib.request
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
relist = threading.Thread(target=lambda: fetch(sys.argv[1] + "/relist").read())
relist.start()
while relist.is_alive():
    fetch(urllib.request.Request(sys.argv[1] + "/metrics", headers={"Accept-Encoding": "gzip"})).read()
    relist.join(15)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("http")) as started:
        yield started


@contextmanager
def serving(folder, *cards):
    ports = {name: free_port() for name in ("api", "echo", "fastfit")}
    urls = SimpleNamespace(**{name: f"http://127.0.0.1:{port}" for name, port in ports.items()})
    kubeconfig = write_kubeconfig(folder, urls.api)
    started = []

    def run(name, *arguments):
        started.append(Process(name, [sys.executable, "-m", *arguments], folder))
        wait_until(lambda: answers(getattr(urls, name), "/readyz"), name, timeout=600)

    try:
        run("echo", "bench.servers", "echo", ports["echo"])
        run("api", "bench.api_stand_in", ports["api"], NODES, *cards)
        began = time.perf_counter()
        listen = f"127.0.0.1:{ports['fastfit']}"
        run("fastfit", "bench.servers", "serve", "--kubeconfig", kubeconfig, "--listen", listen)
        yield SimpleNamespace(urls=urls, pid=started[-1].pid, start_up=time.perf_counter() - began)
    finally:
        for process in started:
            process.kill()


@functools.cache
def bodies(unheard_of=False):
    """kube-scheduler starts each search where the last ended, in parallel, and leaves some nodes out."""
    rng, names, made = random.Random(0), [clusters.node_name(index) for index in range(NODES)], []
    for number, pod in enumerate(clusters.arrivals(PODS)):
        if unheard_of:
            gpu = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": str(1001 + number * 7919 % 29000)}
            pod = clusters.pod(f"odd-{number}", clusters.NAMESPACES[0], "2", "8Gi", gpu)
        offered = rng.sample(names, NODES if rng.random() < 0.7 else rng.randrange(NODES * 4 // 5, NODES))
        made.append(msgspec.json.encode({"Pod": pod, "Nodes": None, "NodeNames": offered}))
    return made


@pytest.fixture(scope="module")
def quiet(site):
    with Client(site.urls.fastfit) as fastfit, Client(site.urls.echo) as echo:
        usual, unheard_of = bodies(), bodies(unheard_of=True)
        for verb, sent in (("filter", usual), ("place", usual), ("place", unheard_of)):
            replies = [json.loads(fastfit.call(f"/{verb}", body)) for body in sent[-50:]]
            assert sum(bool(reply["NodeNames"]) for reply in replies) > 40, replies[0]["Error"]
        ranked = [json.loads(fastfit.call("/prioritize", body)) for body in usual[-50:]]
        assert sum(any(each["Score"] for each in reply) for reply in ranked) > 40
        rivals = {
            "echo": lambda n: echo.call("/echo", usual[n]),
            "filter": lambda n: fastfit.call("/filter", usual[n]),
            "place": lambda n: fastfit.call("/place", usual[n]),
            # Half a list away, so that neither verb finds the scores that the other has just worked out.
            "prioritize": lambda n: fastfit.call("/prioritize", usual[n - PODS // 2]),
            NEW_SIZES: lambda n: fastfit.call("/place", unheard_of[n]),
        }
        return alternate(rivals, [*range(PODS)] * 2, TURN)


def test_against_echo(site, quiet, report):
    report("HTTP: start-up at 150,000 pods", site.start_up, "s")
    for name, timing in quiet.items():
        report_timing(report, f"HTTP: /{name}", timing)
    for verb in (*VERBS, NEW_SIZES):
        ratio = quiet[verb].median / quiet["echo"].median
        report(f"HTTP: /{verb} over echo", ratio, "x", at_most=VERBS.get(verb))


def test_mig_cards_against_shares(site, tmp_path, report):
    """The same pods, on as many cards in MIG mode."""
    with (
        serving(tmp_path, "mig") as divided,
        Client(divided.urls.fastfit) as mig,
        Client(site.urls.fastfit) as shares,
    ):
        replies = [json.loads(mig.call("/place", body)) for body in bodies()[-50:]]
        assert sum(bool(reply["NodeNames"]) for reply in replies) > 40, replies[0]["Error"]
        for verb in VERBS:
            rivals = {
                "MIG": functools.partial(mig.call, f"/{verb}"),
                "shares": functools.partial(shares.call, f"/{verb}"),
            }
            timings = alternate(rivals, bodies(), TURN)
            report_timing(report, f"HTTP, MIG cards: /{verb}", timings["MIG"])
            ratio = timings["MIG"].median / timings["shares"].median
            report(f"HTTP, MIG cards: /{verb} over shares", ratio, "x", at_most=2)


def set_churn(site, rate):
    """Return how many pod events have been sent."""
    with Client(site.urls.api) as api:
        return json.loads(api.call(f"/churn?rate={rate}", b""))["sent"]


def test_under_events_a_scrape_and_a_relist(site, quiet, report):
    samples = {verb: [] for verb in VERBS}
    turns = zip(itertools.cycle(VERBS), itertools.cycle(bodies()))
    with Client(site.urls.fastfit) as fastfit:
        set_churn(site, 500)
        began = time.perf_counter()
        # A process of its own, so that reading the scrape does not hold up this one's clock.
        with subprocess.Popen([sys.executable, "-c", _DISTURB, site.urls.fastfit]) as disturbing:
            while disturbing.poll() is None:
                verb, body = next(turns)
                sent = time.perf_counter()
                answer = fastfit.call(f"/{verb}", body)
                samples[verb].append(time.perf_counter() - sent)
                assert verb == "prioritize" or answer.endswith(b'"Error":""}'), answer[-300:]
                time.sleep(PAUSE_SECONDS)
        seconds = time.perf_counter() - began
        events = set_churn(site, 0)
    assert disturbing.returncode == 0
    report("busy: length of the relist", seconds, "s")
    report("busy: pod events", events / seconds, "a second")
    for verb, taken in samples.items():
        timing = Timing.of(taken)
        report_timing(report, f"busy: /{verb}", timing)
        report(f"busy: /{verb} p99 over its quiet median", timing.p99 / quiet[verb].median, "x", at_most=10)
    report("busy: longest pause, as the slowest call", 1000 * max(map(max, samples.values())), "ms")
    status = Path(f"/proc/{site.pid}/status")
    if status.exists():
        peak = int(re.search(r"VmHWM:\s*(\d+) kB", status.read_text())[1])
        report("memory: peak resident, relist included", peak * 1024 / 1e6, "MB", at_most=250)
