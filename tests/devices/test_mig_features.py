"""MIG cards under the features that are built on the ledger."""

import asyncio
import json

import pytest
import yaml

from extender.cluster.kinds import RESOURCE_QUOTA
from tests.apps.support import World, reasons, workload
from tests.cli.support import fastfit
from tests.e2e.builders import GPU, card, namespace, node, placed_pod, pod
from tests.mig import ALLOCATIONS, links, mig_card, running
from tests.pools import support as pools
from tests.queue.gang_support import GangWorld, members

A, B = mig_card("a"), mig_card("b")
NODE = node("n", [A], allocatable={GPU: "10"})
# Six slices are free, and no half of the card.
SPLIT = [running("low", "n", A, "1g.5gb", 0), running("high", "n", A, "1g.5gb", 6)]


def placements(pods):
    entries = [each for made in pods for each in json.loads(made["metadata"]["annotations"][ALLOCATIONS])]
    return sorted((each["gpuUUID"], each["placement"]["start"], each["profile"]) for each in entries)


def text_of(world, path):
    async def fetch():
        async with world.client() as client:
            return (await client.get(path)).text

    return asyncio.run(fetch())


@pytest.fixture
def command(tmp_path):
    def run(objects, *arguments):
        (tmp_path / "cluster.yaml").write_text(yaml.safe_dump_all(json.loads(json.dumps(objects))))
        ran = fastfit(*arguments, "--snapshot", tmp_path / "cluster.yaml")
        return ran.code, " ".join(ran.out.split())

    return run


@pytest.mark.parametrize("policy", ["fragmentation", "spread"])
def test_an_app_that_fills_a_card_keeps_its_placements_across_a_restart(policy):
    world = World(NODE, gpu={"cardPolicy": policy})
    parts = [workload("small", 2, 4000), workload("medium", 1, 9000), workload("large", 1, 19000)]
    assert world.admit(*parts, reserve=True)["admitted"]
    kept = sorted(hold.pod.cards for hold in world.ledger.holds)
    world.restart()
    assert (world.slots(), sorted(hold.pod.cards for hold in world.ledger.holds)) == (["n"] * 4, kept)
    assert world.schedule(pod("stranger", 1000)) is None
    names = [name for each in parts for name in world.run(each)]
    assert sorted(world.ledger.pods_in("default")[name].cards for name in names) == kept


def test_an_app_fits_where_only_one_large_instance_on_each_card_leaves_room_for_the_small():
    world = World(node("n", [A, B]))
    assert world.admit(workload("large", 2, 19000), workload("small", 8, 4000))["admitted"]


def test_an_app_is_refused_for_lack_of_a_placement():
    answer = World(NODE, *SPLIT).admit(workload("large", 1, 19000))
    assert reasons(answer) == ["SystemGPUPressure"]
    assert "at most 9.62Gi is free" in answer["message"]


def test_a_slot_moves_when_a_stranger_takes_its_slices():
    world, large = World(NODE), workload("large", 1, 19000)
    assert world.admit(large, reserve=True)["admitted"]
    world.add(running("stranger", "n", A, "1g.5gb", 5))
    assert world.slots() == ["n"]
    [name] = world.run(large)
    assert placements([world.get("Pod", name)]) == [("a", 0, "3g.20gb")]


def test_a_gang_starts_only_when_each_member_has_a_placement():
    world = GangWorld(node("n", [A, B]), *SPLIT, *members("g", 3, gpumem=19000))
    assert (world.schedule(), world.held()) == ({}, [])
    world.drop("low", "other")
    world.round()
    assert len(world.schedule()) == 3
    bound = [each for name, each in world.pods().items() if name.startswith("g-")]
    assert placements(bound) == [("a", 0, "3g.20gb"), ("b", 0, "3g.20gb"), ("b", 4, "3g.20gb")]


def test_preemption_evicts_only_what_lies_in_the_way():
    there = [running(f"at{start}", "n", A, "1g.5gb", start) for start in (0, 1, 3, 5)]
    world = GangWorld(NODE, *there, preemption={"enabled": True})
    world.turn_away(pod("urgent", 19000, priority=10))
    assert world.preempt() == ["at5"]


def test_explain_gives_the_largest_free_placement_and_what_would_help(command):
    code, out = command([NODE, *SPLIT, pod("large", 19000)], "explain", "large")
    assert code == 1
    assert "needs a MIG instance of 19000 MiB; the largest free placement has 9856 on n/a" in out
    assert "nvidia.com/gpumem to 9856" in out
    _, out = command([NODE, *SPLIT, pod("many", 9000, gpus=3)], "explain", "many")
    assert "needs 3 MIG instances; the free placements that fit are 2 on n" in out
    _, out = command([NODE, pod("huge", 40500)], "explain", "huge")
    assert "needs 40500 MiB on one card; the largest has 40192" in out


def test_instances_are_shown(command):
    assert "MIG: 1g.5gb 1g.5gb; room for 2g.10gb" in command([NODE, *SPLIT], "top")[1]
    world = World(NODE, *SPLIT)
    [card] = json.loads(text_of(world, "/v1/nodes"))["nodes"][0]["cards"]
    assert card["mig"] == {
        "instances": [{"profile": "1g.5gb", "start": start, "size": 1} for start in (0, 6)],
        "freeProfiles": ["1g.5gb", "2g.10gb"],
    }
    assert "room for 2g.10gb" in text_of(world, "/")
    labels = 'node="n",card="a",model="NVIDIA A100-SXM4-40GB"'
    assert f"fastfit_card_largest_free_instance_bytes{{{labels}}} {9856 << 20}\n" in text_of(
        world, "/metrics"
    )


