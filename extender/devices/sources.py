"""The list of device sources, and the questions that are put to all of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from extender.devices.asks import Ask, askers, fractions, out_of_range, split
from extender.devices.cards import AnyShare, Assignment, Card
from extender.devices.counted import COUNTED, RENAMED
from extender.devices.hami.nvidia import HamiNvidia
from extender.devices.source import DeviceSource, SharingSource
from extender.devices.static_mig import static_asks, static_cards
from extender.model.errors import InvalidInputError
from extender.model.objects import Metadata, PodSpec
from extender.model.quantity import MIB
from extender.settings.gpu import GpuSettings

# A vendor whose plugin shares cards is added here. One that only counts them is a row of COUNTED.
SHARING: list[Callable[[GpuSettings], SharingSource]] = [HamiNvidia]

UNIFIED_LABEL = "fastfit.dev/unified-memory"


class Inventory(NamedTuple):
    cards: tuple[Card, ...] = ()
    # GPU memory comes out of the host's.
    unified: bool = False
    # Why the cards could not be read. Such a node takes no GPU pods.
    problem: str = ""


class Sources:
    def __init__(self, settings: GpuSettings) -> None:
        sharing = [make(settings) for make in SHARING]
        # Both are by the resource that counts a source's cards.
        self.sharing = {source.resource: source for source in sharing}
        self.counted = {row.resource: row for row in COUNTED if row.resource not in self.sharing}
        # The cards that a quota of GPU memory or cores counts.
        self.quota_resources: tuple[str, ...] = (settings.resources.count,)
        if RENAMED in self.counted and settings.resources.count.startswith("nvidia.com/"):
            terms = replace(self.sharing[settings.resources.count].terms, count=RENAMED)
            self.counted[RENAMED] = self.counted[RENAMED]._replace(terms=terms)
            self.quota_resources += (RENAMED,)
        self._all: list[DeviceSource] = [*sharing, *self.counted.values()]
        self.count_resources = (*self.sharing, *self.counted)
        # These describe a share of a card. Nodes do not usually advertise them.
        self.share_resources = tuple(name for source in sharing for name in source.terms.share_resources)
        self.locking_resources = frozenset(source.resource for source in sharing if source.locks)
        self.bind_keys = tuple(key for source in sharing for key in (source.allocated, *source.bind_keys))
        self.bind_labels = tuple(key for source in sharing for key in source.bind_labels)

    def read_inventory(self, node: Metadata, allocatable: Mapping[str, int]) -> Inventory:
        try:
            cards = self._cards(node, allocatable, 0)
            if UNIFIED_LABEL in node.labels:
                unified = node.labels[UNIFIED_LABEL] == "true"
            else:
                unified = any(source.is_unified(node, allocatable, cards) for source in self._all)
            if unified:
                cards = self._cards(node, allocatable, allocatable.get("memory", 0) // MIB)
        except InvalidInputError as error:
            return Inventory(problem=str(error))
        return Inventory(tuple(cards), unified)

    def read_asks(self, spec: PodSpec, minimum: int = 0) -> tuple[Ask, ...]:
        asks: list[Ask | None] = []
        for asker in askers(spec, minimum):
            asks += [source.ask(asker) for source in self._all]
            asks += static_asks(asker)
        return tuple(filter(None, asks))

    def under_quota(self, asks: Sequence[Ask]) -> bool:
        return any(ask.resource in self.quota_resources for ask in asks)

    def impossible_asks(self, spec: PodSpec) -> Iterator[str]:
        """Yield, with its fix, each amount that no card could ever serve."""
        for asker in askers(spec):
            for source in self.sharing.values():
                yield from out_of_range(asker, source.terms)
            yield from fractions(asker, self.counted, "these cards are given out whole")

    def read_assignment(self, asks: Sequence[Ask], annotations: Mapping[str, str], node: str) -> Assignment:
        # Nearly every pod has one ask, and this runs on each of its events.
        if len(asks) == 1 and asks[0].shareable:
            return self.sharing[asks[0].resource].read_assignment(annotations, node)
        parts = split(asks, ())
        if len(parts) == 1:
            return self.sharing[parts[0][0]].read_assignment(annotations, node)
        found: dict[Ask, tuple[AnyShare, ...]] = {}
        for resource, own, _ in parts:
            written = self.sharing[resource].read_assignment(annotations, node)
            if len(written) == len(own):
                found.update(zip(own, written, strict=True))
        return tuple(found.get(ask, ()) for ask in asks if ask.shareable) if found else ()

    def assigned(
        self, asks: Sequence[Ask], assignment: Assignment
    ) -> list[tuple[SharingSource, list[Ask], Assignment]]:
        """Each source that has cards in the assignment, with its own asks and cards."""
        return [(self.sharing[name], own, cards) for name, own, cards in split(asks, assignment) if cards]

    def _cards(self, node: Metadata, allocatable: Mapping[str, int], host_mib: int) -> list[Card]:
        cards = [card for source in self._all for card in source.cards(node, allocatable, host_mib)]
        cards += static_cards(node, allocatable)
        if len({card.id for card in cards}) < len(cards):
            raise InvalidInputError("two device plugins list cards with the same id")
        return cards


@lru_cache
def device_sources(settings: GpuSettings) -> Sources:
    return Sources(settings)


@lru_cache
def vendor_domains() -> tuple[str, ...]:
    """How the resources and annotations of any source begin, such as `example.com/`."""
    sources = device_sources(GpuSettings())
    registrations = [source.registration for source in sources.sharing.values()]
    names = (*sources.count_resources, *sources.bind_keys, *registrations)
    return tuple(dict.fromkeys("".join(name.partition("/")[:2]) for name in names))
