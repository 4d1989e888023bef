import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.cluster.kinds import CLAIM, POD
from extender.cluster.pacing import run_now
from tests.e2e import builders
from tests.lending.support import CARD, PINNED, Teams, budget, claim, gang, nodes, pods, pool
from tests.pools.support import condition


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


def test_an_owner_evicts_the_least_that_is_enough_and_its_room_is_held():
    world = Teams(*nodes(2, 4), pool(8), claim("a", 4), claim("b", 1))
    for made in (pods("b", 1), pods("bl", gpus=4), pods("bm", gpus=2), pods("bn", 1)):
        assert world.submit(*made)
    assert world.submit(*pods("a", 1), *pods("c", 1, priority=100)) == []
    assert world.reclaim() == ["bn0"]
    assert world.schedule() == [] and world.reclaim(5) == []
    assert world.finish_leaving() == ["a0"]
    assert "borrowed" in world.events()["bn0"][1]


def test_work_within_a_claim_is_never_evicted_and_a_borrower_evicts_nothing():
    world = Teams(*nodes(2), pool(4), claim("a", 2), claim("b", 2), preemption={"enabled": True})
    world.submit(*pods("b", 1, **on("n0")), *pods("bb", 1, **on("n1")))
    world.submit(*pods("a", 1, gpus=2), *pods("c", 1, gpus=2, priority=1000))
    assert world.reclaim() == [] and world.preempt() == []
    victims = {"n0": [world.record("b0", "b").uid]}
    assert world.core.scheduler.preempt(world.record("c0", "c"), victims) == []


def test_older_pods_go_where_newer_ones_would_leave_no_whole_node():
    world = Teams(*nodes(2), pool(4), claim("a", 2), claim("b", 2))
    for stem, node in (("bw", "n0"), ("bx", "n1"), ("by", "n0"), ("bz", "n1")):
        world.submit(*pods(stem, **on(node)))
    world.submit(*pods("a", gpus=2))
    assert world.reclaim() == ["bx0", "bz0"]


