import pytest

from extender.cluster.kinds import POD
from extender.cluster.pacing import run_now
from extender.queue.moves.executor import BusyError
from tests.autoscaling.support import GrowingWorld, declared
from tests.e2e.builders import node, pod
from tests.moves.support import CARD, MoveWorld, budget, eleven_small_pods, running, two_halves, waiting


def fits_a_stranger(world, mib=CARD, gpus=1):
    world.put(pod("stranger", mib, gpus=gpus))
    refusal = world.why("stranger")
    world.drop("stranger")
    return not refusal


@pytest.mark.parametrize("failing_over", [False, True])
def test_a_gang_gets_its_room_one_move_at_a_time(failing_over):
    world = MoveWorld(*eleven_small_pods())
    plan = world.defrag(apply=True).moves
    assert len(world.held()) == 8

    def interrupt():
        if failing_over:
            world.fail_over()
        assert not fits_a_stranger(world, gpus=8)

    for move in plan:
        name = move.pod.partition("/")[2]
        interrupt()
        assert world.advance() == [name]
        interrupt()
        assert world.advance(5) == [name]
        new = world.replace(name)
        interrupt()
        assert (world.schedule(new), world.card_of(new)) == ({new: move.to}, *move.to_cards)
        interrupt()
        assert world.advance() == []
        world.start(new)
    interrupt()
    assert world.advance() == []
    assert sorted(world.schedule().values()) == sorted(move.source for move in plan)
    world.advance()
    world.round()
    assert (world.moves.status().reason, world.held(), world.moves.executor.moves_left) == (
        "Completed",
        [],
        16,
    )


def test_neither_a_stranger_nor_the_replacement_gets_the_room_that_is_made():
    world = MoveWorld(*two_halves())
    world.defrag("big", apply=True)
    assert not fits_a_stranger(world, 5000)
    assert world.advance() == ["first"]
    assert run_now(world.runtime.explain(world.pods()["big"])).causes[-1].reason == "Moving"
    assert world.complete("first") == "b"
    assert not fits_a_stranger(world, 5000)
    world.advance()
    assert (fits_a_stranger(world, 5000), world.schedule("big")) == (False, {"big": "a"})


def test_no_node_is_asked_for_while_room_is_being_made():
    world = GrowingWorld(*two_halves(), types=[declared("small", 1)])
    assert world.asked() == {"small": 1}
    run_now(world.runtime.waiting.moves.defrag(None, apply=True))
    world.rounds(5)
    assert world.asked() == {}


def two_moves(**settings):
    nodes = node("a", [CARD]), node("b", [CARD])
    pods = running("x", "a", 4000), running("y", "a", 3000), running("z", "b", 2000, kind="")
    return MoveWorld(*nodes, *pods, *waiting(pod("big", CARD)), **settings)


def opt_out(world):
    world.put(
        running("y", "a", 3000, annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"})
    )


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda world: world.put(budget("y", 0)), "default/y is now kept by a disruption budget"),
        (opt_out, "default/y is now opted out"),
        (lambda world: world.drop("big"), "waits no more"),
        (lambda world: world.put(running("other", "a", 9000, kind="")), "the room on a was lost"),
        (lambda world: run_now(world.moves.executor.stop("asked")), "asked"),
    ],
)
def test_a_changed_premise_stops_the_plan_and_the_evicted_pod_keeps_its_place(change, said):
    world = two_moves()
    world.defrag(apply=True)
    assert world.advance() == ["x"]
    change(world)
    assert (world.advance(), world.complete("x")) == (["x"], "b")
    assert (world.advance(), world.advance(20), world.held()) == ([], [], [])
    assert (world.moves.status().reason, said in world.moves.status().message) == ("Stopped", True)
    world.fail_over()
    assert world.moves.status().reason == "Idle"


def test_no_further_pod_goes_if_a_replacement_never_comes_or_never_serves():
    for comes in (False, True):
        world = two_moves()
        world.defrag(apply=True)
        world.advance()
        world.schedule(world.replace("x")) if comes else world.drop("x")
        assert (world.advance(), world.advance(130), world.advance(800), world.held()) == ([], [], [], [])
        assert world.moves.status().reason == "Stopped"


