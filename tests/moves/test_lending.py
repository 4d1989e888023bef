"""While a pod moves, its team is charged for it and for its new place. That is no borrowing."""

import pytest

from extender.cluster.pacing import run_now
from tests.lending.support import Teams, claim, nodes, pods, pool
from tests.moves.support import owned


@pytest.mark.parametrize("size", [4, 8])
def test_a_team_that_uses_all_of_its_claim_has_a_pod_moved_and_none_reclaimed(size):
    claims = claim("a", 2), claim("b", 2)
    world = Teams(*nodes(2), pool(size, minRuntimeSeconds=0), *claims, moves={"minAgeSeconds": 0})
    for made, node in zip(pods("a", 2), ("n0", "n1"), strict=True):
        world.create(owned(made))
        run_now(world.core.binder.bind("a", made["metadata"]["name"], "", node))
    assert world.submit(*pods("b", gpus=2)) == []
    moves = world.runtime.waiting.moves
    (move,) = run_now(moves.defrag(None, apply=True)).moves
    name = move.pod.partition("/")[2]
    assert world.reclaim(1) == []
    run_now(moves.executor.advance())
    assert (world.leaving(), world.reclaim(1)) == ({name}, [])
    (new,) = pods("anew")
    new["metadata"]["ownerReferences"] = world.pods()[name]["metadata"]["ownerReferences"]
    started = world.submit(new)
    assert world.reclaim(1) == []
    assert started + world.finish_leaving() == ["anew0"]
    for _ in range(2):
        run_now(moves.executor.advance())
    assert (world.schedule(), world.leaving()) == (["b0"], set())


def test_nothing_is_reclaimed_for_work_that_pods_are_being_moved_for():
    world = Teams(*nodes(3), pool(8), claim("a", 4), moves={"minAgeSeconds": 0})
    for made, node in zip(pods("b", 3), ("n0", "n1", "n2"), strict=True):
        world.create(owned(made))
        run_now(world.core.binder.bind("b", made["metadata"]["name"], "", node))
    world.submit(*pods("a", gpus=2))
    moves = world.runtime.waiting.moves
    run_now(moves.defrag(None, apply=True))
    assert world.reclaim(3) == []
    run_now(moves.executor.stop("that was asked for"))
    assert len(world.reclaim(3)) == 1
