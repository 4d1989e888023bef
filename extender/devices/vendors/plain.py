"""A vendor whose plugin speaks HAMi's protocol and no more, and the points at which others depart from it."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from extender.devices.asks import Ask, Asker, Terms, fractions, out_of_range, shared_ask
from extender.devices.cards import ALL_CORES, MAX_CARDS, MAX_MEMORY_MIB, AnyShare, Assignment, Card
from extender.devices.counted import COUNTED, Counted
from extender.devices.hami import allocation
from extender.devices.hami.registration import Registered, read_registration, state_of
from extender.devices.source import SharingSource
from extender.model.errors import InvalidInputError
from extender.model.objects import Metadata
from extender.model.sharing import shared
from extender.settings.vendors import Vendor
from extender.settings.webhook import WebhookSettings

_INDEXES = re.compile(r"[0-9]{1,4}(,[0-9]{1,4}){0,255}")

# Cards from among which a container may be given its own.
Group = Sequence["VendorCard"]


class VendorCard(Card, frozen=True, gc=False):
    # The plugin's number for it.
    index: int = 0
    # Cards of one group are closely linked.
    group: str = ""
    # Its compute units, where the plugin counts those and not percent.
    units: int = 0

    @property
    def least_cores(self) -> int:
        return -(-ALL_CORES // self.units) if self.units else 0


class StockCard(VendorCard, frozen=True, gc=False):
    choice_optional = True


class PlainVendor(SharingSource):
    # The pod annotations, besides those that choose cards, that bear on what a pod asks.
    pod_keys: tuple[str, ...] = ()
    # Those that HAMi knows, and fastfit does not obey.
    ignored_keys: tuple[str, ...] = ()
    # The node annotations that it reads besides the registration.
    node_keys: tuple[str, ...] = ()
    # What its bind writes besides the device strings.
    extra_keys: tuple[str, ...] = ()
    # Why cards that have room may still not do.
    rule = ""
    # Its plugin also reads a second device string, from which it strikes what it has handed out.
    hands_out = True
    # That annotation is written with NVIDIA in mind, and each vendor has sizes of its own.
    takes_default_share = False
    # The fields of a Selection, each with an annotation that sets it.
    selection_keys: tuple[tuple[str, str], ...]

    def __init__(self, row: Vendor) -> None:
        key = row.key or row.name
        self.row = row
        self.terms = Terms(
            row.count,
            row.memory,
            cores=row.cores,
            memory_factor=row.memory_factor,
            default_cores=row.default_cores,
        )
        self.registration = row.registration or f"hami.io/node-{key}-register"
        self.allocated = f"hami.io/{key}-devices-allocated"
        self.to_allocate = f"hami.io/{key}-devices-to-allocate"
        self.locks = row.lock
        keys = {
            "use_models": row.use_models,
            "avoid_models": row.avoid_models,
            "use_ids": row.use_ids or f"hami.io/use-{row.name}-uuid",
            "avoid_ids": row.avoid_ids or f"hami.io/no-use-{row.name}-uuid",
        }
        self.selection_keys = tuple((field, key) for field, key in keys.items() if key)
        self._stock = next((each for each in COUNTED if each.resource == row.count), Counted(row.count))

    @property
    def read_keys(self) -> tuple[str, ...]:
        """Every pod annotation that bears on a pod's cards."""
        return (*(key for _, key in self.selection_keys), *self.pod_keys, *self.ignored_keys)

    # Nodes

    def cards(self, node: Metadata, allocatable: Mapping[str, int], host_mib: int) -> list[Card]:
        if self.registration not in node.annotations:
            return self._stock.cards(node, allocatable, host_mib) if self.row.stock else []
        running = self.is_running(allocatable)
        return [self._card(entry, node, running) for entry in self._entries(node)]

    def is_running(self, allocatable: Mapping[str, int]) -> bool:
        signs = [self.resource] if self.row.advertised else self.row.resources
        return any(allocatable.get(name) for name in signs)

    def _entries(self, node: Metadata) -> list[Registered]:
        return read_registration(self.registration, node.annotations[self.registration])

    def _card(self, entry: Registered, node: Metadata, running: bool) -> VendorCard:
        divisible, links = bool(self.terms.memory), entry.custominfo or {}
        return VendorCard(
            id=shared(entry.id),
            resource=self.resource,
            model=shared(entry.type),
            # A plugin of whole cards need not give their size, and a card without one would serve nobody.
            memory=entry.devmem if divisible else max(entry.devmem, 1),
            cores=entry.devcore if divisible else ALL_CORES,
            slots=entry.count,
            numa=entry.numa,
            state=state_of(entry, running, cordoned=False),
            index=entry.index,
            group=shared(str(links.get("NetworkID", links.get("AIC", "")))),
        )

    def _equal_cards(self, stem: str, count: int, mib: int, cores: int = ALL_CORES) -> list[Card]:
        """For a plugin that lists no cards, so that only the node's totals tell of them."""
        if count > MAX_CARDS:
            raise InvalidInputError(f"{count} cards of {self.resource} are more than {MAX_CARDS}")
        mib, make = min(mib, MAX_MEMORY_MIB), StockCard if self.row.stock else VendorCard
        return [
            make(f"{stem}-{index}", self.resource, self.row.name, mib, cores, slots=100, index=index)
            for index in range(count)
        ]

    def unserved(self, cards: Sequence[Card]) -> str:
        """What HAMi does with a node's cards of this vendor, and fastfit does not."""
        return ""

    # Pods

    def ask(self, asker: Asker) -> Ask | None:
        ask = self._unrounded(asker)
        return ask and self.rounded(ask)

    def _unrounded(self, asker: Asker) -> Ask | None:
        ask = shared_ask(asker, self.terms)
        if ask and self.terms.cores not in asker.named:
            return replace(ask, cores=self.terms.default_cores)
        return ask

    def count_named_by(self, ask: Ask) -> str:
        return self.resource

    def parts_of(self, ask: Ask) -> int:
        """The amount of the count resource that makes this ask."""
        return ask.count

    def in_parts(self, ask: Ask, parts: int) -> Ask:
        """The ask that this amount of the count resource would make instead."""
        return replace(ask, count=parts)

    def problems(self, askers: Sequence[Asker]) -> Iterator[str]:
        """What the plugin could never serve, with the fix. The askers name some resource of this vendor."""
        for asker in askers:
            if self.terms.memory:
                yield from out_of_range(asker, self.terms)
            else:
                yield from fractions(asker, self.row.resources, "these cards are given out whole")

    def warnings(self, askers: Sequence[Asker]) -> Iterator[str]:
        for key in self.ignored_keys:
            if key in askers[0].annotations:
                yield f"{key} is not supported, and is ignored"

    def modes(self, annotations: Mapping[str, str]) -> tuple[str, ...]:
        """The modes of the cards that the pod can use. Empty for any."""
        return ()

    def card_ids(self, listed: str) -> list[str]:
        """The cards that an id in an annotation stands for."""
        return [listed]

    def pod_annotations(self, asks: Sequence[Ask], annotations: Mapping[str, str]) -> dict[str, str]:
        """What the webhook adds to a new pod."""
        return {}

    def may_be_stock(self, named: Collection[str]) -> bool:
        return self.row.stock and not any(name in named for name in self.terms.share_resources)

    def hides(self, webhook: WebhookSettings) -> bool:
        return self.row.hide_cards

    def runtime_class(self, webhook: WebhookSettings) -> str:
        return self.row.runtime_class_name

    # The choice of cards, where room is not all that counts

    def restricts(self, asks: Sequence[Ask]) -> bool:
        """Whether `groups` or `may_join` could turn the pod away from cards that have room."""
        return False

    def prefers(self, asks: Sequence[Ask], cards: Group) -> bool:
        """Whether `groups` could choose better than the pod's card policy."""
        return any(card.group for card in cards) and any(ask.count > 1 for ask in asks)

    def may_join(self, ask: Ask, others: Sequence[Ask], own: Sequence[Ask]) -> bool:
        """Whether the ask may share a card with these asks of other pods, and of its own."""
        return True

    def step(self, ask: Ask) -> int:
        """How many of the ask's cards come from one group."""
        return ask.count

    def groups(self, ask: Ask, cards: Group, busy: Collection[str], own: Collection[str]) -> list[Group]:
        """The best first. `own` are the ids that the pod's earlier containers have."""
        linked = by_group(card for card in cards if card.group) if ask.count > 1 else []
        return [*tightest(linked, busy), cards]

    # The annotations

    def read_assignment(self, annotations: Mapping[str, str], node: str) -> Assignment:
        return allocation.read_device_string(annotations, self.allocated, node)

    def write_assignment(
        self, asks: Sequence[Ask], assignment: Assignment, containers: int, node: str, now: float
    ) -> dict[str, str]:
        return allocation.bind_marks(node, now) | self._marks(node, now)

    def _marks(self, node: str, now: float) -> dict[str, str]:
        """What its plugin expects of a bind besides the usual marks, whichever cards were chosen."""
        return {}

    def describe_cards(
        self, asks: Sequence[Ask], assignment: Assignment, containers: int, cards: Sequence[Card]
    ) -> dict[str, str]:
        by_id = {card.id: card for card in cards if isinstance(card, VendorCard)}
        given = [
            (ask, [(by_id[share.card], share) for share in shares if share.card in by_id])
            for ask, shares in zip(asks, assignment, strict=True)
        ]
        entries = [(ask, self._entries_for(shares)) for ask, shares in given]
        written = {self.allocated: allocation.device_string(entries, containers)}
        if self.hands_out:
            written[self.to_allocate] = allocation.to_allocate_string(entries, containers)
        return written | self._extras(given, containers)

    def _entries_for(self, shares: "Shares") -> list[allocation.Entry]:
        if not self.terms.memory:
            return [(card.id, self.row.name, 0, 0) for card, _ in shares]
        return [(card.id, self.row.name, share.memory, share.cores) for card, share in shares]

    def _extras(self, given: "Given", containers: int) -> dict[str, str]:
        return {}


