import asyncio
import json
from collections import Counter
from pathlib import Path

import pytest

from extender.cluster.kinds import CLAIM, NAMESPACE, POD, POOL, RESOURCE_QUOTA
from extender.cluster.pacing import run_now
from extender.cluster.snapshot import read_snapshot
from extender.ledger.question import make_offer
from extender.model.decoding import convert
from extender.model.objects import Pod
from extender.pools import survey
from extender.pools.uninstall import remove_finalizers
from tests.e2e.builders import allocation, namespace, node, pod
from tests.pools.support import CPU, GPUCORES, GPUMEM, MEMORY, RELEASE, Killed, World, claim, condition, pool

TEAMS = [namespace(name, {"pool": "p"}) for name in "abc"]
EXAMPLES = Path(__file__).parents[2] / "manifests/examples"


def test_a_settled_pool_causes_no_writes_even_after_a_restart():
    claims = (
        claim("a/x", {CPU: 3}),
        claim("b/y", {CPU: 3}),
        claim("z/z", {CPU: 1}),
        claim("a/s", {"pods": 1}, ""),
    )
    world = World(*TEAMS, pool({CPU: 4}), *claims).settle()
    assert world.held() == {"a/x": {CPU: "3"}}
    world.restart()
    assert world.settle().connection.writes == []


def busy_world():
    """Settled, and then changed in every way at once."""
    claims = [
        claim(f"{team}/{name}", {CPU: 2}, at=n) for n, (team, name) in enumerate(["ak", "ag", "br", "cs"])
    ]
    world = World(*TEAMS, pool({CPU: 9}), *claims, claim("a/grows", {CPU: 1}, at=8)).settle()
    world.delete(CLAIM, "a/g")
    world.patch(CLAIM, "b/r", {"metadata": {"annotations": RELEASE}})
    world.patch(CLAIM, "c/s", {"spec": {"claim": {CPU: 1}}})
    world.patch(CLAIM, "a/grows", {"spec": {"claim": {CPU: 2}}})
    world.patch(POOL, "p", {"spec": {"quota": {"scopes": ["NotTerminating"]}}})
    world.put(claim("c/new", {CPU: 4}, "", at=9), claim("b/late", {CPU: 9}, at=10))
    world.restart()
    return world


def watched(world):
    """Check after every write that nothing is lost, and that nothing is given twice."""

    def check():
        held, enforced = world.held(), Counter()
        for name, hard in world.quotas().items():
            enforced[name[0]] = max(enforced[name[0]], int(hard.get(CPU, 0)))
        assert held["a/k"] == {CPU: "2"}
        assert "a/grows" in held
        assert len(held) == world.status()["claimCount"]
        assert sum(int(each[CPU]) for each in held.values()) <= 9
        assert enforced.total() <= 9
        assert enforced.keys() == set("abc")
        assert enforced["a"] >= 3

    world.connection.after_write = check
    return world


def test_dying_between_any_two_writes_loses_no_allocation_and_duplicates_none():
    whole = watched(busy_world()).settle()
    assert whole.held().keys() == {"a/k", "a/grows", "c/s", "c/new"}
    assert len(whole.connection.writes) > 20
    for writes in range(1, len(whole.connection.writes) + 1):
        world = watched(busy_world())
        world.connection.dies_after = writes
        with pytest.raises(Killed):
            world.settle()
        world.restart()
        watched(world).settle()
        assert (world.held(), world.quotas()) == (whole.held(), whole.quotas()), writes


def test_a_failing_namespace_holds_up_no_other_and_is_named():
    world = World(*TEAMS, pool({CPU: 4}), claim("a/x", {CPU: 1}), claim("b/y", {CPU: 1}))
    world.connection.refused_in = {"a"}
    world.settle()
    assert world.quotas() == {"b/fastfit-pool-p": {CPU: "1"}, "c/fastfit-pool-p": {}}
    assert condition(world.all(POOL)["p"], "Ready")["message"] == "namespace a: not here"


def test_nothing_is_freed_until_its_quota_has_been_lowered():
    world = World(*TEAMS, pool({CPU: 4}), claim("a/x", {CPU: 4}, at=1), claim("b/y", {CPU: 4}, at=2)).settle()
    world.connection.refused_in = {"a"}
    world.delete(CLAIM, "a/x")
    assert world.settle().held() == {}
    world.restart()
    assert world.settle().held() == {"b/y": {CPU: "4"}}


def test_a_replica_that_may_not_grant_writes_nothing():
    world = World(*TEAMS, pool({CPU: 4}), claim("a/x", {CPU: 1}))
    world.runtime.core.gate.granting_when.append(lambda: "a follower")
    assert world.settle().connection.writes == []


