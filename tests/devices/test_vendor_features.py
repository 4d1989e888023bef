"""Each protocol's cards under the features that are built on the ledger."""

import asyncio
import json
from functools import partial

import pytest
import yaml

from extender import Fastfit
from extender.cluster.kinds import RESOURCE_QUOTA
from extender.cluster.pacing import Pacer, run_now
from extender.model.quantity import UNIT
from extender.reports.usage.meter import Meter
from tests.apps import support as apps
from tests.cli.support import fastfit
from tests.e2e.builders import namespace, pod, quota
from tests.pools import support as pools
from tests.queue.gang_support import GangWorld, members
from tests.vendors import ROWS, card_mib, half_a_node, small_node, vendor_node

SHARED = ["DCU", "AMD", "MR-V100", "Ascend910B3", "MLU", "Metax-SGPU", "Mthreads", "Enflame", "XPU"]
ALL = [*SHARED, "Biren", "Vastai", "kunlun", "AWSNeuron"]
every = partial(pytest.mark.parametrize, "vendor")


def half(name, vendor, **more):
    return pod(name, limits=half_a_node(vendor), **more)


def running(vendor, *names, **settings):
    world = GangWorld(small_node("n", vendor), *(half(name, vendor) for name in names), **settings)
    assert len(world.schedule()) == len(names)
    return world


def get(world, path):
    async def fetch():
        async with world.client() as client:
            return (await client.get(path)).text

    return asyncio.run(fetch())


def memory_key(vendor):
    return f"limits.{ROWS[vendor].memory}"


@every(ALL)
def test_a_full_node_is_still_full_after_a_restart(vendor):
    world = running(vendor, "a", "b")
    before = world.ledger.tally("n")
    world.restart()
    assert world.ledger.tally("n") == before
    world.turn_away(half("c", vendor))
    world.drop("a")
    assert world.schedule() == {"c": "n"}


@every(ALL)
def test_an_app_keeps_its_cards_across_a_restart(vendor):
    world = apps.World(small_node("n", vendor))
    app = partial(apps.workload, "app", limits=half_a_node(vendor))
    assert not world.admit(app(3))["admitted"]
    assert world.admit(app(2), reserve=True)["admitted"]
    kept = sorted(sorted(hold.pod.card_ids) for hold in world.ledger.holds)
    world.restart()
    assert world.schedule(half("stranger", vendor)) is None
    names = world.run(app(2))
    assert sorted(sorted(world.ledger.pods_in("default")[name].card_ids) for name in names) == kept


@every(SHARED)
def test_a_requirement_names_its_kind_of_card(vendor):
    world = apps.World(small_node("n", vendor))

    def admitted(mib):
        return world.admit(requirement={"gpu": f"{mib}Mi", "gpuType": ROWS[vendor].count})["admitted"]

    assert (admitted(5000), admitted(card_mib(vendor) + 1024)) == (True, False)


@every(ALL)
def test_a_gang_starts_whole_or_not_at_all(vendor):
    world = running(vendor, "other")
    world.put(*members("g", 2, limits=half_a_node(vendor)))
    assert (world.schedule(), world.held()) == ({}, [])
    world.drop("other")
    world.round()
    assert len(world.schedule()) == 2


@every(ALL)
def test_preemption_evicts_one_pod_for_one(vendor):
    world = running(vendor, "a", "b", preemption={"enabled": True})
    world.turn_away(half("urgent", vendor, priority=10))
    assert len(world.preempt()) == 1


@every(SHARED)
def test_a_teams_claim_limits_its_vendors_memory_and_no_others(vendor):
    one = str(half_a_node(vendor)[ROWS[vendor].memory])
    claim = pools.claim("default/c", {memory_key(vendor): one})
    cards = vendor_node("n", vendor, nvidia=[16000])
    site = pools.World(
        cards, namespace("default", {"pool": "p"}), pools.pool({memory_key(vendor): one}), claim
    )
    site.settle()
    world = GangWorld(cards, *site.all(RESOURCE_QUOTA).values(), half("first", vendor), pod("nvidia", 16000))
    assert len(world.schedule()) == 2
    world.put(half("second", vendor))
    assert world.why("second") == "ResourceQuotaNotFit"


