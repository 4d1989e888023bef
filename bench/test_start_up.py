"""Start-up and failover at 5,000 nodes and 150,000 pods."""

import json
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec
import pytest

from bench import clusters
from bench.client import Client, answers
from bench.servers import write_kubeconfig
from tests.e2e.processes import ROOT, Process, free_port, wait_until

SIZES = {"small": 10, "large": 5000}
ROUNDS = 3
POD_EVENTS_A_SECOND = 20
LEASE = "/apis/coordination.k8s.io/v1/namespaces/default/leases/fastfit"
REPLICATED = {"server": {"namespace": "default"}, "leadership": {"lease": "fastfit"}}


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """Each size's URL."""
    folder, urls = tmp_path_factory.mktemp("stand-ins"), {}
    with ExitStack() as stack:
        for name, size in SIZES.items():
            port = free_port()
            command = [sys.executable, "-m", "bench.api_with_writes", port, size]
            stack.callback(Process(name, command, folder).kill)
            urls[name] = f"http://127.0.0.1:{port}"
        wait_until(lambda: all(answers(url, "/") for url in urls.values()), "the stand-ins", timeout=600)
        yield urls


@pytest.fixture
def baseline(request):
    return Path(request.config.getoption("--baseline"))


def serve(checkout, api_url, folder, *options):
    """Return the server once it is ready."""
    listen = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-P", "-m", "extender", "serve", "--listen", listen, *options]
    command += ["--kubeconfig", write_kubeconfig(folder, api_url)]
    server = Process("fastfit", command, folder, {"PYTHONPATH": str(checkout)})
    server.url = f"http://{listen}"
    wait_until(lambda: answers(server.url, "/readyz"), "fastfit", timeout=600)
    return server


def test_start_up_beside_another_version(stand_ins, baseline, tmp_path, report):
    seconds = {ROOT: [], baseline: []}
    for _ in range(ROUNDS):
        for checkout, taken in seconds.items():
            began = time.perf_counter()
            server = serve(checkout, stand_ins["large"], tmp_path)
            taken.append(time.perf_counter() - began)
            server.kill()
    ours, theirs = map(statistics.median, seconds.values())
    report("start-up at 150,000 pods", ours, "s")
    report("start-up at 150,000 pods: the baseline", theirs, "s")
    report("start-up over the baseline's", ours / theirs, "x", at_most=0.5)


def grants(server):
    names = [clusters.node_name(index) for index in range(SIZES["small"])]
    body = msgspec.json.encode({"Pod": clusters.pod("p-1", "default", "1", "1Gi"), "NodeNames": names})
    with Client(server.url) as client:
        return bool(json.loads(client.call("/place", body))["NodeNames"])


def fail_over(api_url, folder, cert_dir):
    """Seconds from a SIGKILL to the Lease's changing hands, and from then to the next grant."""
    (folder / "settings.json").write_text(json.dumps(REPLICATED))
    options = ["--config", folder / "settings.json", "--cert-dir", cert_dir, "--tls-listen"]
    with ExitStack() as stack, Client(api_url) as api:

        def holder():
            return json.loads(api.call(LEASE))["spec"]["holderIdentity"]

        api.call(f"/churn?rate={POD_EVENTS_A_SECOND}&nodes=1", b"")
        leader = serve(ROOT, api_url, folder, *options, f"127.0.0.1:{free_port()}")
        stack.callback(leader.kill)
        wait_until(lambda: grants(leader), "a leader")
        follower = serve(ROOT, api_url, folder, *options, f"127.0.0.1:{free_port()}")
        stack.callback(follower.kill)
        wait_until(lambda: grants(follower), "the follower to forward")
        first, killed = holder(), time.perf_counter()
        leader.kill()
        while holder() == first:
            time.sleep(0.01)
        taken = time.perf_counter()
        while not grants(follower):
            time.sleep(0.01)
        return taken - killed, time.perf_counter() - taken


def test_failover_by_size(stand_ins, start, tmp_path, report):
    totals = {}
    for name, url in stand_ins.items():
        lease, catching_up = fail_over(url, tmp_path, start.cert_dir)
        totals[name] = lease + catching_up
        report(f"failover, {SIZES[name]:,} nodes: from SIGKILL to the next grant", totals[name], "s")
        report(f"failover, {SIZES[name]:,} nodes: of that, catching up", catching_up, "s")
    report("failover: large over small", totals["large"] / totals["small"], "x", at_most=1)