@pytest.mark.parametrize(
    "broken",
    [
        {"selectors": [{"matchExpressions": [{"key": "pool", "operator": "In"}]}]},
        {"quota": {"hard": {CPU: "many"}}},
        {"quota": {"hard": {"cpus": 1}}},
    ],
)
def test_a_broken_pool_takes_nothing_away(broken):
    world = World(*TEAMS, pool({CPU: 4}), claim("a/x", {CPU: 1})).settle()
    before = world.held(), world.quotas()
    world.patch(POOL, "p", {"spec": broken})
    assert (world.settle().held(), world.quotas()) == before
    assert condition(world.all(POOL)["p"], "Ready")["status"] == "False"


def test_a_claim_that_no_pool_serves_is_told_why_where_kubectl_shows_it():
    world = World(*TEAMS, pool({CPU: 4}), claim("a/served", {CPU: 1})).settle()
    served = world.all(CLAIM)["a/served"]
    world.patch(POOL, "p", {"spec": {"quota": {"hard": {"cpus": 1}}}})
    world.put(claim("a/late", {CPU: 1}), claim("a/lost", {CPU: 1}, "nope"), claim("a/open", {CPU: 1}, ""))
    claims = world.settle().all(CLAIM)
    for name, words in ("late", "'cpus' is not a resource"), ("lost", "no pool nope"), ("open", "no pool"):
        shown = condition(claims[f"a/{name}"], "Exhausted")
        assert (shown["status"], words in shown["message"]) == ("Unknown", True)
    assert claims["a/served"] == served


def test_a_resource_that_the_pool_lacks_is_not_called_too_large():
    world = World(*TEAMS, pool({CPU: 4}), claim("a/x", {"cpu": 1})).settle()
    assert condition(world.all(CLAIM)["a/x"], "Ready")["message"].startswith("the pool has no cpu,")


def test_a_claim_without_a_pool_waits_in_one_that_could_ever_serve_it():
    large = pool({CPU: 8}, "q")
    large["spec"]["selectors"] = [{"matchLabels": {"pool": "p"}}]
    world = World(*TEAMS, pool({CPU: 2}), large, claim("a/first", {CPU: 8}, "q")).settle()
    world.put(claim("b/second", {CPU: 4}, ""))
    world.settle().delete(CLAIM, "a/first")
    assert world.settle().held("q") == {"b/second": {CPU: "4"}}


def test_a_broken_claim_keeps_what_it_has_and_stops_no_other():
    world = World(*TEAMS, pool({CPU: 4}), claim("a/x", {CPU: 1})).settle()
    world.patch(CLAIM, "a/x", {"spec": {"claim": {CPU: "-5"}}})
    world.put(claim("b/y", {CPU: 3}), claim("b/z", {CPU: 3}))
    assert world.settle().held() == {"a/x": {CPU: "1"}, "b/y": {CPU: "3"}}
    assert "'-5' is negative" in condition(world.all(CLAIM)["a/x"], "Ready")["message"]


def test_a_namespace_that_leaves_is_charged_for_the_pods_it_had_and_not_for_later_ones():
    def made(name, year):
        manifest = pod(name, cpu="3", namespace="a")
        manifest["metadata"]["creationTimestamp"] = f"{year}-01-01T00:00:00Z"
        return manifest

    claims = claim("a/x", {CPU: 4}, at=1), claim("b/y", {CPU: 4}, at=2)
    world = World(*TEAMS, pool({CPU: 4}), *claims, made("old", 2026)).settle()
    world.patch(NAMESPACE, "a", {"metadata": {"labels": None}})
    assert "a/fastfit-pool-p" not in world.settle().quotas()
    world.put(made("new", 2027))
    assert world.settle().status()["allocation"]["used"] == {CPU: "3"}
    world.delete(POD, "a/old")
    assert world.settle().held() == {"b/y": {CPU: "4"}}


def test_blanking_the_pool_of_a_claim_does_not_move_it():
    other = pool({CPU: 9}, "q")
    other["spec"]["selectors"] = [{"matchLabels": {}}]
    world = World(*TEAMS, pool({CPU: 4}), other, claim("a/x", {CPU: 4})).settle()
    world.patch(CLAIM, "a/x", {"spec": {"pool": None}})
    assert (world.settle().held(), world.held("q")) == ({"a/x": {CPU: "4"}}, {})
    assert world.all(CLAIM)["a/x"]["spec"]["pool"] == "p"


def test_claims_without_a_pool_are_spread_over_the_pools_with_room():
    other = pool({CPU: 4}, "q")
    other["spec"]["selectors"] = [{"matchLabels": {"pool": "p"}}]
    claims = [claim(f"a/c{n}", {CPU: 3}, "", at=n) for n in range(3)]
    world = World(*TEAMS, pool({CPU: 4}), other, *claims).settle()
    assert [each["spec"]["pool"] for each in world.all(CLAIM).values()] == ["q", "p", "p"]


