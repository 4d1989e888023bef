import asyncio

from prometheus_client.parser import text_string_to_metric_families

from extender.cluster import pacing
from extender.cluster.kinds import CLAIM, POOL
from extender.pools import metrics
from tests.e2e.builders import namespace
from tests.pools.support import CPU, World, claim, pool

TEAMS = [namespace(name, {"pool": "p"}) for name in "ab"]


def scrape(world, leading=True):
    async def read():
        return b"".join([chunk async for chunk in world.runtime.monitoring.scrape(leading, 1)])

    return {
        (sample.name.removeprefix("fastfit_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(asyncio.run(read()).decode())
        for sample in family.samples
        if sample.name.startswith(("fastfit_pool_", "fastfit_claim_"))
    }


def test_metrics_go_with_their_objects():
    world = World(*TEAMS, pool({CPU: 4}), claim("a/x", {CPU: 3}), claim("b/y", {CPU: 2})).settle()
    found = scrape(world)
    names = "limit", "usage", "available", "usage_percentage", "exhaustion", "exhaustion_percentage"
    assert [found[f"pool_{name}", "p", CPU] for name in names] == [4, 3, 1, 75, 2, 100]
    assert found["pool_namespace_usage", "p", "a", CPU] == 3
    assert found["claim_condition", "y", "b", "Exhausted"] == 1
    for kind, name in (CLAIM, "a/x"), (CLAIM, "b/y"), (POOL, "p"):
        world.delete(kind, name)
    assert not scrape(world.settle())


def test_only_the_leader_has_them_so_that_sums_count_each_once():
    world = World(*TEAMS, pool({CPU: 4}), claim("a/x", {CPU: 3})).settle()
    assert scrape(world)
    assert not scrape(world, leading=False)


def test_a_resource_of_any_name_stays_one_label():
    odd = 'a"} 1\n\\b'
    assert scrape(World(claim("a/x", {odd: 1})))["claim_resource", "x", "a", odd] == 1


def test_a_scrape_lets_the_event_loop_turn_between_claims(monkeypatch):
    ticks, turns, seen_at = iter(range(10**9)), [0], []
    world = World(*(claim(f"a/c{number}", {CPU: 1}) for number in range(50)))
    # Each look at the clock finds part of a slice gone.
    monkeypatch.setattr(pacing, "time", type("Clock", (), {"perf_counter": lambda: next(ticks) * 0.0004}))
    of_claim = metrics._of_claim
    monkeypatch.setattr(metrics, "_of_claim", lambda each: seen_at.append(turns[0]) or of_claim(each))

    async def count_turns():
        while True:
            turns[0] += 1
            await asyncio.sleep(0)

    async def read():
        counter = asyncio.create_task(count_turns())
        async for _ in world.runtime.monitoring.scrape(True, 1):
            pass
        counter.cancel()

    asyncio.run(read())
    assert len(seen_at) == 50
    assert len(set(seen_at)) >= 20
