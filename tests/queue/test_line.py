"""The order of waiting work, and the room that is kept for the first in line."""

import pytest

from extender.model.timing import EXPECTED_RUNTIME, ROOM_KEPT_ON, parse_duration
from extender.model.wording import timestamp
from extender.queue.line.offers import GRANT_SECONDS
from tests.apps.support import World as AppWorld
from tests.apps.support import workload
from tests.e2e.builders import node, pod
from tests.manifests import quota
from tests.queue.gang_support import CARD, members, nodes
from tests.queue.line_support import PATIENCE, VOLUMES, LineWorld, job
from tests.queue.support import TURNED_AWAY


def crowded(runtime="1h", large=None, **settings):
    """Four small pods fill a node, and a large one has waited out its patience."""
    world = LineWorld(*nodes(1, 4), **settings)
    assert len(world.submit(*(job(f"s{index}", runtime=runtime) for index in range(4)))) == 4
    assert world.submit(large or job("large", 4)) == []
    world.wait(PATIENCE)
    return world


def owned(manifest, kind, name):
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return manifest


def test_priority_comes_first_and_then_small_before_large():
    world = LineWorld(*nodes(1, 2))
    world.submit(job("running", 2))
    waiting = (
        job("silent", 2),
        job("long", 2, "2h"),
        job("short", 2, "30m"),
        job("urgent", 2, "9h", priority=5),
    )
    for each in (*waiting, job("deadline", 2, activeDeadlineSeconds=3600)):
        world.submit(each)
    order = ["urgent", "short", "deadline", "long", "silent"]
    assert list(world.standings()) == order
    assert [world.end(name) for name in ["running", *order[:-1]]] == [[name] for name in order]


def test_gangs_and_single_pods_stand_in_one_line():
    world = LineWorld(*nodes(1, 2))
    world.submit(job("running", 2))
    world.submit(*members("slow", 2, notes={EXPECTED_RUNTIME: "3h"}))
    world.submit(job("single", 2, "2h"))
    world.submit(*members("quick", 2, notes={EXPECTED_RUNTIME: "1h"}))
    assert world.end("running") == ["quick-0", "quick-1"]
    world.wait()
    world.drop("quick-0")
    assert world.end("quick-1") == ["single"]
    assert world.end("single") == ["slow-0", "slow-1"]


def test_without_the_setting_the_first_to_ask_is_placed():
    world = crowded(patience=None)
    assert not any(each.__self__ is world.runtime.waiting.queue for each in world.core.scheduler.prefilters)
    world.submit(job("long", 1, "9h"), job("short", 1, "1m"))
    assert world.end("s0") == ["long"]
    assert world.reasons() == [("large", "NoRoom"), ("short", "NoRoom")]


def test_small_pods_pass_until_the_patience_is_over():
    world = LineWorld(*nodes(1, 2))
    world.submit(job("a", 1, "1h"))
    world.submit(job("large", 2))
    world.wait(PATIENCE - 10)
    assert world.submit(job("early")) == ["early"]
    world.end("early")
    world.wait(10)
    assert world.submit(job("late")) == []
    assert world.why("late") == "RoomKeptForOther"


def test_only_work_that_cannot_delay_the_first_in_line_passes():
    world = crowded()
    world.end("s0", "s1")
    assert world.submit(job("long", 1, "55m"), job("silent"), job("short", 1, "45m")) == ["short"]
    assert world.submit(*members("gang", 1, notes={EXPECTED_RUNTIME: "55m"})) == []
    assert world.submit(job("urgent", priority=1)) == ["urgent"]
    assert world.end("urgent", "short", "s2") == []
    assert world.end("s3") == ["large"]


def test_room_is_kept_only_on_the_nodes_that_come_free_first():
    world = LineWorld(*nodes(3, 2))
    for index, runtime in enumerate(["1h", "9h", "2h"]):
        world.put(job(f"r{index}", 1, runtime))
        world.schedule(f"r{index}", nodes=[f"n{index}"])
    began = world.now
    world.submit(*members("gang", 2, gpus=2))
    world.wait(PATIENCE)
    assert world.standings()["gang"].expected_start == timestamp(began + 7200)
    world.put(job("a"), job("b"))
    assert world.schedule("a", "b") == {"a": "n1"}
    assert world.end("r0", "r2") == ["gang-0", "gang-1"]


