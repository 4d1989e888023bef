"""Moore Threads: a card has 16 units of cores, its memory comes in fixed sizes, and a pod has one set."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from extender.devices.asks import Ask, Asker, fractions, number
from extender.devices.cards import Card
from extender.devices.vendors.plain import Given, OneCardForPod, nanoseconds, sized
from extender.model.objects import Metadata

_CORES = 16
# In units of memory. The last is a whole card.
_SIZES = (2, 4, 8, 16, 32, 64, 96)
_INDEX, _NODE, _TIME = (f"mthreads.com/{name}" for name in ("gpu-index", "predicate-node", "predicate-time"))


class Mthreads(OneCardForPod):
    extra_keys = (_INDEX, _NODE, _TIME)
    hands_out = False

    def cards(self, node: Metadata, allocatable: Mapping[str, int], host_mib: int) -> list[Card]:
        cores = allocatable.get(self.terms.cores, 0)
        if not cores:
            return []
        mib = allocatable.get(self.terms.memory, 0) * self.terms.memory_factor * _CORES // cores
        return self._equal_cards(f"{node.name}-mthreads", cores // _CORES, mib, _CORES)

    def _unrounded(self, asker: Asker) -> Ask | None:
        ask = super()._unrounded(asker)
        # For several cards the limits are totals, which say nothing of one card's size.
        return replace(ask, minimum=asker.minimum) if ask and ask.count > 1 else ask

    def rounded(self, ask: Ask) -> Ask:
        sizes = [units * self.terms.memory_factor for units in _SIZES]
        if ask.count > 1 or not ask.memory:
            return replace(sized(ask, sizes[-1]), cores=_CORES)
        size = next((each for each in sizes if ask.memory <= each), ask.memory)
        return replace(sized(ask, size), cores=min(ask.cores, _CORES))

    def problems(self, askers: Sequence[Asker]) -> Iterator[str]:
        terms, asks = self.terms, []
        for asker in askers:
            yield from fractions(asker, self.row.resources, "write it with no suffix")
            if ask := self.ask(asker):
                asks.append(ask)
            if ask and ask.count == 1 and terms.memory in asker.named:
                if number(asker.named, terms.memory) not in _SIZES:
                    yield f"container {asker.name!r}: {terms.memory} must be one of {list(_SIZES)}"
                if number(asker.named, terms.cores) > _CORES:
                    yield f"container {asker.name!r}: {terms.cores} is more than the {_CORES} of a card"
        counts = {ask.count for ask in asks}
        if counts - {1} and (len(counts) > 1 or len([ask for ask in asks if ask.lasting]) > 1):
            yield (
                f"the containers of a pod have the same cards, so each must ask for as many {self.resource}, "
                "and those that run together for only one"
            )

    def limits(self, asker: Asker, ask: Ask) -> dict[str, int]:
        if ask.count == 1 and self.terms.memory in asker.named:
            return {}
        return {self.terms.memory: ask.count * _SIZES[-1], self.terms.cores: ask.count * _CORES}

    def pod_annotations(self, asks: Sequence[Ask], annotations: Mapping[str, str]) -> dict[str, str]:
        most = max(ask.count for ask in asks)
        return {"mthreads.com/request-gpu-num": str(most)} if most > 1 else {}

    def _marks(self, node: str, now: float) -> dict[str, str]:
        return {_NODE: node, _TIME: nanoseconds(now)}

    def _extras(self, given: Given, containers: int) -> dict[str, str]:
        return {_INDEX: ",".join(str(card.index) for card, _ in given[-1][1])}
