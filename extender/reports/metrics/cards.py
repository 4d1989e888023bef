"""Per-card and per-pod series, under fastfit's names and HAMi's.

A large cluster has hundreds of thousands, whose text outweighs the ledger. So it is written as it is sent.
"""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.devices.cards import AnyShare, Card
from extender.devices.instances import most_free
from extender.devices.usage import UNUSED, Use
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model.exposition import CHUNK_BYTES, escaped, gauge_header
from extender.model.quantity import MIB

_SLICE_SECONDS = 0.0003

# A card's labels, by their place in this list: node, id, index, model, cores, memory.
_OUR_LABELS = 'node="{0}",card="{1}",model="{3}"'
_CARD_LABELS = {
    "current": ("node", "device_uuid", "device_index", "device_type", "device_cores", "device_memory_limit"),
    "legacy": ("nodeid", "deviceuuid", "deviceidx", "devicetype", "devicecores", "devicememorylimit"),
}
_POD_LABELS = {
    "current": ("namespace", "node", "pod", "container_index", "device_uuid"),
    "legacy": ("podnamespace", "nodename", "podname", "containeridx", "deviceuuid"),
}
_DIALECTS = {"none": (), "current": ("current",), "both": ("current", "legacy")}
_FREE_INSTANCE = "fastfit_card_largest_free_instance_bytes"

# From a card and its use, which is MiB, cores and slots. None leaves the series out.
_CardValue = Callable[[Card, tuple[int, ...]], float | None]

_OURS: dict[str, tuple[str, _CardValue]] = {
    "fastfit_card_memory_bytes": ("A card's memory.", lambda card, _: card.memory * MIB),
    "fastfit_card_allocated_memory_bytes": (
        "Memory promised on a card, holds included.",
        lambda _, use: use[0] * MIB,
    ),
    "fastfit_card_allocated_cores_ratio": (
        "The share of a card's cores that is promised, from 0 to 1.",
        lambda card, use: _cores_ratio(card, use[1]),
    ),
}


def _cores_ratio(card: Card, cores: int) -> float:
    ratio = cores / card.cores if card.cores else 0
    # Each MIG profile's cores are rounded up, so a full card would show 105%.
    return min(ratio, 1) if card.placements else ratio


class _HamiCardFamily(NamedTuple):
    name: str
    legacy_name: str
    description: str
    value: _CardValue
    # How many of the card's labels it has, under each name.
    labels: int = 4
    legacy_labels: int = 4


_HAMI_CARDS = (
    _HamiCardFamily(
        "hami_gpu_memory_limit_bytes",
        "GPUDeviceMemoryLimit",
        "A card's memory.",
        lambda card, _: card.memory * MIB,
    ),
    _HamiCardFamily(
        "hami_gpu_core_limit_ratio",
        "GPUDeviceCoreLimit",
        "A card's cores, in percent.",
        lambda card, _: card.cores,
    ),
    _HamiCardFamily(
        "hami_gpu_memory_allocated_bytes",
        "GPUDeviceMemoryAllocated",
        "Memory promised on a card.",
        lambda _, use: use[0] * MIB,
        labels=5,
        legacy_labels=5,
    ),
    _HamiCardFamily(
        "hami_gpu_core_allocated_ratio",
        "GPUDeviceCoreAllocated",
        "Cores promised on a card, in percent.",
        lambda _, use: use[1],
    ),
    _HamiCardFamily(
        "hami_gpu_shared_count", "GPUDeviceSharedNum", "Slots in use on a card.", lambda _, use: use[2]
    ),
    _HamiCardFamily(
        "hami_node_gpu_overview",
        "nodeGPUOverview",
        "Memory promised on a card, with its size in the labels.",
        lambda _, use: use[0] * MIB,
        labels=6,
        legacy_labels=6,
    ),
    _HamiCardFamily(
        "hami_node_gpu_memory_allocated_ratio",
        "nodeGPUMemoryPercentage",
        "The share of a card's memory that is promised.",
        lambda card, use: use[0] / card.memory if card.memory else None,
        legacy_labels=3,
    ),
)
# HAMi's name, its legacy name, the description and the value.
_HAMI_SHARES: tuple[tuple[str, str, str, Callable[[AnyShare], int]], ...] = (
    (
        "hami_vgpu_memory_allocated_bytes",
        "vGPUMemoryAllocated",
        "A container's memory on a card.",
        lambda share: share.memory * MIB,
    ),
    (
        "hami_vgpu_core_allocated_ratio",
        "vGPUCoreAllocated",
        "A container's cores on a card, in percent.",
        lambda share: share.cores,
    ),
)


