"""The card policies `topology-aware` and `mutex`, and links as a tie-break."""

import itertools
import json
import random

import pytest

from extender import Fastfit
from tests.kernel.oracle import link_score
from tests.manifests import GPU, card, container, node, pod
from tests.mig import links, mig_card

POLICY = "hami.io/gpu-scheduler-policy"
AWARE, MUTEX = {POLICY: "topology-aware"}, {POLICY: "mutex"}
# Cards 1 and 3 have NVLink between them, and card 2 is the farthest from all.
BRIDGED = [40, 10, 40, 10, 1240, 10]


def linked(name, scores, count=4, make=card, **more):
    cards = [make(f"{name}-{n}", index=n, **{key: of(n) for key, of in more.items()}) for n in range(count)]
    return node(name, cards, annotations=links([each["id"] for each in cards], scores))


def tenant(on, mib=1000):
    return pod(f"on-{on}", container(mib), on=on.partition("-")[0], cards=f"{on},NVIDIA,{mib},0:;")


def test_the_choice_is_the_best_of_all_sets():
    rng = random.Random(5)
    for _ in range(150):
        count, bind = rng.randrange(4, 10), rng.random() < 0.3
        made = linked("n", [rng.choice([10, 30, 140, 240]) for _ in range(45)], count, numa=lambda n: n % 2)
        scores = json.loads(made["metadata"]["annotations"]["hami.io/node-nvidia-score"])
        full, shared = rng.sample(range(count), 2)
        free = [f"n-{n}" for n in range(count) if n != full]
        wanted = rng.randrange(1, 3 if bind else count - 1)
        fit = Fastfit.load([made, tenant(f"n-{full}", 16384), tenant(f"n-{shared}")])
        notes = AWARE | ({"nvidia.com/numa-bind": "true"} if bind else {})
        chosen = fit.bind(pod("p", container(1000, gpu=wanted), annotations=notes), "n")
        if wanted == 1:
            use = {one: sum(link_score(scores, [one, other]) for other in free) for one in free}
            assert use[chosen[0]] == min(use.values())
        else:
            sets = itertools.combinations(free, wanted)
            allowed = [each for each in sets if not bind or len({int(one[2:]) % 2 for one in each}) == 1]
            assert tuple(chosen) in allowed
            assert link_score(scores, chosen) == max(link_score(scores, each) for each in allowed)


def test_handing_on_an_init_containers_card_does_not_cost_the_best_set():
    """The init container cannot use card 2, which is where the next container goes."""
    fit = Fastfit.load([linked("n", BRIDGED), tenant("n-2")])
    apps, inits = [container(1000), container(1000, gpu=2)], [container(1000, cores=100)]
    assert fit.bind(pod("p", *apps, inits=inits, annotations=AWARE), "n")[-2:] == ["n-1", "n-3"]


def test_a_node_of_32_cards_gives_its_island():
    island = set(range(1, 32, 2))
    scores = [1800 if {one, other} <= island else 10 for one, other in itertools.combinations(range(32), 2)]
    chosen = Fastfit.load([linked("n", scores, 32)]).bind(pod("p", container(gpu=16), annotations=AWARE), "n")
    assert set(chosen) == {f"n-{n}" for n in island}


@pytest.mark.parametrize("node_policy", ["fragmentation", "binpack", "spread"])
def test_nodes_are_ranked_by_the_set_that_the_pod_would_get(node_policy):
    objects = [node("a", [16384] * 4), linked("b", [40] * 6), linked("c", BRIDGED), tenant("b-0")]
    fit = Fastfit.load(objects, settings={"gpu": {"nodePolicy": node_policy}})
    pair = pod("p", container(16000, gpu=2), annotations=AWARE)
    assert fit.place(pair) == "c"
    fit.delete("Pod", "p")
    fit.apply(tenant("c-1"))
    assert fit.place(pair) == "b"


def test_one_card_comes_from_the_node_where_it_breaks_least():
    fit = Fastfit.load([linked("a", [1240] * 6), linked("b", BRIDGED)])
    single = pod("p", container(gpu=1), annotations=AWARE)
    assert (fit.place(single), fit.bind(single, "b")) == ("b", ["b-2"])


