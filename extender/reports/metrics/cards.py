"""Per-card and per-pod series, under fastfit's names and HAMi's.

A large cluster has hundreds of thousands, so each node's lines are kept until its account changes.
"""

from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.ledger.ledger import Ledger
from extender.model.exposition import gauge_chunks, label
from extender.model.quantity import MIB

_SLICE_SECONDS = 0.0003
_ZONE = 'zone="vGPU"'

_OURS = {
    "fastfit_card_memory_bytes": "A card's memory.",
    "fastfit_card_allocated_memory_bytes": "Memory promised on a card, holds included.",
    "fastfit_card_allocated_cores_ratio": "The share of a card's cores that is promised, from 0 to 1.",
}
# HAMi's name for each family, its legacy name, and the description.
_HAMI = (
    ("hami_gpu_memory_limit_bytes", "GPUDeviceMemoryLimit", "A card's memory."),
    ("hami_gpu_core_limit_ratio", "GPUDeviceCoreLimit", "A card's cores, in percent."),
    ("hami_gpu_memory_allocated_bytes", "GPUDeviceMemoryAllocated", "Memory promised on a card."),
    ("hami_gpu_core_allocated_ratio", "GPUDeviceCoreAllocated", "Cores promised on a card, in percent."),
    ("hami_gpu_shared_count", "GPUDeviceSharedNum", "Slots in use on a card."),
    ("hami_node_gpu_overview", "nodeGPUOverview", "Memory promised on a card, with its size in the labels."),
    (
        "hami_node_gpu_memory_allocated_ratio",
        "nodeGPUMemoryPercentage",
        "The share of a card's memory that is promised.",
    ),
    ("hami_vgpu_memory_allocated_bytes", "vGPUMemoryAllocated", "A container's memory on a card."),
    ("hami_vgpu_core_allocated_ratio", "vGPUCoreAllocated", "A container's cores on a card, in percent."),
)


class _Dialect(NamedTuple):
    families: dict[str, str]
    card_labels: tuple[str, ...]
    pod_labels: tuple[str, ...]


_CURRENT = _Dialect(
    {name: text for name, _, text in _HAMI},
    ("node", "device_uuid", "device_index", "device_type", "device_cores", "device_memory_limit"),
    ("namespace", "node", "pod", "container_index", "device_uuid"),
)
_LEGACY = _Dialect(
    {name: text for _, name, text in _HAMI},
    ("nodeid", "deviceuuid", "deviceidx", "devicetype", "devicecores", "devicememorylimit"),
    ("podnamespace", "nodename", "podname", "containeridx", "deviceuuid"),
)

# A family's name, a series' labels, and its value.
Sample = tuple[str, str, float]


class CardMetrics:
    def __init__(self, ledger: Ledger, hami_names: str) -> None:
        self._ledger = ledger
        self._dialects = {"none": (), "current": (_CURRENT,), "both": (_CURRENT, _LEGACY)}[hami_names]
        self._families = _OURS | {
            name: text for each in self._dialects for name, text in each.families.items()
        }
        # By node: the account's version, and its lines of each family.
        self._cache: dict[str, tuple[int, tuple[bytes, ...]]] = {}
        ledger.on_node.append(self._node_changed)

    async def chunks(self) -> AsyncIterator[bytes]:
        nodes, pacer = [], Pacer(seconds=_SLICE_SECONDS)
        for name in list(self._ledger.nodes):
            if name in self._ledger.nodes:
                nodes.append(self._lines_of(name))
            await pacer.breathe()
        # The format wants each family's lines together.
        for index, (family, text) in enumerate(self._families.items()):
            for chunk in gauge_chunks(family, text, (lines[index] for lines in nodes)):
                yield chunk

    def _lines_of(self, node: str) -> tuple[bytes, ...]:
        known = self._cache.get(node)
        if known is None or known[0] != self._ledger.version(node):
            lines: dict[str, list[str]] = {family: [] for family in self._families}
            for family, labels, value in self._samples(node):
                lines[family].append(f"{family}{{{labels}}} {value}\n")
            encoded = tuple("".join(each).encode(errors="replace") for each in lines.values())
            known = self._cache[node] = self._ledger.version(node), encoded
        return known[1]

    def _samples(self, node: str) -> Iterator[Sample]:
        tally = self._ledger.tally(node)
        size, allocated, busy = _OURS
        for index, card in enumerate(self._ledger.nodes[node].cards):
            memory, cores, slots, _ = tally.use(card)
            labels = ",".join(map(label, ("node", "card", "model"), (node, card.id, card.model)))
            yield size, labels, card.memory * MIB
            yield allocated, labels, memory * MIB
            yield busy, labels, cores / card.cores if card.cores else 0
            for dialect in self._dialects:
                values = node, card.id, index, card.model, card.cores, card.memory
                pairs = [_ZONE, *map(label, dialect.card_labels, values)]
                plain, family = ",".join(pairs[:5]), iter(dialect.families)
                yield next(family), plain, card.memory * MIB
                yield next(family), plain, card.cores
                yield next(family), ",".join(pairs[:6]), memory * MIB
                yield next(family), plain, cores
                yield next(family), plain, slots
                yield next(family), ",".join(pairs), memory * MIB
                if card.memory:
                    ratio_labels = ",".join(pairs[:4]) if dialect is _LEGACY else plain
                    yield next(family), ratio_labels, memory / card.memory
        for dialect in self._dialects:
            yield from self._pod_samples(node, dialect)

    def _pod_samples(self, node: str, dialect: _Dialect) -> Iterator[Sample]:
        *_, memory_family, cores_family = dialect.families
        for owner, (pod, _) in self._ledger.charges(node).items():
            if not pod.cards or self._ledger.holds.get(owner):
                continue
            positions = [ask.position for ask in pod.shape.asks if ask.shareable]
            for position, shares in zip(positions, pod.cards, strict=False):
                for share in {share.card: share for share in shares}.values():
                    values = pod.namespace, node, pod.name, position, share.card
                    labels = ",".join([_ZONE, *map(label, dialect.pod_labels, values)])
                    yield memory_family, labels, share.memory * MIB
                    yield cores_family, labels, share.cores

    def _node_changed(self, name: str) -> None:
        if name not in self._ledger.nodes:
            self._cache.pop(name, None)
