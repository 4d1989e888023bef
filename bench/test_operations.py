"""What running in production costs: the front of each verb, a scrape, and a failover."""

import asyncio
import signal
import time
import uuid

import pytest

from bench import clusters
from bench.clusters import loaded_runtime
from bench.timing import Timing, alternate
from extender.cluster.pacing import run_now
from extender.server.app import make_app
from extender.server.front import Front
from tests.e2e.builders import node, pod
from tests.e2e.processes import wait_until
from tests.e2e.replicas import Replicas, place

# As kube-scheduler sends them.
HEADERS = [
    (b"host", b"127.0.0.1:8888"),
    (b"user-agent", b"Go-http-client/1.1"),
    (b"content-length", b"90000"),
    (b"content-type", b"application/json"),
    (b"accept-encoding", b"gzip"),
]


def test_the_front_of_a_verb(report):
    async def route(scope, receive, send):
        return None

    front, scope = Front(route, loaded_runtime(1)), {"path": "/place", "method": "POST", "headers": HEADERS}
    rivals = {
        "bare": lambda _: run_now(route(scope, None, None)),
        "front": lambda _: run_now(front(scope, None, None)),
    }
    timings = alternate(rivals, range(20_000))
    added = (timings["front"].median - timings["bare"].median) * 1000
    report("guard, limits, forwarding check and timing of a verb", added, "µs", at_most=5)


def test_a_scrape_leaves_the_event_loop_free(report):
    runtime = loaded_runtime(5000, pods_per_node=10)

    async def scrape():
        reading, turns = asyncio.create_task(scraped_bytes(runtime, b"identity")), []
        while not reading.done():
            began = time.thread_time()
            await asyncio.sleep(0)
            turns.append(time.thread_time() - began)
        return reading.result(), turns

    size, turns = asyncio.run(scrape())
    report("a scrape of 5,000 nodes of 8 cards: loop held, p99", Timing.of(turns).p99, "ms", at_most=1)
    report("a scrape of 5,000 nodes of 8 cards: loop held, longest", max(turns) * 1000, "ms")
    report("a scrape of 5,000 nodes of 8 cards: CPU", sum(turns), "s")
    report("a scrape's text", size / 1e6, "MB")
    report("a scrape on the wire", asyncio.run(scraped_bytes(runtime, b"gzip")) / 1e6, "MB", at_most=10)


def test_a_scrape_with_random_card_ids(monkeypatch, report):
    """As real ones are. They compress far less well than the counted ones of the other benchmarks."""

    def card_id(index, card):
        return f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{index}/{card}')}"

    monkeypatch.setattr(clusters, "card_id", card_id)
    size = asyncio.run(scraped_bytes(loaded_runtime(5000, pods_per_node=10), b"gzip"))
    report("a scrape on the wire, with random card ids", size / 1e6, "MB", at_most=10)


async def scraped_bytes(runtime, encoding):
    sizes = []

    async def send(message):
        sizes.append(len(message.get("body", b"")))

    scope = {"type": "http", "method": "GET", "path": "/metrics", "headers": [(b"accept-encoding", encoding)]}
    await make_app(runtime)(scope, asyncio.Event().wait, send)
    return sum(sizes)


@pytest.mark.parametrize(("number", "target"), [(signal.SIGTERM, 5), (signal.SIGKILL, 30)])
def test_failover(api, start, report, number, target):
    api.create(node("n", [16384]))
    waiting = api.create(pod("a", 1024))
    leader, follower = Replicas(api, start, lease_seconds=15).roles()
    began = time.perf_counter()
    leader.stop(number)
    wait_until(lambda: not place(follower, waiting, "n")["Error"], "the next grant")
    report(f"from {number.name} to the next grant", time.perf_counter() - began, "s", at_most=target)
