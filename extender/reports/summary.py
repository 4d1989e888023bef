"""The cluster in a few figures: totals, stranded GPU memory, and the largest pods that still fit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from msgspec import Struct, field

from extender.cluster.pacing import Pacer
from extender.devices.cards import ALL_CORES, Card
from extender.ledger.ledger import Ledger
from extender.ledger.question import make_offer
from extender.ledger.reasons import Reason
from extender.ledger.shapes import Shape
from extender.ledger.tally import card_users
from extender.model.quantity import MIB, spell_count
from extender.model.visibility import Sees, sees_all
from extender.placement.probes import TROUBLE_TAINTS, Probe, grown, smaller
from extender.reports.nodes import out_of_service

_NODES_PER_SLICE = 25

Most = Literal["GpuMemory", "WholeCards", "Cpu"]


class Stranded(Struct, rename="camel"):
    """Free memory on the cards that turn the smallest GPU pod away for one reason."""

    reason: str
    message: str
    cards: int = 0
    memory: int = field(default=0, name="memoryMiB")
    # The message without the reason's code.
    detail: str = ""


class Room(Struct, frozen=True, rename="camel"):
    """A pod that fits now, with all of these amounts together."""

    # What was made as large as it could be first. Then came CPU, and then memory.
    most: Most
    node: str
    resource: str
    cards: int
    # On each card; 0 for whole cards.
    gpu_memory: int = field(name="gpuMemoryMiB")
    cpu: str
    memory: str
    # The keys of the node's taints, which the pod has to tolerate.
    taints: list[str]
    # `cards` counts time slices or MPS replicas.
    replicas: bool = False


class NamespaceUse(Struct, frozen=True, rename="camel"):
    namespace: str
    gpu_memory: int = field(name="gpuMemoryMiB")


class Summary(Struct, rename="camel", kw_only=True):
    """Used figures include holds."""

    nodes: int = 0
    pods: int = 0
    waiting_pods: int = 0
    cards: int = 0
    idle_cards: int = 0
    # Cordoned, unreachable or the like.
    nodes_out_of_service: int = 0
    # On such a node, or not ready themselves.
    cards_out_of_service: int = 0
    idle_cards_out_of_service: int = 0
    gpu_memory: int = field(default=0, name="gpuMemoryMiB")
    used_gpu_memory: int = field(default=0, name="usedGpuMemoryMiB")
    held_gpu_memory: int = field(default=0, name="heldGpuMemoryMiB")
    # Free, but of no use to any GPU pod that the cluster has, running or waiting.
    stranded_gpu_memory: int = field(default=0, name="strandedGpuMemoryMiB")
    stranded: list[Stranded] = field(default_factory=list)
    # Free, and in all enough for some waiting work, but in pieces that it cannot use. The queue fills it in.
    scattered_gpu_memory: int = field(default=0, name="scatteredGpuMemoryMiB")
    # Of cpu and memory.
    allocatable: dict[str, str] = field(default_factory=dict)
    requested: dict[str, str] = field(default_factory=dict)
    largest: list[Room] = field(default_factory=list)
    # Largest first, and only those that the caller may see.
    namespaces: list[NamespaceUse] = field(default_factory=list)

    def percent(self, mib: int, digits: int = 0) -> str:
        """As a part of all GPU memory."""
        return f"{100 * mib / (self.gpu_memory or 1):.{digits}f}".removesuffix(".0") + "%"

    @property
    def states_of_cards(self) -> str:
        """A card that no pod can get is not called idle."""
        closed = f", {self.cards_out_of_service:,} out of service" if self.cards_out_of_service else ""
        return f"{self.idle_cards - self.idle_cards_out_of_service:,} idle{closed}"


async def summarize(ledger: Ledger, sees: Sees = sees_all) -> Summary:
    """The work is sliced, so the cluster may change meanwhile. It charges nothing."""
    pacer, survey, names = Pacer(), _Survey(ledger), sorted(ledger.nodes)
    for name in names:
        await pacer.breathe()
        if name in ledger.nodes:
            survey.add_node(name)
    for pod in list(ledger.pending.values()):
        await pacer.breathe()
        survey.add_shape(pod.shape)
    stranded: dict[str, Stranded] = {}
    for start in range(0, len(names), _NODES_PER_SLICE):
        await pacer.breathe()
        batch = [name for name in names[start : start + _NODES_PER_SLICE] if name in ledger.nodes]
        for reason, free in _stranded(ledger, batch, survey):
            detail = reason.text.removeprefix(f"{reason.name}: ")
            each = stranded.setdefault(reason.text, Stranded(reason.name, reason.text, detail=detail))
            each.cards, each.memory = each.cards + 1, each.memory + free
    result = survey.totals
    result.stranded = sorted(stranded.values(), key=lambda each: (-each.memory, each.message))
    result.stranded_gpu_memory = sum(each.memory for each in result.stranded)
    result.waiting_pods = len(ledger.pending)
    result.pods = len(ledger.pods) - len(ledger.pending)
    result.allocatable = {name: spell_count(name, survey.allocatable[name]) for name in ("cpu", "memory")}
    result.requested = {name: spell_count(name, survey.requested[name]) for name in ("cpu", "memory")}
    by_size = sorted(survey.namespaces.items(), key=lambda each: (-each[1], each[0]))
    result.namespaces = [NamespaceUse(name, size) for name, size in by_size if sees(name)]
    result.largest = await _largest(ledger, survey, pacer)
    return result


class _Survey:
    """What one walk over the nodes finds."""

    def __init__(self, ledger: Ledger) -> None:
        self.totals = Summary()
        self.allocatable: Counter[str] = Counter()
        self.requested: Counter[str] = Counter()
        self.namespaces: Counter[str] = Counter()
        # The most that any one node has, of CPU, memory, and each kind of card.
        self.most: Counter[str] = Counter()
        self.largest_card: dict[str, int] = {}
        self._taints: set[str] = set()
        self._ledger = ledger
        self._shapes: dict[int, Shape] = {}
        # By resource, and by whether it asks in MiB or in percent.
        self._smallest: dict[tuple[str, bool], Probe] = {}

    def add_node(self, name: str) -> None:
        ledger, totals = self._ledger, self.totals
        node, tally = ledger.nodes[name], ledger.tally(name)
        charges = ledger.charges(name)
        totals.nodes += 1
        if closed := out_of_service(node):
            totals.nodes_out_of_service += 1
        self._taints.update(taint.key for taint in node.taints if not taint.key.startswith(TROUBLE_TAINTS))
        for resource in ("cpu", "memory"):
            self.allocatable[resource] += node.allocatable.get(resource, 0)
            self.requested[resource] += tally.requested.get(resource, 0)
            self.most[resource] = max(self.most[resource], node.allocatable.get(resource, 0))
        for card in node.cards:
            memory, _, slots, _ = tally.use(card)
            totals.cards += 1
            if not slots:
                totals.idle_cards += 1
            if closed or card.state != "ready":
                totals.cards_out_of_service += 1
                if not slots:
                    totals.idle_cards_out_of_service += 1
            totals.gpu_memory += card.memory
            totals.used_gpu_memory += min(memory, card.memory)
            self.largest_card[card.resource] = max(self.largest_card.get(card.resource, 0), card.memory)
            count = node.allocatable[card.resource] if card.time_sliced else len(node.cards)
            self.most[card.resource] = max(self.most[card.resource], count)
        for owner, _, use in card_users(node, charges):
            pod = charges[owner].pod
            self.namespaces[pod.namespace] += use.memory
            totals.held_gpu_memory += use.memory if ledger.holds.get(owner) else 0
            self.add_shape(pod.shape)

    def add_shape(self, shape: Shape) -> None:
        if id(shape) in self._shapes or shape.problem:
            return
        self._shapes[id(shape)] = shape
        cpu, memory = shape.requests.get("cpu", 0), shape.requests.get("memory", 0)
        for ask in shape.asks:
            probe = Probe(cpu, memory, ask.resource, 1, ask.memory, ask.percent, ask.cores)
            key = ask.resource, not ask.memory
            self._smallest[key] = smaller(probe, self._smallest.get(key, probe))

    def smallest(self, resource: str) -> list[Probe]:
        """A card that takes none of these takes none of the cluster's pods."""
        found = [probe for (kind, _), probe in sorted(self._smallest.items()) if kind == resource]
        tolerated = frozenset(self._taints)
        return [replace(each, tolerated=tolerated) for each in found or [Probe(0, 0, resource, percent=1)]]


