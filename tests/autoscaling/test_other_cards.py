"""Autoscaling with cards that DRA offers, and with those of other vendors."""

import pytest

from extender.settings.autoscaling import INSTANCE_TYPE
from tests.autoscaling.support import GrowingWorld, declared, typed
from tests.dra import objects as dra
from tests.e2e.builders import GPU, pod


def busy_dra_node(driver):
    node, *slices = dra.gpu_node("a", driver, 16384)
    node["metadata"]["labels"][INSTANCE_TYPE] = "one"
    consumed = {"memory": "16Gi", "cores": "0"} if driver == dra.HAMI else {}
    held = dra.claim("held", dra.request(driver))
    held = dra.allocated(held, "a", "gpu-0", "holder", driver=driver, **consumed)
    return [dra.device_class(driver), node, *slices, held, dra.pod("holder", "held", nodeName="a")]


@pytest.mark.parametrize(
    ("driver", "amounts", "expected"), [(dra.HAMI, {"mib": 4096, "cores": 10}, 2), (dra.NVIDIA, {}, 8)]
)
def test_claims_are_packed_and_their_nodes_are_kept(driver, amounts, expected):
    claims = [dra.claim(f"c{index}", dra.request(driver, **amounts)) for index in range(8)]
    pods = [dra.pod(f"p{index}", f"c{index}") for index in range(8)]
    world = GrowingWorld(*busy_dra_node(driver), *claims, *pods)
    assert (world.asked(), world.kept()) == ({"one": expected}, {"a": "PodsDoNotFitElsewhere"})


def test_a_node_without_its_slices_is_waited_for():
    world = GrowingWorld(
        *busy_dra_node(dra.NVIDIA), dra.claim("c", dra.request(dra.NVIDIA)), dra.pod("p", "c")
    )
    world.join(typed("new", "one", 0))
    assert (world.asked(), world.outcomes()) == ({}, {"p": "NodeArriving"})


def test_a_pod_whose_claim_does_not_exist_buys_nothing():
    world = GrowingWorld(*busy_dra_node(dra.NVIDIA), dra.pod("p", "missing"))
    assert world.asked() == {}


def test_a_claim_for_one_card_by_its_uuid_buys_nothing():
    pinned = dra.request(dra.NVIDIA, where=[f"device.attributes['{dra.NVIDIA}'].uuid == 'a-0'"])
    world = GrowingWorld(*busy_dra_node(dra.NVIDIA), dra.claim("c", pinned), dra.pod("p", "c"))
    assert (world.asked(), world.outcomes()) == ({}, {"p": "NoNodeType"})


@pytest.mark.parametrize(("scheduler", "asked"), [("fastfit", {}), ("fastfit-dra", {"one": 1})])
def test_a_plain_request_buys_only_devices_that_its_profile_may_have(scheduler, asked):
    cluster = *busy_dra_node(dra.NVIDIA), dra.device_class(dra.NVIDIA, GPU)
    world = GrowingWorld(*cluster, pod("p", gpus=1, schedulerName=scheduler), dra={"allocate": True})
    assert world.asked() == asked


def test_pods_that_share_a_claim_buy_one_card():
    sharers = [dra.pod(f"p{index}", "c") for index in range(4)]
    world = GrowingWorld(*busy_dra_node(dra.NVIDIA), dra.claim("c", dra.request(dra.NVIDIA)), *sharers)
    assert world.asked() == {"one": 1}


def test_a_node_is_kept_for_pods_that_share_a_claim():
    wanted = dra.claim("held", dra.request(dra.NVIDIA))
    held = dra.allocated(wanted, "a", "gpu-0", "holder", "second", driver=dra.NVIDIA)
    world = GrowingWorld(*busy_dra_node(dra.NVIDIA), held, dra.pod("second", "held", nodeName="a"))
    assert world.kept() == {"a": "PodsDoNotFitElsewhere"}


def test_each_vendor_gets_its_own_type():
    types = [declared("nvidia", 2), declared("amd", 4, resource="amd.com/gpu")]
    pods = [pod(f"p{index}", limits={"amd.com/gpu": 1}) for index in range(5)]
    assert GrowingWorld(*pods, pod("share", 1024), types=types).asked() == {"amd": 2, "nvidia": 1}
