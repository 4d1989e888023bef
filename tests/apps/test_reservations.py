import asyncio
from itertools import permutations

import pytest

from extender.cluster.interface import ApiError
from extender.cluster.kinds import APP
from extender.runtime.runtime import Runtime
from tests.apps.support import INSTANCE, World, nodes_of, reasons, warned, workload
from tests.apps.test_trial import new_image
from tests.e2e.builders import node, placed_pod, pod, quota

BIG, SMALL, WEB = workload("big", 1, 8000), workload("small", 1, 4000), workload("web", cpu="1")


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_each_pod_reaches_its_slot_in_any_order_and_no_other_pod_does(order):
    world, app = World(node("a", [8000]), node("b", [4000])), (BIG, SMALL, WEB)
    answer = world.admit(*app, reserve=True)
    assert answer["guaranteed"]
    for index in order:
        assert world.schedule(pod("rival", 1000)) is None
        made = world.create(app[index])
        assert made["spec"]["schedulerName"] == "fastfit"
        assert world.schedule(made) == answer["placements"][index]["node"]
    assert world.slots() == []
    assert "reservation" not in world.get("App", "chat")["spec"]
    assert "schedulerName" not in world.create(WEB)["spec"]


def test_workloads_whose_selectors_overlap_keep_to_their_own_slots():
    main = workload("chat", 1, 4000, labels={"app": "chat"})
    worker = workload("chat-worker", 1, 2000, labels={"app": "chat", "role": "worker"})
    world = World(node("a", [4000]), node("b", [2000]))
    world.admit(main, worker, reserve=True)
    assert [world.schedule(world.create(each)) for each in (worker, main)] == ["b", "a"]


def test_it_is_all_or_none_and_a_refusal_keeps_the_earlier_reservation():
    world = World(node("a", [8000]))
    assert not world.admit(BIG, SMALL, reserve=True)["admitted"]
    assert (world.slots(), world.stored()) == ([], [])
    assert world.admit(SMALL, reserve=True)["admitted"]
    world.tend()
    before = world.stored()
    assert not world.admit(BIG, SMALL, reserve=True)["admitted"]
    assert (world.slots(), world.stored()) == (["a"], before)
    assert world.admit(BIG, reserve=True)["admitted"]
    assert world.slots() == ["a"]


def test_asking_again_changes_nothing_before_during_and_after_the_arrival():
    world, app = World(node("a", [4000]), node("b", [4000])), workload("llm", 2, 4000)
    first = world.admit(app, reserve=True, op="install")
    world.now += 100
    assert world.admit(app, reserve=True, op="install") == first
    for left in (["b"], []):
        world.schedule(world.create(app))
        assert nodes_of(world.admit(app, reserve=True, op="install")) == ["a", "b"]
        assert world.slots() == left


def test_a_reservation_expires_or_is_given_back():
    world = World(node("a", [8000]))
    world.admit(BIG, reserve=True, reserveSeconds=30)
    world.now += 29
    assert world.place(pod("rival", 1000)) is None
    world.now += 1
    assert world.slots() == []
    world.admit(BIG, reserve=True)
    assert world.call("DELETE", "/v1/apps/default/chat/reservation") == {"released": True}
    assert world.call("DELETE", "/v1/apps/default/chat/reservation") == {"released": False}
    world.admit(BIG, reserve=True)
    world.cluster.drop(APP, "default", "chat")
    assert world.place(pod("rival", 1000)) == "a"
    assert world.call("DELETE", "/v1/apps/default/chat/reservation")["code"] == 404


def test_a_restart_holds_the_slots_again_less_the_pods_that_arrived():
    world, app = World(*(node(name, [4000]) for name in "abc")), workload("llm", 3, 4000)
    world.admit(app, reserve=True)
    world.schedule(world.create(app, "llm-first"))
    world.restart()
    assert world.place(pod("rival", 1000)) is None
    assert world.slots() == ["b", "c"]
    world.delete("llm-first")
    world.restart()
    assert world.slots() == ["b", "c"]


def test_a_follower_holds_the_same_slots_and_writes_nothing():
    world, app = World(node("a", [4000]), node("b", [4000])), workload("llm", 2, 4000)
    follower = Runtime(world.cluster, world.runtime.core.settings, lambda: world.now)
    follower.core.gate.granting_when.append(lambda: "not the leader")
    world.admit(app, reserve=True)
    world.schedule(world.create(app))
    before = world.stored()
    asyncio.run(follower.apps.tend())
    assert [hold.pod.node for hold in follower.core.ledger.holds] == ["b"]
    assert world.stored() == before


def test_a_replica_that_may_not_grant_answers_but_does_not_reserve():
    world = World(node("a", [8000]))
    world.runtime.core.gate.granting_when.append(lambda: "not the leader")
    assert world.admit(BIG, reserve=True)["code"] == 503
    assert warned(world.admit(BIG), "not recorded")
    assert (world.slots(), world.stored()) == ([], [])