def test_a_pod_of_two_vendors_is_held_to_both_quotas():
    def why(dcu, nvidia):
        hard = {memory_key("DCU"): str(dcu), "limits.nvidia.com/gpumem": str(nvidia)}
        mixed = pod("p", 1000, limits=half_a_node("DCU"))
        return GangWorld(vendor_node("n", "DCU", nvidia=[16000]), quota("q", hard), mixed).why("p")

    assert [why(16384, 1000), why(16383, 1000), why(16384, 999)] == ["", *["ResourceQuotaNotFit"] * 2]


@every(ALL)
def test_its_cards_and_their_users_are_shown(vendor, tmp_path):
    world = apps.World(small_node("n", vendor), *running(vendor, "holder").pods().values())
    cards = json.loads(get(world, "/v1/nodes"))["nodes"][0]["cards"]
    [card] = [each for each in cards if each["pods"]]
    assert card["pods"] == ["default/holder"]
    if vendor in SHARED:
        assert card["memoryMiB"] == card_mib(vendor)
        assert card["usedMemoryMiB"] == half_a_node(vendor)[ROWS[vendor].memory] * ROWS[vendor].memory_factor
    assert "holder" in get(world, "/")
    series = f'fastfit_card_allocated_memory_bytes{{node="n",card="{card["id"]}",model="{card["model"]}"}}'
    assert f"{series} {card['usedMemoryMiB'] << 20}\n" in get(world, "/metrics")
    (tmp_path / "saved.json").write_text(get(world, "/v1/snapshot"))
    top = fastfit("top", "--snapshot", tmp_path / "saved.json").out
    assert "default/holder" in top and "fits none" not in top
    assert ("8 of 16 cores" in top, "MiB on one card" in top) == (vendor == "Mthreads", vendor in SHARED)


@every(ALL)
def test_a_pod_that_waits_is_told_who_is_in_its_way(vendor, tmp_path):
    objects = [small_node("n", vendor), *running(vendor, "a", "b").pods().values(), half("c", vendor)]
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump_all(objects))
    ran = fastfit("explain", "c", "--snapshot", tmp_path / "cluster.yaml")
    assert ran.code == 1 and "stop default/" in ran.out
    assert "nvidia" not in ran.out.lower() and "device plugin" not in ran.out
    assert fastfit("check", "--snapshot", tmp_path / "cluster.yaml").code == 0


@every(ALL)
def test_usage_counts_its_part_of_a_card(vendor):
    [(source, size)] = run_now(Meter(running(vendor, "a").ledger).read(Pacer())).items()
    assert (source.namespace, size / UNIT) == ("default", 0.5 if vendor in SHARED else 1)


@every(ALL)
def test_what_if_moves_pods_to_a_new_node_like_the_drained_one(vendor):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": True}
    pods = list(running(vendor, "a", "b").pods().values())
    for each in pods:
        each["metadata"]["ownerReferences"] = [owner]
    fit = Fastfit.load([small_node("n", vendor), *pods])
    assert len(fit.what_if(without=["n"]).unplaced) == 2
    answer = fit.what_if(without=["n"], add=1, like="n")
    assert (len(answer.moves), answer.unplaced) == (2, [])


@every(["AWSNeuron", "kunlun"])
def test_beside_pods_whose_cards_a_stock_plugin_picked_cards_are_only_counted(vendor):
    one = {ROWS[vendor].count: 1}
    old = pod("old", limits=one, nodeName="n")
    world = GangWorld(vendor_node("n", vendor, 4), old, *(pod(name, limits=one) for name in "abcd"))
    assert len(world.schedule()) == 3
    assert not any(each.cards for each in world.ledger.pods.values())
    world.restart()
    assert world.schedule() == {}
    world.drop("old")
    assert len(world.schedule()) == 1


@pytest.mark.parametrize(
    ("vendor", "key"), [("AWSNeuron", "AWS_NEURON_IDS"), ("kunlun", "BAIDU_COM_DEVICE_IDX")]
)
def test_the_cards_that_a_vendors_own_scheduler_gave_are_kept(vendor, key):
    one = {ROWS[vendor].count: 1}
    old = pod("old", limits=one, nodeName="n", annotations={key: "1"})
    world = GangWorld(vendor_node("n", vendor, 4), old, *(pod(name, limits=one) for name in "abcd"))
    bound = world.schedule()
    assert sorted(world.pods()[name]["metadata"]["annotations"][key] for name in bound) == ["0", "2", "3"]