def _stranded(ledger: Ledger, names: Sequence[str], survey: _Survey) -> Iterator[tuple[Reason, int]]:
    """Yield the reason and the free MiB of each stranded card. One scan judges one card of each node."""
    turns: dict[tuple[str, int], dict[str, list[tuple[Card, int]]]] = {}
    for name in names:
        tally = ledger.tally(name)
        for index, card in enumerate(ledger.nodes[name].cards):
            memory, _, slots, _ = tally.use(card)
            has_room = slots < card.slots if card.whole else memory < card.memory
            if has_room:
                # A node that only counts its cards cannot be asked about one of them.
                turn = turns.setdefault((card.resource, -1 if card.whole else index), {})
                turn.setdefault(name, []).append((card, card.memory - memory))
    for (resource, index), cards in turns.items():
        ids = [card.id for each in cards.values() for card, _ in each] if index >= 0 else []
        failed: dict[str, Reason] | None = None
        for probe in survey.smallest(resource):
            question = probe.question(ledger, ids)
            verdicts = question.scan(make_offer(ledger, cards if failed is None else failed)).failed()
            failed = {name: failed[name] if failed else question.reason(v) for name, v in verdicts.items()}
        for name, reason in (failed or {}).items():
            yield from ((_of_card(reason, card), free) for card, free in cards[name])