@pytest.mark.parametrize(
    ("asks", "mib", "factor"),
    [({"limits": {"nvidia.com/gpumem-percentage": 50}}, 8192, 1), ({}, 16384, 1), ({}, 16384, 1024)],
)
def test_gpu_use_comes_from_the_ledger_at_its_real_size(asks, mib, factor):
    notes = allocation("n1", f"GPU-n1-0,NVIDIA,{mib},0:;")
    running = pod("model", gpus=1, namespace="a", nodeName="n1", annotations=notes, **asks)
    objects = node("n1", [16384]), pool({GPUMEM: 16384 // factor}), claim("a/x", {GPUMEM: 16384 // factor})
    world = World(*TEAMS, *objects, running, settings={"gpu": {"memoryFactor": factor}}).settle()
    assert condition(world.all(CLAIM)["a/x"], "Bound")["reason"] == "InUse"
    assert condition(world.all(POOL)["p"], "Overcommitted")["status"] == "False"
    world.delete(CLAIM, "a/x")
    assert world.settle().status()["retained"] == {"a": {"amounts": {GPUMEM: str(mib // factor)}}}


def test_the_scheduler_enforces_a_claim_and_its_hold_puts_the_claim_in_use():
    objects = node("n1", [16384]), pool({GPUMEM: 16384, GPUCORES: 100}), claim("a/x", {GPUMEM: 4000})
    world = World(*TEAMS, *objects).settle()
    core = world.runtime.core

    def place(mib):
        record = core.ledger.read(convert(pod("model", mib, namespace="a"), Pod, "pod"))
        return core.scheduler.place(record, make_offer(core.ledger)).best()

    assert (place(4001), place(4000)) == (None, "n1")
    assert run_now(world.runtime.pools.get("p")).claims[0].in_use


def test_a_pool_that_promises_more_than_the_cluster_has_says_so():
    the_pool = pool({GPUMEM: 20000, CPU: 62, "limits.cpu": 999, MEMORY: "1Gi"}, defaults={CPU: 1})
    world = World(*TEAMS, node("n1", [16384]), the_pool).settle()
    assert condition(world.all(POOL)["p"], "Overcommitted")["message"] == (
        f"promised: {GPUMEM}=20000, the cluster has: {GPUMEM}=16384; "
        "promised: requests.cpu=65, the cluster has: requests.cpu=64"
    )


def test_past_the_size_of_a_status_claims_wait_until_others_go(monkeypatch):
    monkeypatch.setattr(survey, "STATUS_BYTES", 1000)
    world = World(*TEAMS, pool({CPU: 99}), *(claim(f"a/c{n:02}", {CPU: 1}, at=n) for n in range(30))).settle()
    fit = len(world.held())
    assert 900 < len(json.dumps(world.status()["claims"], separators=(",", ":"))) <= 1000
    assert "split the pool" in condition(world.all(CLAIM)[f"a/c{fit:02}"], "Exhausted")["message"]
    world.delete(CLAIM, "a/c00")
    assert list(world.settle().held()) == [f"a/c{n:02}" for n in range(1, fit + 1)]


def test_a_grant_rewrites_only_the_front_of_a_long_queue():
    world = World(*TEAMS, pool({CPU: 1}), *(claim(f"a/c{n}", {CPU: 1}, at=n) for n in range(400))).settle()
    world.restart()
    world.delete(CLAIM, "a/c0")
    assert world.settle().connection.writes.count(("replace", CLAIM.name, "a")) == 101


def test_after_the_uninstall_hook_a_pool_can_go_without_the_controller():
    world = World(*TEAMS, pool({CPU: 4}), claim("a/x", {CPU: 1})).settle()
    assert world.all(POOL)["p"]["metadata"]["finalizers"] == ["fastfit.dev/pool"]
    assert asyncio.run(remove_finalizers(world.cluster)) == ["p"]
    world.settle().delete(POOL, "p")
    assert world.all(POOL) == {}


def test_the_examples_can_be_read_with_no_task_and_no_event_loop():
    world = World(*read_snapshot(EXAMPLES / "pool.yaml"), *read_snapshot(EXAMPLES / "pool-claims.yaml"))
    (report,) = run_now(world.runtime.pools.all())
    assert [(each.name, each.reason) for each in report.claims] == [
        ("serving", "NoExhaustions"),
        ("training", "PoolExhausted"),
    ]
    assert world.all(RESOURCE_QUOTA) == {}
    narrow = run_now(world.runtime.pools.get("research", lambda name: name == "vision"))
    assert ([each.name for each in narrow.claims], list(narrow.quotas)) == (["training"], ["vision"])
