"""Which nodes the waiting work asks for."""

import pytest

from extender.model.decoding import convert
from extender.model.errors import InvalidInputError
from extender.queue.autoscaling.node_types import ZONE
from extender.settings import Settings
from extender.settings.autoscaling import INSTANCE_TYPE, KARPENTER_POOL
from tests.autoscaling.support import QUARTER, WAIT, GrowingWorld, declared, full, quarters, typed
from tests.e2e.builders import GPU, node, pod, quota
from tests.queue.gang_support import CARD, RACK, members
from tests.queue.line_support import VOLUMES

ONE = [declared("one", 1)]


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([1], {"1": 10}), ([4], {"4": 3}), ([2, 8], {"8": 1, "2": 1}), ([1, 4, 16], {"16": 1})],
)
def test_forty_quarters_bring_the_fewest_nodes(sizes, expected):
    assert (
        GrowingWorld(*quarters(40), types=[declared(str(each), each) for each in sizes]).asked() == expected
    )


def test_a_search_finds_what_largest_first_misses():
    pods = [pod(f"p{at}", CARD * tenths // 10) for at, tenths in enumerate([4, 4, 3, 3, 3, 3])]
    assert GrowingWorld(*pods, types=ONE).asked() == {"one": 2}


def test_present_room_is_used_first_and_present_nodes_give_the_type():
    world = GrowingWorld(*full("a", "two", 2), typed("b", "two", 2), *quarters(17))
    assert world.asked() == {"two": 2}
    assert list(world.outcomes().values()).count("Fits") == 8


def test_processors_and_daemons_count():
    daemon = pod("agent", cpu="40", nodeName="a")
    daemon["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "agent", "controller": True}]
    assert GrowingWorld(*full("a", "two", 2), daemon, *quarters(4, cpu="12")).asked() == {"two": 2}


def test_a_node_of_no_group_is_no_type():
    world = GrowingWorld(node("a", [QUARTER]), pod("p", CARD))
    assert (world.asked(), world.outcomes()) == ({}, {"p": "NoNodeType"})


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([pod("x", CARD + 1)], "NoNodeType"),
        ([pod("x", gpus=2)], "NoNodeType"),
        ([pod("x", limits={"amd.com/gpu": 1})], "NoNodeType"),
        ([pod("x", QUARTER, annotations={"nvidia.com/use-gputype": "H100"})], "NoNodeType"),
        ([pod("x", QUARTER, nodeSelector={"kubernetes.io/hostname": "gone"})], "NoNodeType"),
        ([pod("x", QUARTER), quota("q", {"limits.nvidia.com/gpumem": "1000"})], "ResourceQuotaNotFit"),
        ([*members("x", 3), quota("q", {"limits.nvidia.com/gpumem": str(2 * CARD)})], "ResourceQuotaNotFit"),
        (members("x", 2, size=3), "GangIncomplete"),
        (members("x", 51), "OverLimit"),
        ([pod("x", QUARTER, schedulingGates=[{"name": "kueue"}])], "CannotStart"),
        ([pod("x", QUARTER, volumes=VOLUMES)], "CannotStart"),
        ([pod("x", QUARTER, schedulerName="default-scheduler")], "CannotStart"),
    ],
)
def test_work_that_no_node_would_start_buys_nothing_and_stops_no_other(objects, reason):
    world = GrowingWorld(*objects, types=ONE)
    assert (world.asked(), world.outcomes()) == ({}, {"x": reason})
    world.put(pod("other", QUARTER, namespace="other"))
    assert world.asked() == {"one": 1}


def test_only_what_the_quota_allows_is_bought():
    world = GrowingWorld(*quarters(40), quota("q", {"limits.nvidia.com/gpumem": str(2 * CARD)}), types=ONE)
    assert world.asked() == {"one": 2}
    assert list(world.outcomes().values()).count("ResourceQuotaNotFit") == 32


def test_taints_and_selectors_choose_the_type():
    types = [declared("one", 1, labels={"disk": "ssd"}), declared("tainted", 8, taints=[{"key": "team"}])]
    assert GrowingWorld(*quarters(8), types=types).asked() == {"one": 2}
    tolerant = {"tolerations": [{"key": "team", "operator": "Exists"}]}
    assert GrowingWorld(*quarters(8, **tolerant), types=types).asked() == {"tainted": 1}
    assert GrowingWorld(*quarters(8, nodeSelector={"disk": "ssd"}, **tolerant), types=types).asked() == {
        "one": 2
    }


def test_counted_cards_are_not_shared():
    assert GrowingWorld(*quarters(8), types=[declared("stock", 4, slots=1)]).asked() == {"stock": 2}


def test_a_gang_counts_on_present_nodes_and_keeps_them():
    world = GrowingWorld(typed("a", "two", 2), *members("g", 6))
    assert (world.asked(), world.kept()) == ({"two": 2}, {"a": "Awaited"})


def test_two_gangs_share_a_node():
    types = [declared("two", 2), declared("four", 4)]
    assert GrowingWorld(*members("g", 2), *members("h", 2), types=types).asked() == {"four": 1}


def within(label):
    return {"fastfit.dev/required-topology": label}


def test_a_gang_in_one_zone_names_the_zone_and_other_work_does_not():
    nodes = [*full("a", "two", 2, labels={ZONE: "a"}), typed("b", "two", 2, labels={ZONE: "b"})]
    (request,) = GrowingWorld(*nodes, *members("g", 4, notes=within(ZONE))).view().requests
    assert (request.selector, request.nodes) == ({INSTANCE_TYPE: "two", ZONE: "b"}, 1)
    (request,) = GrowingWorld(*nodes, *members("g", 4)).view().requests
    assert request.selector == {INSTANCE_TYPE: "two"}


def test_a_gang_on_one_host_needs_a_type_that_holds_it():
    gang = members("g", 4, notes=within("kubernetes.io/hostname"))
    assert GrowingWorld(*gang, types=[declared("two", 2)]).outcomes() == {"g": "NoNodeType"}
    assert GrowingWorld(*gang, types=[declared("two", 2), declared("eight", 8)]).asked() == {"eight": 1}


def test_nothing_is_bought_for_a_rack_that_a_new_node_may_not_be_in():
    nodes = [*full("a", "two", 2, labels={RACK: "1"}), *full("b", "two", 2, labels={RACK: "2"})]
    assert GrowingWorld(*nodes, *members("g", 4, notes=within(RACK))).outcomes() == {"g": "NoNodeType"}


def test_a_volume_chooses_the_zone():
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "missing"}}
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "v"}}
    world = GrowingWorld(
        typed("a", "one", 1, labels={ZONE: "a"}),
        *full("b", "one", 1, labels={ZONE: "b"}),
        claim | {"spec": {"volumeName": "v"}},
        volume | {"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}},
        pod("p", QUARTER, volumes=VOLUMES),
    )
    assert [each.selector[ZONE] for each in world.view().requests] == ["b"]


def test_the_cap_serves_the_highest_priority_and_counts_arriving_nodes():
    world = GrowingWorld(*quarters(40), pod("urgent", CARD, priority=9), types=ONE, max_nodes=3)
    assert world.asked() == {"one": 3}
    outcomes = world.outcomes()
    assert (outcomes["urgent"], list(outcomes.values()).count("OverLimit")) == ("NewNode", 32)
    world.join(typed("a", "one", 0), typed("b", "one", 0))
    assert world.asked() == {"one": 1}


@pytest.mark.parametrize(
    "starting",
    [
        typed("new", "one", 0),
        typed("new", "one", 0, allocatable={GPU: "10"}),
        typed("new", "one", 1, allocatable={GPU: "0"}),
        typed("new", "one", 1, taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]),
    ],
)
@pytest.mark.parametrize("known_from", [{"types": ONE}, {}])
def test_a_new_node_is_waited_for_and_kept(starting, known_from):
    world = GrowingWorld(*([] if known_from else full("old", "one", 1)), *quarters(4), **known_from)
    assert world.asked() == {"one": 1}
    world.join(starting)
    world.rounds(WAIT - 1)
    assert (world.asked(), world.outcomes()["q0"], world.kept()["new"]) == ({}, "NodeArriving", "Awaited")
    world.join(typed("new", "one", 1))
    assert (world.asked(), world.kept()["new"]) == ({}, "Awaited")
    assert len(world.schedule(*(f"q{index}" for index in range(4)))) == 4
    assert (world.asked(), world.kept()["new"]) == ({}, "PodsDoNotFitElsewhere")


