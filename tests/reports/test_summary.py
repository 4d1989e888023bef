import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from extender.ledger.question import Question, make_offer
from extender.reports.summary import summarize
from tests.e2e.builders import card, node, placed_pod, pod
from tests.manifests import record, runtime_with

SMALL = pod("small", 4000, cpu="2")


def summary_of(*objects):
    return asyncio.run(summarize(runtime_with(*objects).core.ledger))


@pytest.mark.parametrize(
    ("objects", "reason", "memory"),
    [
        ([node("n", [10000, 10000]), placed_pod("p", "n", "GPU-n-1", 7000)], "CardInsufficientMemory", 3000),
        (
            [node("n", [10000]), placed_pod("p", "n", "GPU-n-0", 4000, cores=100)],
            "CardInsufficientCore",
            6000,
        ),
        (
            [node("n", [10000, 10000], slots=1), placed_pod("p", "n", "GPU-n-0", 4000)],
            "CardTimeSlicingExhausted",
            6000,
        ),
        ([node("n", [10000, 9000], cpu="1")], "Insufficient", 19000),
        ([node("n", [10000], unschedulable=True)], "NodeUnschedulable", 10000),
        ([node("n", [10000, card("sick", 9000, health=False)])], "CardOutOfService", 9000),
        (
            [
                node(
                    "n",
                    cpu="1",
                    allocatable={"nvidia.com/gpu": "2"},
                    labels={"nvidia.com/gpu.memory": "8000"},
                )
            ],
            "Insufficient",
            16000,
        ),
    ],
)
def test_memory_that_no_pod_of_the_cluster_can_use_is_stranded(objects, reason, memory):
    summary = summary_of(*objects, SMALL)
    assert [(each.reason, each.memory) for each in summary.stranded] == [(reason, memory)]
    assert summary.stranded_gpu_memory == memory


def test_a_card_that_any_one_pod_can_use_is_not_stranded():
    crowded = node("n", [10000]), placed_pod("p", "n", "GPU-n-0", 7000)
    by_share = pod("tenth", gpus=1, limits={"nvidia.com/gpumem-percentage": 10})
    assert summary_of(*crowded).stranded_gpu_memory == 3000
    assert summary_of(*crowded, by_share).stranded_gpu_memory == 0


def test_a_node_set_aside_by_a_taint_has_room_for_those_who_tolerate_it():
    summary = summary_of(node("n", [10000, 8000], taints=[{"key": "gpu", "effect": "NoSchedule"}]), SMALL)
    assert summary.stranded == []
    assert [(r.most, r.cards, r.gpu_memory, r.taints) for r in summary.largest] == [
        ("GpuMemory", 1, 10000, ["gpu"]),
        ("WholeCards", 2, 0, ["gpu"]),
    ]


def test_holds_count_as_used_and_other_namespaces_stay_unnamed():
    core = runtime_with(node("n", [10000]), placed_pod("p", "n", "GPU-n-0", 1000, namespace="theirs")).core
    core.scheduler.place(record(core.ledger, SMALL), make_offer(core.ledger))
    summary = asyncio.run(summarize(core.ledger, lambda namespace: namespace == "default"))
    assert (summary.used_gpu_memory, summary.held_gpu_memory) == (5000, 4000)
    assert [(each.namespace, each.gpu_memory) for each in summary.namespaces] == [("default", 4000)]


def test_an_empty_cluster_has_no_room():
    assert summary_of().largest == []


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(1, 9999), min_size=1, max_size=3), min_size=1, max_size=30))
def test_the_figures_agree_with_plain_arithmetic(used):
    objects = [node(f"n{n}", [10000] * len(cards)) for n, cards in enumerate(used)]
    objects += [
        placed_pod(f"p{n}-{c}", f"n{n}", f"GPU-n{n}-{c}", size)
        for n, cards in enumerate(used)
        for c, size in enumerate(cards)
    ]
    ledger, sizes = runtime_with(*objects).core.ledger, [size for cards in used for size in cards]
    summary = asyncio.run(summarize(ledger))
    assert summary.stranded_gpu_memory == sum(10000 - size for size in sizes if 10000 - size < min(sizes))
    room = summary.largest[0]
    assert room.gpu_memory == 10000 - min(sizes)
    largest = record(ledger, pod("largest", room.gpu_memory, cpu=room.cpu, memory=room.memory))
    assert room.node in Question(ledger, largest).scan(make_offer(ledger)).passed()
