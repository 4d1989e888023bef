import asyncio
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.cluster.interface import ApiError
from extender.cluster.kinds import NODE, POD
from tests.e2e.builders import node, placed_pod, pod
from tests.queue.support import TURNED_AWAY, World

GROUP = {"scheduling.x-k8s.io/pod-group": "g"}


def on(name, mib, priority=0, at="n1", card=0, **options):
    """Its finalizer keeps it terminating once it is evicted."""
    made = placed_pod(name, at, f"GPU-{at}-{card}", mib, priority=priority, **options)
    made["metadata"]["finalizers"] = ["example.com/slow"]
    return made


def budget(allowed, name="budget"):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"app": "db"}}},
        "status": {"disruptionsAllowed": allowed},
    }


def world_of(*objects):
    return World(*objects, preemption={"enabled": True})


def evicted_for(preemptor, *objects, nodes=None):
    world = world_of(*objects)
    world.turn_away(preemptor, nodes=nodes)
    return world.preempt()


def test_it_is_off_by_default():
    world = World(node("n1", [16000]), on("a", 16000))
    world.turn_away(pod("urgent", 16000, priority=100))
    assert world.preempt() == []


def test_the_room_is_held_from_eviction_to_placement_and_a_retry_evicts_nothing_more():
    world = world_of(node("n1", [16000, 16000]), on("a", 16000), on("b", 16000, 5, card=1))
    world.turn_away(pod("urgent", 8000, priority=1000))
    assert world.preempt() == ["a"]
    assert world.events() == {
        "a": ("Preempted", "Preempted by pod default/urgent of priority 1000, for GPUs on node n1"),
        "urgent": ("Preempting", "Holding room on node n1; evicted pods of lower priority: a"),
    }
    world.now += 20
    world.keep()
    assert world.place("urgent") == []
    assert world.preempt() == []
    world.drop("a")
    world.turn_away(pod("a-again", 16000))
    assert world.retry() == ["urgent"]
    assert world.place("urgent") == ["n1"]


def test_events_do_not_name_pods_across_namespaces():
    victim, urgent = on("secret", 16000, namespace="other"), pod("urgent", 8000, priority=9)
    urgent["metadata"]["uid"] = "1234"
    world = world_of(node("n1", [16000]), victim)
    world.turn_away(urgent)
    assert world.preempt() == ["secret"]
    assert "urgent" not in world.events()["secret"][1]
    assert world.events()["urgent"][1].endswith(": 1 in other namespaces")


def test_victims_come_from_one_card_and_are_as_few_and_small_as_will_do():
    crowded = [on(f"small{n}", 2000) for n in range(8)]
    roomy = [on("large", 9000, card=1), on("enough", 5000, card=1), on("tiny", 2000, card=1)]
    assert evicted_for(pod("p", 5000, priority=9), node("n1", [16000] * 2), *crowded, *roomy) == ["enough"]


def test_two_unimportant_pods_go_before_one_important_one():
    nodes = node("n1", [16000]), node("n2", [16000])
    residents = on("important", 16000, 5), on("x", 8000, 1, "n2"), on("y", 8000, 1, "n2")
    assert evicted_for(pod("p", gpus=1, priority=9), *nodes, *residents) == ["x", "y"]


def test_a_pod_for_two_cards_clears_the_least_crowded():
    crowded = [on(f"c{card}-{n}", 1000, card=card) for card in (0, 2) for n in range(3)]
    residents = *crowded, on("x", 1000, card=1), on("y", 1000, card=3)
    assert evicted_for(pod("p", gpus=2, priority=9), node("n1", [16000] * 4), *residents) == ["x", "y"]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(1, 7), st.integers(0, 3)), max_size=7),
    st.integers(1, 16),
)
def test_it_evicts_just_when_that_helps_and_as_low_and_as_few_as_possible(drawn, wanted):
    residents, used = {}, [0, 0]
    for index, (card, size, priority) in enumerate(drawn):
        if used[card] + size <= 16:
            used[card] += size
            residents[f"r{index}"] = card, size, priority

    def enough(names):
        freed = [sum(residents[n][1] for n in names if residents[n][0] == card) for card in (0, 1)]
        return any(16 - used[card] + freed[card] >= wanted for card in (0, 1))

    def highest(names):
        return max(residents[name][2] for name in names)

    if enough(()):
        return
    objects = [on(name, size, priority, card=card) for name, (card, size, priority) in residents.items()]
    evicted = evicted_for(pod("p", wanted, priority=3), node("n1", [16, 16]), *objects)
    lower = [name for name in residents if residents[name][2] < 3]
    ways = [each for count in range(len(lower)) for each in combinations(lower, count + 1) if enough(each)]
    assert bool(evicted) == bool(ways)
    if ways:
        assert enough(evicted)
        assert highest(evicted) == min(map(highest, ways))
        assert not any(enough(set(evicted) - {spared}) for spared in evicted)


