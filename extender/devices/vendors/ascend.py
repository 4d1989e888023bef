"""Huawei's Ascend: the driver cuts a card by fixed templates, or in hami-core mode a library limits it."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from extender.devices.asks import Ask, Asker, number
from extender.devices.cards import ALL_CORES, AnyShare, Card
from extender.devices.hami.allocation import Entry
from extender.devices.hami.registration import Registered
from extender.devices.vendors.plain import (
    Given,
    Group,
    PlainVendor,
    Shares,
    VendorCard,
    by_group,
    sized,
    tightest,
    whole,
)
from extender.model.objects import Container, Metadata
from extender.settings.vendors import Template, Vendor

MODE = "huawei.com/vnpu-mode"
NODE_MODE = "hami-vnpu-core"
HAMI_CORE = "hami-core"
_TIME = "predicate-time"


class Ascend(PlainVendor):
    pod_keys = (MODE,)
    node_keys = (NODE_MODE,)
    rule = "no free pair of chips, or no card for each container's own share"

    def __init__(self, row: Vendor) -> None:
        super().__init__(row)
        self.registration = row.registration or f"hami.io/node-register-{row.name}"
        self._runtime_key = f"huawei.com/{row.name}"
        self.extra_keys = (self._runtime_key, _TIME)
        self._templates = sorted(row.templates, key=lambda each: each.memory)

    def _card(self, entry: Registered, node: Metadata, running: bool) -> VendorCard:
        soft = node.annotations[NODE_MODE] == "true" if NODE_MODE in node.annotations else self.row.hami_core
        # The plugin registers AI cores, which templates take and nobody counts. Pods name a percentage.
        card = super()._card(entry, node, running)
        return replace(card, cores=ALL_CORES, mode=HAMI_CORE if soft else "template")

    def modes(self, annotations: Mapping[str, str]) -> tuple[str, ...]:
        return (HAMI_CORE,) if annotations.get(MODE) == HAMI_CORE else ()

    def ask(self, asker: Asker) -> Ask | None:
        ask = self._unrounded(asker)
        if ask is None or self.modes(asker.annotations):
            return ask and replace(ask, variant=HAMI_CORE)
        if self.terms.memory in asker.named and not ask.memory:
            ask = sized(ask, 1)
        return self._templated(ask)

    def rounded(self, ask: Ask) -> Ask:
        return self._templated(replace(ask, count=2) if self.row.pairs and ask.count == 1 else ask)

    def _templated(self, ask: Ask) -> Ask:
        if ask.variant == HAMI_CORE:
            return ask
        template = self._template(ask.memory) if ask.memory else None
        ask = replace(ask, cores=0)
        return sized(ask, template.memory) if template and self._divisible(ask) else whole(ask)

    def problems(self, askers: Sequence[Asker]) -> Iterator[str]:
        if found := list(super().problems(askers)):
            yield from found
            return
        for asker in askers:
            if (ask := self._unrounded(asker)) and (problem := self._problem(asker, ask)):
                yield f"container {asker.name!r}: {problem}"

    def _problem(self, asker: Asker, ask: Ask) -> str:
        terms = self.terms
        if self.row.pairs and ask.count > 1 and ask.count % 2:
            return f"these chips come in pairs, so {terms.count} must be 1 or even"
        if self.modes(asker.annotations):
            return ""
        if number(asker.named, terms.cores):
            return (
                f"only the annotation {MODE}: {HAMI_CORE} can limit {terms.cores}; add it, or name no cores"
            )
        if ask.memory > self.row.max_memory:
            return f"{terms.memory} is more than the {self.row.max_memory} MiB of a card"
        if ask.memory and self._template(ask.memory) and not self._divisible(ask):
            return f"several cards must be whole; leave out {terms.memory}, or ask for one card"
        return ""

    def limits(self, asker: Asker, ask: Ask) -> dict[str, int]:
        limits = {self.terms.count: 2} if self.row.pairs and ask.count == 1 else {}
        if self.terms.memory in asker.named and ask.variant != HAMI_CORE:
            limits[self.terms.memory] = (ask.memory or self.row.whole_memory) // self.terms.memory_factor
        return limits

    def hiding_variables(self, container: Container) -> dict[str, str]:
        asks = any(name.startswith("huawei.com/") for name in container.resources.limits)
        return {} if asks else {"ASCEND_VISIBLE_DEVICES": ""}

    def restricts(self, asks: Sequence[Ask]) -> bool:
        return any(self._paired(ask) for ask in asks) or len({(ask.memory, ask.cores) for ask in asks}) > 1

    def may_join(self, ask: Ask, others: Sequence[Ask], own: Sequence[Ask]) -> bool:
        # The plugin looks a share up by its card, so two on one card would both get the same.
        return all((each.memory, each.cores) == (ask.memory, ask.cores) for each in own)

    def step(self, ask: Ask) -> int:
        return 2 if self._paired(ask) else ask.count

    def groups(self, ask: Ask, cards: Group, busy: Collection[str], own: Collection[str]) -> list[Group]:
        if self._paired(ask):
            return tightest(by_group(replace(card, group=str(card.index // 2)) for card in cards), busy)
        return super().groups(ask, cards, busy, own)

    def _marks(self, node: str, now: float) -> dict[str, str]:
        return {_TIME: str(int(now))}

    def _entries_for(self, shares: Shares) -> list[Entry]:
        return [(card.id, self.row.name, self._memory(card, share), share.cores) for card, share in shares]

    def _extras(self, given: Given, containers: int) -> dict[str, str]:
        entries = []
        for ask, shares in given:
            template = self._template(ask.memory) if ask.memory and ask.variant != HAMI_CORE else None
            for card, share in shares:
                name, memory = template and template.name, self._memory(card, share)
                entry = {"UUID": card.id, "temp": name, "memory": memory, "core": share.cores}
                entries.append({key: value for key, value in entry.items() if value})
        return {self._runtime_key: msgspec.json.encode(entries).decode()}

    def _memory(self, card: Card, share: AnyShare) -> int:
        return min(share.memory, self.row.whole_memory) if share.memory == card.memory else share.memory

    def _template(self, mib: int) -> Template | None:
        return next((each for each in self._templates if mib <= each.memory), None)

    def _paired(self, ask: Ask) -> bool:
        return self.row.pairs and ask.count > 1

    def _divisible(self, ask: Ask) -> bool:
        """The webhook makes a pair of one chip, and that pair keeps its template."""
        return ask.count == 1 or (self.row.pairs and ask.count == 2)
