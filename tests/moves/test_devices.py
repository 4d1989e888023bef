"""Each kind of card is moved rightly, or left alone."""

import pytest

from tests import manifests, mig
from tests.dra import objects as dra
from tests.e2e.builders import GPU, node, pod
from tests.moves.support import CARD, MoveWorld, owned, running, waiting
from tests.vendors import ROWS, asking, card_mib, vendor_node


def carry_out(world, mover, work):
    """With a failover before each step. Return the replacement's record."""
    (move,) = world.defrag(apply=True).moves
    world.fail_over()
    assert world.advance() == [mover]
    world.fail_over()
    new = world.replace(mover)
    assert world.schedule(new) == {new: move.to}
    placed = world.ledger.pods_in("default")[new]
    assert placed.card_ids == move.to_cards
    world.fail_over()
    world.advance()
    assert world.schedule(work) == {work: move.source}
    return placed


def test_a_mig_instance_moves_to_the_very_placement_that_was_held():
    one, two = mig.mig_card("GPU-1"), mig.mig_card("GPU-2")
    small = owned(mig.running("small", "a", one, "1g.5gb", 0, namespace="default"))
    staying = mig.running("staying", "a", two, "3g.20gb", 0)
    world = MoveWorld(manifests.node("a", [one, two]), small, staying, *waiting(pod("big", 40000)))
    ((share,),) = carry_out(world, "small", "big").cards
    assert (share.card, share.memory, share.instance.startswith("1g.5gb")) == ("GPU-2", 4864, True)


def test_a_mig_card_with_free_memory_and_no_free_placement_is_cleared():
    card = mig.mig_card("GPU-1")
    left = mig.running("left", "a", card, "3g.20gb", 0)
    right = owned(mig.running("right", "a", card, "1g.5gb", 4, namespace="default"))
    other = manifests.node("b", [mig.mig_card("GPU-2", mig.A30)])
    cornered = mig.running("cornered", "b", mig.mig_card("GPU-2", mig.A30), "2g.12gb", 0)
    world = MoveWorld(manifests.node("a", [card]), other, left, right, cornered, *waiting(pod("big", 15000)))
    assert carry_out(world, "right", "big").node == "b"


def test_a_mig_instance_moves_aside_on_its_own_card():
    card = mig.mig_card("GPU-1")
    left = mig.running("left", "a", card, "1g.5gb", 0)
    right = owned(mig.running("right", "a", card, "1g.5gb", 6, namespace="default"))
    world = MoveWorld(manifests.node("a", [card]), left, right, *waiting(pod("big", 19000)))
    ((share,),) = carry_out(world, "right", "big").cards
    assert share.instance in ("1g.5gb@1+1", "1g.5gb@2+1", "1g.5gb@3+1")


def test_room_is_made_for_two_instances_on_one_card():
    card = mig.mig_card("GPU-1")
    small = owned(mig.running("small", "a", card, "1g.5gb", 0, namespace="default"))
    other = manifests.node("b", [manifests.card("GPU-2", 8000)])
    world = MoveWorld(manifests.node("a", [card]), other, small, *waiting(pod("big", 19000, gpus=2)))
    assert carry_out(world, "small", "big").node == "b"


def put_on(world, made, where):
    world.put(made)
    assert world.schedule(made["metadata"]["name"], nodes=[where])


@pytest.mark.parametrize("vendor", ["DCU", "AMD", "Ascend910B4", "MLU", "Biren"])
def test_another_vendors_pod_moves(vendor):
    def asks(name, *amounts):
        made = pod(name)
        made["spec"]["containers"] = [asking(vendor, *amounts)]
        return made

    world = MoveWorld(vendor_node("a", vendor), vendor_node("b", vendor))
    quarter = card_mib(vendor) // 4 // ROWS[vendor].memory_factor or None
    put_on(world, owned(asks("small", 1, quarter)), "a")
    put_on(world, asks("staying", 1, quarter), "b")
    world.now += 600
    world.put(*waiting(asks("big", 2)))
    assert carry_out(world, "small", "big").node == "b"


def test_a_counted_card_moves():
    world = MoveWorld(*(node(name, allocatable={GPU: "2"}) for name in "ab"))
    world.put(owned(pod("small", gpus=1, nodeName="a")), pod("staying", gpus=1, nodeName="b"))
    world.put(*waiting(pod("big", gpus=2)))
    assert carry_out(world, "small", "big").node == "b"


def test_a_pod_with_a_claim_stays_and_has_no_moves_planned():
    objects = [
        dra.device_class(dra.HAMI),
        *dra.gpu_node("a", dra.HAMI, CARD),
        *dra.gpu_node("b", dra.HAMI, CARD),
    ]
    for name in "ab":
        claim = dra.claim(name, dra.request(mib=2000, cores=0))
        objects.append(dra.allocated(claim, name, "gpu-0", name, memory="2000Mi", cores="0"))
        objects.append(owned(dra.pod(name, claim=name, nodeName=name)))
    objects += [
        dra.claim("big", dra.request(mib=CARD)),
        *waiting(dra.pod("big", "big", schedulerName="fastfit")),
    ]
    answer = MoveWorld(*objects).defrag("big")
    assert (answer.moves, answer.reason) == ([], "Unchecked")


def test_plain_requests_move_neither_from_nor_to_devices_that_kube_scheduler_chooses():
    served = dra.device_class(dra.NVIDIA, extended=GPU)
    nodes = [*dra.gpu_node("d", dra.NVIDIA, CARD), node("a", [CARD] * 2)]
    small = owned(running("small", "a", CARD))
    small["spec"]["containers"] = pod("small", gpus=1)["spec"]["containers"]
    world = MoveWorld(served, *nodes, small, pod("probe", gpus=1), *waiting(pod("big", gpus=2)))
    assert (world.why("probe", ["d"]), world.plan("big")) == ("", [])
    world.put(node("b", [CARD]))
    assert world.plan("big") == [("small", "a", "b")]
    nodes = [*dra.gpu_node("d", dra.NVIDIA, CARD, CARD), node("b", [CARD])]
    world = MoveWorld(served, *nodes, *waiting(pod("big", gpus=2)))
    claim = dra.claim("small", dra.request(dra.NVIDIA))
    world.put(dra.allocated(claim, "d", "gpu-0", "small", driver=dra.NVIDIA))
    world.put(owned(dra.pod("small", claim="small", nodeName="d", schedulerName="fastfit")))
    assert "1 with devices from DRA" in world.defrag("big").message