@pytest.mark.parametrize(
    ("preemptor", "victim"),
    [
        ({"preemptionPolicy": "Never"}, {}),
        ({"labels": GROUP}, {}),
        ({"cpu": "65"}, {}),
        ({"annotations": {"nvidia.com/use-gputype": "H100"}}, {}),
        ({}, {"priority": 9}),
        ({}, {"labels": GROUP}),
        ({}, {"annotations": {"kubernetes.io/config.mirror": "x"}}),
        (
            {
                "affinity": {
                    "podAffinity": {
                        "requiredDuringSchedulingIgnoredDuringExecution": [
                            {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "db"}}}
                        ]
                    }
                }
            },
            {"labels": {"app": "db"}},
        ),
    ],
)
def test_nothing_is_evicted(preemptor, victim):
    objects = node("n1", [16000]), on("a", 15000, **victim), on("too-small", 1000)
    assert evicted_for(pod("p", 8000, priority=9, **preemptor), *objects) == []


@pytest.mark.parametrize(
    ("budgets", "evicted"),
    [
        ([budget(2)], ["db0", "db1"]),
        ([budget(1)], ["web"]),
        ([budget(0)], ["web"]),
        ([budget(2), budget(2, "second")], ["web"]),
    ],
)
def test_a_budget_must_cover_all_victims_together(budgets, evicted):
    databases = [on(f"db{n}", 8000, labels={"app": "db"}) for n in range(2)]
    objects = node("n1", [16000] * 2), *databases, on("web", 16000, 5, card=1), *budgets
    assert evicted_for(pod("p", 12000, priority=9), *objects) == evicted


def test_what_a_budget_allows_is_combined_with_pods_outside_it():
    databases = [on(f"db{n}", 4000, labels={"app": "db"}) for n in range(3)]
    objects = node("n1", [16000]), *databases, on("web", 4000, 5), budget(1)
    evicted = evicted_for(pod("p", 8000, priority=9), *objects)
    assert [name[:2] for name in evicted] == ["db", "we"]


def test_only_nodes_that_kube_scheduler_offered_lose_pods():
    objects = node("n1", [16000]), node("n2", [16000]), on("cheap", 16000), on("dear", 16000, 5, "n2")
    assert evicted_for(pod("p", 8000, priority=9), *objects, nodes=["n2"]) == ["dear"]


def test_a_stale_offer_evicts_nothing_and_asks_for_a_new_one():
    world = world_of(node("n1", [16000]), on("a", 16000))
    world.turn_away(pod("p", 8000, priority=9))
    world.now += 60
    assert world.preempt() == []
    assert world.stamps()["p"]
    assert world.place("p") == []
    assert world.preempt() == ["a"]


def test_kube_schedulers_victims_for_cpu_are_joined_by_those_for_the_card():
    world = world_of(node("n1", [16000], cpu="4"), on("gpu", 16000), pod("cpu", cpu="4", nodeName="n1"))
    world.put(pod("p", 8000, cpu="2", priority=9) | {"status": TURNED_AWAY})
    assert world.core.scheduler.preempt(world.record("p"), {"n1": ["default/cpu"]}) == []
    assert world.preempt() == ["cpu", "gpu"]


def test_it_stands_back_when_kube_scheduler_preempts():
    world = world_of(node("n1", [16000]), on("a", 16000))
    world.turn_away(pod("p", 8000, priority=9))
    world.put(pod("p", 8000, priority=9) | {"status": TURNED_AWAY | {"nominatedNodeName": "n2"}})
    assert world.preempt() == []


def test_two_preemptors_share_one_victim_and_a_third_takes_no_promised_room():
    world = world_of(node("n1", [16000]), on("a", 16000))
    world.turn_away(*(pod(f"p{n}", 8000, priority=9 - n) for n in range(3)))
    assert world.preempt() == ["a"]
    assert sorted(hold.pod.name for hold in world.ledger.holds) == ["p0", "p1"]