def _of_card(reason: Reason, card: Card) -> Reason:
    """The kernel names the nearest miss, which for a card that is out of service is one of its neighbours."""
    return reason if card.state == "ready" else Reason("CardOutOfService", f"GPU is {card.state}")


async def _largest(ledger: Ledger, survey: _Survey, pacer: Pacer) -> list[Room]:
    rooms: list[Room | None] = []
    for resource in sorted(survey.largest_card):
        rooms += await _card_rooms(ledger, survey, resource, pacer)
    rooms.append(await _room(ledger, survey, "Cpu", Probe(), pacer))
    return [room for room in rooms if room]


async def _card_rooms(ledger: Ledger, survey: _Survey, resource: str, pacer: Pacer) -> list[Room | None]:
    small, size = survey.smallest(resource), survey.largest_card[resource]
    cpu, memory = min(each.cpu for each in small), min(each.memory for each in small)
    base = Probe(cpu, memory, resource, tolerated=small[0].tolerated)
    shared, vendor = None, ledger.sources.vendors.get(resource)
    if vendor is None or vendor.terms.memory:
        share = await grown(ledger, lambda n: replace(base, gpu_memory=n), 1, size, pacer)
        shared = await _room(ledger, survey, "GpuMemory", share, pacer)
    one = replace(base, percent=100, cores=ALL_CORES)
    whole = await grown(ledger, lambda n: replace(one, cards=n), 1, survey.most[resource], pacer)
    return [shared, await _room(ledger, survey, "WholeCards", whole, pacer)]


async def _room(ledger: Ledger, survey: _Survey, most: Most, base: Probe, pacer: Pacer) -> Room | None:
    busy = await grown(ledger, lambda n: replace(base, cpu=n), base.cpu, survey.most["cpu"], pacer)
    pod = await grown(ledger, lambda n: replace(busy, memory=n * MIB), 0, survey.most["memory"] // MIB, pacer)
    node = min(pod.nodes(ledger), default=None)
    if node is None:
        return None
    taints = sorted({each.key for each in ledger.nodes[node].taints if each.effect != "PreferNoSchedule"})
    cpu, memory = spell_count("cpu", pod.cpu), spell_count("memory", pod.memory)
    cards = pod.cards if pod.resource else 0
    replicas = any(
        c.resource == pod.resource and (c.time_sliced or c.under_mps) for c in ledger.nodes[node].cards
    )
    return Room(most, node, pod.resource, cards, pod.gpu_memory, cpu, memory, taints, replicas)
