"""The reasons about cards that the stored cluster does not provoke still have the codes of release 0.1.0."""

import pytest

from extender import Fastfit
from tests.compatibility.support import code_in
from tests.e2e.builders import GPU, REGISTER, card, container, node, placed_pod, pod

_TWO_HALVES = [card("x", 16000, numa=0), card("y", 16000, numa=1)]
_SMALL = pod("p", 1000)
# The cluster, and the pod that its node turns away.
CASES = {
    "CardCordoned": ([node("a", [16000], annotations={"hami.io/device-cordon": "GPU-a-0"})], _SMALL),
    "CardInMigMode": ([node("a", [card("x", 16000, mode="mig")])], _SMALL),
    "CardMemoryUnknown": (
        [node("a", allocatable={GPU: "1"})],
        pod("p", gpus=1, annotations={"fastfit.dev/min-card-memory": "24Gi"}),
    ),
    "CardTimeSlicingExhausted": (
        [node("a", [16000], slots=1, allocatable={GPU: "10"}), placed_pod("q", "a", "GPU-a-0", 1000)],
        _SMALL,
    ),
    "CardsInsufficientForPod": (
        [node("a", [16000])],
        pod("p", containers=[container("one", 10000), container("two", 10000)]),
    ),
    "CardsUnreadable": ([node("a", [16000], annotations={REGISTER: "[{"})], _SMALL),
    "NumaNotFit": (
        [node("a", _TWO_HALVES)],
        pod("p", 1000, gpus=2, annotations={"nvidia.com/numa-bind": "true"}),
    ),
}


@pytest.mark.parametrize("code", CASES)
def test_a_node_is_refused_with_the_released_code(code):
    objects, subject = CASES[code]
    assert code_in(Fastfit.load(objects).filter(subject).failed["a"]) == code