def test_a_card_is_kept_among_shares():
    world = LineWorld(*nodes(1, 2))
    world.submit(pod("ends", 9000, annotations={EXPECTED_RUNTIME: "1h"}), pod("stays", 9000))
    world.submit(job("whole"))
    world.wait(PATIENCE)
    assert world.submit(pod("a", 6000), pod("b", 6000)) == ["a"]
    assert world.end("ends") == ["whole"]


def test_a_job_s_deadline_counts_from_the_job_s_start():
    world = LineWorld(*nodes(1, 2))
    began = world.now
    made = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j", "namespace": "default"}}
    world.put(made | {"spec": {"activeDeadlineSeconds": 7200}, "status": {"startTime": timestamp(began)}})
    world.now += 3000
    world.submit(owned(job("late"), "Job", "j"))
    world.submit(job("large", 2))
    world.wait(PATIENCE)
    assert world.standings()["large"].expected_start == timestamp(began + 7200)


def test_a_large_job_gets_the_cards_that_come_free_though_nothing_declares_a_time():
    world = crowded(None, job("large", 4, priority=100))
    for index in range(3):
        world.submit(job(f"new{index}"))
        assert world.end(f"s{index}") == []
        world.wait(PATIENCE - 10)
    assert world.standings()["large"].reason == "RoomKept"
    assert world.standings()["large"].expected_start is None
    assert world.end("s3") == ["large"]


def test_no_room_is_kept_beside_pods_that_show_no_sign_of_ending():
    world = LineWorld(*nodes(1, 4))
    world.submit(job("forever"))
    world.submit(job("large", 4))
    world.wait(PATIENCE)
    assert world.submit(job("small")) == ["small"]


def test_no_room_is_kept_beside_a_service():
    world = LineWorld(*nodes(1, 2))
    world.submit(owned(job("server"), "ReplicaSet", "server"), job("batch"))
    world.submit(job("large", 2), job("small"))
    world.wait(PATIENCE)
    assert world.end("batch") == ["small"]


def test_a_pod_that_never_ends_idles_its_node_three_times_and_then_never():
    world = LineWorld(*nodes(1, 2))
    world.submit(job("forever"), job("s0"))
    world.submit(job("large", 2))
    world.wait(PATIENCE)
    for index, seconds in enumerate([PATIENCE, 4 * PATIENCE, 16 * PATIENCE]):
        world.submit(job(f"s{index + 1}"))
        assert world.end(f"s{index}") == []
        assert world.wait(seconds - 1) == []
        assert world.wait(1) == [f"s{index + 1}"]
        assert list(world.schedule()) == [f"s{index + 1}"]
    world.submit(job("s4"))
    assert world.end("s3") == ["s4"]


def test_a_pod_that_overruns_is_not_waited_for():
    world = LineWorld(*nodes(1, 2))
    world.submit(job("liar", 1, "20m"))
    world.submit(job("large", 2))
    world.wait(PATIENCE)
    assert world.submit(job("small")) == []
    assert world.wait(590) == []
    assert world.wait(30) == ["small"]


def test_a_pod_that_passed_and_overruns_is_evicted_if_preemption_is_on():
    world = crowded(preemption={"enabled": True})
    world.end("s0")
    assert world.submit(job("liar", 1, "10m")) == ["liar"]
    world.end("s1", "s2", "s3")
    world.preempt()
    assert "deletionTimestamp" not in world.pods()["liar"]["metadata"]
    world.wait(630)
    world.schedule()
    world.preempt()
    assert "liar" not in world.pods() or "deletionTimestamp" in world.pods()["liar"]["metadata"]


def test_work_that_may_be_evicted_borrows_the_kept_room():
    world = crowded(preemption={"enabled": True})
    world.end("s0", "s1")
    assert world.submit(job("equal"), job("lower", priority=-1)) == ["lower"]
    assert world.standings()["large"].reason == "RoomKept"


