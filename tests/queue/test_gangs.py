"""A gang's minimum starts together, or not at all."""

import asyncio
import random

import pytest

from extender.model.errors import InvalidInputError
from extender.model.membership import GANG, KUEUE_GROUP, KUEUE_SIZE, SIZE
from extender.queue.gangs.controller import STALL_SECONDS
from extender.queue.gangs.vacancies import VACANCY_SECONDS
from tests.e2e.builders import node, pod
from tests.queue.gang_support import CARD, RACK, ZONE, GangWorld, members, nodes


def of_job(made, job):
    made["metadata"]["labels"] = {"job-name": job}
    made["metadata"]["ownerReferences"] = [{"kind": "Job", "name": job, "uid": job, "controller": True}]
    return made


def test_nothing_passes_or_is_held_until_every_member_exists():
    gang = members("a", 3)
    world = GangWorld(*nodes(3), *gang[:2])
    assert (world.schedule(), world.why("a-0"), world.round(), world.held()) == ({}, "GangIncomplete", [], [])
    world.put(gang[2])
    assert (world.round(), world.held()) == (["a-0", "a-1"], ["n0", "n1", "n2"])
    assert sorted(world.schedule().values()) == ["n0", "n1", "n2"]
    assert (world.round(), world.held()) == ([], [])


@pytest.mark.parametrize("seed", range(10))
def test_interleaved_gangs_never_deadlock(seed):
    pods = members("a", 8) + members("b", 8)
    random.Random(seed).shuffle(pods)
    world = GangWorld(*nodes(11))
    for each in pods:
        world.put(each)
        world.schedule()
    world.round()
    world.schedule()
    (waiting,) = {each.name[0] for each in world.ledger.pending.values()}
    assert (len(world.ledger.pending), world.why(f"{waiting}-0"), world.held()) == (8, "GangDoesNotFit", [])
    for each in pods:
        if not each["metadata"]["name"].startswith(waiting):
            world.drop(each["metadata"]["name"])
    assert len(world.round()) == len(world.schedule()) == 8


def test_the_room_of_a_starting_gang_is_kept_from_strangers():
    world = GangWorld(*nodes(2), *members("a", 2), pod("stranger", 100))
    assert list(world.schedule("a-0", "stranger", "a-1")) == ["a-0", "a-1"]


