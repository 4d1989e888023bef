"""What running pods are charged, for each way in which their cards may be written down."""

import pytest

from extender import Fastfit
from extender.devices.cards import Share
from extender.devices.hami.allocation import ALLOCATED, TO_ALLOCATE, write_assignment
from tests.manifests import container, node, pod, record, runtime_with, used

DONE = {"initContainerStatuses": [{"name": "i0", "state": {"terminated": {"exitCode": 0}}}]}
APP, CPU, INIT = container(2000), container(cpu="1"), container(8000)


def charged(*containers, **more):
    return list(
        used(Fastfit.load([node("n", [16000, 16000]), pod("p", *containers, on="n", **more)])).values()
    )


@pytest.mark.parametrize(
    "written", [";n-0,NVIDIA,2000,0:;;", "n-0,NVIDIA,2000,0:;", ",,0,0:;n-0,NVIDIA,2000,0:;,,0,0:;"]
)
@pytest.mark.parametrize("status", [None, DONE])
def test_every_padding_gives_the_same(written, status):
    assert charged(APP, CPU, inits=[CPU], cards=written, status=status) == [2000, 0]


def test_an_init_container_counts_until_it_has_succeeded():
    written = "n-0,NVIDIA,8000,0:;n-0,NVIDIA,2000,0:;"
    assert charged(APP, inits=[INIT], cards=written) == [8000, 0]
    assert charged(APP, inits=[INIT], cards=written, status=DONE) == [2000, 0]
    assert charged(APP, inits=[container(8000, sidecar=True)], cards=written, status=DONE) == [10000, 0]


def test_an_old_layout_leaves_the_init_containers_card_unknown():
    assert charged(APP, inits=[INIT], cards="n-1,NVIDIA,2000,0:;") == [8000, 8000]
    assert charged(APP, inits=[INIT], cards="n-1,NVIDIA,2000,0:;", status=DONE) == [0, 2000]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (None, [2000, 2000]),
        ("junk", [2000, 2000]),
        ("n-0,NVIDIA,-5,0:;", [2000, 2000]),
        ("n-0,NVIDIA,1,0:;", [2000, 0]),
        ("n-0,NVIDIA,3000,0:;", [3000, 0]),
        ("n-0,NVIDIA,0,0:;", [16000, 0]),
        ("n-0,NVIDIA,2000,0:;n-1,NVIDIA,500,0:;", [2000, 500]),
        ("n-0,NVIDIA,1,0:;n-0,NVIDIA,1,0:;", [2000, 2000]),
        ("gone,NVIDIA,2000,0:;", [0, 0]),
    ],
)
def test_never_less_than_the_spec(written, expected):
    assert charged(APP, cards=written) == expected


def test_an_annotation_copied_from_another_node_is_not_trusted():
    assert charged(APP, cards="m-0,NVIDIA,2000,0:;", annotations={"hami.io/vgpu-node": "m"}) == [2000, 2000]


def test_an_annotation_wins_nothing_for_a_pod_that_is_unbound_or_asks_for_no_card():
    assert charged(CPU, cards="n-0,NVIDIA,2000,0:;") == [0, 0]
    assert set(
        used(Fastfit.load([node("n", [100]), pod("p", APP, cards="n-0,NVIDIA,2000,0:;")])).values()
    ) == {0}


def test_a_node_that_lost_its_registration_is_not_taken_for_one_with_many_cards():
    old = pod("old", APP, on="n", cards="n-0,NVIDIA,2000,0:;")
    fit = Fastfit.load([node("n", allocatable={"nvidia.com/gpu": "10"}), old])
    assert fit.filter(pod("p", container(gpu=1))).nodes == []
    fit.apply(node("n", [16000]))
    assert used(fit) == {"n-0": 2000}


def test_terminating_pods_count_and_finished_ones_do_not():
    running = pod("p", APP, on="n", cards="n-0,NVIDIA,2000,0:;")
    running["metadata"]["deletionTimestamp"] = "2026-01-02T03:04:05Z"
    fit = Fastfit.load([node("n", [16000]), running])
    assert used(fit) == {"n-0": 2000}
    fit.apply(running | {"status": {"phase": "Succeeded"}})
    assert used(fit) == {"n-0": 0}


def test_written_with_a_position_for_every_container():
    uncounted = container(**{"nvidia.com/gpumem": 5})
    shape = record(
        runtime_with().core.ledger, pod("p", container(7, gpu=2), uncounted, CPU, inits=[CPU])
    ).shape
    shares = ((Share("a", 7, 0), Share("b", 7, 0)), (Share("a", 5, 0),))
    written = write_assignment(shape.asks, shares, shape.containers, "n", 12.5)
    assert written[ALLOCATED] == ";a,NVIDIA,7,0:b,NVIDIA,7,0:;a,NVIDIA,5,0:;;"
    assert written[TO_ALLOCATE] == ";a,NVIDIA,7,0:b,NVIDIA,7,0:;;;"
