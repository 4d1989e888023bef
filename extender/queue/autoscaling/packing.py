"""Packs pods onto few new nodes, in a private copy of the ledger."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from extender.cluster.pacing import Pacer
from extender.ledger.reasons import Reason
from extender.placement.imagined import ImaginedCluster
from extender.placement.together import Wanted, common_nodes, place_together
from extender.placement.trial import FitError
from extender.queue.autoscaling.node_types import NodeType

# Up to this many pods, a search looks for a way to do with one node less.
_SEARCHED_PODS = 48


@dataclass(frozen=True, slots=True, eq=False)
class Item:
    """One pod to pack. It has no UID."""

    # The pod or gang that it stands for.
    owner: Hashable
    wanted: Wanted
    # In cards.
    size: float
    # Those that may be added for it.
    types: tuple[NodeType, ...] = ()
    # A label and the value that its node must have.
    domain: tuple[str, str] | None = None

    @property
    def likeness(self) -> Hashable:
        """Equal for items that fit wherever the other does."""
        pod = self.wanted.pod
        return id(pod.shape), pod.namespace, pod.packed_labels, self.wanted.ties, self.domain


class Packing(NamedTuple):
    # The node of each item.
    places: dict[Item, str]
    # The new nodes.
    added: dict[str, NodeType]

    @property
    def cost(self) -> tuple[int, int]:
        return len(self.added), sum(kind.size[0] for kind in self.added.values())


class _Step(NamedTuple):
    node: str
    # None for adding the node.
    item: Item | None = None
    uid: str = ""


class Packer:
    def __init__(self, cluster: ImaginedCluster, pacer: Pacer) -> None:
        self.added: dict[str, NodeType] = {}
        # Why pods were refused, since the caller last cleared it.
        self.refusals: Counter[Reason] = Counter()
        self._cluster = cluster
        self._pacer = pacer
        self._steps: list[_Step] = []
        self._serial = count()

    def checkpoint(self) -> int:
        return len(self._steps)

    def since(self, checkpoint: int) -> Packing:
        steps = self._steps[checkpoint:]
        added = {step.node: self.added[step.node] for step in steps if step.item is None}
        return Packing({step.item: step.node for step in steps if step.item}, added)

    async def rollback(self, checkpoint: int) -> None:
        while len(self._steps) > checkpoint:
            await self._pacer.breathe()
            step = self._steps.pop()
            if step.item is None:
                self._cluster.take_away(step.node)
                del self.added[step.node]
            else:
                self._cluster.ledger.remove_pod(step.uid)

    def add_node(self, kind: NodeType) -> str:
        name = self._cluster.add_as(kind.example)
        self.added[name] = kind
        self._steps.append(_Step(name))
        return name

    def label_of(self, node: str, key: str) -> str | None:
        return self._cluster.ledger.nodes[node].labels.get(key)

    async def place(self, items: Sequence[Item], nodes: frozenset[str] | None = None) -> bool:
        """Place all of them or none, on those nodes or on any that there are."""
        cluster = self._cluster
        domains = {domain: self._nodes_in(domain, nodes) for domain in {item.domain for item in items}}
        wanted = [item.wanted._replace(nodes=common_nodes(nodes, domains[item.domain])) for item in items]
        found = await place_together(
            cluster.ledger, cluster.neighbourhood, wanted, (), self._pacer, thorough=len(items) > 1
        )
        if isinstance(found, FitError):
            self.refusals.update(found.reasons)
            return False
        async for item, pod in self._pacer.over(zip(items, found.pods, strict=True)):
            uid = f"packed {next(self._serial)}"
            cluster.settle(replace(pod, uid=uid, name=uid))
            self._steps.append(_Step(pod.node, item, uid))
        return True

    async def fill(self, items: Sequence[Item], nodes: frozenset[str] | None = None) -> list[Item]:
        """Place each that fits, largest first, and return the others."""
        left, full = [], set()
        async for item in self._pacer.over(sorted(items, key=_largest_first)):
            if item.likeness in full or not await self.place([item], nodes):
                full.add(item.likeness)
                left.append(item)
        return left

    async def pack(self, items: Sequence[Item], most: int, roomy: bool = False) -> list[Item]:
        """Use the room that there is, then add up to `most` nodes. Return the items that are left over.

        Of types that take equally much, the smallest is added, or the largest if it is to be `roomy`.
        """
        left = await self.fill(items)
        for _ in range(most):
            kind = await self._best_type(left, roomy)
            if kind is None:
                break
            left = await self._add_and_fill(kind, left)
        return left

    async def repack(self, checkpoint: int) -> Packing:
        """The cheapest way found to place what was placed since then. It leaves the packer anywhere."""
        best = self.since(checkpoint)
        items = list(best.places)
        await self.rollback(checkpoint)
        if not await self.pack(items, len(best.added)) and self.since(checkpoint).cost <= best.cost:
            best = self.since(checkpoint)
        while len(best.added) > 1 and len(items) <= _SEARCHED_PODS:
            await self.rollback(checkpoint)
            for kind in sorted(best.added.values(), key=lambda each: each.size)[1:]:
                self.add_node(kind)
            if not await self.place(items):
                break
            best = self.since(checkpoint)
        used = set(best.places.values())
        return best._replace(added={name: kind for name, kind in best.added.items() if name in used})

    async def _best_type(self, items: list[Item], roomy: bool) -> NodeType | None:
        kinds = dict.fromkeys(kind for item in items for kind in item.types)
        best, most = None, (0.0, 0)
        for kind in sorted(kinds, key=lambda each: each.size, reverse=roomy):
            checkpoint = self.checkpoint()
            await self._add_and_fill(kind, items)
            placed = self.since(checkpoint).places
            await self.rollback(checkpoint)
            taken = round(sum(item.size for item in placed), 6), len(placed)
            if taken > most:
                best, most = kind, taken
        return best

    async def _add_and_fill(self, kind: NodeType, items: list[Item]) -> list[Item]:
        others = [item for item in items if kind not in item.types]
        own = [item for item in items if kind in item.types]
        return others + await self.fill(own, frozenset([self.add_node(kind)]))

    def _nodes_in(
        self, domain: tuple[str, str] | None, among: frozenset[str] | None
    ) -> frozenset[str] | None:
        if domain is None:
            return None
        key, value = domain
        return frozenset(
            node for node in among or self._cluster.ledger.nodes if self.label_of(node, key) == value
        )


def _largest_first(item: Item) -> tuple[float, int, int]:
    requests = item.wanted.pod.shape.requests
    return -item.size, -requests.get("cpu", 0), -requests.get("memory", 0)