def test_the_default_policy_breaks_only_ties_by_links():
    fit = Fastfit.load([linked("a", [40] * 6), linked("b", BRIDGED)])
    pair = pod("pair", container(gpu=2))
    assert (fit.place(pair), fit.bind(pair, "b")) == ("b", ["b-1", "b-3"])
    assert Fastfit.load([linked("n", BRIDGED)]).bind(pod("p", container(gpu=1)), "n") == ["n-2"]
    fit = Fastfit.load([linked("n", BRIDGED), tenant("n-1", 8192)])
    assert fit.bind(pod("p", container(8192)), "n") == ["n-1"]


def test_the_setting_can_name_the_policy_and_a_pod_overrides_it():
    fit = Fastfit.load(
        [linked("n", BRIDGED), tenant("n-0")], settings={"gpu": {"cardPolicy": "topology-aware"}}
    )
    assert fit.bind(pod("p", container(100)), "n") == ["n-2"]
    assert fit.bind(pod("q", container(100), annotations={POLICY: "binpack"}), "n") == ["n-0"]


@pytest.mark.parametrize(
    "text", ["{", '[{"uuid": "n-0", "score": {"n-1": -5}}]', '[{"uuid": "gone"}]', "null"]
)
def test_scores_that_cannot_be_used_cost_the_node_nothing(text):
    fit = Fastfit.load([node("n", [16384] * 2, annotations={"hami.io/node-nvidia-score": text})])
    assert fit.bind(pod("p", container(gpu=2), annotations=AWARE), "n") == ["n-0", "n-1"]


def test_instances_are_not_piled_onto_one_card_2750():
    five = pod("p", container(4000, gpu=5), annotations=AWARE)
    assert len(set(Fastfit.load([linked("n", [], 8, mig_card)]).bind(five, "n"))) == 5
    assert len(Fastfit.load([linked("n", [], 2, mig_card)]).bind(five, "n")) == 5
    pair = pod("p", container(4000, gpu=2), annotations=AWARE)
    assert Fastfit.load([linked("n", BRIDGED, 4, mig_card)]).bind(pair, "n") == ["n-1", "n-3"]


@pytest.mark.parametrize(("policy", "expected"), [("binpack", "n-1"), ("spread", "n-2")])
def test_numa_does_not_outrank_the_policy_unasked_1806(policy, expected):
    cards = linked("n", [], numa=lambda n: n % 3)
    fit = Fastfit.load([cards, tenant("n-0", 2000), tenant("n-1", 9000), tenant("n-3", 2000)])
    assert fit.bind(pod("p", container(100), annotations={POLICY: policy}), "n") == [expected]


@pytest.mark.parametrize("make", [card, mig_card])
def test_mutex_takes_only_idle_cards(make):
    fit = Fastfit.load([linked("n", [], 3, make)])
    first = fit.bind(pod("first", container(1000)), "n")
    two = fit.bind(pod("two", container(1000), container(1000), annotations={POLICY: "mutex,binpack"}), "n")
    assert len({*first, *two}) == 3
    failed = fit.filter(pod("late", container(1000), annotations=MUTEX)).failed
    assert failed["n"].startswith("ExclusiveDeviceAllocateConflict")
    assert fit.filter(pod("other", container(1000))).nodes == ["n"]


@pytest.mark.parametrize("make", [card, mig_card])
def test_a_neighbour_that_comes_after_the_hold_does_not_fail_the_bind(make):
    fit, alone = Fastfit.load([linked("n", [], 1, make)]), pod("alone", container(1000), annotations=MUTEX)
    assert fit.place(alone) == "n"
    fit.bind(pod("neighbour", container(1000)), "n")
    assert fit.bind(alone, "n") == ["n-0"]


def test_mutex_is_not_promised_where_the_plugin_picks_a_replica():
    sliced = node("sliced", labels={f"{GPU}.replicas": "4"}, allocatable={GPU: "4"})
    fit = Fastfit.load([sliced, node("whole", allocatable={GPU: "1"})])
    assert fit.filter(pod("p", container(gpu=1), annotations=MUTEX)).nodes == ["whole"]
