import asyncio
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from extender.cluster.interface import ApiError
from extender.cluster.memory import MemoryCluster
from extender.cluster.usage import STALE_SECONDS, Usage
from extender.settings.apps import PrometheusSettings, Queries
from tests.apps.support import START, STARTED, World, node_metrics, reasons, warned
from tests.e2e.builders import node
from tests.e2e.processes import Process, free_port, release_ports, tool, wait_until

GIB = 1 << 30


class Live(MemoryCluster):
    live = True


def test_figures_outlast_a_short_outage_and_not_a_long_one(monkeypatch):
    async def fail(*_):
        raise ApiError(503, "down")

    now, cluster = [START], Live()
    cluster.put(node_metrics("fresh", "1500000n", "1Ki") | {"timestamp": STARTED})
    cluster.put(node_metrics("old", "1", "1Ki") | {"timestamp": "2020-01-01T00:00:00Z"})
    cluster.put(node_metrics("odd", "lots", "1Ki"))
    usage = Usage(cluster, None, lambda: now[0], lambda: True)
    assert asyncio.run(usage.current()).nodes == {"fresh": {"cpu": 2, "memory": 1024}}
    monkeypatch.setattr(cluster, "list", fail)
    now[0] += STALE_SECONDS
    assert asyncio.run(usage.current()).source == "metrics-server"
    now[0] += 1
    stale = asyncio.run(usage.current())
    assert (stale.nodes, stale.problem) == ({}, "metrics-server cannot be read: down")


class Exporter(BaseHTTPRequestHandler):
    """One node with four cores, as node-exporter and cAdvisor describe it."""

    def do_GET(self):
        spent = time.monotonic() - self.server.started
        lines = [
            *(
                f'node_cpu_seconds_total{{cpu="{n}",mode="{m}"}} {spent / 2}'
                for n in "0123"
                for m in ("idle", "user")
            ),
            f"node_memory_MemTotal_bytes {100 * GIB}",
            f"node_memory_MemAvailable_bytes {60 * GIB}",
            *(f'node_filesystem_size_bytes{{mountpoint="{at}"}} {200 * GIB}' for at in ("/", "/run")),
            *(f'node_filesystem_avail_bytes{{mountpoint="{at}"}} {30 * GIB}' for at in ("/", "/run")),
        ]
        for container in ("", "main"):
            labels = f'{{namespace="a",pod="p",container="{container}"}}'
            lines += [f"container_cpu_usage_seconds_total{labels} {spent}"]
            lines += [f"container_memory_working_set_bytes{labels} {GIB}"]
        self.send_response(200)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.end_headers()
        self.wfile.write("\n".join([*lines, ""]).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def prometheus(tmp_path):
    program, address = tool("prometheus"), f"127.0.0.1:{free_port()}"
    with HTTPServer(("127.0.0.1", 0), Exporter) as exporter:
        exporter.started = time.monotonic()
        threading.Thread(target=exporter.serve_forever, daemon=True).start()
        (tmp_path / "config.yaml").write_text(
            "scrape_configs: [{job_name: node, scrape_interval: 1s, "
            f"static_configs: [{{targets: ['127.0.0.1:{exporter.server_port}']}}]}}]"
        )
        options = {"config.file": tmp_path / "config.yaml", "storage.tsdb.path": tmp_path / "data"}
        options["web.listen-address"] = address
        process = Process("prometheus", [program, *(f"--{k}={v}" for k, v in options.items())], tmp_path)
        yield f"http://{address}", process
        process.kill()
        exporter.shutdown()
    release_ports()


def test_a_real_prometheus_answers_the_queries(prometheus, monkeypatch):
    url, process = prometheus

    def measure(**queries):
        settings = PrometheusSettings(url=url, queries=Queries(**queries))
        return asyncio.run(Usage(Live(), settings, time.time, lambda: True).current())

    wait_until(lambda: measure().totals.get("cpu", (0,))[0], "two scrapes")
    measured = measure()
    assert (measured.totals["memory"], measured.totals["disk"]) == (
        (40 * GIB, 100 * GIB),
        (170 * GIB, 200 * GIB),
    )
    assert 0 < measured.totals["cpu"][0] < measured.totals["cpu"][1] == 4000
    assert measured.pods["a", "p"]["memory"] == GIB
    assert measured.pods["a", "p"]["cpu"] > 0
    assert "parse error" in measure(disk_used="sum(").problem

    monkeypatch.setattr(MemoryCluster, "live", True)

    def need(queries, **requirement):
        world = World(node("a"), apps={"prometheus": {"url": url, "queries": queries}})
        world.runtime.core.gate.ready_when.clear()
        return world.need(**requirement)

    assert need({}, disk="10Gi", memory="50Gi")["usageSource"] == "prometheus"
    assert reasons(need({}, disk="11Gi", memory="51Gi")) == ["DiskPressure", "SystemMemoryPressure"]
    partly = need({"diskUsed": "no_such_series"}, disk="11Gi")
    assert (partly["admitted"], warned(partly, "no figure for disk")) == (True, True)
    process.kill()
    assert need({}, disk="11Gi")["usageSource"] == "requests"