@pytest.mark.parametrize(
    ("blocked", "reason"),
    [
        ([job("stuck", 5)], "NeverFits"),
        ([job("stuck", 4, nodeSelector={"no": "such"})], "NeverFits"),
        ([job("stuck", 4, schedulingGates=[{"name": "gate"}])], "SchedulingGated"),
        ([job("stuck", 4, volumes=VOLUMES) | {"status": TURNED_AWAY}], "RefusedByScheduler"),
        (members("stuck", 3, size=4), "GangIncomplete"),
        (members("stuck", 5), "NeverFits"),
        (
            [
                job("stuck", 4, namespace="poor"),
                quota("q", "poor", gpumem=str(CARD)),
            ],
            "ResourceQuotaNotFit",
        ),
    ],
)
def test_work_that_cannot_start_does_not_block_the_line(blocked, reason):
    world = LineWorld(*nodes(1, 4))
    world.submit(job("running", 2, "1h"))
    world.put(*blocked)
    world.wait(PATIENCE)
    assert world.submit(job("small", 1, "2h")) == ["small"]
    world.submit(job("large", 4))
    world.wait(PATIENCE)
    assert world.reasons() == [("large", "RoomKept"), ("stuck", reason)]


def test_room_is_kept_for_a_pod_that_kube_scheduler_found_no_cpu_for():
    world = LineWorld(node("n0", [CARD] * 2, cpu="8"))
    world.submit(job("running", 1, "1h", cpu="4"))
    world.put(job("large", 2, cpu="8", volumes=VOLUMES) | {"status": TURNED_AWAY})
    world.wait(PATIENCE)
    assert world.submit(job("small")) == []
    world.drop("running")
    assert world.schedule("small", "large") == {"large": "n0"}


def test_room_that_its_pod_does_not_come_for_goes_to_the_next():
    world = LineWorld(*nodes(1))
    world.submit(job("running"))
    world.submit(job("first", 1, "1m", volumes=VOLUMES), job("second", 1, "1h"))
    world.drop("running")
    assert world.wait() == ["first"]
    assert world.wait(GRANT_SECONDS) == ["second"]
    assert world.schedule("second") == {"second": "n0"}


def test_with_no_tasks_running_unclaimed_room_still_goes_to_the_next():
    world = LineWorld(*nodes(1))
    world.put(job("first", 1, "1m"), job("second", 1, "1h"))
    assert world.schedule("second") == {}
    world.now += GRANT_SECONDS
    assert world.schedule("second") == {"second": "n0"}


def test_an_app_s_reserved_pod_is_placed_in_the_kept_room():
    world = AppWorld(*nodes(1, 2), queue={"patienceSeconds": 0})
    assert world.schedule(job("running", 1, "1h"))
    assert not world.schedule(job("large", 2))
    assert not world.schedule(job("small"))
    app = workload("chat", 1, gpus=1)
    world.admit(app, reserve=True)
    assert world.slots()
    assert len(world.run(app)) == 1


def test_room_is_given_only_on_nodes_that_kube_scheduler_offers():
    world = LineWorld(*nodes(2))
    world.submit(job("a"), job("b"))
    kept = next(name for name, each in world.pods().items() if each["spec"]["nodeName"] == "n0")
    world.turn_away(job("picky", 1, "1m", volumes=VOLUMES), nodes=["n1"])
    world.submit(job("easy", 1, "1h"))
    world.drop(kept)
    assert world.wait() == ["easy"]


@pytest.mark.parametrize("runtime", ["1h", None])
def test_a_new_leader_keeps_the_same_room(runtime):
    world = crowded(runtime)
    world.submit(job("small"))
    assert world.end("s0") == []
    world.wait()
    assert (ROOM_KEPT_ON in world.pods()["large"]["metadata"]["annotations"]) == (runtime is None)
    before = world.standings()
    world.restart()
    assert world.standings() == before
    assert world.held() == []
    assert world.schedule("small") == {}
    assert world.end("s1", "s2", "s3") == ["large"]


def test_a_replacement_takes_its_gang_s_place_inside_the_kept_room():
    world = LineWorld(*nodes(1, 2))
    world.submit(*members("gang", 2, notes={EXPECTED_RUNTIME: "1h"}))
    world.submit(job("large", 2))
    world.wait(PATIENCE)
    world.end("gang-1")
    assert world.submit(*members("gang", 1, size=2, first=2, notes={EXPECTED_RUNTIME: "1h"})) == ["gang-2"]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90m", 5400),
        ("1h30m", 5400),
        ("1.5h", 5400),
        ("2d", 172800),
        (" 45 ", 45),
        ("-1h", None),
        ("soon", None),
    ],
)
def test_run_times(text, seconds):
    assert parse_duration(text) == seconds
