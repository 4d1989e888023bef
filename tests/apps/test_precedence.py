"""A slot that has lost its room comes before everything that asks later, in order of priority."""

import pytest

from extender.cluster.pacing import run_now
from tests.apps.support import World, apart, nodes_of, reasons, thing, workload
from tests.apps.test_repairs import CARD, FAULTS, LLM, ZONE, reserved_on_a, state
from tests.e2e.builders import node, placed_pod, pod, quota
from tests.queue.gang_support import members

GPU_QUOTA = "limits.nvidia.com/gpumem"
HIGH = thing("PriorityClass", "high", "scheduling.k8s.io/v1", value=9)


def test_a_later_app_does_not_get_ahead():
    world = reserved_on_a(node("b", [CARD]))
    FAULTS["cordon"](world)
    assert reasons(world.admit(workload("other", 1, CARD), name="other", reserve=True))
    assert (world.slots(), state(world)[1]) == (["b"], "PodsMissing")


def test_a_gang_that_is_planned_in_the_background_does_not_get_ahead():
    world = reserved_on_a(node("b", [CARD, CARD]), *members("train", 2))
    FAULTS["cordon"](world)
    run_now(world.runtime.waiting.gangs.plan())
    assert (world.slots(), state(world)[1]) == (["b"], "PodsMissing")


@pytest.mark.parametrize("spread", [False, True])
def test_no_pod_gets_ahead_however_many_slots_must_move(spread):
    def nodes(prefix, **spec):
        if spread:
            return [node(f"{prefix}{index}", [CARD], **spec) for index in range(30)]
        return [node(prefix, [CARD] * 30, **spec)]

    world = World(*nodes("a"))
    assert world.admit(workload("llm", 30, CARD), reserve=True)["guaranteed"]
    world.add(*nodes("b"), node("small", [100]), *nodes("a", unschedulable=True))
    assert [world.schedule(each) for each in (pod("later", CARD), pod("tiny", 100))] == [None, None]
    assert (len(world.slots()), state(world)[1]) == (30, "PodsMissing")
    run_now(world.runtime.waiting.retries.retry())
    assert "fastfit.dev/retried-at" in world.get("Pod", "tiny")["metadata"]["annotations"]
    assert world.schedule(pod("tiny", 100)) == "small"


def test_slots_that_can_go_nowhere_hold_up_no_pod():
    world = World(*(node(f"n{index}", [CARD]) for index in range(30)))
    world.admit(workload("llm", 30, 100, pod=apart("llm")), reserve=True)
    world.add(*(node(f"n{index}", [CARD], unschedulable=True) for index in range(1, 30)))
    assert world.slots() == ["n0"]
    for name in "abc":
        assert world.schedule(pod(name, 100)) == "n0"
        world.delete(name)


@pytest.mark.parametrize("names", [("low", "high"), ("high", "low")])
def test_the_first_room_goes_to_the_slot_of_highest_priority(names):
    world = World(node("a", [CARD, CARD]), HIGH)
    for name in names:
        spec = {"priorityClassName": "high"} if name == "high" else {}
        world.admit(workload(name, 1, CARD, pod=spec), name=name, reserve=True)
    world.add(node("a", [CARD, CARD], unschedulable=True))
    assert world.slots() == []
    world.add(node("b", [CARD]))
    assert [world.status(name)["reason"] for name in ("low", "high")] == ["ReservationLost", "PodsMissing"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_slot_moves_though_its_pod_is_on_the_way_to_it(fault):
    world = reserved_on_a(node("b", [CARD]))
    own = world.create(LLM)
    assert world.place(own) == "a"
    FAULTS[fault](world)
    assert world.schedule(pod("later", CARD, namespace="other")) is None
    assert world.schedule(own) == "b"


@pytest.mark.parametrize("own_rule", [False, True])
def test_a_slot_returns_to_a_zone_when_the_pod_that_repelled_it_leaves_another_node(own_rule):
    east = {"labels": {ZONE: "east"}}
    app = workload("llm", 1, CARD, pod=apart("noisy", ZONE) if own_rule else {})
    world = reserved_on_a(node("a2", **east), app=app, first=node("a", [CARD], **east))
    rule = {} if own_rule else apart("llm", ZONE)
    world.add(pod("noisy", labels={"app": "noisy"}, nodeName="a2", **rule))
    assert world.slots() == []
    world.delete("noisy")
    assert world.slots() == ["a"]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("cause", ["lowered", "used up"])
def test_a_gpu_quota_that_no_longer_covers_two_apps_still_serves_the_first(cause, restart):
    world = World(node("a", [CARD, CARD]), quota("gpu", {GPU_QUOTA: str(2 * CARD)}), HIGH)
    first = workload("first", 1, gpus=1, pod={"priorityClassName": "high"})
    assert nodes_of(world.admit(LLM, reserve=True)) == nodes_of(world.admit(first, name="x", reserve=True))
    if cause == "lowered":
        world.add(quota("gpu", {GPU_QUOTA: str(CARD)}))
    else:
        world.add(node("b", [CARD]), placed_pod("theirs", "b", "GPU-b-0", CARD))
    if restart:
        world.restart()
    assert state(world) == ("Unschedulable", "ReservationLost")
    assert world.schedule(world.create(first)) == "a"
    world.add(quota("gpu", {GPU_QUOTA: str(3 * CARD)}))
    assert state(world) == ("Starting", "PodsMissing")
