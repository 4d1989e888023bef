"""Where the queue, gangs, late members and preemption meet."""

import asyncio

import pytest

from extender.cluster.pacing import Pacer, run_now
from extender.model.timing import EXPECTED_RUNTIME
from extender.model.wording import timestamp
from extender.queue.gangs import controller, gangs
from tests.e2e.builders import GPU
from tests.queue.gang_support import GangWorld, grouped, members, nodes, pod_group
from tests.queue.line_support import PATIENCE, LineWorld, job
from tests.queue.test_gang_preemption import GANGS_TOO, ON, Site, filled, running, urgent
from tests.queue.test_line import owned


class Cluster(LineWorld, Site):
    def __init__(self, *objects, preemption=None, **settings):
        super().__init__(*objects, preemption=preemption or {}, **settings)


def remedies(world, name):
    standing = world.explain(name).queue
    found = [each for each in ("preemption is off", "evictGangs") if each in standing.message]
    assert standing.preemption_would_help == bool(found)
    return found


@pytest.mark.parametrize(
    ("waiting", "expected"),
    [
        (urgent(2), ["preemption is off"]),
        (urgent(3), []),
        ([urgent(2)[0], urgent(2, priority=0)[1]], []),
        ([urgent(2)[0], urgent(2, preemptionPolicy="Never")[1]], []),
    ],
)
def test_preemption_is_advised_only_for_a_gang_that_it_would_start(waiting, expected):
    assert remedies(Cluster(*nodes(2), *filled(2), *waiting), "g-0") == expected


@pytest.mark.parametrize("waiting", [urgent(2), [job("g-0", priority=100)]])
@pytest.mark.parametrize(
    ("preemption", "expected"),
    [
        ({}, ["preemption is off", "evictGangs"]),
        ({"evictGangs": True}, ["preemption is off"]),
        (ON, ["evictGangs"]),
        (GANGS_TOO, []),
    ],
)
def test_it_names_the_setting_that_keeps_a_gang_in_the_way(waiting, preemption, expected):
    world = Cluster(*nodes(2), *running("secret", 2, ["n0", "n1"]), *waiting, preemption=preemption)
    assert remedies(world, "g-0") == expected
    assert "secret" not in world.explain("g-0").queue.message
    assert world.held() == []


def test_evicting_gangs_is_not_advised_where_single_victims_do():
    objects = *nodes(3), *running("low", 1, ["n2"], -5), *filled(2), *urgent(2)
    assert remedies(Cluster(*objects, preemption=ON), "g-0") == []
    assert remedies(Cluster(*objects), "g-0") == ["preemption is off"]


def test_room_is_kept_for_a_gang_that_must_both_wait_and_evict():
    world = Cluster(*nodes(3), preemption=ON)
    world.submit(owned(job("service"), "ReplicaSet", "web"), job("equal", 1, "1h", priority=100))
    world.submit(*urgent(3))
    world.wait(PATIENCE)
    assert world.standings()["g"].reason == "RoomKept"
    assert world.submit(job("rival", 1, "9h", priority=100)) == []
    assert world.submit(job("evictable", 1, "9h")) == ["evictable"]
    world.drop("rival")
    assert world.end("equal") == []
    assert world.evictions() == ["evictable", "service"]
    world.keep()
    assert sorted(world.schedule()) == ["g-0", "g-1", "g-2"]


def test_a_pod_that_passed_a_gang_and_overran_is_evicted_for_it():
    world = Cluster(*nodes(2), preemption=ON)
    world.submit(job("running", 1, "1h"))
    world.submit(*members("g", 2))
    world.wait(PATIENCE)
    assert world.submit(job("liar", 1, "30m")) == ["liar"]
    world.wait(900)
    assert (world.end("running"), world.evictions()) == ([], [])
    world.wait(1000)
    assert (world.schedule(), world.evictions()) == ({}, ["liar"])
    world.keep()
    assert sorted(world.schedule()) == ["g-0", "g-1"]


def spark(name, cards, runtime):
    group = pod_group(name, 1, minResources={GPU: str(cards), "cpu": "2"})
    return group, *grouped(group, 1, "driver", notes={EXPECTED_RUNTIME: runtime}, cpu="1")


@pytest.mark.parametrize(("runtime", "started"), [("9h", []), ("1m", ["s-driver0"])])
def test_cards_for_late_members_are_not_taken_from_the_first_in_line(runtime, started):
    world = Cluster(*nodes(1, 2))
    world.submit(job("running", 1, "1h"))
    world.submit(job("large", 2))
    world.wait(PATIENCE)
    group, driver = spark("s", 1, runtime)
    world.put(group)
    assert world.submit(driver) == started


def test_room_is_kept_for_a_gang_whose_cards_are_all_for_late_members():
    world = Cluster(*nodes(1, 2))
    world.submit(job("running", 1, "1h"))
    group, driver = spark("s", 2, "9h")
    world.put(group)
    assert world.submit(driver) == []
    world.wait(PATIENCE)
    assert world.submit(job("small", 1, "9h")) == []
    assert world.reasons() == [("s", "RoomKept"), ("small", "RoomKeptForOther")]
    assert world.end("running") == ["s-driver0"]


@pytest.mark.parametrize("deadline", [2**63 - 1, 10**12])
def test_a_job_s_endless_deadline_declares_nothing(deadline):
    world = Cluster(*nodes(1, 2))
    made = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j", "namespace": "default"}}
    world.put(
        made | {"spec": {"activeDeadlineSeconds": deadline}, "status": {"startTime": timestamp(world.now)}}
    )
    world.submit(owned(job("endless"), "Job", "j"))
    world.submit(job("large", 2))
    world.wait(PATIENCE)
    assert world.standings()["large"].expected_start is None
    assert world.submit(job("small")) == ["small"]


@pytest.mark.parametrize("gone", [["g-0"], ["g-0", "g-1"]])
def test_nothing_is_reserved_for_a_gang_that_changed_while_it_was_planned(monkeypatch, gone):
    world, plan_gang = GangWorld(*nodes(2), *members("g", 2)), gangs.plan_gang

    async def overtaken(*args, **more):
        plan = await plan_gang(*args, **more)
        for name in gone:
            world.drop(name)
        return plan

    monkeypatch.setattr(gangs, "plan_gang", overtaken)
    found = world.controller.gangs
    run_now(found.try_start(found.of(world.record("g-0")), Pacer(active=False)))
    assert (world.held(), found.starts) == ([], {})


def test_a_gang_that_goes_while_its_members_are_counted_is_forgotten(monkeypatch):
    world = GangWorld(*nodes(2), *members("g", 1, 2))

    async def overtaken(*_):
        world.drop("g-0")
        raise controller.InvalidInputError("unreadable")

    monkeypatch.setattr(controller, "find_succeeded", overtaken)
    asyncio.run(world.controller.count_successes())
    assert not world.controller.gangs.uncounted


@pytest.mark.parametrize("patience", [None, PATIENCE])
def test_two_gangs_are_not_told_of_the_same_room(patience):
    world = Cluster(*nodes(8), *members("a", 3), *members("b", 3), *members("c", 3), patience=patience)
    assert world.reasons() == [("a", "Starting"), ("b", "Starting"), ("c", "GangDoesNotFit")]
    assert (world.explain("b-0").fits, world.explain("c-0").fits) == (True, False)
    assert world.held() == []
    assert {name[0] for name in world.schedule()} == {"a", "b"}


def test_explain_does_not_leave_fastfit_s_own_gangs_to_kube_scheduler():
    assert Cluster(*nodes(2), *members("g", 2)).explain("g-0").left_to_kube_scheduler == []