class _Node(NamedTuple):
    """As the scrape first saw it, so that all of its series agree."""

    name: str
    cards: tuple[Card, ...]
    used: Mapping[str, tuple[int, int, int, int]]
    pods: list[PodRecord]


class _Family(NamedTuple):
    name: str
    description: str
    lines: Callable[[_Node], Iterator[str]]


class CardMetrics:
    def __init__(self, ledger: Ledger, hami_names: str) -> None:
        self._ledger = ledger
        self._families = [
            _Family(name, text, partial(_card_lines, _template(name, _OUR_LABELS), value))
            for name, (text, value) in _OURS.items()
        ]
        self._families.append(_Family(_FREE_INSTANCE, "The largest MIG instance that would fit.", _mig_lines))
        for dialect in _DIALECTS[hami_names]:
            self._families += _hami_families(dialect)

    async def chunks(self) -> AsyncIterator[bytes]:
        nodes, pacer = [], Pacer(seconds=_SLICE_SECONDS)
        async for name in pacer.over(list(self._ledger.nodes)):
            if name in self._ledger.nodes:
                nodes.append(self._look_at(name))
        # The format wants each family's lines together.
        for family in self._families:
            chunk = bytearray(gauge_header(family.name, family.description))
            for node in nodes:
                chunk += "".join(family.lines(node)).encode(errors="replace")
                if len(chunk) >= CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
                if pacer.spent:
                    await pacer.breathe()
            yield bytes(chunk)

    def _look_at(self, node: str) -> _Node:
        ledger = self._ledger
        used = ledger.tally(node).cards
        pods = [
            charge.pod
            for owner, charge in ledger.charges(node).items()
            if charge.pod.cards and not ledger.holds.get(owner)
        ]
        return _Node(escaped(node), ledger.nodes[node].cards, used, pods)


def _hami_families(dialect: str) -> Iterator[_Family]:
    legacy = dialect == "legacy"
    for each in _HAMI_CARDS:
        name, labels = (each.legacy_name, each.legacy_labels) if legacy else (each.name, each.labels)
        template = _template(name, _hami_labels(_CARD_LABELS[dialect][:labels]))
        yield _Family(name, each.description, partial(_card_lines, template, each.value))
    for current_name, legacy_name, description, value in _HAMI_SHARES:
        name = legacy_name if legacy else current_name
        template = _template(name, _hami_labels(_POD_LABELS[dialect]))
        yield _Family(name, description, partial(_share_lines, template, value))


def _hami_labels(names: tuple[str, ...]) -> str:
    return ",".join(['zone="vGPU"', *(f'{name}="{{{place}}}"' for place, name in enumerate(names))])


def _template(family: str, labels: str) -> str:
    """A line, for `str.format`. The value is its seventh argument."""
    return family + "{{" + labels + "}} {6}\n"


def _card_lines(template: str, value_of: _CardValue, node: _Node) -> Iterator[str]:
    for index, card in enumerate(node.cards):
        value = value_of(card, node.used.get(card.id, UNUSED))
        if value is not None:
            name, model = escaped(card.id), escaped(card.model)
            yield template.format(node.name, name, index, model, card.cores, card.memory, value)


def _mig_lines(node: _Node) -> Iterator[str]:
    for card in node.cards:
        if card.placements:
            labels = _OUR_LABELS.format(node.name, escaped(card.id), "", escaped(card.model))
            free = most_free(card, Use(*node.used.get(card.id, UNUSED)))
            yield f"{_FREE_INSTANCE}{{{labels}}} {free * MIB}\n"


def _share_lines(template: str, value_of: Callable[[AnyShare], int], node: _Node) -> Iterator[str]:
    for pod in node.pods:
        namespace, name = escaped(pod.namespace), escaped(pod.name)
        positions = [ask.position for ask in pod.shape.asks if ask.shareable]
        for position, shares in zip(positions, pod.cards, strict=False):
            # A container may have several MIG instances of one card.
            totals: dict[str, int] = {}
            for share in shares:
                totals[share.card] = totals.get(share.card, 0) + value_of(share)
            for card, total in totals.items():
                yield template.format(namespace, node.name, name, position, escaped(card), "", total)
