"""The mix of GPU pod shapes, learnt from the cluster's own pods, bound and waiting."""

import heapq
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from _fastfit.table import Table
from extender.devices.selection import Selection
from extender.devices.sources import device_sources
from extender.ledger.queries import model_test
from extender.ledger.shapes import Shape
from extender.model.quantity import MIB
from extender.settings.gpu import GpuSettings

# The kernel's tables are rebuilt once this share of the pods, or of the nodes, has changed.
_STALE_SHARE = 0.2
_MOST_SHAPES = 400
# One pod of each of these percentages stands in until the cluster has some of its own.
_PRIOR_PERCENTAGES = (12, 25, 50, 100)
_PRIOR_MILLICORES_PER_CARD = 8000
_PRIOR_BYTES_PER_CARD = 32768 * MIB


class _Kind(NamedTuple):
    resource: str
    cards: int
    memory: int
    percent: int
    cores: int
    minimum: int
    cpu: int
    host_memory: int
    models: tuple[tuple[str, ...], ...] = ((), (), ())


class Mix:
    def __init__(self, table: Table, settings: GpuSettings) -> None:
        self._table = table
        self._settings = settings
        self._pods: Counter[_Kind] = Counter()
        self._total = 0
        self._staleness = 1.0

    def replace(self, old: Shape | None, new: Shape | None) -> None:
        if old is new or not ((old and old.asks) or (new and new.asks)) or _alike(old, new):
            return
        for shape, step in ((old, -1), (new, 1)):
            for kind in _kinds(shape) if shape else ():
                self._pods[kind] += step
                if not self._pods[kind]:
                    del self._pods[kind]
                self._total += step
                self._staleness += 1 / (self._total + len(_PRIOR_PERCENTAGES))

    def node_came_or_went(self, nodes: int) -> None:
        self._staleness += 1 / (nodes + 1)

    def publish(self) -> None:
        if self._staleness < _STALE_SHARE:
            return
        self._staleness = 0
        # Ties go by a hash of the numbers, which favours no size and is the same in every process.
        commonest = heapq.nlargest(
            _MOST_SHAPES, self._pods.items(), key=lambda each: (each[1], hash(each[0][1:8]))
        )
        self._table.expect(
            [(*kind[:8], self._model_test(kind), pods) for kind, pods in sorted(commonest) + self._prior()]
        )

    def _model_test(self, kind: _Kind) -> Callable[[str], bool] | None:
        use, avoid, modes = kind.models
        return model_test(Selection("binpack", "binpack", use, avoid, modes=modes))

    def _prior(self) -> list[tuple[_Kind, int]]:
        asked, meters = {kind.resource for kind in self._pods}, device_sources(self._settings).meters
        resources = [self._settings.resources.count, *sorted(asked & meters.keys())]
        cpu, memory = _PRIOR_MILLICORES_PER_CARD, _PRIOR_BYTES_PER_CARD
        return [
            (_Kind(resource, 1, 0, p, 0, 0, cpu * p // 100, memory * p // 100), 1)
            for resource in resources
            for p in _PRIOR_PERCENTAGES
        ]


def _alike(old: Shape | None, new: Shape | None) -> bool:
    return old is not None and new is not None and old == new and old.selection == new.selection


def _kinds(shape: Shape) -> list[_Kind]:
    """One for each container. The pod's CPU and memory are rounded, so that near shapes count as one."""
    asks = [ask for ask in shape.asks if ask.lasting]
    cpu = _rounded(shape.requests.get("cpu", 0) // max(len(asks), 1))
    memory = _rounded(shape.requests.get("memory", 0) // max(len(asks), 1))
    models = shape.selection.use_models, shape.selection.avoid_models, shape.selection.modes
    return [
        _Kind(a.resource, a.count, a.memory, a.percent, a.cores, a.minimum, cpu, memory, models) for a in asks
    ]


def _rounded(amount: int) -> int:
    """Keep the five leading bits."""
    dropped = max(amount.bit_length() - 5, 0)
    return (amount + (1 << dropped >> 1)) >> dropped << dropped
