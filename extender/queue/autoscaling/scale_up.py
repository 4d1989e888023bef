"""Decides which nodes the waiting work needs. It writes nothing."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator
from dataclasses import dataclass, field

from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.reasons import OVER_QUOTA
from extender.model.growth import NodeRequest, Outcome, Prospect
from extender.model.wording import counted
from extender.placement.domains import domains_to_try, room_by_node
from extender.placement.imagined import HOSTNAME, ImaginedCluster, imagine
from extender.placement.statement import Statement
from extender.queue.autoscaling.node_types import (
    CHOICES,
    ZONE,
    Fleet,
    NodeType,
    Selector,
    in_words,
    is_new,
    survey_fleet,
)
from extender.queue.autoscaling.orders import (
    HAS_ROOM,
    Order,
    OrderReader,
    labels_named,
    prospect,
    waiting_work,
)
from extender.queue.autoscaling.packing import Item, Packer, Packing
from extender.queue.lending.search import ReclaimSearch
from extender.queue.line.queue import Queue
from extender.queue.line.work import Key, Work

_DOMAINS_TRIED = 32

_Refusal = tuple[Outcome, str]


@dataclass(slots=True)
class ScaleUp:
    fleet: Fleet
    requests: dict[Selector, NodeRequest] = field(default_factory=dict)
    prospects: dict[Key, Prospect] = field(default_factory=dict)
    # The present nodes that the waiting work counts on.
    awaited: set[str] = field(default_factory=set)


async def plan_scale_up(
    core: Core, queue: Queue, reclaims: ReclaimSearch, overdue: Container[Selector], pacer: Pacer
) -> ScaleUp:
    """The groups in `overdue` are asked for only where no other would do."""
    plan = ScaleUp(await survey_fleet(core.ledger, core.settings.autoscaling, pacer))
    if not await waiting_work(queue, pacer):
        return plan
    # The copy comes first, so a pod that is bound meanwhile is never counted as both running and waiting.
    cluster = await imagine(core.ledger, pacer, without=plan.fleet.arriving)
    largest = max((card.memory for kind in plan.fleet.types for card in kind.example.cards), default=0)
    reader, orders = OrderReader(core, queue, reclaims, largest or 1, pacer), []
    async for work in pacer.over(await waiting_work(queue, pacer)):
        read = await reader.read(work)
        if isinstance(read, Order):
            orders.append(read)
        else:
            plan.prospects[work.key] = read
    await _Planner(core, plan, cluster, overdue, pacer).serve(orders)
    return plan


class _Planner:
    """Work is admitted in the queue's order, and what was admitted is then packed anew, as one."""

    def __init__(
        self, core: Core, plan: ScaleUp, cluster: ImaginedCluster, overdue: Container[Selector], pacer: Pacer
    ) -> None:
        self._real = core.ledger
        self._settings = core.settings.autoscaling
        self._plan = plan
        self._ledger = cluster.ledger
        self._overdue = overdue
        self._pacer = pacer
        self._packer = Packer(cluster, pacer)
        self._budget = self._settings.max_nodes - len(plan.fleet.arriving) - len(plan.fleet.failed)
        # An arriving node is counted as what it will be.
        self._arriving = {cluster.add_as(kind.example) for kind in plan.fleet.arriving.values()}

    async def serve(self, orders: list[Order]) -> None:
        types = tuple(self._plan.fleet.types)
        prompt = tuple(kind for kind in types if kind.group not in self._overdue)
        waiting = await self._without_room(orders)
        start = self._packer.checkpoint()
        if prompt != types:
            waiting = await self._admit(waiting, prompt)
        await self._admit(waiting, types)
        packing = self._packer.since(0)
        if self._packer.added:
            packing = await self._packer.repack(start)
            packing = packing._replace(places=self._packer.since(0).places | packing.places)
        await self._report([order.work for order in orders], packing)

    async def _without_room(self, orders: list[Order]) -> list[Order]:
        """Place what needs no further node, and return the rest."""
        left, full = [], set()
        async for order in self._pacer.over(orders):
            if _likeness(order) in full or not await self._place_as_is(order):
                full.add(_likeness(order))
                left.append(order)
        return left

    async def _place_as_is(self, order: Order) -> bool:
        if not order.tied:
            return await self._packer.place(order.items)
        for value in await self._domains_with_room(order):
            if await self._packer.place(_within(order, value, ())):
                return True
        return False

    async def _domains_with_room(self, order: Order) -> list[str]:
        if order.value is not None:
            return [order.value]
        main = max((item for item in order.items if item in order.tied), key=lambda item: item.size)
        wanted = [item.likeness for item in order.tied].count(main.likeness)
        room = await room_by_node(Statement(self._ledger), main.wanted.pod, self._pacer)
        labels = {name: node.labels for name, node in self._ledger.nodes.items()}
        found = domains_to_try(labels, room, wanted, order.label, "", ())
        return [each.value for each in found if each.value is not None][:_DOMAINS_TRIED]

    async def _admit(self, orders: list[Order], types: tuple[NodeType, ...]) -> list[Order]:
        """Add nodes for each in turn, and return those that got none."""
        left = []
        refused: dict[Hashable, _Refusal] = {}
        async for order in self._pacer.over(orders):
            most = self._budget - len(self._packer.added)
            if _likeness(order) in refused or not await self._add_for(order, types, most):
                if _likeness(order) not in refused:
                    refused[_likeness(order)] = await self._why_not(order, types)
                self._plan.prospects[order.work.key] = prospect(order.work, *refused[_likeness(order)])
                left.append(order)
        return left

    async def _add_for(self, order: Order, types: tuple[NodeType, ...], most: int) -> bool:
        if not order.tied:
            items = [dataclasses.replace(item, types=types) for item in order.items]
            return await self._pack(items, most)
        if await self._place_as_is(order):
            return True
        packer, costs = self._packer, {}
        start = packer.checkpoint()
        for kind in types if most > 0 else ():
            if await self._pack_beside(order, kind, types, most):
                costs[kind] = len(packer.since(start).added), kind.size
                await packer.rollback(start)
        return bool(costs) and await self._pack_beside(order, min(costs, key=costs.__getitem__), types, most)

    async def _pack_beside(
        self, order: Order, kind: NodeType, types: tuple[NodeType, ...], most: int
    ) -> bool:
        """Pack a gang into the rack, zone or host in which a new node of that type would be."""
        packer = self._packer
        start = packer.checkpoint()
        value = packer.label_of(packer.add_node(kind), order.label)
        possible = value is not None and order.value in (None, value)
        if value is not None and possible and await self._pack(_within(order, value, types), most - 1):
            return True
        await packer.rollback(start)
        return False

    async def _pack(self, items: list[Item], most: int) -> bool:
        start = self._packer.checkpoint()
        # Large nodes leave the most for the work behind, and the second packing chooses their sizes anew.
        if await self._packer.pack(items, most, roomy=True):
            await self._packer.rollback(start)
            return False
        return True

    async def _why_not(self, order: Order, types: tuple[NodeType, ...]) -> _Refusal:
        packer, limit = self._packer, self._settings.max_nodes
        start = packer.checkpoint()
        packer.refusals.clear()
        if await self._add_for(order, types, len(order.items)):
            needed = len(packer.since(start).added)
            await packer.rollback(start)
            if needed > limit:
                return (
                    "OverLimit",
                    f"it needs {counted(needed, 'new node')}, and autoscaling.maxNodes is {limit}",
                )
            return (
                "OverLimit",
                f"autoscaling.maxNodes is {limit}, so it waits for the nodes before it to come",
            )
        if any(reason.name in OVER_QUOTA for reason in packer.refusals):
            return "ResourceQuotaNotFit", "it waits for its namespace's GPU quota"
        if not types:
            return "NoNodeType", (
                "no type of node is known; in the settings, add the label that names your groups of GPU "
                "nodes to autoscaling.groupLabels, or describe a node in autoscaling.nodeTypes"
            )
        return "NoNodeType", f"no known type of node could take it{await self._on_empty_nodes(order, types)}"

    async def _on_empty_nodes(self, order: Order, types: tuple[NodeType, ...]) -> str:
        """Why one of its pods fits no new node, as the end of a sentence."""
        packer = self._packer
        start = packer.checkpoint()
        empty = frozenset(packer.add_node(kind) for kind in types)
        packer.refusals.clear()
        await packer.fill(order.items[:1], empty)
        await packer.rollback(start)
        if packer.refusals:
            return f" ({packer.refusals.most_common(1)[0][0].text})"
        return f" within one {order.label}" if order.tied else ""

    async def _report(self, works: list[Work], packing: Packing) -> None:
        plan, on_node, nodes_of = self._plan, defaultdict(list), defaultdict(set)
        async for item, node in self._pacer.over(packing.places.items()):
            on_node[node].append(item)
            nodes_of[item.owner].add(node)
        selectors = {node: _selector(kind, on_node[node]) for node, kind in packing.added.items()}
        for selector, count in sorted(Counter(selectors.values()).items()):
            nodes = [node for node in selectors if selectors[node] == selector]
            kind, pods = packing.added[nodes[0]], sum(len(on_node[node]) for node in nodes)
            overdue = kind.group in self._overdue
            plan.requests[selector] = NodeRequest(dict(selector), count, kind.size[0], pods, overdue)
        async for work in self._pacer.over(work for work in works if work.key in nodes_of):
            used = nodes_of[work.key]
            present = used - selectors.keys() - self._arriving
            if new := sorted({in_words(selectors[node]) for node in used & selectors.keys()}):
                found = prospect(work, "NewNode", f"it needs a new node with {' and one with '.join(new)}")
            elif used & self._arriving:
                found = prospect(work, "NodeArriving", "its node has come, and has yet to register its cards")
            else:
                found = prospect(work, "Fits", HAS_ROOM)
                # Work that fits and yet does not start must not keep an idle node for ever.
                present = {node for node in present if is_new(self._real, node, self._settings)}
            plan.prospects[work.key] = found
            plan.awaited |= present


def _likeness(order: Order) -> Hashable:
    return order.label, order.value, tuple((item.likeness, item in order.tied) for item in order.items)


def _within(order: Order, value: str, types: tuple[NodeType, ...]) -> list[Item]:
    """Its items, for that value of its required topology. A further node is never the same host."""
    inside = tuple(
        kind for kind in types if order.label != HOSTNAME and kind.example.labels.get(order.label) == value
    )
    return [
        dataclasses.replace(item, types=inside, domain=(order.label, value))
        if item in order.tied
        else dataclasses.replace(item, types=types)
        for item in order.items
    ]


def _selector(kind: NodeType, items: list[Item]) -> Selector:
    """The autoscaler is left to choose what none of the pods cares about."""
    named = set(_choices_named(items))
    chosen = {key: kind.example.labels[key] for key in CHOICES if key in named & kind.example.labels.keys()}
    return tuple(sorted((dict(kind.group) | chosen).items()))


def _choices_named(items: list[Item]) -> Iterator[str]:
    for item in items:
        # Storage drivers have their own names for the zone.
        yield from (ZONE if key.endswith("/zone") else key for key in labels_named(item))