class OneCardForPod(PlainVendor):
    """Its plugin reads one choice of card for the whole pod."""

    rule = "no one card has room for all containers"

    def restricts(self, asks: Sequence[Ask]) -> bool:
        return len(asks) > 1 or any(ask.count > 1 and not self.counts_cards for ask in asks)

    def groups(self, ask: Ask, cards: Group, busy: Collection[str], own: Collection[str]) -> list[Group]:
        if own:
            return [[card for card in cards if card.id in own]]
        singly: list[Group] = [[card] for card in cards]
        return singly if ask.count > 1 and not self.counts_cards else [cards, *singly]


Shares = Sequence[tuple[VendorCard, AnyShare]]
Given = Sequence[tuple[Ask, Shares]]


def by_group(cards: Iterable[VendorCard]) -> list[Group]:
    groups: dict[str, list[VendorCard]] = {}
    for card in cards:
        groups.setdefault(card.group, []).append(card)
    return list(groups.values())


def tightest(groups: Iterable[Group], busy: Collection[str]) -> list[Group]:
    """Those with the fewest idle cards first, so that whole groups stay free for larger pods."""
    return sorted(groups, key=lambda group: len([card for card in group if card.id not in busy]))


def whole(ask: Ask) -> Ask:
    """The same ask, for all of each card's memory."""
    return replace(ask, memory=0, percent=100, minimum=ask.own_minimum)


def sized(ask: Ask, mib: int) -> Ask:
    return replace(ask, memory=mib, percent=0, minimum=max(ask.minimum, mib))


def indexes_in(text: str) -> list[int]:
    """From a list such as 0,1,4, and none from anything else."""
    return list(map(int, text.split(","))) if _INDEXES.fullmatch(text) else []


def nanoseconds(now: float) -> str:
    return str(int(now * 1e9))
