"""Dynamic MIG: what is read, charged and written. The numbers in names are reports to HAMi."""

import json

import pytest

from extender import Fastfit
from tests.manifests import ALLOCATED, GPU, card, container, node, pod, quota, used
from tests.mig import A100, ALLOCATIONS, entry, mig_card, profile, running
from tests.queue.support import World

ONE = mig_card("a")
# The plugin advertises each card ten times, whatever its profiles.
NODE = node("n", [ONE], allocatable={GPU: "10"})
TWO_CARDS = node("n", [ONE, mig_card("b", index=1)])
HAMI = {"gpu": {"nodePolicy": "binpack", "cardPolicy": "spread"}}


def why(fit, *containers, **more):
    return fit.filter(pod("probe", *containers, **more)).failed.get("n", "").partition(":")[0]


def instances(fit):
    cards = fit.nodes()[0]["cards"]
    return [(c["id"], each["profile"], each["start"]) for c in cards for each in c["mig"]["instances"]]


def free(fit):
    return {each["id"]: each["mig"]["freeProfiles"] for each in fit.nodes()[0]["cards"]}


def test_bind_writes_what_the_plugin_reads():
    world = World(NODE, pod("p", {}, container(19000), container(4000, gpu=2), inits=[{}]), **HAMI)
    assert world.place("p") == ["n"]
    world.bind("p", "n")
    written = world.pods()["p"]["metadata"]["annotations"]
    assert written[ALLOCATED] == ";;a,NVIDIA,19968,43:;a,NVIDIA,4864,15:a,NVIDIA,4864,15:;"
    assert written["hami.io/vgpu-devices-to-allocate"] == written[ALLOCATED]
    assert json.loads(written[ALLOCATIONS]) == [
        entry("a", "3g.20gb", 4, 4, 2, 0),
        entry("a", "1g.5gb", 2, 1, 3, 0),
        entry("a", "1g.5gb", 3, 1, 3, 1),
    ]
    before = world.ledger.tally("n")
    world.restart()
    assert world.ledger.tally("n") == before


def test_a_card_takes_seven_small_instances_though_their_cores_come_to_105():
    fit = Fastfit.load([NODE])
    for number in range(7):
        fit.bind(pod(f"p{number}", container(1000)), "n")
    assert instances(fit) == [("a", "1g.5gb", start) for start in range(7)]
    assert (why(fit, container(1)), used(fit)) == ("CardMigTopologyInfeasible", {"a": 7 * 4864})


def test_spread_keeps_a_containers_instances_together_as_hami_does():
    fit = Fastfit.load([TWO_CARDS], settings=HAMI)
    assert fit.bind(pod("p", container(19000, gpu=3)), "n") == ["a", "a", "b"]
    assert Fastfit.load([TWO_CARDS], settings=HAMI).bind(
        pod("p", container(1, gpu=2), container(1)), "n"
    ) == ["a", "a", "b"]


def test_a_container_gets_two_instances_of_one_card_2403():
    assert Fastfit.load([NODE]).bind(pod("p", container(4000, gpu=2)), "n") == ["a", "a"]


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        ({"mib": 4864}, "1g.5gb"),
        ({"mib": 4865}, "2g.10gb"),
        ({"mib": 19968}, "3g.20gb"),
        ({"mib": 40192}, "7g.40gb"),
        ({"percent": 25}, "3g.20gb"),
        ({"mib": 1000, "cores": 50}, "1g.5gb"),
        ({"mib": 1000, "cores": 100}, "7g.40gb"),
        ({"gpu": 1}, "7g.40gb"),
    ],
)
def test_an_ask_gets_the_smallest_profile_that_holds_it_1074(asked, given):
    fit = Fastfit.load([NODE])
    fit.bind(pod("p", container(**asked)), "n")
    assert [name for _, name, _ in instances(fit)] == [given]


def test_what_no_profile_gives_is_refused_for_good():
    fit = Fastfit.load([TWO_CARDS])
    assert why(fit, container(40193)) == "CardTooSmall"
    assert why(fit, container(gpu=2)) == "CardInMigMode"
    assert why(fit, container(gpu=2), annotations={"nvidia.com/vgpu-mode": "mig"}) == ""
    assert why(fit, container(1), annotations={"nvidia.com/vgpu-mode": "hami-core"}) == "CardTypeMismatch"
    assert why(Fastfit.load([node("n", [mig_card("a", A100[:3])])]), container(gpu=1)) == "CardInMigMode"


def test_free_memory_is_no_free_placement():
    fit = Fastfit.load([NODE, running("low", "n", ONE, "1g.5gb", 0), running("high", "n", ONE, "1g.5gb", 6)])
    assert (why(fit, container(19000)), why(fit, container(9000, gpu=2))) == ("CardMigTopologyInfeasible", "")
    fit.delete("Pod", "low", "other")
    assert why(fit, container(19000)) == ""


def test_an_init_containers_instance_stays_until_the_pod_ends():
    world = World(NODE, pod("p", container(19000), inits=[container(19000)]))
    world.bind("p", "n")
    done = {
        "phase": "Running",
        "initContainerStatuses": [{"name": "i0", "state": {"terminated": {"exitCode": 0}}}],
    }
    fit = Fastfit.load([NODE, world.pods()["p"] | {"status": done}])
    assert free(fit) == {"a": []}
    fit.apply(world.pods()["p"] | {"status": {"phase": "Succeeded"}})
    assert why(fit, container(gpu=1)) == ""


def with_entries(entries, cards="a,NVIDIA,4864,15:;", **more):
    text = entries if isinstance(entries, str) else json.dumps(entries)
    return pod("odd", container(4000), on="n", cards=cards, annotations={ALLOCATIONS: text}, **more)


