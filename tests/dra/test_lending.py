"""Teams that borrow and take back cards which come through claims."""

import pytest

from extender.cluster.kinds import RESOURCE_CLAIM
from tests.dra import objects
from tests.dra.objects import HAMI, NVIDIA, device_class, gpu_node, request
from tests.e2e import builders
from tests.lending.support import Teams, claim, pool

PROFILE = "fastfit-dra"


def teams(driver, cards=2):
    cluster = device_class(driver, builders.GPU), *gpu_node("n", driver, *[16384] * cards)
    return Teams(*cluster, pool(2), claim("a", 1), claim("b", 1), dra={"allocate": True})


def submit(world, name, wanted):
    """The pod belongs to the team of its first letter. With no request, it asks in the plain way."""
    if wanted is None:
        return world.submit(builders.pod(name, gpus=1, namespace=name[0], schedulerName=PROFILE))
    world.cluster.put(objects.claim(name, wanted, namespace=name[0]))
    return world.submit(objects.pod(name, name, namespace=name[0], schedulerName=PROFILE))


def free_claims(world, name):
    """As kube-controller-manager does, a moment after the pod has gone."""
    for key in list(world.ledger.dra.claim_books.claims):
        if key[1].startswith(name):
            world.cluster.drop(RESOURCE_CLAIM, *key)


@pytest.mark.parametrize(
    ("driver", "wanted"), [(NVIDIA, request(NVIDIA)), (HAMI, request()), (HAMI, None), (NVIDIA, None)]
)
def test_a_borrowed_device_is_taken_back_and_given_once_its_claim_is_free(driver, wanted):
    world = teams(driver)
    assert submit(world, "b0", wanted) + submit(world, "b1", wanted) == ["b0", "b1"]
    assert world.balance("b") == (1, 2, 1, 0)
    assert submit(world, "a0", wanted) == []
    assert world.reclaim() == ["b1"]
    assert world.finish_leaving() == []
    assert world.reclaim(60) == [] and submit(world, "c0", wanted) == []
    free_claims(world, "b1")
    assert world.schedule() == ["a0"]
    assert world.running() == ["a0", "b0"]


def test_shares_count_for_their_part_of_a_card_and_stop_at_the_pools_size():
    world, half = teams(HAMI, cards=3), request(mib=8192, cores=0)
    assert [bool(submit(world, f"b{number}", half)) for number in range(5)] == [True] * 4 + [False]
    assert world.why("b4") == {"NothingToBorrow"}
    assert world.balance("b") == (1, 2, 1, 0)