def test_the_metrics_of_a_container_add_up_its_instances_on_one_card():
    world = World(NODE)
    world.run(workload("two", 1, 4000, gpus=2))
    lines = text_of(world, "/metrics").splitlines()
    [line] = [each for each in lines if each.startswith("hami_vgpu_memory_allocated_bytes{")]
    assert line.endswith(f" {2 * 4864 << 20}")


def test_check_passes_what_is_served_and_names_scores_that_it_cannot_read(command):
    static = node("static", allocatable={"nvidia.com/mig-3g.20gb": "2"})
    policy = "hami.io/gpu-scheduler-policy"
    pods = [
        pod("dynamic", 8000, gpus=2, annotations={"nvidia.com/vgpu-mode": "mig", policy: "binpack"}),
        pod("static", limits={"nvidia.com/mig-3g.20gb": 1}),
        pod("linked", 8000, annotations={policy: "topology-aware,mutex"}),
    ]
    code, out = command([node("n", [A, B], annotations=links("ab", [1240])), static, *SPLIT, *pods], "check")
    assert (code, out) == (0, "Checked nodes: 2, pods: 5. Cannot be served: 0.")
    code, out = command([node("n", [A], annotations={"hami.io/node-nvidia-score": "{"})], "check")
    assert (code, "LinksUnreadable" in out) == (0, True)


def test_a_teams_claim_is_charged_whole_instances():
    team = namespace("default", {"pool": "p"})
    claim = pools.claim("default/c", {pools.GPUMEM: "12000"})
    site = pools.World(NODE, team, pools.pool({pools.GPUMEM: "40000"}), claim)
    site.settle()
    world = World(NODE, *site.all(RESOURCE_QUOTA).values())
    assert world.schedule(pod("first", 5000)) == "n"
    assert world.schedule(pod("second", 1000)) is None


@pytest.mark.parametrize("cards", [[A, B], [card("a", 40960), card("b", 40960)]])
def test_an_app_and_a_gang_under_mutex_need_an_idle_card_for_each_pod(cards):
    notes = {"hami.io/gpu-scheduler-policy": "mutex"}

    def app(replicas):
        made = workload("alone", replicas, 1000)
        made["spec"]["template"]["metadata"]["annotations"] = notes
        return made

    world = World(node("n", cards))
    assert not world.admit(app(3))["admitted"]
    assert world.admit(app(2), reserve=True)["admitted"]
    world.restart()
    pods = [world.ledger.pods_in("default")[name] for name in world.run(app(2))]
    assert sorted(each.cards[0][0].card for each in pods) == ["a", "b"]
    for size, started in ((2, 2), (3, 0)):
        gang = GangWorld(node("n", cards), *members("g", size, notes=notes, gpumem=1000))
        assert len(gang.schedule()) == started


def test_a_mutex_pod_is_told_why_and_preempts_a_whole_cards_users(command):
    shared = node("n", [40960])
    there = [placed_pod(name, "n", "GPU-n-0", 1000) for name in ("x", "y")]
    urgent = pod("urgent", 1000, priority=10, annotations={"hami.io/gpu-scheduler-policy": "mutex"})
    code, out = command([shared, *there, urgent], "explain", "urgent")
    assert (code, "ExclusiveDeviceAllocateConflict" in out) == (1, True), out
    world = GangWorld(shared, *there, preemption={"enabled": True})
    world.turn_away(urgent)
    assert world.preempt() == ["x", "y"]


def test_the_pods_of_an_app_and_of_a_gang_get_connected_cards():
    notes = {"hami.io/gpu-scheduler-policy": "topology-aware"}
    # Cards 0 and 2 are bridged, and so are 1 and 3.
    scores = links("0123", [10, 1240, 10, 10, 1240, 10])
    bridged = node("n", [card(each, 16000) for each in "0123"], annotations=scores)
    pairs = workload("pairs", 2, gpus=2)
    pairs["spec"]["template"]["metadata"]["annotations"] = notes
    world = World(node("a", [16000] * 4), bridged)
    assert world.admit(pairs, reserve=True)["admitted"]
    world.run(pairs)
    gang = GangWorld(node("a", [16000] * 4), bridged, *members("g", 2, notes=notes, gpus=2))
    gang.schedule()
    for ledger in (world.ledger, gang.ledger):
        given = [sorted(share.card for share in each.cards[0]) for each in ledger.pods_in("default").values()]
        assert sorted(given) == [["0", "2"], ["1", "3"]]


@pytest.mark.parametrize("text", ["{", "[]"])
def test_check_names_a_pod_whose_instances_are_in_doubt(command, text):
    odd = running("odd", "n", A, "1g.5gb", 0)
    odd["metadata"]["annotations"][ALLOCATIONS] = text
    assert f"Pod other/odd: CardUnknown: {ALLOCATIONS}" in command([NODE, odd], "check")[1]