def test_replicas_that_shun_each_other_do_not_clear_the_same_node():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    residents = on("a", 16000), on("b", 16000, 1, card=1), on("c", 16000, 5, "n2")
    world = world_of(node("n1", [16000] * 2), node("n2", [16000]), *residents)
    world.turn_away(
        *(pod(f"p{n}", 16000, priority=9 - n, labels={"app": "web"}, affinity=apart) for n in (0, 1))
    )
    assert world.preempt() == ["a"]
    world.drop("a")
    assert world.place("p0") == ["n1"]
    world.keep()
    assert world.preempt() == []
    assert world.stamps()["p1"]
    assert world.place("p1", ["n2"]) == []
    assert world.preempt() == ["c"]


def test_after_a_restart_the_room_is_held_again_and_nothing_more_is_evicted():
    world = world_of(node("n1", [16000, 16000]), on("a", 16000), on("b", 16000, 5, card=1))
    world.turn_away(pod("p", 8000, priority=9))
    assert world.preempt() == ["a"]
    for victim_gone in (False, True):
        if victim_gone:
            world.drop("a")
        world.restart()
        asyncio.run(world.runtime.waiting.preemptor.restore())
        world.turn_away(pod("a-again", 16000))
        assert [hold.pod.name for hold in world.ledger.holds] == ["p"]
        assert world.place("p") == ["n1"] * victim_gone
        assert world.preempt() == []


def test_a_pod_that_waited_before_a_restart_is_sent_for_a_new_offer():
    world = world_of(
        node("n1", [16000]), on("a", 16000), pod("p", 8000, priority=9) | {"status": TURNED_AWAY}
    )
    world.retry()
    assert world.preempt() == []
    assert world.stamps()["p"]


@pytest.mark.parametrize("evicted_by_fastfit", [False, True])
def test_a_preemptor_gives_up_on_a_pod_that_is_stuck_in_terminating(evicted_by_fastfit):
    world = world_of(node("n1", [16000]), node("n2", [16000]), on("a", 16000), on("b", 16000, 5, "n2"))
    if not evicted_by_fastfit:
        asyncio.run(world.cluster.delete(POD, "default", "a"))
    world.turn_away(pod("p", 8000, priority=9))
    assert world.preempt() == (["a"] if evicted_by_fastfit else [])
    world.now += 21
    world.keep()
    assert (len(world.ledger.holds), world.preempt()) == (0, [])
    assert world.stamps()["p"]
    assert (world.place("p"), world.preempt()) == ([], ["b"])
    assert [hold.pod.node for hold in world.ledger.holds] == ["n2"]


@pytest.mark.parametrize("event", ["preemptor deleted", "node deleted", "never comes"])
def test_the_hold_ends_when_it_is_of_no_use(event):
    world = world_of(node("n1", [16000]), on("a", 16000))
    world.turn_away(pod("p", 8000, priority=9))
    assert world.preempt() == ["a"]
    assert len(world.ledger.holds) == 1
    if event == "node deleted":
        world.cluster.drop(NODE, "", "n1")
    else:
        world.drop("p" if event == "preemptor deleted" else "a")
    world.keep()
    world.now += 61
    world.keep()
    assert len(world.ledger.holds) == 0


def test_a_refused_eviction_leads_to_another_victim(monkeypatch):
    world = world_of(node("n1", [16000, 16000]), on("a", 16000), on("b", 16000, 5, card=1))
    post = world.cluster.post

    async def guarded(kind, namespace, name, subresource, body):
        if name == "a":
            raise ApiError(403, "a policy forbids it")
        return await post(kind, namespace, name, subresource, body)

    monkeypatch.setattr(world.cluster, "post", guarded)
    world.turn_away(pod("p", 8000, priority=9))
    assert world.preempt() == ["b"]
    assert [hold.pod.cards[0][0].card for hold in world.ledger.holds] == ["GPU-n1-1"]


def test_a_follower_evicts_nothing():
    world = world_of(node("n1", [16000]), on("a", 16000))
    world.turn_away(pod("p", 8000, priority=9))
    world.core.gate.granting_when.append(lambda: "not the leader")
    assert world.preempt() == []
