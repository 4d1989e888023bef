"""How long /place waits while each route is at its limit, at 1,000 nodes and 30,000 pods that come and go."""

import http.client
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import msgspec
import pytest

from bench import clusters, largest
from bench.client import Client, answers
from bench.largest import CASES, FORGET, HOME, NAMES, NODES
from bench.servers import write_kubeconfig
from extender.apps.admission.webhook import MODE_LABEL
from extender.server.app import make_app
from tests.e2e.builders import namespace
from tests.e2e.processes import Process, free_port, wait_until

TARGET_MS = 100
PAUSE_SECONDS = 0.005
POD_EVENTS_A_SECOND = 100
CLAIMS = 2000


def test_every_route_is_measured():
    routes = make_app(clusters.loaded_runtime(1)).routes
    served = {f"{method} {route.path}" for route in routes for method in route.methods - {"HEAD"}}
    assert served == {case.route for case in CASES}


def create(api, path, objects):
    for each in objects:
        api.call(path, msgspec.json.encode(each))


def populate(api):
    labels = {MODE_LABEL: "enforce"} | largest.POOLED
    create(api, "/api/v1/namespaces", [namespace(name, labels) for name in clusters.NAMESPACES])
    create(api, f"/api/v1/namespaces/{HOME}/pods", [largest.pod(largest.wide_spec())])
    create(api, f"/apis/apps/v1/namespaces/{HOME}/deployments", largest.workloads(largest.STORED, replicas=2))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("limits"), {"api": free_port(), "fastfit": free_port()}
    urls, started = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}, []

    def run(name, *arguments):
        started.append(Process(name, [sys.executable, "-m", *arguments], folder))
        wait_until(lambda: answers(urls[name], "/readyz"), name, timeout=600)

    try:
        run("api", "bench.api_with_writes", ports["api"], NODES)
        with Client(urls["api"]) as api:
            populate(api)
        options = "--kubeconfig", write_kubeconfig(folder, urls["api"])
        run("fastfit", "bench.servers", "serve", *options, "--listen", f"127.0.0.1:{ports['fastfit']}")
        with Client(urls["api"]) as api:
            api.call(f"/churn?rate={POD_EVENTS_A_SECOND}", b"")
        yield SimpleNamespace(api=urls["api"], url=urls["fastfit"], port=ports["fastfit"], done=())
    finally:
        for process in started:
            process.kill()


@pytest.fixture(scope="module")
def live_pool(site):
    def listed():
        with Client(site.url) as fastfit:
            pools = json.loads(fastfit.call("/v1/pools"))["pools"]
        return pools and len(pools[0]["claims"]) == CLAIMS

    with Client(site.api) as api:
        create(api, "/apis/fastfit.dev/v1alpha1/resourcepoolclaims", map(largest.claim, range(CLAIMS)))
        create(api, "/apis/fastfit.dev/v1alpha1/resourcepools", [largest.pool()])
    wait_until(listed, "the pool")


def send(port, case, body):
    method, path = case.route.split()
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
    try:
        # The server may refuse a body, and hang up, before all of it is sent.
        with suppress(BrokenPipeError, ConnectionResetError):
            connection.request(method, path.format(namespace=HOME, name="large"), body)
        response = connection.getresponse()
        content = response.read()
    finally:
        connection.close()
    # What it set off, such as the watch event of a write, counts too.
    time.sleep(0.2)
    return response.status, content[:500]


def encoded(case):
    given = case.body()
    return None if given is None else msgspec.json.encode(given)


def prepare(site, case):
    """Bring the app into the state that the case needs, so that any choice of cases can be run."""
    if site.done != case.after:
        send(site.port, FORGET, None)
        for step in case.after:
            status, content = send(site.port, step, encoded(step))
            assert status == step.status, content
    changes = case.route.startswith(("POST /v1/apps/", "DELETE"))
    site.done = (*case.after, case) if changes else case.after


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.route}: {case.title}")
def test_place_beside(site, report, request, case):
    if "/v1/pools" in case.route:
        request.getfixturevalue("live_pool")
    prepare(site, case)
    body = encoded(case)
    probe = msgspec.json.encode({"Pod": next(clusters.arrivals(1)), "NodeNames": NAMES})
    with Client(site.url) as fastfit, ThreadPoolExecutor(1) as pool:
        assert json.loads(fastfit.call("/place", probe))["NodeNames"]
        fastfit.call("/stretch")
        sending, waits = pool.submit(send, site.port, case, body), []
        while not sending.done():
            began = time.perf_counter()
            fastfit.call("/place", probe)
            waits.append(time.perf_counter() - began)
            time.sleep(PAUSE_SECONDS)
        stretch = float(fastfit.call("/stretch"))
    status, content = sending.result()
    name = f"{case.route}, {case.title}"
    report(f"{name}: slowest /place", max(waits) * 1000, "ms", at_most=TARGET_MS)
    report(f"{name}: loop held, in CPU time", stretch * 1000, "ms", at_most=TARGET_MS)
    assert status == case.status, content