def test_many_nodes_that_list_only_their_slots_do_not_change_the_type():
    world = GrowingWorld(*full("old", "one", 1), *quarters(16))
    world.join(*(typed(name, "one", 0, allocatable={GPU: "10"}) for name in "abc"))
    assert (world.asked(), world.view().arriving) == ({"one": 1}, ["a", "b", "c"])


def test_nodes_that_never_register_are_let_go_and_replaced_up_to_the_cap():
    world = GrowingWorld(*quarters(4), types=ONE, max_nodes=2)
    for name, expected in (("a", {"one": 1}), ("b", {})):
        world.join(typed(name, "one", 0))
        assert world.asked() == {}
        world.rounds(WAIT)
        assert (world.asked(), world.kept()) == (expected, {})
    assert world.view().failed == ["a", "b"]


def test_a_type_that_does_not_come_gives_way_to_another():
    world = GrowingWorld(*quarters(8), types=[*ONE, declared("two", 2)])
    assert world.asked() == {"two": 1}
    world.rounds(WAIT)
    assert world.asked() == {"one": 2}
    world.put(pod("wide", gpus=2))
    assert {each.selector[INSTANCE_TYPE]: each.overdue for each in world.view().requests} == {
        "one": False,
        "two": True,
    }


def test_a_present_node_corrects_the_settings():
    world = GrowingWorld(
        *full("a", "one", 1), pod("p", 2 * CARD), types=[declared("one", 1, cardMemory=2 * CARD)]
    )
    assert world.outcomes() == {"p": "NoNodeType"}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"selector": {}}, "selector"),
        ({"selector": {"a b": "c"}}, "selector"),
        ({"selector": {KARPENTER_POOL: "gpu"}}, INSTANCE_TYPE),
        ({"memory": "lots"}, "memory"),
        ({"cpu": "0"}, "cpu"),
        ({"cards": 0}, "cards"),
    ],
)
def test_a_bad_type_is_refused_by_name(change, words):
    with pytest.raises(InvalidInputError, match=words):
        convert({"autoscaling": {"nodeTypes": [ONE[0] | change]}}, Settings, "settings")
