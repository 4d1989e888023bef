import pytest

from extender.cluster.pacing import Pacer, run_now
from extender.placement.domains import room_by_node
from extender.placement.statement import Statement
from tests.e2e.builders import GPU, node, placed_pod, pod
from tests.queue.support import World


@pytest.mark.parametrize(
    ("asks", "room"),
    [
        ({"gpumem": 4000}, {"shared": 6, "counted": 4}),
        ({"gpumem": 100}, {"shared": 19, "counted": 4}),
        ({"gpumem": 100, "cores": 40}, {"shared": 4, "counted": 4}),
        ({"gpumem": 4000, "gpus": 2}, {"shared": 3, "counted": 2}),
        ({"gpumem": 4000, "cpu": "30"}, {"shared": 2, "counted": 2}),
        ({"gpus": 1}, {"shared": 1, "counted": 4}),
        ({"gpus": 3}, {"counted": 1}),
    ],
)
def test_room_is_bounded_by_the_scarcest_thing(asks, room):
    counted = node("counted", allocatable={GPU: "4"}, labels={"nvidia.com/gpu.memory": "16000"})
    resident = placed_pod("resident", "shared", "GPU-shared-0", 7000)
    world = World(node("shared", [16000, 16000]), counted, resident, pod("p", **asks))
    assert run_now(room_by_node(Statement(world.ledger), world.record("p"), Pacer())) == room
