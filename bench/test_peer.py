"""fastfit beside a peer extender that speaks HAMi's annotations: 1,000 nodes of 8 cards, 10,000 GPU pods."""

import functools
import json
import random
import shlex
import statistics
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from bench import clusters
from bench.client import Client, answers
from bench.rounds import BindWatch, clear, for_api, scheduler_config, unversioned
from bench.timing import alternate, report_timing
from tests.e2e.builders import namespace
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.processes import free_port, wait_until

NODES = 1000
NAMES = [clusters.node_name(index) for index in range(NODES)]
ROUND = 100


@pytest.fixture
def peer(request, control_plane, start, capsys):
    """A context manager that yields the peer's URL. One given as a command runs only inside it."""
    command, given = request.config.getoption("--peer-command"), request.config.getoption("--peer-url")
    if given and urlsplit(given).hostname not in ("127.0.0.1", "localhost"):
        pytest.fail("--peer-url must be on loopback, as the control plane is")

    @contextmanager
    def running():
        port, kubeconfig, process = free_port(), control_plane.kubeconfig, None
        url = given or f"http://127.0.0.1:{port}"
        if given:
            with capsys.disabled():
                print(f"\nWaiting for a peer at {given} that uses {kubeconfig}")
        else:
            words = [word.format(kubeconfig=kubeconfig, port=port) for word in shlex.split(command)]
            process = start.run(f"peer-{port}", words, {"KUBECONFIG": str(kubeconfig)})
        wait_until(lambda: answers(url, "/healthz"), "the peer", 600)
        probe = control_plane.api.create(for_api(next(pending(1, port)), "asked"))
        with Client(url) as client:
            # The last node shows that it has registered them all.
            wait_until(
                lambda: json.loads(client.call("/filter", body(probe, NAMES[-3:]))).get("NodeNames"),
                timeout=600,
            )
        yield url
        if process:
            process.kill()

    return running


def pending(count, seed):
    small = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "256"}
    arrivals = (
        clusters.arrivals(count, seed)
        if count > 1
        else [clusters.pod(f"probe-{seed}", "", "1", "1Gi", small)]
    )
    return map(clusters.plain, arrivals)


def body(pod, names):
    return json.dumps({"Pod": pod, "Nodes": None, "NodeNames": names}, separators=(",", ":")).encode()


def test_side_by_side(api, control_plane, start, peer, report):
    api.create_all(map(namespace, ("running", "asked", "burst")))
    api.create_all(unversioned(clusters.node(index)) for index in range(NODES))
    pods = (clusters.plain(pod) for index in range(NODES) for pod in clusters.pods_on(index, 10))
    api.create_all(for_api(pod, "running") for pod in pods)
    choose(api, start, peer, report)
    clear(api, "asked")
    with DevicePlugin(control_plane) as plugin:
        wait_until(lambda: len(plugin.started) >= 10 * NODES, "the running pods to be marked so", 900)
        bind(api, control_plane, start, peer, plugin, report)


def choose(api, start, peer, report):
    asked = api.create_all(for_api(pod, "asked") for pod in pending(50, 1))
    rng, server = random.Random(0), start.fastfit()
    bodies = [body(pod, rng.sample(NAMES, rng.choice([NODES, NODES, 900]))) for pod in asked]
    chosen = {"fastfit": [], "peer": []}

    def ask(name, client, verb, sent):
        chosen[name].append(client.call(verb, sent))

    with peer() as url, Client(url) as theirs, Client(server.url) as ours:
        rivals = {"fastfit": (ours, "/place"), "peer": (theirs, "/filter")}
        timings = alternate(
            {name: functools.partial(ask, name, *how) for name, how in rivals.items()}, bodies
        )
    server.kill()
    for name, timing in timings.items():
        assert sum(len(json.loads(reply).get("NodeNames") or ()) == 1 for reply in chosen[name]) > 45, name
        report_timing(report, f"choosing node and card: {name}", timing)
    ratio = timings["peer"].median / timings["fastfit"].median
    report("choosing node and card: peer over fastfit", ratio, "x", at_least=50)


def bind(api, control_plane, start, peer, plugin, report):
    @contextmanager
    def ours():
        server = start.fastfit()
        yield scheduler_config(api.kubeconfig, server.url)
        server.kill()

    @contextmanager
    def theirs():
        with peer() as url:
            # kube-scheduler samples nodes by default, as it does in the peer's own chart.
            entry = {"urlPrefix": url, "filterVerb": "filter", "bindVerb": "bind", "nodeCacheCapable": True}
            extenders = [entry | {"httpTimeout": "30s"}]
            yield scheduler_config(api.kubeconfig, url, extenders=extenders, percentageOfNodesToScore=None)

    rates = {"fastfit": [], "peer": []}
    for seed in range(2, 5):
        for name, extender in (("fastfit", ours), ("peer", theirs)):
            with extender() as config, BindWatch(control_plane, "burst") as watch:
                clear(api, "asked")
                api.create_all(for_api(pod, "burst") for pod in pending(ROUND, seed))
                # Clearing the last round deleted pods under the plugin, which is no extender's failure.
                plugin.failed.clear()
                scheduler = start.scheduler(config)
                # Nine in ten, so that a few pods in long backoff do not decide the figure.
                rates[name].append(watch.rate(ROUND * 9 // 10))
                assert not plugin.failed, name
                scheduler.kill()
            clear(api, "burst")
    for name, each in rates.items():
        report(f"pods bound: {name}", statistics.median(each), "pods/s")
        report(f"pods bound: {name}: range of three rounds", max(each) - min(each), "pods/s")
    ratio = statistics.median(rates["fastfit"]) / statistics.median(rates["peer"])
    report("pods bound: fastfit over peer", ratio, "x", at_least=5)
