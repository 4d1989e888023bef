"""Works out where and when some work could first start, as other pods end. It writes nothing."""

import math
from collections.abc import Callable, Collection, Container
from itertools import groupby
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.ledger.ledger import Ledger
from extender.ledger.question import Question, make_offer
from extender.ledger.records import PodRecord
from extender.placement.probes import one_of_each_shape, without_quota
from extender.placement.refusals import refused_nodes
from extender.placement.reservations import Reservations
from extender.placement.statement import ChargeKey, Statement
from extender.queue.line.work import Work, find_room

# When a pod on its node will end: UNKNOWN if it is only expected to, and None if it is not.
Ending = Callable[[PodRecord], float | None]
UNKNOWN = math.inf

# Only the most promising nodes are looked at: this many, and a few more for each pod.
_NODES = 128
_NODES_PER_POD = 2


class Forecast(NamedTuple):
    placed: list[PodRecord]
    # The charges that must leave first, of which none could be spared, each with its end.
    awaited: dict[ChargeKey, float]

    @property
    def start(self) -> float:
        """Minus infinity if there is room now."""
        return max(self.awaited.values(), default=-math.inf)

    @property
    def not_before(self) -> float:
        return max((end for end in self.awaited.values() if end != UNKNOWN), default=-math.inf)


class _Departure(NamedTuple):
    # Those with equal stages are tried together. Unknown ends come last, node by node, the fewest first.
    stage: tuple[float, int, bool, str]
    charge: ChargeKey


async def forecast(
    keeper: Reservations,
    work: Work,
    ending: Ending,
    pacer: Pacer,
    nodes: frozenset[str] | None = None,
    favoured: Container[str] = (),
) -> Forecast | None:
    """None if the room will not come free. Where no end is known, `favoured` nodes win ties."""
    ledger, by_node = keeper.ledger, []
    for node in curable_nodes(ledger, work):
        await pacer.breathe()
        if nodes is None or node in nodes:
            by_node.append(_departures(ledger, node, ending, node in favoured))
    promising = [each for _, each in sorted(by_node) if each][: nodes_examined(work)]
    departures = sorted(each for on_node in promising for each in on_node)
    # How many have left after each stage.
    counts = [0]
    for _, stage in groupby(departures, key=lambda each: each.stage):
        counts.append(counts[-1] + len(list(stage)))

    async def attempt(stage: int) -> list[PodRecord] | None:
        await pacer.breathe()
        gone = [each.charge for each in departures[: counts[stage]] if each.charge[1] in ledger.nodes]
        found = await find_room(keeper, work, pacer, gone, nodes=nodes)
        return None if isinstance(found, str) else found

    low, high = 0, len(counts) - 1
    if (placed := await attempt(high)) is None:
        return None
    while low < high:
        middle = (low + high) // 2
        if (found := await attempt(middle)) is None:
            low = middle + 1
        else:
            placed, high = found, middle
    return await _tightened(ledger, placed, departures[: counts[high]], pacer)


def nodes_examined(work: Work) -> int:
    return _NODES + _NODES_PER_POD * len(work.demands)


def curable_nodes(ledger: Ledger, work: Work) -> list[str]:
    """The nodes that have room for one of its GPU pods, or that may once other pods have gone."""
    found: set[str] = set()
    for pod in one_of_each_shape(pod for pod in work.demands if pod.shape.asks):
        question = Question(ledger, pod)
        verdicts = question.scan(make_offer(ledger))
        found.update(verdicts.passed(), refused_nodes(question, verdicts, lambda reason: reason.passes))
    return sorted(found)


def _departures(
    ledger: Ledger, node: str, ending: Ending, favoured: bool
) -> tuple[tuple[int, int, float], list[_Departure]]:
    """With how promising the node is: by the GPU pods that stay, the unknown ends, and the last known one."""
    ends, staying = {}, 0
    for owner, pod in ledger.charged(node):
        if (end := ending(pod)) is not None:
            ends[owner] = end
        elif pod.shape.asks:
            staying += 1
    known = [end for end in ends.values() if end != UNKNOWN]
    unknown = len(ends) - len(known)
    found = [
        _Departure(
            (end, unknown, not favoured, node) if end == UNKNOWN else (end, 0, False, ""), (owner, node)
        )
        for owner, end in ends.items()
    ]
    return (staying, unknown, max(known, default=0)), found


async def _tightened(
    ledger: Ledger, placed: list[PodRecord], gone: list[_Departure], pacer: Pacer
) -> Forecast:
    """Put back the pods that need not leave, the last to end first. So the idle cards are the ones kept."""
    pods: dict[str, list[PodRecord]] = {}
    for pod in placed:
        pods.setdefault(pod.node, []).append(pod)
    leaving: dict[str, dict[ChargeKey, float]] = {node: {} for node in pods}
    for stage, charge in gone:
        if charge[1] in leaving:
            leaving[charge[1]][charge] = stage[0]
    for node, needed in leaving.items():
        for charge in reversed(list(needed)):
            await pacer.breathe()
            if again := _placed_again(ledger, pods[node], needed.keys() - {charge}):
                pods[node] = again
                del needed[charge]
    awaited = {charge: end for needed in leaving.values() for charge, end in needed.items()}
    return Forecast([pod for on_node in pods.values() for pod in on_node], awaited)


def _placed_again(
    ledger: Ledger, pods: list[PodRecord], gone: Collection[ChargeKey]
) -> list[PodRecord] | None:
    if pods[0].node not in ledger.nodes:
        return None
    statement, again = Statement(ledger, gone), []
    for index, pod in enumerate(pods):
        if (placed := statement.fits_on(without_quota(pod), pod.node)) is None:
            return None
        again.append(pod.placed(pod.node, placed.cards))
        statement.place(f"again {index}", placed)
    return again