def test_a_failed_write_holds_nothing(monkeypatch):
    async def fail(*_):
        raise ApiError(500, "etcd is down")

    world = World(node("a", [8000]))
    monkeypatch.setattr(world.cluster, "create", fail)
    assert world.admit(BIG, reserve=True)["code"] == 503
    assert world.slots() == []


def test_a_pod_that_bypasses_its_slot_ends_it():
    world = World(node("a"), node("b"))
    world.admit(WEB, reserve=True)
    world.add(pod("web-1", cpu="1", labels={"app": "web"}, nodeName="b"))
    assert world.slots() == []


def test_another_scheduler_voids_the_guarantee():
    foreign = pod("theirs", cpu="1", schedulerName="default-scheduler", nodeName="cpu")
    answer = World(node("a", [8000]), node("cpu"), foreign).admit(BIG, reserve=True)
    assert not answer["guaranteed"]
    assert warned(answer, "another scheduler (default-scheduler)")
    fenced = node("a", [8000], taints=[{"key": "gpu", "effect": "NoSchedule"}])
    tolerant = workload("big", 1, 8000, pod={"tolerations": [{"key": "gpu", "operator": "Exists"}]})
    assert World(fenced, node("cpu"), foreign).admit(tolerant, reserve=True)["guaranteed"]
    assert not World(node("a", [8000])).admit(BIG)["guaranteed"]
    opted_out = workload("web", labels={"fastfit.dev/webhook": "ignore"})
    assert warned(World(node("a")).admit(opted_out, reserve=True), "opts out of the webhook")


def test_the_slot_of_a_requirement_waits_for_the_pod_that_needs_the_card():
    world, labels = World(node("a", [8192])), {INSTANCE: "chat"}
    world.admit(requirement={"cpu": 2, "gpu": "8Gi"}, reserve=True)
    assert world.schedule(pod("helper", cpu="1", labels=labels)) == "a"
    assert world.schedule(pod("rival", 1000)) is None
    assert world.schedule(pod("llm", 8192, labels=labels)) == "a"
    assert world.slots() == []


def test_a_rolling_upgrade_in_a_full_card_keeps_its_room_and_gets_through():
    world, old = World(node("a", [8000])), workload("llm", 2, 4000)
    pods = world.run(old)
    new = new_image(old, strategy={"rollingUpdate": {"maxUnavailable": 1}})
    answer = world.admit(new, reserve=True)
    assert (answer["admitted"], answer["guaranteed"]) == (True, False)
    for name in pods:
        made = world.create(new)
        assert world.place(made) is None
        world.delete(name)
        assert world.place(pod("rival", 1000)) is None
        assert world.schedule(made) == "a"
    assert world.slots() == []


def test_reserved_pods_count_against_the_quota():
    world = World(node("a"), quota("q", {"pods": "1"}))
    assert world.admit(WEB, reserve=True)["admitted"]
    assert reasons(world.admit(workload("other"), name="other")) == ["ResourceQuotaExceeded"]


def test_reservations_are_limited_in_number_and_lifetime():
    world = World(node("a"), apps={"maxReservationsPerNamespace": 1, "maxReservationSeconds": 60})
    assert world.admit(WEB, reserve=True, reserveSeconds=61)["code"] == 413
    assert world.admit(WEB, reserve=True)["admitted"]
    assert world.admit(workload("other"), name="other", reserve=True)["code"] == 413
    world.now += 60
    assert world.admit(workload("other"), name="other", reserve=True)["admitted"]


def test_room_that_goes_while_the_trial_yields_is_not_promised(monkeypatch):
    world, app = World(node("a", [8000]), node("b", [4000])), (BIG, SMALL)
    overlay_add = type(world.ledger.overlay()).add

    def add_and_lose_the_card(overlay, owner, placed):
        overlay_add(overlay, owner, placed)
        if placed.node == "b":
            world.add(placed_pod("rival", "a", "GPU-a-0", 1000))

    monkeypatch.setattr(type(world.ledger.overlay()), "add", add_and_lose_the_card)
    assert not world.admit(*app, reserve=True)["admitted"]
    assert world.slots() == []


def test_an_unreserved_yes_in_between_does_not_pass_old_slots_off_as_new_ones():
    world = World(node("a", [8000]))
    world.admit(SMALL, reserve=True)
    world.admit(BIG)
    assert [each["workload"] for each in world.admit(BIG, reserve=True)["placements"]] == ["Deployment/big"]


def test_nothing_is_held_for_pods_that_will_not_come():
    world, job = World(node("a")), workload("migrate", cpu="1", kind="Job")
    world.add(job)
    assert world.admit(job, reserve=True)["placements"] == []
    world.admit(name="bare", requirement={"cpu": 1}, reserve=True)
    world.schedule(pod("bare-0", cpu="1", labels={INSTANCE: "bare"}))
    assert nodes_of(world.admit(name="bare", requirement={"cpu": 1}, reserve=True)) == ["a"]
    assert world.slots() == []
