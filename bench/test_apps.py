"""A 100-pod app on 5,000 nodes against 100 /place calls, and what it does to the calls beside it."""

import asyncio
import statistics
import time

import httpx
import msgspec

from bench import clusters
from extender.server.app import make_app
from tests.apps.support import workload

NODES = 5000
WORKLOADS, REPLICAS = 10, 10
ROUNDS = 5

_encode = msgspec.json.encode


def _app(number):
    """Eight workloads with shares of different sizes, and two without cards."""
    shares = [*clusters.SHARES_MIB[: WORKLOADS - 2], None, None]
    parts = [
        workload(f"app{number}-{at}", REPLICAS, mib, cpu=str(1 + at % 3), memory=f"{4 + at}Gi")
        for at, mib in enumerate(shares)
    ]
    return _encode({"name": f"app{number}", "reserve": True, "manifests": parts})


async def _timed(client, path, body):
    started = time.perf_counter()
    # In process a call never waits for a socket, so this is its wait for the event loop.
    await asyncio.sleep(0)
    (await client.post(path, content=body)).raise_for_status()
    return time.perf_counter() - started


async def _measure(runtime):
    names = msgspec.Raw(_encode([clusters.node_name(index) for index in range(NODES)]))
    admits, places, beside = [], [], []
    transport = httpx.ASGITransport(make_app(runtime))
    async with httpx.AsyncClient(transport=transport, base_url="http://fastfit") as client:
        for number in range(ROUNDS):
            pods = clusters.arrivals(WORKLOADS * REPLICAS, seed=number)
            calls = [_encode({"Pod": pod, "NodeNames": names}) for pod in pods]
            places.append(sum([await _timed(client, "/place", body) for body in calls]))
            admits.append(await _timed(client, "/v1/apps/admit", _app(number)))
            admission = asyncio.create_task(_timed(client, "/v1/apps/admit", _app(ROUNDS + number)))
            while not admission.done():
                beside.append(await _timed(client, "/place", calls[len(beside) % len(calls)]))
            await admission
    return statistics.median(admits), statistics.median(places), beside


def test_a_large_app_against_placing_its_pods(report):
    admit, place, beside = asyncio.run(_measure(clusters.loaded_runtime(NODES)))
    report("admit and reserve a 100-pod app on 5,000 nodes", admit * 1000, "ms")
    report("100 /place calls on 5,000 nodes", place * 1000, "ms")
    report("100-pod app / 100 /place calls", admit / place, "x", at_most=1)
    report("/place beside an admission: median", statistics.median(beside) * 1000, "ms")
    report("/place beside an admission: slowest", max(beside) * 1000, "ms")
    report("/place calls served during one admission", len(beside) / ROUNDS, "calls", at_least=10)
