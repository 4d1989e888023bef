"""The types of node that an autoscaler can add, from the present nodes and from the settings."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from extender.cluster.pacing import Pacer
from extender.devices.cards import ALL_CORES, Card
from extender.devices.sources import device_sources
from extender.ledger.ledger import Ledger
from extender.ledger.nodes import NodeRecord
from extender.model.autoscalers import NO_NOTES, is_leaving
from extender.model.objects import Taint
from extender.model.requests import counts
from extender.model.timing import parse_time
from extender.placement.imagined import HOSTNAME, lasting_taints
from extender.settings.autoscaling import AutoscalingSettings, DeclaredType
from extender.settings.gpu import GpuSettings

ZONE = "topology.kubernetes.io/zone"
# The nodes of one group may differ in these, and an autoscaler can be told which value to choose.
CHOICES = (ZONE, "karpenter.sh/capacity-type")

# Labels as pairs, in order.
Selector = tuple[tuple[str, str], ...]

_USUAL_RESOURCES = {"pods": "110"}
_USUAL_LABELS = {"kubernetes.io/os": "linux"}


@dataclass(frozen=True, slots=True, eq=False)
class NodeType:
    """A group, with one value for each of `CHOICES`."""

    group: Selector
    # It has only the labels and taints that all such nodes have.
    example: NodeRecord

    @property
    def size(self) -> tuple[int, int, int]:
        """Stands in for its price."""
        cards = self.example.cards
        return len(cards), sum(card.memory for card in cards), self.example.allocatable.get("cpu", 0)


@dataclass(slots=True)
class Fleet:
    """One look at the nodes."""

    nodes: list[NodeRecord]
    types: list[NodeType] = field(default_factory=list)
    # By name, the new nodes that cannot take pods yet, each with what it will be.
    arriving: dict[str, NodeType] = field(default_factory=dict)
    # Those that still have no cards when their time is up.
    failed: list[str] = field(default_factory=list)


async def survey_fleet(ledger: Ledger, settings: AutoscalingSettings, pacer: Pacer) -> Fleet:
    fleet = Fleet(list(ledger.nodes.values()))
    declared = {_pairs(each.selector): _declared_node(each, ledger.settings) for each in settings.node_types}
    members: dict[Selector, list[NodeRecord]] = {group: [] for group in declared}
    async for node in pacer.over(fleet.nodes):
        if group := group_of(node.labels, settings):
            members.setdefault(group, []).append(node)
    for group, nodes in sorted(members.items()):
        nodes.sort(key=lambda node: (_created(ledger, node.name), node.name))
        new = {node.name async for node in pacer.over(nodes) if is_new(ledger, node.name, settings)}
        sound = await _sound(nodes, new, declared.get(group), pacer)
        examples = await _examples(sound, pacer)
        if not examples and group in declared:
            examples = [declared[group]]
        types = [NodeType(group, each) for each in examples]
        fleet.types += types
        names = {node.name for node in sound}
        async for node in pacer.over(nodes if types else ()):
            if node.cordoned or is_leaving(node.taints):
                continue
            kind = next((each for each in types if _choices(each.example) == _choices(node)), types[0])
            if node.name in new:
                if node.name not in names or _is_starting(node, kind):
                    fleet.arriving[node.name] = kind
            elif not _has_cards(node):
                fleet.failed.append(node.name)
    return fleet


def group_of(labels: Mapping[str, str], settings: AutoscalingSettings) -> Selector:
    """Empty for a node that is not known to be autoscaled."""
    for declared in settings.node_types:
        if declared.selector.items() <= labels.items():
            return _pairs(declared.selector)
    return _pairs({key: labels[key] for key in settings.group_labels if key in labels})


def is_new(ledger: Ledger, node: str, settings: AutoscalingSettings) -> bool:
    return ledger.clock() - _created(ledger, node) < settings.wait_seconds


def in_words(selector: Selector) -> str:
    return ",".join(f"{key}={value}" for key, value in selector)


def _pairs(labels: Mapping[str, str]) -> Selector:
    return tuple(sorted(labels.items()))


def _created(ledger: Ledger, node: str) -> float:
    return parse_time(ledger.node_notes.get(node, NO_NOTES).created) or 0


def _choices(node: NodeRecord) -> tuple[str | None, ...]:
    return tuple(map(node.labels.get, CHOICES))


def _has_cards(node: NodeRecord) -> bool:
    return any(card.state != "unhealthy" for card in node.cards)


def _is_starting(node: NodeRecord, kind: NodeType) -> bool:
    """Whether it has a taint that is not its type's, such as not-ready."""
    return any(each.effect != "PreferNoSchedule" and each not in kind.example.taints for each in node.taints)


def _cards_key(node: NodeRecord) -> Hashable:
    return tuple((card.resource, card.model, card.whole) for card in node.cards)


async def _sound(
    nodes: list[NodeRecord], new: set[str], declared: NodeRecord | None, pacer: Pacer
) -> list[NodeRecord]:
    """Those with the cards that most of the established nodes have, or else that the oldest has.

    A plugin may advertise its slots before it lists its cards, and the slots then look like whole cards.
    """
    working = [(_cards_key(node), node) async for node in pacer.over(nodes) if _has_cards(node)]
    if declared is not None and not declared.cards[0].whole:
        working = [(key, node) for key, node in working if not node.cards[0].whole]
    voters = [(key, node) for key, node in working if node.name not in new] or working[:1]
    usual = [key for key, _ in Counter(key for key, _ in voters).most_common(1)]
    return [node for key, node in working if key in usual]


async def _examples(sound: list[NodeRecord], pacer: Pacer) -> list[NodeRecord]:
    """The oldest node for each value of `CHOICES`, without what sets it apart from the others."""
    alike = defaultdict(list)
    for node in sound:
        alike[_choices(node)].append(node)
    examples = []
    for first, *others in alike.values():
        labels, taints = set(first.labels.items()), set(lasting_taints(first))
        async for other in pacer.over(others):
            labels &= other.labels.items()
            taints.intersection_update(other.taints)
        own = {key: value for key, value in first.labels.items() if (key, value) in labels or key == HOSTNAME}
        examples.append(replace(first, labels=own, taints=tuple(t for t in first.taints if t in taints)))
    return examples


def _declared_node(declared: DeclaredType, gpu: GpuSettings) -> NodeRecord:
    resource = declared.resource or gpu.resources.count
    whole = declared.slots == 1 or resource not in device_sources(gpu).sharing
    slots, mode = (1, "") if whole else (declared.slots, "hami-core")
    card = Card(
        "", resource, declared.card_model, declared.card_memory, ALL_CORES, slots, mode=mode, whole=whole
    )
    own = {"cpu": declared.cpu, "memory": declared.memory, resource: str(declared.cards * slots)}
    return NodeRecord(
        name=in_words(_pairs(declared.selector)),
        labels=_USUAL_LABELS | declared.labels | declared.selector,
        taints=tuple(Taint(each.key, each.value, each.effect) for each in declared.taints),
        cordoned=False,
        allocatable=counts(_USUAL_RESOURCES | declared.allocatable | own, "autoscaling.nodeTypes"),
        cards=tuple(replace(card, id=f"card {index}") for index in range(declared.cards)),
        unified=False,
        problem="",
    )