def test_a_replacement_that_is_refused_its_place_has_the_old_one_only_once_the_plan_stops():
    world = two_moves()
    world.defrag(apply=True)
    new = world.replace(*world.advance())
    assert (world.schedule(new, nodes=["a"]), world.advance(), world.moves.status().reason) == (
        {},
        [],
        "Underway",
    )
    assert (world.advance(130), world.schedule(new, nodes=["a"])) == ([], {new: "a"})
    world = MoveWorld(*two_halves())
    world.defrag(apply=True)
    new = world.replace(*world.advance())
    assert (world.advance(), world.advance(130), world.schedule(new, nodes=["a"])) == ([], [], {new: "a"})


def test_a_failover_does_not_begin_the_wait_for_a_replacement_anew():
    world = two_moves()
    world.defrag(apply=True)
    world.drop(*world.advance())
    world.advance()
    world.advance(100)
    world.fail_over()
    assert (world.advance(30), world.held(), world.moves.status().reason) == ([], [], "Stopped")


def test_the_cap_outlasts_a_failover_and_no_plan_begins_that_it_would_cut_short():
    world = two_moves(moves={"maxPerHour": 3, "minAgeSeconds": 0})
    world.defrag(apply=True)
    for _ in range(2):
        world.complete(*world.advance())
    world.advance()
    world.schedule("big")
    world.advance()
    world.drop("big")
    world.put(running("v", "a", 1000), running("w", "a", 1000), *waiting(pod("next", CARD)))
    world.fail_over()
    with pytest.raises(BusyError, match=r"2 moves, and moves\.maxPerHour leaves 1"):
        world.defrag(apply=True)
    assert (world.held(), world.advance(3601), world.defrag(apply=True).reason) == ([], [], "Underway")


def test_the_server_moves_only_for_work_that_has_waited():
    world = MoveWorld(*two_halves()[:-1])
    run_now(world.cluster.create(POD, "default", pod("big", CARD)))
    run_now(world.moves.serve_next(60))
    assert world.advance(61) == []
    run_now(world.moves.serve_next(60))
    assert world.advance() == ["first"]
    assert world.moves._serve_forever not in world.core.tasks


@pytest.mark.parametrize("live", [False, True])
def test_the_server_moves_by_itself_only_where_a_controller_would_replace_the_pod(live):
    world = MoveWorld(*two_halves(), moves={"afterSeconds": 0})
    world.cluster.live = live
    world.restart()
    assert (world.moves._serve_forever in world.core.tasks) == live


@pytest.mark.parametrize(("cap", "evicted"), [(2, []), (4, ["x"])])
def test_the_server_keeps_half_of_the_cap_for_short_plans(cap, evicted):
    world = two_moves(moves={"maxPerHour": cap})
    run_now(world.moves.serve_next(60))
    assert world.advance() == evicted


def test_of_two_single_moves_the_one_that_fills_a_card_is_chosen():
    nodes = node("a", [CARD], cpu="2"), node("b", [CARD]), node("c", [6000])
    pods = running("small", "a", 2000), running("snug", "b", 6000, cpu="4")
    assert MoveWorld(*nodes, *pods, *waiting(pod("big", CARD))).plan() == [("snug", "b", "c")]


def test_only_a_person_has_a_pod_of_higher_priority_moved():
    world = MoveWorld(*two_halves(priority=10))
    run_now(world.moves.serve_next(60))
    assert (world.advance(), world.plan()) == ([], [("first", "a", "b")])


def test_a_plan_that_left_a_replacement_without_a_node_is_not_called_complete():
    world = MoveWorld(*two_halves())
    world.defrag("big", apply=True)
    world.advance()
    world.put(node("b", [CARD], unschedulable=True))
    world.advance(3)
    world.replace("first")
    world.advance(3)
    assert world.schedule("big") == {"big": "a"}
    world.advance(200)
    assert world.moves.status().reason == "Stopped"
