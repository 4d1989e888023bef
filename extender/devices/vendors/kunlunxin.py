"""Kunlunxin's P800: eight cards in two wings with fixed links, whole or cut into equal parts."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from extender.devices.asks import Ask, Asker
from extender.devices.cards import ALL_CORES, Assignment, Card, Share
from extender.devices.hami.allocation import Entry
from extender.devices.hami.registration import Registered
from extender.devices.vendors.plain import (
    Given,
    Group,
    PlainVendor,
    Shares,
    VendorCard,
    indexes_in,
    sized,
    tightest,
)
from extender.model.objects import Metadata
from extender.settings.vendors import Vendor

_CARD_MIB = 98304
_SIZES = (_CARD_MIB // 4, _CARD_MIB // 2, _CARD_MIB)
_WINGS = ((0, 1, 2, 3), (4, 5, 6, 7))
# By how many cards a container asks for: the sets that are linked across the wings.
_ACROSS: dict[int, list[tuple[int, ...]]] = {
    1: [],
    2: [(at, at + 4) for at in range(4)],
    4: [(low, high, low + 4, high + 4) for high in range(4) for low in range(high)],
    8: [tuple(range(8))],
}
_INDEX = "BAIDU_COM_DEVICE_IDX"


class _Wired(PlainVendor):
    def __init__(self, row: Vendor) -> None:
        super().__init__(row)
        self.selection_keys += (
            ("use_ids", "baidu.com/use-gpuuuid"),
            ("avoid_ids", "baidu.com/nouse-gpuuuid"),
        )

    def problems(self, askers: Sequence[Asker]) -> Iterator[str]:
        yield from super().problems(askers)
        for asker in askers:
            if (ask := self.ask(asker)) and ask.count not in _ACROSS:
                yield f"container {asker.name!r}: the cards' links allow 1, 2, 4 or 8 of {self.resource}"

    def prefers(self, asks: Sequence[Ask], cards: Group) -> bool:
        return True

    def groups(self, ask: Ask, cards: Group, busy: Collection[str], own: Collection[str]) -> list[Group]:
        def among(indexes: tuple[int, ...]) -> Group:
            return [card for card in cards if card.index in indexes]

        if ask.count not in _ACROSS:
            return []
        wings = tightest(map(among, _WINGS), busy)
        return [*wings, cards] if ask.count == 1 else [*wings, *map(among, _ACROSS[ask.count])]


class WholeXpu(_Wired):
    extra_keys = (_INDEX,)
    hands_out = False
    rule = "the free cards are not linked to each other"

    def __init__(self, row: Vendor) -> None:
        super().__init__(row)
        self.allocated = f"hami.io/{row.key or row.name}-allocated"

    def cards(self, node: Metadata, allocatable: Mapping[str, int], host_mib: int) -> list[Card]:
        return self._equal_cards(f"{node.name}-kunlun", allocatable.get(self.resource, 0), _CARD_MIB)

    def rounded(self, ask: Ask) -> Ask:
        return replace(ask, cores=ALL_CORES)

    def restricts(self, asks: Sequence[Ask]) -> bool:
        return any(ask.count > 1 for ask in asks)

    def read_assignment(self, annotations: Mapping[str, str], node: str) -> Assignment:
        if self.allocated in annotations:
            return super().read_assignment(annotations, node)
        # The vendor's own scheduler writes only the plugin's list.
        ids = [f"{node}-kunlun-{index}" for index in indexes_in(annotations.get(_INDEX, ""))]
        return (tuple(Share(each, _CARD_MIB, ALL_CORES) for each in ids),) if ids else ()

    def _entries_for(self, shares: Shares) -> list[Entry]:
        return [(card.id, self.row.name, card.memory, card.cores) for card, _ in shares]

    def _extras(self, given: Given, containers: int) -> dict[str, str]:
        return {_INDEX: ",".join(str(card.index) for card, _ in given[-1][1])}


class SharedXpu(_Wired):
    rule = "the cards with room are cut to another size, or are not linked to each other"

    def _card(self, entry: Registered, node: Metadata, running: bool) -> VendorCard:
        return replace(super()._card(entry, node, running), cores=ALL_CORES, slots=_CARD_MIB // _SIZES[0])

    def rounded(self, ask: Ask) -> Ask:
        size = next((each for each in _SIZES if 0 < ask.memory <= each), ask.memory or _CARD_MIB)
        return replace(sized(ask, size), cores=min(size * ALL_CORES // _CARD_MIB, ALL_CORES))

    def problems(self, askers: Sequence[Asker]) -> Iterator[str]:
        yield from super().problems(askers)
        for asker in askers:
            if (ask := self.ask(asker)) and ask.memory > _CARD_MIB:
                yield f"container {asker.name!r}: {self.terms.memory} is more than a card's {_CARD_MIB} MiB"

    def limits(self, asker: Asker, ask: Ask) -> dict[str, int]:
        named = self.terms.memory in asker.named
        return {self.terms.memory: ask.memory // self.terms.memory_factor} if named else {}

    def restricts(self, asks: Sequence[Ask]) -> bool:
        return True

    def may_join(self, ask: Ask, others: Sequence[Ask], own: Sequence[Ask]) -> bool:
        return all(each.memory == ask.memory for each in (*others, *own))


def kunlunxin(row: Vendor) -> PlainVendor:
    return SharedXpu(row) if row.memory else WholeXpu(row)