def test_members_share_cards_and_a_launcher_needs_none():
    launcher = members("a", 1, size=5, first=4, cpu="1")
    world = GangWorld(*nodes(1), *members("a", 4, size=5, gpumem=CARD // 4), *launcher)
    assert len(world.schedule()) == 5


def test_the_pods_of_one_controller_are_a_gang():
    pods = [of_job(each, job) for job in "ab" for each in members(job, 2)]
    assert list(GangWorld(*nodes(3), *pods).schedule("a-0", "b-0", "b-1", "a-1")) == ["a-0", "a-1"]


def test_a_pod_group_of_kueue_is_a_gang_once_its_gates_are_lifted():
    def group(**spec):
        marks = {"labels": {KUEUE_GROUP: "g"}, "annotations": {KUEUE_SIZE: "2"}}
        return [pod("g-0", gpus=1, **marks), pod("g-1", gpus=1, **marks, **spec)]

    world = GangWorld(*nodes(2), *group(schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]))
    assert (world.why("g-0"), world.held()) == ("GangIncomplete", [])
    world.put(group()[1])
    assert len(world.schedule()) == 2


def test_pods_beyond_the_minimum_are_placed_one_by_one():
    world = GangWorld(*nodes(3), *members("a", 4, size=2))
    assert [world.place(f"a-{index}") != [] for index in range(4)] == [True, True, False, False]
    world.schedule("a-0", "a-1")
    assert world.round() == ["a-2", "a-3"]
    assert (list(world.schedule("a-2", "a-3")), world.why("a-3")) == (["a-2"], "CardInsufficientMemory")


def test_the_most_important_gang_and_then_the_oldest_gets_the_room():
    world = GangWorld()
    for name, priority in (("old", 0), ("young", 0), ("urgent", 5)):
        world.put(*members(name, 2, gpus=1, priority=priority))
        world.now += 1
    world.schedule()
    world.put(*nodes(4))
    assert world.round() == ["old-0", "old-1", "urgent-0", "urgent-1"]


def test_bind_refuses_a_member_whose_gang_has_no_room():
    world = GangWorld(*nodes(1), *members("a", 2))
    assert world.core.scheduler.commit(world.record("a-0"), "n0").name == "GangDoesNotFit"


def test_kube_scheduler_may_not_preempt_for_one_member():
    world = GangWorld(*nodes(1), pod("low", gpus=1), *members("a", 2, gpus=1, priority=9))
    world.schedule("low")
    assert world.core.scheduler.preempt(world.record("a-0"), {"n0": [world.record("low").uid]}) == []


def test_an_attempt_that_stalls_is_given_up_until_its_members_are_offered_again():
    world = GangWorld(*nodes(2), *members("a", 2))
    assert world.place("a-0")
    world.round(STALL_SECONDS)
    assert (world.held(), world.why("a-0")) == ([], "GangMemberRefused")
    assert (world.round(600), world.held()) == ([], [])
    assert len(world.schedule("a-1", "a-0")) == 2


def test_slots_follow_what_kube_scheduler_offers():
    world = GangWorld(*nodes(4), *members("a", 2))
    world.round()
    others = sorted({"n0", "n1", "n2", "n3"} - set(world.held()))
    assert sorted(world.schedule(nodes=others).values()) == others


def test_a_gang_is_planned_again_within_the_offer_when_its_rack_is_ruled_out():
    world = GangWorld(*nodes(2, prefix="a", rack="a"), *nodes(3, prefix="b", rack="b"))
    world.put(*members("g", 2, notes={"fastfit.dev/required-topology": RACK}))
    offer = ["b0", "b1", "b2"]
    assert world.schedule("g-0", nodes=offer) == {}
    assert {node[0] for node in world.schedule(nodes=offer).values()} == {"b"}


def test_a_new_leader_finishes_a_start_before_it_serves_strangers():
    world = GangWorld(*nodes(3), *members("a", 3), pod("stranger", 100))
    world.schedule("a-0")
    world.restart()
    assert list(world.schedule("stranger", "a-1", "a-2")) == ["a-1", "a-2"]


def test_a_replica_that_stops_leading_keeps_nothing():
    world = GangWorld(*nodes(2), *members("a", 2))
    world.round()
    world.core.gate.granting_when.append(lambda: "not the leader")
    assert (world.round(), world.held()) == ([], [])


@pytest.fixture
def running():
    world = GangWorld(*nodes(3), *[of_job(each, "a") for each in members("a", 3)])
    world.places = world.schedule()
    world.round()
    world.put(pod("stranger", 100))
    return world


def replacement(index):
    return of_job(members("a", 1, size=3, first=index)[0], "a")


@pytest.mark.parametrize("leave", [lambda w: w.drop("a-1"), lambda w: w.finish("a-1", "Failed")])
def test_a_replaced_member_gets_its_place_back_before_strangers(running, leave):
    leave(running)
    assert running.schedule("stranger") == {}
    running.round(VACANCY_SECONDS - 1)
    running.put(replacement(3))
    assert running.schedule("stranger", "a-3") == {"a-3": running.places["a-1"]}
    assert (running.round(), running.held()) == ([], [])


def test_a_drained_member_has_the_next_free_node(running):
    running.put(node(running.places["a-1"], [CARD], unschedulable=True))
    running.drop("a-1")
    running.round()
    running.put(node("new", [CARD]), replacement(3))
    assert running.schedule("stranger", "a-3") == {"a-3": "new"}


def test_a_place_is_kept_only_for_a_while_and_then_all_who_are_missing_join_together(running):
    running.drop("a-1")
    running.drop("a-2")
    running.round()
    running.round(VACANCY_SECONDS)
    assert list(running.schedule()) == ["stranger"]
    running.put(replacement(3), replacement(4))
    assert (running.schedule(), running.why("a-3"), running.held()) == ({}, "GangDoesNotFit", [])


def test_a_gang_with_no_pods_holds_nothing(running):
    for index in range(3):
        running.drop(f"a-{index}")
        running.round()
    assert (running.held(), running.controller.gangs.all) == ([], {})


def test_no_place_is_kept_for_a_member_that_succeeded(running):
    running.finish("a-1", "Succeeded")
    running.round()
    assert (running.held(), list(running.schedule())) == ([], ["stranger"])


def test_the_last_pods_of_a_job_count_those_that_succeeded(running):
    for index in range(3):
        running.finish(f"a-{index}", "Succeeded")
    running.restart()
    running.put(replacement(3))
    running.schedule("a-3")
    assert (running.round(), list(running.schedule("a-3"))) == (["a-3"], ["a-3"])


def test_pods_of_an_earlier_run_do_not_count():
    old = [each | {"status": {"phase": "Succeeded"}} for each in members("a", 2)]
    world = GangWorld(*nodes(2), *old, *members("a", 1, size=2, first=2))
    world.round()
    assert world.why("a-2") == "GangIncomplete"


def racks(**sizes):
    return [each for name, size in sizes.items() for each in nodes(size, prefix=name, rack=name)]


def racks_used(world):
    return sorted({name[0] for name in world.schedule().values()})


@pytest.mark.parametrize(
    "key",
    [
        "fastfit.dev/required-topology",
        "kueue.x-k8s.io/podset-required-topology",
        "kai.scheduler/topology-required-placement",
    ],
)
@pytest.mark.parametrize(("size", "chosen"), [(2, ["c"]), (3, ["a"]), (5, ["b"]), (7, [])])
def test_the_tightest_domain_that_fits_is_required(key, size, chosen):
    world = GangWorld(*racks(a=4, b=6, c=2), *nodes(9), *members("g", size, notes={key: RACK}))
    assert racks_used(world) == chosen


@pytest.mark.parametrize(
    ("size", "chosen"), [(4, "a"), (7, "bc"), (9, "ab"), (11, "abc"), (13, "abcn"), (14, "")]
)
def test_a_preferred_topology_takes_as_few_domains_as_it_can(size, chosen):
    gang = members("g", size, notes={"fastfit.dev/preferred-topology": RACK})
    assert racks_used(GangWorld(*racks(a=4, b=6, c=2), *nodes(1), *gang)) == list(chosen)


def test_one_zone_is_required_and_one_rack_preferred():
    east = nodes(2, prefix="a", rack="a", zone="east") + nodes(2, prefix="b", rack="b", zone="east")
    west = nodes(4, prefix="c", rack="c", zone="west") + nodes(1, prefix="d", rack="d", zone="west")
    notes = {"fastfit.dev/required-topology": ZONE, "fastfit.dev/preferred-topology": RACK}
    assert racks_used(GangWorld(*east, *west, *members("g", 4, notes=notes))) == ["c"]


def test_later_members_and_replacements_stay_in_the_required_domain():
    gang = members("g", 4, size=2, notes={"fastfit.dev/required-topology": RACK})
    world = GangWorld(*racks(a=3, b=6), *gang)
    assert (racks_used(world), len(world.ledger.pending)) == (["a"], 1)
    world.put(*[node(f"a{index}", [CARD], labels={RACK: "a"}, unschedulable=True) for index in range(3)])
    world.drop("g-0")
    world.drop("g-1")
    assert world.schedule() == {}


@pytest.mark.parametrize(
    ("key", "starts"),
    [("fastfit.dev/required-topology", False), ("kueue.x-k8s.io/podset-required-topology", True)],
)
def test_kueues_topology_binds_only_the_pods_that_name_it(key, starts):
    launcher = members("g", 1, size=3, first=2, cpu="1", nodeSelector={"kubernetes.io/hostname": "n0"})
    world = GangWorld(*racks(a=2), *nodes(1), *members("g", 2, size=3, notes={key: RACK}), *launcher)
    assert len(world.schedule()) == (3 if starts else 0)


def review(world, made):
    return asyncio.run(world.runtime.webhook.review(made, "default")).pod


def test_the_webhook_routes_a_member_without_gpus():
    world = GangWorld()
    for named, routed in (("default-scheduler", "fastfit"), ("volcano", "volcano")):
        (launcher,) = members("a", 1, size=3, cpu="1", schedulerName=named)
        assert review(world, launcher)["spec"]["schedulerName"] == routed


@pytest.mark.parametrize(
    "notes",
    [{SIZE: "eight"}, {SIZE: "0"}, {SIZE: "-1"}, {SIZE: "1e9"}, {"fastfit.dev/required-topology": "a b"}],
)
def test_a_gang_that_makes_no_sense_is_refused_and_spoils_no_other(notes):
    (odd,) = members("odd", 1, notes=notes)
    world = GangWorld(*nodes(2), odd, *members("a", 2))
    with pytest.raises(InvalidInputError, match=f"annotation {next(iter(notes))}"):
        review(world, odd)
    assert (world.why("odd-0"), list(world.schedule())) == ("InvalidGang", ["a-0", "a-1"])


def test_a_bare_pod_must_name_its_gang():
    with pytest.raises(InvalidInputError, match=GANG):
        review(GangWorld(), pod("alone", gpus=1, annotations={SIZE: "2"}))


def test_a_gang_is_planned_again_only_for_room_that_a_member_could_use(monkeypatch):
    taker, small = pod("taker", CARD // 2), pod("small", 100)
    world = GangWorld(*nodes(1), taker, small)
    world.schedule()
    world.put(*nodes(1, prefix="m"), *members("g", 2))
    assert world.schedule() == {}
    world.round()
    with monkeypatch.context() as patch:
        patch.setattr(world.controller.gangs, "try_start", lambda *_: pytest.fail("it was planned"))
        world.drop("small")
        world.round()
    world.drop("taker")
    assert world.round() == ["g-0", "g-1"]
