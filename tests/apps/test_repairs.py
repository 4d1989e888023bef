"""A reservation moves when its room fails, and says so when it cannot."""

import pytest

from extender.cluster.kinds import NODE
from tests.apps.support import World, apart, nodes_of, thing, workload
from tests.e2e.builders import card, node, placed_pod, pod, quota

CARD = 8000
LLM = workload("llm", 1, CARD)
ZONE = "topology.kubernetes.io/zone"


def foreign(name="theirs", mib=CARD, **more):
    return placed_pod(name, "a", "GPU-a-0", mib, schedulerName="default-scheduler", **more)


FAULTS = {
    "cordon": lambda world: world.add(node("a", [CARD], unschedulable=True)),
    "taint": lambda world: world.add(node("a", [CARD], taints=[{"key": "ill", "effect": "NoSchedule"}])),
    "ill card": lambda world: world.add(node("a", [card("GPU-a-0", CARD, health=False)])),
    "smaller card": lambda world: world.add(node("a", [CARD // 2])),
    "no cards": lambda world: world.add(node("a")),
    "node deleted": lambda world: world.cluster.drop(NODE, "", "a"),
    "overrun": lambda world: world.add(foreign(mib=100, namespace="other")),
}


def reserved_on_a(*others, app=LLM, first=None, **fields):
    world = World(first or node("a", [CARD]))
    assert nodes_of(world.admit(app, reserve=True, **fields)) == ["a"]
    world.add(*others)
    return world


def state(world):
    status = world.status()
    return status["state"], status["reason"]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("exact_quota", [False, True])
def test_a_slot_moves_before_a_later_pod_can_take_the_only_other_card(fault, exact_quota):
    world = reserved_on_a(node("b", [CARD]))
    if exact_quota:
        world.add(quota("gpu", {"limits.nvidia.com/gpumem": str(CARD)}))
    FAULTS[fault](world)
    assert world.schedule(pod("later", CARD, namespace="other")) is None
    assert state(world) == ("Starting", "PodsMissing")
    assert world.schedule(world.create(LLM)) == "b"
    assert world.slots() == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_slot_that_cannot_move_is_reported_and_has_the_first_room_that_comes(fault):
    world = reserved_on_a(stopWhenUnschedulable=True)
    FAULTS[fault](world)
    assert (world.slots(), state(world)) == ([], ("Unschedulable", "ReservationLost"))
    assert world.get("App", "chat")["status"]["reason"] == "ReservationLost"
    world.add(node("b", [CARD]))
    assert world.schedule(pod("later", CARD)) is None
    assert (world.slots(), state(world)) == (["b"], ("Starting", "PodsMissing"))


def test_a_slot_moves_to_the_next_card_of_its_node():
    world = reserved_on_a(first=node("a", [CARD]))
    world.add(node("a", [card("GPU-a-0", CARD, health=False), card("GPU-a-1", CARD)]))
    assert world.schedule(pod("later", CARD)) is None
    assert world.schedule(world.create(LLM)) == "a"


@pytest.mark.parametrize("stored", [False, True])
def test_a_move_survives_a_restart_and_a_fault_while_down_is_noticed(stored):
    world = reserved_on_a(node("b", [CARD]))
    FAULTS["cordon"](world)
    if stored:
        world.tend()
        world.add(node("a", [CARD]))
    world.restart()
    assert world.slots() == ["b"]
    assert world.get("App", "chat")["spec"]["reservation"]["groups"][0]["slots"][0]["node"] == "b"


def test_a_follower_moves_nothing_and_follows_the_stored_move():
    world = reserved_on_a(node("b", [CARD]), node("c", [CARD]))
    world.runtime.core.gate.granting_when.append(lambda: "not the leader")
    FAULTS["cordon"](world)
    assert world.slots() == ["a"]
    app = world.get("App", "chat")
    app["spec"]["reservation"]["groups"][0]["slots"] = [{"node": "c", "cards": [[["GPU-c-0", CARD, 0]]]}]
    world.add(app)
    assert world.slots() == ["c"]


def test_a_slot_that_fails_while_its_pod_is_on_the_way_does_not_keep_that_pod_from_its_quota():
    world = reserved_on_a(node("b", [CARD]), quota("gpu", {"limits.nvidia.com/gpumem": str(CARD)}))
    own = world.create(LLM)
    assert world.place(own) == "a"
    FAULTS["cordon"](world)
    assert world.schedule(own) == "b"
    assert world.slots() == []


def test_a_slot_follows_its_pod_when_kube_scheduler_rules_its_node_out():
    world = reserved_on_a(node("b", [CARD]), quota("gpu", {"limits.nvidia.com/gpumem": str(CARD)}))
    assert world.place(world.create(LLM), ["b"]) == "b"


@pytest.mark.parametrize(("other_card", "chosen"), [(CARD, "b"), (100, "a")])
def test_a_slot_leaves_a_node_whose_lock_is_stuck_if_another_fits(other_card, chosen):
    world = reserved_on_a(node("b", [other_card]))
    world.ledger.stuck.add("a")
    assert world.place(world.create(LLM)) == chosen


def test_a_slot_moves_only_where_its_volume_reaches():
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["east"]}]}
    world = World(
        node("a", [CARD], labels={ZONE: "east"}),
        node("b", [CARD], labels={ZONE: "west"}),
        thing("PersistentVolume", "disk", spec={"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}),
        thing("PersistentVolumeClaim", "data", spec={"volumeName": "disk"}),
    )
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    assert nodes_of(world.admit(workload("llm", 1, CARD, pod={"volumes": volumes}), reserve=True)) == ["a"]
    world.restart()
    FAULTS["node deleted"](world)
    assert world.slots() == []
    world.add(node("c", [CARD], labels={ZONE: "east"}))
    assert world.slots() == ["c"]


def test_a_slot_does_not_move_beside_a_replica_that_it_must_avoid():
    app = workload("llm", 2, 1000, pod=apart("llm"))
    world = World(node("a", [CARD]), node("b", [CARD]))
    world.admit(app, reserve=True)
    FAULTS["cordon"](world)
    assert (world.slots(), state(world)[1]) == (["b"], "ReservationLost")


def test_a_daemon_set_needs_no_slot_on_a_node_that_has_gone():
    world = World(node("a"), node("b"))
    world.admit(workload("agent", kind="DaemonSet", cpu="1"), reserve=True)
    FAULTS["node deleted"](world)
    assert (world.slots(), state(world)[0]) == (["b"], "Starting")


@pytest.mark.parametrize("own_rule", [False, True])
def test_a_slot_leaves_a_zone_where_another_scheduler_has_put_a_pod_that_repels_it(own_rule):
    app = workload("llm", 1, CARD, pod=apart("noisy", ZONE) if own_rule else {})
    world = reserved_on_a(
        node("a2", labels={ZONE: "east"}),
        node("b", [CARD], labels={ZONE: "west"}),
        app=app,
        first=node("a", [CARD], labels={ZONE: "east"}),
    )
    world.add(
        pod("noisy", labels={"app": "noisy"}, nodeName="a2", **({} if own_rule else apart("llm", ZONE)))
    )
    assert world.slots() == ["b"]


def test_a_pod_that_repels_a_slot_is_noticed_after_a_restart():
    world = reserved_on_a(node("b", [CARD]), pod("shy", nodeName="a", **apart("llm")))
    world.restart()
    assert world.slots() == ["b"]


def test_a_lowered_quota_is_reported():
    world = reserved_on_a(quota("cpu", {"requests.cpu": "2"}), app=workload("web", cpu="2"))
    for hard, reason in (("2", "PodsMissing"), ("1", "ReservationLost"), ("2", "PodsMissing")):
        world.add(quota("cpu", {"requests.cpu": hard}))
        world.tend()
        world.now += 2
        assert state(world)[1] == reason


def test_an_app_whose_reservation_ran_out_is_told():
    world = reserved_on_a(reserveSeconds=5)
    world.now += 5
    assert "its reservation ended before all of its pods were placed" in world.status()["message"]
