"""How many cards each namespace has now, from the ledger's cards and charges."""

from array import array
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.devices.cards import Card
from extender.devices.usage import Use, part_of
from extender.ledger.ledger import Ledger
from extender.ledger.nodes import NodeRecord
from extender.ledger.records import PodRecord
from extender.ledger.tally import Charge, cards_held
from extender.model.sharing import shared

_LONGEST_MODEL = 100
_NODES_PER_SLICE = 250


class Source(NamedTuple):
    namespace: str
    model: str
    # The resource that counts such cards.
    resource: str


class Holding(NamedTuple):
    """What one bound pod has of one card."""

    pod: PodRecord
    card: Card
    use: Use

    @property
    def source(self) -> Source:
        card = self.card
        return Source(self.pod.namespace, card.model[:_LONGEST_MODEL] or card.resource, card.resource)

    @property
    def size(self) -> int:
        """`UNIT` is one card."""
        return part_of(self.card, self.use)


def holdings(ledger: Ledger, node: str) -> Iterator[Holding]:
    """Room that is only held for a pod to come is nobody's use."""
    charges = ledger.charges(node)
    if not (charges and node in ledger.nodes and ledger.nodes[node].cards):
        return
    for owner, card, use in cards_held(ledger.nodes[node], charges):
        if ledger.holds.get(owner) is None:
            yield Holding(charges[owner].pod, card, use)


class _Count(NamedTuple):
    """One node's part of the totals, and what it was added up from."""

    node: NodeRecord
    bound: tuple[Charge, ...]
    sources: tuple[Source, ...]
    # Beside the sources. Pairs would take four times the memory.
    sizes: "array[int]"


class Meter:
    """It adds up again only the nodes whose cards or bound pods have changed, and listens to no verb."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._totals: Counter[Source] = Counter()
        self._counts: dict[str, _Count] = {}
        # Not noted while a node has a hold, which turns into its pod's charge with no change of version.
        self._versions: dict[str, int] = {}

    async def read(self, pacer: Pacer) -> dict[Source, int]:
        ledger, nodes = self._ledger, self._ledger.nodes
        names = list(nodes)
        for start in range(0, len(names), _NODES_PER_SLICE):
            await pacer.breathe()
            for name in names[start : start + _NODES_PER_SLICE]:
                if name in nodes and self._versions.get(name) != ledger.version(name):
                    self._update(name)
                    await pacer.breathe()
        async for name in pacer.over([name for name in self._counts if name not in nodes]):
            self._forget(name)
        return dict(self._totals)

    def _update(self, name: str) -> None:
        ledger = self._ledger
        node, charges = ledger.nodes[name], ledger.charges(name)
        with_cards = {owner: charge for owner, charge in charges.items() if charge.pod.shape.asks}
        bound = tuple(charge for owner, charge in with_cards.items() if ledger.holds.get(owner) is None)
        known = self._counts.get(name)
        if not bound:
            self._forget(name)
        elif known is None or (known.node, known.bound) != (node, bound):
            self._forget(name)
            sizes: Counter[Source] = Counter()
            for each in holdings(ledger, name):
                sizes[shared(each.source)] += each.size
            self._totals.update(sizes)
            self._counts[name] = _Count(node, bound, tuple(sizes), array("q", sizes.values()))
        if len(bound) == len(with_cards):
            self._versions[name] = ledger.version(name)

    def _forget(self, name: str) -> None:
        self._versions.pop(name, None)
        if known := self._counts.pop(name, None):
            for source, size in zip(known.sources, known.sizes, strict=True):
                self._totals[source] -= size
                if not self._totals[source]:
                    del self._totals[source]


async def since_when(ledger: Ledger, pacer: Pacer) -> dict[Source, Counter[float]]:
    """For a time that nobody recorded: how much each has now, by when it began. 0 is a start not known."""
    found: dict[Source, Counter[float]] = {}
    async for node in pacer.over(list(ledger.nodes)):
        for each in holdings(ledger, node):
            found.setdefault(each.source, Counter())[each.pod.started] += each.size
    return found
