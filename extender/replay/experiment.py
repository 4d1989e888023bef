"""The experiment of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), through place and bind."""

import heapq
import random
import statistics
from typing import NamedTuple

from extender.replay.clusters import MovingCluster, PackedCluster
from extender.replay.manifests import node_manifest, pod_manifest
from extender.replay.trace import Trace, TracePod

# Percent of all GPU capacity.
DEMAND = 130
# With departures, this many lists of pods arrive, and the last is the one that is measured.
_CHURN_ROUNDS = 3


class Run(NamedTuple):
    # Percent of all GPU capacity, as is the rest.
    allocated: float
    # What was allocated each time another percent of demand had arrived.
    curve: list[float]
    # Pods moved, for each that arrived.
    moves: float = 0


def arrivals(trace: Trace, rng: random.Random) -> list[TracePod]:
    """Shuffle the pods, then drop or add some at random until they ask for 130% of the GPU."""
    limit = capacity(trace) * DEMAND / 100
    card_mib = _mean_card(trace)
    pods = rng.sample(trace.pods, len(trace.pods))
    demand = sum(_demand(pod, card_mib) for pod in pods)
    while demand > limit:
        demand -= _demand(pods.pop(rng.randrange(len(pods))), card_mib)
    while demand + _demand(extra := rng.choice(trace.pods), card_mib) <= limit:
        pods.append(extra)
        demand += _demand(extra, card_mib)
    return pods


def capacity(trace: Trace) -> int:
    return sum(node.cards * node.card_mib for node in trace.nodes)


def replay(
    trace: Trace, policy: str, seed: int, churn: bool = False, card_policy: str = "", *, moves: bool = False
) -> Run:
    """Submit the pods in order, and drop each that fits nowhere.

    With `churn`, each pod leaves after a random time, whose mean keeps the demand near 130%. With `moves`,
    the server first tries to move others for a pod that fits nowhere.
    """
    rng = random.Random(seed)
    nodes = [node_manifest(number, node) for number, node in enumerate(trace.nodes)]
    card_sizes = {
        each["metadata"]["name"]: node.card_mib for each, node in zip(nodes, trace.nodes, strict=True)
    }
    fit = (MovingCluster if moves else PackedCluster)(
        nodes, {"gpu": {"nodePolicy": policy, "cardPolicy": card_policy or policy}}
    )
    pods = [pod for _ in range(_CHURN_ROUNDS if churn else 1) for pod in arrivals(trace, rng)]
    percent, card_mib = capacity(trace) / 100, _mean_card(trace)
    leaving: list[tuple[float, str, int]] = []
    arrived, allocated = 0.0, 0
    curve = [0.0]
    for number, pod in enumerate(pods):
        # Drawn for every pod, so that each policy sees the same lifetimes.
        leaves = number + rng.expovariate(_CHURN_ROUNDS / len(pods))
        while leaving and leaving[0][0] <= number:
            _, name, size = heapq.heappop(leaving)
            fit.delete("Pod", name)
            allocated -= size
        manifest = pod_manifest(number, pod)
        if (node := fit.arrive(manifest)) is not None:
            size = pod.cards * (pod.card_mib or card_sizes[node])
            allocated += size
            if churn:
                heapq.heappush(leaving, (leaves, manifest["metadata"]["name"], size))
        arrived += _demand(pod, card_mib)
        curve += [allocated / percent] * (int(arrived / percent) + 1 - len(curve))
    return Run(
        statistics.fmean(curve[-DEMAND:]) if churn else allocated / percent, curve, fit.moves / len(pods)
    )


def _mean_card(trace: Trace) -> float:
    return capacity(trace) / sum(node.cards for node in trace.nodes)


def _demand(pod: TracePod, whole_card_mib: float) -> float:
    return pod.cards * (pod.card_mib or whole_card_mib)
