"""Lending beside kube-scheduler's sampling and beside autoscaling."""

import pytest

from extender.cluster.pacing import run_now
from tests.autoscaling.support import GrowingWorld, declared, typed
from tests.lending.support import Teams, budget, claim, gang, pods, pool
from tests.queue.test_sampling import CLAIM, LARGE, SampledWorld, large


class SampledTeams(Teams, SampledWorld):
    def tries(self, made, passes=lambda node: True):
        """A round of the reclaimer's after a try of each pod. Return the pods that were evicted."""
        for each in made:
            self.attempt(each["metadata"]["name"], passes)
        return self.reclaim(3)


def lent_outside_the_sample(*nodes):
    world = SampledTeams(*map(large, nodes), pool(200), claim("a", 2))
    for node in nodes:
        world.create(*pods(f"b{node}", gpumem=LARGE))
        run_now(world.core.binder.bind("b", f"b{node}0", "", node))
    return world


@pytest.mark.parametrize("volumes", [[], CLAIM])
@pytest.mark.parametrize("size", [1, 2])
def test_an_owner_gets_back_cards_outside_the_sample(volumes, size):
    world, asks = lent_outside_the_sample("x", "y"), {"gpumem": LARGE, "volumes": volumes}
    made = gang("a", size, **asks) if size > 1 else pods("a", **asks)
    world.create(*made)
    evicted = world.tries(made)
    if volumes:
        assert evicted == [], "kube-scheduler has yet to pass their nodes"
        evicted = world.tries(made) + world.tries(made)
    assert len(evicted) == size


def test_nothing_is_reclaimed_on_a_node_that_the_owners_volume_cannot_reach():
    world, made = lent_outside_the_sample("x", "y"), pods("a", gpumem=LARGE, volumes=CLAIM)
    world.create(*made)
    assert [name for _ in range(4) for name in world.tries(made, "x".__eq__)] == ["bx0"]


class GrowingTeams(Teams, GrowingWorld):
    pass


def lent_node(size, *objects):
    terms = pool(size, minRuntimeSeconds=600), claim("a", 2)
    world = GrowingTeams(typed("n0", "two", 2), *terms, *objects, types=[declared("two", 2)])
    assert world.submit(*pods("b", 2)) == ["b0", "b1"]
    return world


@pytest.mark.parametrize("owner", [pods("a", gpus=2), gang("a", 2)])
@pytest.mark.parametrize(
    ("size", "others", "asked"), [(2, [], {}), (4, [], {"two": 1}), (2, [budget("b", 0)], {"two": 1})]
)
def test_no_node_is_bought_for_an_owner_whose_borrowers_must_go_anyway(owner, size, others, asked):
    world = lent_node(size, *others)
    world.submit(*owner)
    assert world.asked() == asked


def test_no_node_is_bought_for_a_team_that_may_borrow_no_more():
    world = lent_node(8, budget("b", 0))
    world.submit(*pods("a", gpus=2), *pods("bb", gpus=2))
    assert world.reclaim() == []
    assert world.outcomes() == {"a0": "NewNode", "bb0": "ResourceQuotaNotFit"}