SOUND = entry("a", "1g.5gb", 6, 1)
ALL = [each["name"] for each in A100]


@pytest.mark.parametrize(
    ("odd", "on_a", "on_b"),
    [
        (with_entries([SOUND]), ALL[:3], ALL),
        (
            with_entries([SOUND | {"migUUID": "MIG-1", "gpuInstanceID": 0, "computeInstanceID": 0}]),
            ALL[:3],
            ALL,
        ),
        # HAMi's scheduler gives an init container the instance of a later one, and leaves out empty segments.
        (
            with_entries(
                [SOUND, SOUND | {"containerIndex": 5}], "a,NVIDIA,4864,15:;" * 2, inits=[container(1)]
            ),
            ALL[:3],
            ALL,
        ),
        (with_entries([entry("a", "4g.20gb", 0, 4)]), ALL[:3], ALL),
        (with_entries([SOUND, entry("b", "7g.40gb", 0, 8, 1)]), ALL[:3], []),
        (with_entries(""), [], ALL),
        (with_entries([]), [], ALL),
        (with_entries("", "a[1-2],NVIDIA,4864,0:;"), [], ALL),
        (with_entries([entry("a", "7g.40gb", 6, 1)]), [], ALL),
        (with_entries([entry("a", "1g.5gb", 200, 1)]), [], ALL),
        (with_entries([SOUND], None), [], []),
        # The plugin fails every pod on a node that has one of these.
        (with_entries("[{"), [], []),
        (with_entries([SOUND, SOUND]), [], []),
        (with_entries([SOUND | {"migUUID": "MIG-1"}]), [], []),
        (with_entries([SOUND | {"placement": {"start": -1, "size": 1}}]), [], []),
    ],
)
def test_slices_that_are_in_doubt_are_never_free(odd, on_a, on_b):
    fit = Fastfit.load([TWO_CARDS, odd])
    assert free(fit) == {"a": on_a, "b": on_b}
    assert (why(fit, container(1)) == "") == bool(on_a or on_b)


def test_a_stray_list_of_instances_costs_a_card_of_shares_nothing():
    assert used(Fastfit.load([node("n", [card("a"), card("b")]), with_entries("[{")])) == {"a": 4864, "b": 0}


def test_an_older_plugins_cards_say_what_they_need():
    failed = Fastfit.load([node("n", [card("a", mode="mig")])]).filter(pod("p", container(1))).failed
    assert failed["n"].startswith("CardInMigMode") and "2.10" in failed["n"]


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (profile("1g.5gb", 4864, 15, 2, [7]), "outside a card's 8 slices"),
        (A100[0] | {"memoryMB": 0}, "memoryMB"),
    ],
)
def test_a_profile_that_cannot_be_makes_the_node_unreadable(bad, said):
    failed = Fastfit.load([node("n", [mig_card("a", [bad])])]).filter(pod("p", container(1))).failed
    assert failed["n"].startswith("CardsUnreadable") and said in failed["n"]


def test_a_quota_counts_the_instance_and_not_the_ask():
    assert why(Fastfit.load([NODE, quota("q", gpumem=9000)]), container(5000)) == "ResourceQuotaNotFit"
    fit = Fastfit.load([TWO_CARDS, quota("q", gpumem=13 * 4864)])
    assert (why(fit, container(1, gpu=13)), why(fit, container(1, gpu=14))) == ("", "ResourceQuotaNotFit")


def test_a_hold_keeps_its_very_placement():
    fit = Fastfit.load([NODE, running("first", "n", ONE, "1g.5gb", 6)])
    held = pod("held", container(1))
    fit.place(held)
    [kept] = [each for each in instances(fit) if each[2] != 6]
    fit.delete("Pod", "first", "other")
    fit.bind(held, "n")
    assert instances(fit) == [kept]


def test_many_instances_are_judged_without_running_out_of_steps():
    fit = Fastfit.load(
        [node("n", [mig_card(f"g{n}", index=n, numa=n // 4) for n in range(8)], allocatable={GPU: "80"})]
    )
    numa = {"annotations": {"nvidia.com/numa-bind": "true"}}
    assert why(fit, container(1, gpu=56)) == why(fit, container(1, gpu=28), **numa) == ""
    assert why(fit, container(19000, gpu=8), container(9000, gpu=8), container(1, gpu=16)) == ""
    for refused in (
        why(fit, container(1, gpu=57)),
        why(fit, container(1, gpu=29), **numa),
        why(fit, *[container(9000)] * 25),
        why(fit, container(9000, gpu=24), container(1, gpu=9)),
    ):
        assert refused == "CardMigTopologyInfeasible"


def test_a_pod_may_have_an_instance_beside_another_vendors_card():
    fit = Fastfit.load([node("n", [ONE], allocatable={"amd.com/gpu": "1"})])
    mixed = [container(**{"amd.com/gpu": 1}), container(19000)]
    assert fit.bind(pod("p", *mixed), "n") == ["a"]
    assert [each["usedSlots"] for each in fit.nodes()[0]["cards"]] == [1, 1]
    assert why(fit, container(19000)) == ""


def test_the_default_policy_leaves_room_for_the_large_instances_that_the_cluster_has():
    a, b = mig_card("a"), mig_card("b", index=1)
    mix = [pod(f"waiting{n}", container(19000)) for n in range(8)]
    # Card a is the fuller, and HAMi's order would put the instance at slice 6, in its one free half.
    there = [running(f"p{n}", "n", a, "1g.5gb", n) for n in range(2)] + [running("q", "n", b, "1g.5gb", 6)]
    fit = Fastfit.load([node("n", [a, b]), *there, *mix])
    fit.bind(pod("small", container(1)), "n")
    assert why(fit, container(19000, gpu=2)) == ""
