"""Which nodes an autoscaler is kept from removing."""

import pytest

from extender.cluster.pacing import run_now
from extender.model.autoscalers import KEEP_MARKS, OWN_MARKS
from tests.autoscaling.autoscaler import removable
from tests.autoscaling.support import QUARTER, GrowingWorld, full, typed
from tests.e2e.builders import GPU_MEMORY, node, placed_pod, pod
from tests.queue.gang_support import CARD, members

STUCK, HOST = "PodsDoNotFitElsewhere", "RoomForOtherNode"


def holding(name, mib, node_options=None, **more):
    return [
        typed(name, "one", 1, **node_options or {}),
        placed_pod(f"on-{name}", name, f"GPU-{name}-0", mib, **more),
    ]


def test_full_cards_are_kept_though_slots_are_free_and_idle_nodes_are_not():
    world = GrowingWorld(*full("a", "one", 1), *full("b", "one", 1), typed("idle", "one", 1))
    assert world.kept() == {"a": STUCK, "b": STUCK}
    world.drop("on-a-0")
    assert world.kept() == {"b": STUCK}
    assert world.notes("a") == {}


@pytest.mark.parametrize(("enabled", "expected"), [(False, ["a", "b", "idle"]), (True, ["idle"])])
def test_the_autoscaler_takes_a_full_node_unless_it_is_marked(enabled, expected):
    whole = [placed_pod(f"on-{name}", name, f"GPU-{name}-0", CARD) for name in "ab"]
    for each in whole:
        del each["spec"]["containers"][0]["resources"]["limits"][GPU_MEMORY]
    world = GrowingWorld(*(typed(name, "one", 1) for name in ("a", "b", "idle")), *whole, enabled=enabled)
    world.rounds()
    assert removable([*world.pods().values()], [*world.nodes().values()]) == expected


def test_of_two_nodes_that_count_on_each_other_one_stays_and_always_the_same():
    world = GrowingWorld(*holding("a", QUARTER), *holding("b", QUARTER))
    assert world.kept() == {"b": HOST}
    world.put(placed_pod("more", "a", "GPU-a-0", QUARTER))
    assert world.kept() == {"b": HOST}


def test_two_nodes_do_not_count_on_the_same_room():
    world = GrowingWorld(*holding("a", CARD // 2), *holding("b", CARD // 2), *holding("c", CARD // 2))
    assert sorted(world.kept().values()) == [STUCK, HOST]


def test_the_pods_of_a_leaving_node_have_room_first():
    leaving = {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}
    world = GrowingWorld(*holding("z", CARD, leaving), typed("idle", "one", 1))
    assert world.kept() == {"idle": HOST}


def test_the_rules_and_the_other_pods_of_a_node_count():
    picky = holding("a", QUARTER, {"labels": {"disk": "ssd"}}, nodeSelector={"disk": "ssd"})
    assert GrowingWorld(*picky, node("fixed", [CARD])).kept() == {"a": STUCK}
    plain = [*holding("a", QUARTER), node("fixed", [CARD], cpu="8")]
    assert GrowingWorld(*plain).kept() == {"fixed": HOST}
    assert GrowingWorld(*plain, pod("web", cpu="9", nodeName="a")).kept() == {"a": STUCK}


def test_a_node_that_has_just_got_a_pod_stays_until_it_is_examined():
    world = GrowingWorld(typed("a", "one", 1))
    assert world.kept() == {}
    world.put(placed_pod("p", "a", "GPU-a-0", CARD))
    run_now(world.runtime.autoscaling.mark())
    assert OWN_MARKS in world.notes("a")


def test_a_reserved_node_is_kept_until_the_reservation_ends():
    world = GrowingWorld(typed("a", "one", 1), typed("b", "one", 1), *members("g", 2))
    assert world.why("g-0") == ""
    assert world.kept() == {"a": "Reserved", "b": "Reserved"}
    world.drop("g-0")
    world.drop("g-1")
    world.round()
    assert world.kept() == {}


@pytest.mark.parametrize("value", ["true", "false"])
@pytest.mark.parametrize("key", KEEP_MARKS)
def test_the_mark_of_an_administrator_is_never_changed(key, value):
    world = GrowingWorld(*full("a", "one", 1, annotations={key: value}))
    world.rounds()
    (other,) = set(KEEP_MARKS) - {key}
    assert world.notes("a") == {key: value, other: "true", OWN_MARKS: other}
    world.drop("on-a-0")
    world.restart()
    world.rounds()
    assert world.notes("a") == {key: value}


def test_a_mark_that_was_overwritten_is_no_longer_ours():
    world = GrowingWorld(*full("a", "one", 1))
    for value in ("false", "true"):
        world.rounds()
        world.put(typed("a", "one", 1, annotations=world.notes("a") | {KEEP_MARKS[0]: value}))
    world.drop("on-a-0")
    world.rounds()
    assert world.notes("a") == {KEEP_MARKS[0]: "true"}
