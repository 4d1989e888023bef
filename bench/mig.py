"""Generated workloads for cards in MIG mode."""

import random

from extender.replay.trace import MigProfile, Trace, TraceNode, TracePod

# A100s of 80 and of 40 GB, with the profiles that HAMi's chart allows.
A100 = (
    MigProfile("1g.10gb", 9728, 15, 1, (0, 1, 2, 3, 4, 5, 6)),
    MigProfile("2g.20gb", 19968, 29, 2, (0, 2, 4)),
    MigProfile("3g.40gb", 40192, 43, 4, (0, 4)),
    MigProfile("7g.79gb", 80896, 100, 8, (0,)),
)
_SMALL_A100 = (
    MigProfile("1g.5gb", 4864, 15, 1, (0, 1, 2, 3, 4, 5, 6)),
    MigProfile("2g.10gb", 9856, 29, 2, (0, 2, 4)),
    MigProfile("3g.20gb", 19968, 43, 4, (0, 4)),
    MigProfile("7g.40gb", 40192, 100, 8, (0,)),
)
_NODE = TraceNode(128_000, 1_048_576, 8, 81_920, "NVIDIA A100", A100)
_SMALL_NODE = _NODE._replace(card_mib=40_960, profiles=_SMALL_A100)
_NODES = 12
_PODS = 1000
_SHARE_WITH_TWO_INSTANCES = 0.1


def mig_trace(seed: int, two_sizes: bool = False) -> Trace:
    """Each seed draws its own mix of the profiles, evenly from all mixes. CPU and memory are never short.

    With `two_sizes`, half of the nodes have cards of 40 GB, and pods ask for their smallest profile too.
    """
    rng = random.Random(seed)
    profiles = (_SMALL_A100[0], *A100) if two_sizes else A100
    weights = [rng.expovariate(1) for _ in profiles]
    pods = []
    for profile in rng.choices(profiles, weights, k=_PODS):
        count = 2 if rng.random() < _SHARE_WITH_TWO_INSTANCES and profile != A100[-1] else 1
        slices = count * profile.size
        pods.append(TracePod(1000 * slices, 8192 * slices, count, profile.mib))
    nodes = [_NODE, _SMALL_NODE if two_sizes else _NODE] * (_NODES // 2)
    return Trace(f"MIG {seed}", nodes, pods)
