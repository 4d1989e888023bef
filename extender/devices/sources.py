"""The list of device sources, and the questions that are put to all of them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import astuple, replace

from extender.devices import selection
from extender.devices.asks import Ask, Asker, Terms, askers, fractions, out_of_range, split
from extender.devices.cards import AnyShare, Assignment, Card
from extender.devices.counted import COUNTED, RENAMED
from extender.devices.hami.nvidia import HamiNvidia
from extender.devices.source import DeviceSource, SharingSource
from extender.devices.static_mig import is_instance, static_asks, static_cards
from extender.devices.vendors.plain import PlainVendor
from extender.devices.vendors.protocols import PROTOCOLS
from extender.model.errors import InvalidInputError
from extender.model.objects import Metadata, PodSpec
from extender.model.quantity import MIB
from extender.settings.gpu import GpuSettings
from extender.settings.vendors import all_vendors

# These are asked about every node and pod. Rows of COUNTED and of `gpu.vendors` are found by their names.
SHARING: list[Callable[[GpuSettings], SharingSource]] = [HamiNvidia]

UNIFIED_LABEL = "fastfit.dev/unified-memory"
# A meter is what one pair of quota keys counts. Other vendors' are named by their count resource.
NVIDIA_METER = ""

_NONE: Mapping[str, str] = {}
_USUAL = GpuSettings()


class Inventory(NamedTuple):
    cards: tuple[Card, ...] = ()
    # GPU memory comes out of the host's.
    unified: bool = False
    # Why the cards could not be read. Such a node takes no GPU pods.
    problem: str = ""


class QuotaKey(NamedTuple):
    """A key of a ResourceQuota that fastfit counts and enforces."""

    meter: str
    # It counts memory, and not cores.
    is_memory: bool
    # MiB, or cores, in one unit.
    unit: int

    def of(self, total: tuple[int, int]) -> int:
        memory, cores = total
        return memory if self.is_memory else cores


class Sources:
    def __init__(self, settings: GpuSettings) -> None:
        self.usual = [make(settings) for make in SHARING]
        rows = all_vendors(settings.vendors, astuple(settings.resources))
        vendors = [PROTOCOLS[row.protocol](row) for row in rows]
        sharing = [*self.usual, *vendors]
        # All three are by the resource that counts a source's cards.
        self.sharing = {source.resource: source for source in sharing}
        self.vendors = {vendor.resource: vendor for vendor in vendors}
        self.counted = {row.resource: row for row in COUNTED if row.resource not in self.sharing}
        nvidia = self.sharing[settings.resources.count].terms
        # The names and unit of each meter, and the meter of each count resource that has one.
        self.meters: dict[str, Terms] = {NVIDIA_METER: nvidia}
        self.meters |= {vendor.resource: vendor.terms for vendor in vendors if vendor.terms.memory}
        self.meter_of = {terms.count: meter for meter, terms in self.meters.items()}
        self.quota_keys = {
            f"limits.{name}": QuotaKey(meter, name == terms.memory, unit)
            for meter, terms in self.meters.items()
            for name, unit in ((terms.memory, terms.memory_factor), (terms.cores, 1))
            if name
        }
        if RENAMED in self.counted and settings.resources.count.startswith("nvidia.com/"):
            self.counted[RENAMED] = self.counted[RENAMED]._replace(terms=replace(nvidia, count=RENAMED))
            self.meter_of[RENAMED] = NVIDIA_METER
        self.nvidia_resources = tuple(name for name, meter in self.meter_of.items() if meter == NVIDIA_METER)
        self.count_resources = tuple(
            dict.fromkeys((*self.sharing, *(row.count for row in rows), *self.counted))
        )
        # These describe a share of a card. Nodes do not usually advertise them.
        self.share_resources = tuple(name for source in sharing for name in source.terms.share_resources)
        # A node that does not advertise one of these may still have the cards.
        self.unadvertised = (*self.share_resources, *(row.count for row in rows if not row.advertised))
        self.optional = frozenset(self.unadvertised)
        self.locking_resources = frozenset(source.resource for source in sharing if source.locks)
        # Every annotation that bears on which cards a pod gets.
        self.pod_keys = frozenset((*selection.KEYS, *(key for each in vendors for key in each.read_keys)))
        self.hiding = [vendor for vendor in vendors if vendor.row.hide_cards]
        self.bind_labels = tuple(key for source in sharing for key in source.bind_labels)
        self._bind_keys = [key for source in self.usual for key in (source.allocated, *source.bind_keys)]
        self._by_bind_key = {key: each for each in vendors for key in (each.allocated, each.to_allocate)}
        self._by_registration = {vendor.registration: vendor for vendor in vendors}
        self._by_resource: dict[str, DeviceSource] = {n: each for each in vendors for n in each.row.resources}
        self._by_resource |= self.counted
        self._rank = {name: rank for rank, name in enumerate(self.count_resources)}

    def read_inventory(self, node: Metadata, allocatable: Mapping[str, int]) -> Inventory:
        present = self._concerned(allocatable, node.annotations)
        try:
            cards = _cards(present, node, allocatable, 0)
            if UNIFIED_LABEL in node.labels:
                unified = node.labels[UNIFIED_LABEL] == "true"
            else:
                unified = any(source.is_unified(node, allocatable, cards) for source in present)
            if unified:
                cards = _cards(present, node, allocatable, allocatable.get("memory", 0) // MIB)
        except InvalidInputError as error:
            return Inventory(problem=str(error))
        return Inventory(tuple(cards), unified)

    def read_asks(
        self, spec: PodSpec, minimum: int = 0, annotations: Mapping[str, str] = _NONE
    ) -> tuple[Ask, ...]:
        asks = []
        for asker in askers(spec, minimum, annotations):
            for source in self._concerned(asker.named):
                if ask := source.ask(asker):
                    vendor = self.vendors.get(ask.resource)
                    if vendor and vendor.may_be_stock(asker.named):
                        ask = replace(ask, stock=True)
                    asks.append(ask)
            asks += filter(None, static_asks(asker))
        return tuple(asks)

    def vendors_of(self, asks: Sequence[Ask]) -> tuple[PlainVendor, ...]:
        resources = dict.fromkeys(ask.resource for ask in asks)
        return tuple(self.vendors[name] for name in resources if name in self.vendors)

    def rounded(self, ask: Ask) -> Ask:
        """For an ask that was made up or altered, the least that its plugin could give."""
        return self.sharing[ask.resource].rounded(ask) if ask.resource in self.sharing else ask

    def one_card(self, resource: str, mib: int) -> tuple[dict[str, int], dict[str, str]]:
        """The limits and the annotations that ask for at least this much of one card."""
        source, by_size = self.sharing.get(resource), {selection.MIN_MEMORY: f"{mib}Mi"}
        if source is None or not source.terms.memory:
            return {resource: 1}, by_size if resource in self._rank or is_instance(resource) else {}
        limits, vendor = source.one_card(mib), self.vendors.get(resource)
        # More than any card of its kind has is no mistake here, but a pod that fits nowhere.
        if vendor and any(vendor.problems([Asker("", 0, "app", limits, 0, _NONE)])):
            return source.whole_card(), by_size
        return limits, {}

    def advertised(self, resource: str, allocatable: Mapping[str, int]) -> bool:
        """Whether a node has a plugin for the resource. Some plugins advertise only memory and cores."""
        source = self.sharing.get(resource)
        return source.is_running(allocatable) if source else bool(allocatable.get(resource))

    def impossible_asks(self, spec: PodSpec, annotations: Mapping[str, str]) -> Iterator[str]:
        """Yield, with its fix, each amount that no card could ever serve."""
        containers = list(askers(spec, 0, annotations))
        for asker in containers:
            for source in self.usual:
                yield from out_of_range(asker, source.terms)
            yield from fractions(asker, self.counted, "these cards are given out whole")
        for vendor, own in self._by_vendor(containers).items():
            yield from vendor.problems(own)

    def warnings(self, spec: PodSpec, annotations: Mapping[str, str]) -> Iterator[str]:
        """What a pod asks of other vendors' cards, and does not get."""
        for vendor, own in self._by_vendor(askers(spec, 0, annotations)).items():
            yield from vendor.warnings(own)

    def bind_keys(self, annotations: Collection[str]) -> list[str]:
        """The annotations that only a bind or a plugin may have put on a pod that has these."""
        vendors = [self._by_bind_key[key] for key in annotations if key in self._by_bind_key]
        own = (key for each in vendors for key in (each.allocated, each.to_allocate, *each.extra_keys))
        return [*self._bind_keys, *own]

    def read_assignment(self, asks: Sequence[Ask], annotations: Mapping[str, str], node: str) -> Assignment:
        # Nearly every pod has one ask, and this runs on each of its events.
        if len(asks) == 1 and asks[0].shareable:
            return _read(self.sharing[asks[0].resource], asks, annotations, node)
        parts = split(asks, ())
        if len(parts) == 1:
            return _read(self.sharing[parts[0][0]], parts[0][1], annotations, node)
        found: dict[Ask, tuple[AnyShare, ...]] = {}
        for resource, own, _ in parts:
            written = _read(self.sharing[resource], own, annotations, node)
            if len(written) == len(own):
                found.update(zip(own, written, strict=True))
        return tuple(found.get(ask, ()) for ask in asks if ask.shareable) if found else ()

    def write_assignment(
        self,
        asks: Sequence[Ask],
        assignment: Assignment,
        containers: int,
        node: str,
        cards: Sequence[Card],
        now: float,
    ) -> dict[str, str]:
        """The annotations for a Binding. `cards` are the node's."""
        annotations: dict[str, str] = {}
        for source, own, given in self.assigned(asks, assignment):
            annotations |= source.write_assignment(own, given, containers, node, now)
            annotations |= source.describe_cards(own, given, containers, cards)
        return annotations

    def assigned(
        self, asks: Sequence[Ask], assignment: Assignment
    ) -> list[tuple[SharingSource, list[Ask], Assignment]]:
        """Each source that has cards in the assignment, with its own asks and cards."""
        return [(self.sharing[name], own, cards) for name, own, cards in split(asks, assignment) if cards]

    def _concerned(self, resources: Collection[str], annotations: Collection[str] = ()) -> list[DeviceSource]:
        """The sources that a node or a container has to do with. Those that it does not name cost nothing."""
        found = [self._by_resource[name] for name in resources if name in self._by_resource]
        found += [self._by_registration[key] for key in annotations if key in self._by_registration]
        if not found:
            return [*self.usual]
        distinct = {source.resource: source for source in found}
        return [*self.usual, *(distinct[name] for name in sorted(distinct, key=self._rank.__getitem__))]

    def _by_vendor(self, containers: Iterable[Asker]) -> dict[PlainVendor, list[Asker]]:
        found: dict[PlainVendor, list[Asker]] = {}
        for asker in containers:
            for source in self._concerned(asker.named):
                if source.resource in self.vendors:
                    found.setdefault(self.vendors[source.resource], []).append(asker)
        return found


