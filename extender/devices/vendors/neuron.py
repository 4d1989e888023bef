"""AWS Inferentia2 and Trainium1. Each of a device's two NeuronCores is a card here, and is given whole."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from extender.devices.asks import Ask, Asker, Terms, number
from extender.devices.cards import ALL_CORES, MAX_CARDS, Assignment, Card, Share
from extender.devices.counted import Counted
from extender.devices.hami.allocation import Entry
from extender.devices.vendors.plain import (
    Given,
    Group,
    PlainVendor,
    Shares,
    StockCard,
    by_group,
    indexes_in,
    nanoseconds,
    tightest,
)
from extender.model.objects import Metadata
from extender.settings.autoscaling import INSTANCE_TYPE
from extender.settings.vendors import Vendor

_CORES = 2
_CORE_MIB = 16384
# The ask is for devices, and not for cores.
_DEVICES = "devices"
_IDS, _TYPE, _ALLOCATED = "AWS_NEURON_IDS", "NEURON_RESOURCE_TYPE", "NEURON_ALLOCATED"
_NODE, _TIME = "aws.amazon.com/predicate-node", "NEURON_ALLOC_TIME"


class Neuron(PlainVendor):
    extra_keys = (_IDS, _TYPE, _ALLOCATED, _NODE, _TIME)
    hands_out = False
    rule = "the free devices are not next to each other, or on Trainium not a block of 1, 4, 8 or 16"

    def __init__(self, row: Vendor) -> None:
        super().__init__(row)
        self.terms = Terms(row.cores, "")

    def cards(self, node: Metadata, allocatable: Mapping[str, int], host_mib: int) -> list[Card]:
        cores = allocatable.get(self.resource, 0)
        if cores != _CORES * allocatable.get(self.row.count, 0) or cores > MAX_CARDS:
            return Counted(self.resource).cards(node, allocatable, host_mib)
        model, cards = node.labels.get(INSTANCE_TYPE, self.row.name), list[Card]()
        for index in range(cores):
            device = f"{node.name}-AWSNeuron-{index // _CORES}"
            core = f"{device}/{index % _CORES}"
            cards.append(
                StockCard(core, self.resource, model, _CORE_MIB, ALL_CORES, 1, index=index, group=device)
            )
        return cards

    def unserved(self, cards: Sequence[Card]) -> str:
        if any(card.whole for card in cards):
            return f"its Neuron devices do not have {_CORES} cores each, so they are counted, and not chosen"
        return ""

    def card_ids(self, listed: str) -> list[str]:
        return [f"{listed}/{core}" for core in range(_CORES)]

    def ask(self, asker: Asker) -> Ask | None:
        devices = number(asker.named, self.row.count)
        count = min(devices * _CORES or number(asker.named, self.resource), MAX_CARDS)
        if not count:
            return None
        ask = Ask(asker.name, asker.position, self.resource, count, minimum=asker.minimum, role=asker.role)
        return replace(ask, variant=_DEVICES) if devices else ask

    def count_named_by(self, ask: Ask) -> str:
        return self.row.count if ask.variant == _DEVICES else self.resource

    def parts_of(self, ask: Ask) -> int:
        return ask.count // _CORES if ask.variant == _DEVICES else ask.count

    def in_parts(self, ask: Ask, parts: int) -> Ask:
        return replace(ask, count=parts * _CORES if ask.variant == _DEVICES else parts)

    def problems(self, askers: Sequence[Asker]) -> Iterator[str]:
        yield from super().problems(askers)
        asks = list(filter(None, map(self.ask, askers)))
        for ask in asks:
            if ask.count > 1 and ask.count % _CORES:
                yield f"container {ask.container!r}: {self.resource} must be 1, or fill whole devices"
        if len({ask.variant for ask in asks}) > 1:
            yield f"the plugin reads one list for a pod, so ask for only {self.row.count} or {self.resource}"

    def restricts(self, asks: Sequence[Ask]) -> bool:
        return any(ask.count > 1 for ask in asks)

    def prefers(self, asks: Sequence[Ask], cards: Group) -> bool:
        return True

    def groups(self, ask: Ask, cards: Group, busy: Collection[str], own: Collection[str]) -> list[Group]:
        devices, wanted = by_group(cards), ask.count // _CORES
        if ask.count > 1 and ask.count % _CORES:
            return []
        if wanted <= 1:
            return tightest(devices, busy)
        # Inferentia's devices form a ring, and Trainium's a torus with fixed blocks.
        if "inf" in cards[0].model.lower():
            starts = range(len(devices) - wanted + 1)
        elif wanted in (4, 8, 16):
            starts = range(0, len(devices), wanted)
        else:
            return []
        return [[card for device in devices[at : at + wanted] for card in device] for at in starts]

    def read_assignment(self, annotations: Mapping[str, str], node: str) -> Assignment:
        """Where other vendors write cores, this one has a bit for each."""
        if self.allocated not in annotations:
            # AWS's own extender writes only the plugin's list.
            cores = indexes_in(annotations.get(_IDS, ""))
            if annotations.get(_TYPE) != self.resource:
                cores = [device * _CORES + core for device in cores for core in range(_CORES)]
            ids = [f"{node}-AWSNeuron-{core // _CORES}/{core % _CORES}" for core in cores]
            return (tuple(Share(each, _CORE_MIB, 0) for each in ids),) if ids else ()
        return tuple(
            tuple(
                Share(core, _CORE_MIB, 0)
                for share in shares
                for bit, core in enumerate(self.card_ids(share.card))
                if share.cores >> bit & 1
            )
            for shares in super().read_assignment(annotations, node)
        )

    def _marks(self, node: str, now: float) -> dict[str, str]:
        return {_NODE: node, _TIME: nanoseconds(now), _ALLOCATED: "false"}

    def _entries_for(self, shares: Shares) -> list[Entry]:
        return [
            (cores[0].group, self.row.name, 0, sum(1 << core.index % _CORES for core in cores))
            for cores in by_group(card for card, _ in shares)
        ]

    def _extras(self, given: Given, containers: int) -> dict[str, str]:
        cores = [card.index for _, shares in given for card, _ in shares]
        if given[0][0].variant == _DEVICES:
            return {_IDS: ",".join(str(core // _CORES) for core in cores[::_CORES])}
        return {_IDS: ",".join(map(str, cores)), _TYPE: self.resource}