def test_shares_of_a_card_are_taken_back():
    world = Teams(*nodes(1), pool(2), claim("a", 1), claim("b", 1))
    world.submit(*pods("b", 8, gpumem=CARD // 4))
    world.submit(*pods("a", gpumem=CARD // 2))
    assert len(world.reclaim()) == 2
    assert world.finish_leaving() == ["a0"]


def test_the_minimum_run_time_counts_from_the_start_and_nobody_borrows_meanwhile():
    world = Teams(*nodes(1, 3), pool(3, minRuntimeSeconds=600), claim("a", 3))
    world.create(*pods("b", gpus=2))
    world.now += 5000
    world.schedule()
    world.submit(*pods("a", gpus=3))
    assert world.reclaim(597) == []
    assert world.submit(*pods("c")) == [] and world.why("c0") == {"BorrowingPaused"}
    assert world.explain("a0").sharing.reclaim.reason == "AwaitingMinRuntime"
    world.restart()
    assert world.reclaim(0) == [] and world.reclaim(1) == ["b0"]
    assert world.finish_leaving() == ["a0"]


@pytest.mark.parametrize(("cards", "at_once", "later"), [(1, ["b0"], []), (3, [], ["c0"])])
def test_an_owner_waits_for_a_young_pod_only_to_spare_a_larger_one(cards, at_once, later):
    world = Teams(*nodes(1, cards + 1), pool(cards + 1, minRuntimeSeconds=600), claim("a", 1))
    world.submit(*pods("b", gpus=cards))
    world.now += 5000
    world.submit(*pods("c"))
    world.submit(*pods("a"))
    assert (world.reclaim(), world.reclaim(600)) == (at_once, later)


def test_a_replica_that_leads_no_more_lifts_its_pause():
    world = Teams(*nodes(1, 3), pool(3, minRuntimeSeconds=600), claim("a", 3))
    world.submit(*pods("b", gpus=2))
    world.submit(*pods("a", gpus=3))
    world.reclaim()
    world.create(*pods("c"))
    assert world.ledger.loans.refusal([world.record("c0", "c")]).name == "BorrowingPaused"
    for forget in world.core.after_leading:
        forget()
    assert world.ledger.loans.refusal([world.record("c0", "c")]) is None


def test_a_gang_is_evicted_whole_and_reclaims_whole():
    world = Teams(*nodes(2), pool(4), claim("a", 3), claim("b", 1))
    world.submit(*pods("b"))
    world.submit(*gang("bg", 3))
    world.submit(*gang("a", 2))
    assert world.reclaim() == ["bg-0", "bg-1", "bg-2"]
    assert world.finish_leaving() == ["a-0", "a-1"]


def test_a_pod_that_opts_out_after_it_has_borrowed_is_spared():
    world = Teams(*nodes(1), pool(2), claim("a", 2))
    world.submit(*pods("b", 2))
    run_now(world.cluster.patch(POD, "b", "b1", {"metadata": {"annotations": PINNED}}))
    world.submit(*pods("a", 2))
    assert world.reclaim() == ["b0"]


def test_a_team_whose_budget_blocks_a_reclaim_borrows_no_more_and_the_owner_is_told():
    world = Teams(*nodes(1, 3), pool(3), claim("a", 2), budget("b", 0))
    world.submit(*pods("b", gpus=2))
    world.submit(*pods("a", gpus=2))
    assert world.reclaim() == []
    assert world.submit(*pods("bb")) == [] and world.why("bb0") == {"BorrowingBarred"}
    assert world.events()["a0"][0] == world.explain("a0").queue.reason == "ReclaimBlocked"
    world.settle()
    (owned,) = map(json.loads, world.cluster.objects(CLAIM))
    assert condition(owned, "ReclaimBlocked")["status"] == "True"
    world.put(budget("b", 1))
    assert world.reclaim(5) == ["b0"]
    assert world.finish_leaving() == ["a0", "bb0"]


def test_explain_previews_the_victims_that_the_caller_may_see():
    world = Teams(*nodes(1), pool(2), claim("a", 1), claim("b", 1))
    world.submit(*pods("b"))
    world.submit(*pods("bb"))
    world.submit(*pods("a"))
    seen, hidden = (world.explain("a0", sees=sees).sharing.reclaim for sees in (lambda _: True, "a".__eq__))
    assert (seen.victims, hidden.victims, hidden.victim_count) == (["b/bb0"], [], 1)
    assert world.leaving() == set() and world.reclaim() == ["bb0"]


@pytest.mark.parametrize("owner", [pods("a", gpus=2), gang("a", 2)])
def test_a_new_leader_holds_the_room_again_and_evicts_no_more(owner):
    world = Teams(*nodes(2), pool(4), claim("a", 2))
    world.submit(*pods("b", 2, gpus=2))
    world.submit(*owner)
    assert len(world.reclaim()) == 1
    world.restart()
    run_now(world.runtime.waiting.preemptor.restore())
    assert {hold.pod.namespace for hold in world.ledger.holds} == {"a"}
    assert world.submit(*pods("c")) == [] and world.reclaim() == []
    assert len(world.finish_leaving()) == len(owner)


def test_an_owner_takes_a_free_card_and_the_pool_then_returns_to_its_size():
    world = Teams(*nodes(4), pool(4), claim("a", 2))
    world.submit(*pods("b", 4))
    assert len(world.submit(*pods("a", 2))) == 2
    assert [len(world.reclaim()) for _ in range(3)] == [1, 1, 0]


def test_the_first_in_line_keeps_no_room_from_an_owner():
    world = Teams(*nodes(1), pool(2), claim("a", 1), claim("b", 1), queue={"patienceSeconds": 0})
    world.submit(*pods("b", annotations={"fastfit.dev/expected-runtime": "1h"}))
    world.submit(*pods("c", gpus=2))
    assert world.runtime.waiting.queue.kept is not None
    assert world.submit(*pods("a")) == ["a0"]


_JOBS = st.tuples(
    st.sampled_from("abc"),
    # Cards for each pod, pods, the priority, and a node that it is tied to.
    st.integers(1, 4),
    st.sampled_from((1, 1, 1, 2)),
    st.sampled_from((0, 0, 10)),
    st.sampled_from(("", "", "n0", "n1")),
)


@settings(max_examples=60, deadline=None)
@given(st.integers(0, 12), st.integers(0, 12), st.lists(_JOBS, min_size=6, max_size=12), st.booleans())
def test_teams_never_evict_each_other_in_a_loop(first, second, jobs, queued):
    """No job ends, and each that is evicted comes back. Every reclaim fills a claim by a card at least."""
    cluster = [builders.node(f"n{at}", allocatable={builders.GPU: "4"}) for at in range(3)]
    claims = {"a": first, "b": min(second, 12 - first), "c": 12 - first - min(second, 12 - first)}
    options = {"queue": {"patienceSeconds": 0}} if queued else {}
    world = Teams(*cluster, pool(12), *(claim(*each) for each in claims.items()), **options)
    made, cards, reclaims = {}, {}, 0
    for number, (team, size, count, priority, node) in enumerate(jobs):
        asks = {"gpus": size, "priority": priority} | (on(node) if node else {})
        job = gang(f"{team}{number}", count, **asks) if count > 1 else pods(f"{team}{number}-", **asks)
        made |= {each["metadata"]["name"]: each for each in job}
        cards |= {each["metadata"]["name"]: size for each in job}
        world.submit(*job)
    # An hour outlasts every rest between attempts, so only the rules end this.
    while evicted := world.reclaim(3601):
        reclaims += 1
        assert reclaims <= 12
        for team in {name[0] for name in evicted}:
            assert sum(cards[name] for name in [*world.running(), *evicted] if name[0] == team) > claims[team]
        for name in evicted:
            world.drop(name, name[0])
        world.submit(*(made[name] for name in evicted))
        assert not [hold for hold in world.ledger.holds if hold.kind == "reserved"]