def _cards(
    sources: Sequence[DeviceSource], node: Metadata, allocatable: Mapping[str, int], host_mib: int
) -> list[Card]:
    cards: list[Card] = []
    unreadable = None
    for source in sources:
        try:
            cards += source.cards(node, allocatable, host_mib)
        except InvalidInputError as error:
            if not isinstance(source, PlainVendor):
                raise
            unreadable = error
    cards += static_cards(node, allocatable)
    # Another vendor's fault costs the node only that vendor's cards. `fastfit check` reports it.
    if unreadable and not cards:
        raise unreadable
    if len({card.id for card in cards}) < len(cards):
        raise InvalidInputError("two device plugins list cards with the same id")
    return cards


def _read(
    source: SharingSource, asks: Sequence[Ask], annotations: Mapping[str, str], node: str
) -> Assignment:
    written = source.read_assignment(annotations, node)
    if not source.rescales_cores or len(asks) != len(written):
        return written
    return tuple(
        tuple(share._replace(cores=ask.cores) for share in shares)
        for ask, shares in zip(asks, written, strict=True)
    )


@lru_cache
def device_sources(settings: GpuSettings) -> Sources:
    return Sources(settings)


@lru_cache
def vendor_domains(settings: GpuSettings = _USUAL) -> tuple[str, ...]:
    """How the resources and annotations of any source begin, such as `example.com/`."""
    names: list[str] = []
    for sources in (device_sources(_USUAL), device_sources(settings)):
        names += sources.count_resources
        names += (key for each in sources.sharing.values() for key in (each.registration, each.allocated))
        names += (key for each in sources.vendors.values() for key in (*each.read_keys, *each.node_keys))
    return tuple(dict.fromkeys("".join(name.partition("/")[:2]) for name in names))
