"""Per-card and per-pod series, under fastfit's names and HAMi's.

A large cluster has hundreds of thousands. So they bypass the client library: each node's lines are
written once, kept until the node's account changes, and handed out in slices.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator

from extender.cluster.pacing import Pacer
from extender.ledger.books import Account
from extender.ledger.ledger import Ledger
from extender.model.quantity import MIB

_SLICE_SECONDS = 0.0003
_CHUNK_BYTES = 128 << 10
_ZONE = 'zone="vGPU"'

_OURS = {
    "fastfit_card_memory_bytes": "A card's memory.",
    "fastfit_card_allocated_memory_bytes": "Memory promised on a card, holds included.",
    "fastfit_card_allocated_cores_ratio": "The share of a card's cores that is promised, from 0 to 1.",
}
_HAMI = {
    "hami_gpu_memory_limit_bytes": "A card's memory.",
    "hami_gpu_core_limit_ratio": "A card's cores, in percent.",
    "hami_gpu_memory_allocated_bytes": "Memory promised on a card.",
    "hami_gpu_core_allocated_ratio": "Cores promised on a card, in percent.",
    "hami_gpu_shared_count": "Slots in use on a card.",
    "hami_node_gpu_overview": "Memory promised on a card, with its size in the labels.",
    "hami_node_gpu_memory_allocated_ratio": "The share of a card's memory that is promised.",
    "hami_vgpu_memory_allocated_bytes": "A container's memory on a card.",
    "hami_vgpu_core_allocated_ratio": "A container's cores on a card, in percent.",
}
_LEGACY = dict(
    zip(
        (
            "GPUDeviceMemoryLimit",
            "GPUDeviceCoreLimit",
            "GPUDeviceMemoryAllocated",
            "GPUDeviceCoreAllocated",
            "GPUDeviceSharedNum",
            "nodeGPUOverview",
            "nodeGPUMemoryPercentage",
            "vGPUMemoryAllocated",
            "vGPUCoreAllocated",
        ),
        _HAMI.values(),
        strict=True,
    )
)
_OLD_CARD_LABELS = ("nodeid", "deviceuuid", "deviceidx", "devicetype", "devicecores", "devicememorylimit")
_NEW_CARD_LABELS = (
    "node",
    "device_uuid",
    "device_index",
    "device_type",
    "device_cores",
    "device_memory_limit",
)
_OLD_POD_LABELS = ("podnamespace", "nodename", "podname", "containeridx", "deviceuuid")
_NEW_POD_LABELS = ("namespace", "node", "pod", "container_index", "device_uuid")

# A family's name, a series' labels, and its value.
Sample = tuple[str, str, float]


class CardMetrics:
    def __init__(self, ledger: Ledger, hami_names: str) -> None:
        self._ledger = ledger
        self._dialects = {"none": (), "current": (False,), "both": (False, True)}[hami_names]
        self._families = _OURS | {
            name: text for old in self._dialects for name, text in (_LEGACY if old else _HAMI).items()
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
            chunk = bytearray(f"# HELP {family} {text}\n# TYPE {family} gauge\n".encode())
            for lines in nodes:
                chunk += lines[index]
                if len(chunk) >= _CHUNK_BYTES:
                    yield bytes(chunk)
                    chunk.clear()
                    await asyncio.sleep(0)
            yield bytes(chunk)
            await asyncio.sleep(0)

    def _lines_of(self, name: str) -> tuple[bytes, ...]:
        account = self._ledger.books.accounts[name]
        known = self._cache.get(name)
        if known is None or known[0] != account.version:
            self._ledger.refresh()
            lines: dict[str, list[str]] = {family: [] for family in self._families}
            for family, labels, value in self._samples(account):
                lines[family].append(f"{family}{{{labels}}} {value}\n")
            encoded = tuple("".join(each).encode(errors="replace") for each in lines.values())
            known = self._cache[name] = account.version, encoded
        return known[1]

    def _samples(self, account: Account) -> Iterator[Sample]:
        assert account.node is not None
        node = _escaped(account.node.name)
        size, allocated, busy = _OURS
        # A registration may list a card twice, and one repeated series would fail the whole scrape.
        for index, card in enumerate({card.id: card for card in account.node.cards}.values()):
            memory, cores, slots, _ = account.tally.cards.get(card.id, (0, 0, 0, False))
            identity, model = _escaped(card.id), _escaped(card.model)
            labels = f'node="{node}",card="{identity}",model="{model}"'
            yield size, labels, card.memory * MIB
            yield allocated, labels, memory * MIB
            yield busy, labels, cores / card.cores if card.cores else 0
            for old in self._dialects:
                texts = node, identity, index, model, card.cores, card.memory
                names = _OLD_CARD_LABELS if old else _NEW_CARD_LABELS
                pairs = [_ZONE, *(f'{name}="{text}"' for name, text in zip(names, texts, strict=True))]
                plain, family = ",".join(pairs[:5]), iter(_LEGACY if old else _HAMI)
                yield next(family), plain, card.memory * MIB
                yield next(family), plain, card.cores
                yield next(family), ",".join(pairs[:6]), memory * MIB
                yield next(family), plain, cores
                yield next(family), plain, slots
                yield next(family), ",".join(pairs), memory * MIB
                if card.memory:
                    yield next(family), ",".join(pairs[:4]) if old else plain, memory / card.memory
        for old in self._dialects:
            yield from self._pod_samples(account, node, old)

    def _pod_samples(self, account: Account, node: str, old: bool) -> Iterator[Sample]:
        *_, memory_family, cores_family = _LEGACY if old else _HAMI
        names = _OLD_POD_LABELS if old else _NEW_POD_LABELS
        for owner, (pod, _) in account.charges.items():
            if not pod.cards or self._ledger.holds.get(owner):
                continue
            positions = [ask.position for ask in pod.shape.asks if ask.shareable]
            for position, shares in zip(positions, pod.cards, strict=False):
                for share in {share.card: share for share in shares}.values():
                    texts = _escaped(pod.namespace), node, _escaped(pod.name), position, _escaped(share.card)
                    labels = ",".join([_ZONE, *(f'{a}="{b}"' for a, b in zip(names, texts, strict=True))])
                    yield memory_family, labels, share.memory * MIB
                    yield cores_family, labels, share.cores

    def _node_changed(self, name: str) -> None:
        if name not in self._ledger.nodes:
            self._cache.pop(name, None)


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
