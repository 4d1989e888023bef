"""How ordering grows with the number of claims, what it costs filter calls, and how large a pool can be."""

import asyncio
import gc
import random
import time
import uuid

import msgspec
import yaml

from bench import clusters
from bench.timing import Timing, alternate, report_timing
from extender.cluster.kinds import POOL
from extender.ledger.question import make_offer
from extender.model.decoding import convert
from extender.model.objects import Pod
from extender.pools.plans import plan_pool
from extender.pools.report import OrderRequest, order_claims
from tests.e2e.builders import namespace, node
from tests.e2e.processes import ROOT
from tests.pools.support import CPU, GPUMEM, MEMORY, World, at_once, claim, pool

NAMESPACES = [f"team-{number:03}" for number in range(200)]
SIZES = (1_000, 10_000)


def objects(count, room=0.5):
    """An ordered pool with room for that share of its claims, which have names of 20 characters."""
    rng = random.Random(count)
    claims = [
        claim(
            f"{rng.choice(NAMESPACES)}/claim-{number:014}",
            {CPU: rng.randint(1, 7), MEMORY: f"{rng.randint(1, 31)}Gi", GPUMEM: rng.randint(1, 15) * 1024},
            at=rng.randrange(86400),
            uid=str(uuid.UUID(int=rng.getrandbits(128))),
        )
        for number in range(count)
    ]
    fit = int(count * room)
    return pool({CPU: 4 * fit, MEMORY: f"{16 * fit}Gi", GPUMEM: 8192 * fit}, orderedQueue=True), claims


def world_of(count, room=0.5):
    the_pool, claims = objects(count, room)
    return World(*(namespace(name, {"pool": "p"}) for name in NAMESPACES), the_pool, *claims)


def report_growth(report, name, calls):
    timings = alternate(calls, range(9))
    for count, timing in timings.items():
        report(f"{name}, {count} claims", timing.median, "ms")
    small, large = (timings[count].median for count in SIZES)
    report(f"{name}, 10,000 claims against 1,000", large / small, "x", at_most=15)


def test_ordering(report):
    def ordering(count):
        the_pool, claims = objects(count)
        used = {name: {CPU: count // 200, MEMORY: f"{count // 50}Gi"} for name in NAMESPACES}
        request = convert({"pool": the_pool, "claims": claims, "used": used}, OrderRequest, "request")
        return lambda _: at_once(order_claims(request))

    report_growth(report, "pool ordering", {count: ordering(count) for count in SIZES})


def test_a_pass_over_a_settled_pool(report):
    def one_pass(count):
        store = world_of(count).settle().runtime.pools.store
        return lambda _: at_once(plan_pool(store, store.pools["p"], {}, (), {}, "2026-01-01T00:00:00Z"))

    report_growth(report, "pool pass", {count: one_pass(count) for count in SIZES})


def test_filter_calls_while_10_000_claims_are_reconciled(report, request):
    """In memory, so the wait during writes includes what an API server would do elsewhere."""
    # As `fastfit serve` does once it has started, and before the claims arrive.
    gc.collect()
    gc.freeze()
    request.addfinalizer(gc.unfreeze)
    world = world_of(10_000)
    world.put(*(node(f"n{number}", [24576] * 8) for number in range(200)))
    core = world.runtime.core
    pods = [core.ledger.read(convert(clusters.plain(each), Pod, "pod")) for each in clusters.arrivals(50)]

    async def filter_during(work):
        """A call's time includes the wait for its turn on the event loop."""
        task, seconds = asyncio.ensure_future(work), []
        while not task.done():
            began = time.perf_counter()
            await asyncio.sleep(0)
            core.scheduler.filter(pods[len(seconds) % len(pods)], make_offer(core.ledger))
            seconds.append(time.perf_counter() - began)
        await task
        return seconds

    async def passes():
        for _ in range(5):
            await world.settling()

    async def scrapes():
        for _ in range(5):
            async for _ in world.runtime.monitoring.scrape(True, 1):
                pass

    for name, work in (
        ("idle", lambda: asyncio.sleep(1)),
        ("while 10,000 new claims are served", world.settling),
        ("during passes over 10,000 claims", passes),
        ("during scrapes of 10,000 claims", scrapes),
    ):
        seconds = asyncio.run(filter_during(work()))
        report_timing(report, f"filter {name}", Timing.of(seconds))
        report(f"filter {name}: longest", max(seconds) * 1000, "ms")


def test_the_api_server_takes_the_fullest_status(api, report):
    world = world_of(12_000, room=2).settle()
    full = world.all(POOL)["p"]
    assert full["status"]["waitingCount"] > 0
    api.create(yaml.safe_load((ROOT / "manifests/crds/resourcepools.yaml").read_text()))
    made = api.create(full | {"metadata": {"name": "p"}})
    path = f"/apis/{POOL.api_version}/{POOL.plural}/p/status"
    stored = api.request("PUT", path, made | {"status": full["status"]})
    assert stored["status"] == full["status"]
    report("allocated claims that fit in a pool's status", stored["status"]["claimCount"], "claims")
    report("size of that pool", len(msgspec.json.encode(stored)) / 2**20, "MiB", at_most=1.5)
