import asyncio
import json
import re
from collections import Counter

import pytest

from extender.apps.messages import AdmitApp, Admitted
from extender.cluster.kinds import CLAIM, NAMESPACE, NODE, POD, POOL, RESOURCE_QUOTA
from extender.cluster.pacing import Pacer
from extender.ledger.question import Question
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError
from extender.placement.imagined import imagine
from extender.pools.objects import Claim
from tests.apps.support import workload
from tests.autoscaling.support import GrowingWorld, declared, quarters
from tests.cli.support import fastfit
from tests.e2e import builders
from tests.lending.support import CARD, CARDS, PINNED, Teams, claim, gang, nodes, pods, pool
from tests.page.test_routes import call, words
from tests.pools.support import CPU, GPUCORES, GPUMEM


def test_the_page_shows_a_tenant_only_its_own_balance():
    world = Teams(*nodes(2), pool(4), claim("a", 3), claim("b", 1))
    world.submit(*pods("b", 2))
    assert f"a {CARDS} 3 0 0 1 b {CARDS} 1 2 1 0" in words(call(world))
    assert f"Lent b {CARDS} 1 2 1 0" in words(call(world, tenant="b"))


def test_the_commands_read_a_snapshot(tmp_path):
    world = Teams(*nodes(1), pool(2), claim("a", 1), claim("b", 1))
    for stem in ("b", "bb", "a"):
        world.submit(*pods(stem))
    kinds = NODE, NAMESPACE, POOL, CLAIM, RESOURCE_QUOTA, POD
    items = [json.loads(each) for kind in kinds for each in world.cluster.objects(kind)]
    (path := tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": items}))
    assert re.search(rf"b +{CARDS} +1 +2 +1 +0", fastfit("claims", "--snapshot", path).out)
    explained = fastfit("explain", "a0", "-n", "a", "--snapshot", path).out
    assert "1 borrowed pod will be evicted" in explained and "b/bb0" in explained, explained
    assert "smallest change" not in explained


def stored(world, kind):
    return {each["metadata"].get("namespace"): each for each in map(json.loads, world.cluster.objects(kind))}


def test_idle_and_unclaimed_cards_are_lent_up_to_the_pool_s_size():
    world = Teams(*nodes(4), pool(6), claim("a", 4), claim("b", 1))
    assert len(world.submit(*pods("b", 8))) == 6
    assert world.why("b7") == {"NothingToBorrow"}
    assert (world.balance("a"), world.balance("b")) == ((4, 0, 0, 4), (1, 6, 5, 0))
    world.settle()
    assert stored(world, CLAIM)["a"]["status"]["sharing"]["lent"] == {CARDS: "4"}
    assert stored(world, POOL)[None]["status"]["sharing"]["borrowed"] == {CARDS: "5"}

    async def scrape():
        return b"".join([chunk for part in world.core.sliced_metrics async for chunk in part()]).decode()

    assert f'fastfit_pool_borrowed{{pool="p",target_namespace="b",resource="{CARDS}"}} 5.0' in asyncio.run(
        scrape()
    )


@pytest.mark.parametrize(
    ("hard", "asks"),
    [
        ({CARDS: 1}, {"gpumem": CARD // 4}),
        ({CARDS: 1}, {"gpumem": 100, "cores": 25}),
        ({"requests.fastfit.dev/cards": 1}, {"gpumem": CARD // 4}),
        ({GPUMEM: CARD}, {"gpumem": CARD // 4}),
        ({GPUCORES: 100}, {"gpumem": 100, "cores": 25}),
    ],
)
def test_four_quarters_are_one_card(hard, asks):
    world = Teams(*nodes(2), pool(hard))
    assert len(world.submit(*pods("a", 6, **asks))) == 4


@pytest.mark.parametrize(
    ("resource", "labels", "fitting"),
    [("amd.com/gpu", {}, 2), ("nvidia.com/gpu", {"nvidia.com/gpu.replicas": "4"}, 8)],
)
def test_counted_cards_and_their_replicas_are_lent(resource, labels, fitting):
    world = Teams(
        builders.node("n", allocatable={resource: "16"}, labels=labels), pool({f"requests.{resource}": 2})
    )
    assert len(world.submit(*pods("a", 10, limits={resource: 1}))) == fitting


def test_the_quota_loses_only_the_keys_that_are_lent_and_gets_them_back():
    world = Teams(*nodes(1), pool({CARDS: 2, CPU: 8}), claim("a", {CARDS: 1, CPU: 4}))
    assert stored(world, RESOURCE_QUOTA)["a"]["spec"]["hard"] == {CPU: "4"}
    asyncio.run(world.cluster.patch(POOL, "", "p", {"spec": {"sharing": {"enabled": False}}}))
    world.settle()
    quota = stored(world, RESOURCE_QUOTA)["a"]
    assert quota["spec"]["hard"] == {CPU: "4", CARDS: "1"}
    assert "fastfit.dev/sharing" not in quota["metadata"]["labels"]
    assert "sharing" not in stored(world, CLAIM)["a"]["status"]


def test_what_is_borrowed_can_still_be_claimed():
    world = Teams(*nodes(2), pool(4), claim("b", 1))
    world.submit(*pods("b", 4))
    world.settle()
    world.put(claim("a", 3))
    world.settle()
    assert stored(world, CLAIM)["a"]["status"]["allocated"] == {CARDS: "3"}


def test_limits_on_borrowing_and_lending():
    world = Teams(
        *nodes(4), pool(8), claim("a", 4, lendingLimit={CARDS: 1}), claim("b", 1, borrowingLimit={CARDS: 2})
    )
    assert len(world.submit(*pods("b", 4))) == 3
    assert world.why("b3") == {"BorrowingLimitReached"}
    assert len(world.submit(*pods("c", 4))) == 2
    assert len(world.submit(*pods("a", 3))) == 3


def test_a_pool_for_one_model_counts_no_other():
    cluster = *nodes(1, 4, "big", "NVIDIA A100-SXM4"), *nodes(1, 4, "small", "NVIDIA A10")
    world = Teams(*cluster, pool(1, cardModel="a10"))
    world.submit(*pods("a", 8))
    assert Counter(pod.node for pod in world.ledger.pods.values()) == {"big0": 4, "small0": 1, "": 3}


def test_a_claim_for_one_model_owns_no_other():
    cluster = *nodes(1, 2, "big", "NVIDIA A100"), *nodes(1, 2, "small", "NVIDIA A10")
    world = Teams(*cluster, pool(4), claim("a", 2, cardModel="A100"))
    world.submit(*pods("b", 2, nodeSelector={"kubernetes.io/hostname": "big0"}))
    world.submit(*pods("a", 1))
    assert world.balance("a") == (2, 1, 1, 1)
    world.submit(*pods("ap", 1, annotations=PINNED))
    assert world.reclaim() in (["b0"], ["b1"])


def test_work_that_may_not_be_evicted_never_borrows():
    world = Teams(*nodes(4), pool(8), claim("a", 2))
    assert len(world.submit(*pods("ap", 3, annotations=PINNED))) == 2
    assert world.why("ap2") == {"NeverBorrows"}
    assert world.explain("ap2").queue.reason == "NeverBorrows"
    assert world.submit(*pods("a", 1)) == ["a0"]


def test_one_member_that_may_not_be_evicted_keeps_its_gang_from_borrowing():
    world, made = Teams(*nodes(4), pool(8), claim("a", 2)), gang("a", 3)
    made[0]["metadata"]["annotations"] = made[0]["metadata"]["annotations"] | PINNED
    assert world.submit(*made) == []
    assert len(world.submit(*gang("ag", 3))) == 3


def test_a_reservation_never_borrows_and_keeps_its_place_when_its_team_does():
    world = Teams(*nodes(4), pool(8), claim("a", 2))

    def reserve(replicas, keep=True):
        manifest = workload("web", replicas, pod=pods("a")[0]["spec"])
        request = {"name": "web", "namespace": "a", "manifests": [manifest], "reserve": keep}
        return asyncio.run(world.runtime.apps.admit(convert(request, AdmitApp, "app")))

    assert "never borrows" in reserve(3).message
    unreserved = reserve(3, keep=False)
    assert isinstance(unreserved, Admitted) and "may be evicted" in str(unreserved.warnings)
    assert isinstance(reserve(2), Admitted)
    assert len(world.submit(*pods("a", 8))) == 6
    assert len(world.submit(*pods("aw", 2, labels={"app": "web"}))) == 2


def test_no_node_is_bought_for_what_the_pool_would_not_lend():
    team = builders.namespace("a", {"pool": "p"})
    world = GrowingWorld(team, pool(2), *quarters(12, namespace="a"), types=[declared("one", 1)])
    assert world.asked() == {"one": 2}
    assert Counter(world.outcomes().values())["ResourceQuotaNotFit"] == 4


def test_an_imagined_cluster_lends_no_more_than_the_real_one():
    world = Teams(*nodes(2), pool(2))
    world.submit(*pods("a", 3))
    ledger = asyncio.run(imagine(world.ledger, Pacer())).ledger
    assert Question(ledger, world.record("a2", "a")).assign("n1").name == "NothingToBorrow"


@pytest.mark.parametrize("settings", [{}, {"queue": {"patienceSeconds": 3600}}])
def test_the_surplus_goes_by_weight_whatever_the_order_of_the_pods(settings):
    world = Teams(*nodes(3), pool(6), claim("a", 0, weight=2), claim("b", 0), **settings)
    world.create(*pods("b", 6, priority=10))
    assert Counter(name[0] for name in world.submit(*pods("a", 6))) == {"a": 4, "b": 2}


def test_teams_take_turns_and_a_new_leader_knows_whose_turn_it_is():
    world = Teams(*nodes(1, 1), pool(1))
    (running,) = world.submit(*pods("a", 4))
    world.submit(*pods("b", 4))
    order = []
    for _ in range(4):
        world.reclaim(3600)
        world.settle()
        world.restart()
        (running,) = world.finish(running)
        order.append(running[0])
        world.reclaim()
        world.settle()
    assert order == ["b", "a", "b", "a"]


@pytest.mark.parametrize(
    "bypass",
    [
        {"schedulerName": "other"},
        {"schedulerName": "default-scheduler", "labels": {"fastfit.dev/webhook": "ignore"}},
        {"nodeName": "n0", "labels": {"fastfit.dev/webhook": "ignore"}},
    ],
)
def test_a_pod_that_bypasses_fastfit_cannot_borrow(bypass):
    world = Teams(*nodes(2), pool(4), claim("a", 1))
    first, second = pods("a", 2, **bypass)
    asyncio.run(world.runtime.webhook.review(first, "a"))
    for _ in range(2):
        with pytest.raises(InvalidInputError, match="beyond its claim"):
            asyncio.run(world.runtime.webhook.review(second, "a"))
        world.now += 60
        world.put(first)
    asyncio.run(world.runtime.webhook.review(pods("ab", gpus=2)[0], "a"))


def test_a_bypassing_pod_counts_once_though_its_name_comes_after_the_first_webhook():
    world = Teams(*nodes(2), pool(4), claim("a", 1))
    first, second = pods("a", 2, schedulerName="other")
    for _ in range(2):
        nameless = first | {"metadata": {"namespace": "a", "generateName": "a"}}
        asyncio.run(world.runtime.webhook.review(nameless, "a"))
    asyncio.run(world.runtime.webhook.check_claim(first, "a", dry_run=False))
    with pytest.raises(InvalidInputError, match="beyond its claim"):
        asyncio.run(world.runtime.webhook.check_claim(second, "a", dry_run=False))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"weight": 0}, "weight is 0"),
        ({"cardModel": "-"}, "names no model"),
        ({"lendingLimit": {CARDS: -1}}, "lendingLimit"),
    ],
)
def test_bad_terms_are_refused_and_stop_no_other_team(spec, message):
    world = Teams(*nodes(1), pool(2), claim("a", 1, **spec), claim("b", 1))
    with pytest.raises(InvalidInputError, match=message):
        asyncio.run(world.runtime.pools.check_claim(None, convert(claim("a", 1, **spec), Claim, "claim")))
    assert len(world.submit(*pods("b", 2))) == 2
