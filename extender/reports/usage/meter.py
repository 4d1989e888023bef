"""How many cards each namespace has now, from the ledger's cards and charges."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.devices.cards import Card
from extender.devices.usage import Use, part_of
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.ledger.tally import cards_held
from extender.model.sharing import shared

_LONGEST_MODEL = 100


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
    if node not in ledger.nodes or not ledger.nodes[node].cards:
        return
    charges = ledger.charges(node)
    for owner, card, use in cards_held(ledger.nodes[node], charges):
        if ledger.holds.get(owner) is None:
            yield Holding(charges[owner].pod, card, use)


class Meter:
    """It adds up again only the nodes that have changed, and needs no listener on the verbs' path."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._totals: Counter[Source] = Counter()
        # By node: its account's version, and its part of the totals.
        self._counted: dict[str, tuple[int | None, tuple[tuple[Source, int], ...]]] = {}

    async def read(self, pacer: Pacer) -> dict[Source, int]:
        ledger = self._ledger
        for name in list(ledger.nodes.keys() | self._counted.keys()):
            if pacer.spent:
                await pacer.breathe()
            known = self._counted.get(name)
            if known is None or name not in ledger.nodes or known[0] != ledger.version(name):
                self._recount(name)
        return dict(self._totals)

    def _recount(self, node: str) -> None:
        ledger = self._ledger
        for source, size in self._counted.pop(node, (None, ()))[1]:
            self._totals[source] -= size
            if not self._totals[source]:
                del self._totals[source]
        if node not in ledger.nodes:
            return
        own: Counter[Source] = Counter()
        for each in holdings(ledger, node):
            own[shared(each.source)] += each.size
        self._totals.update(own)
        # A hold turns into its pod's charge with no change of version.
        held = bool(ledger.nodes[node].cards) and any(map(ledger.holds.get, ledger.charges(node)))
        self._counted[node] = None if held else ledger.version(node), tuple(own.items())


async def since_when(ledger: Ledger, pacer: Pacer) -> dict[Source, Counter[float]]:
    """For a time that nobody recorded: how much each has now, by when it began. 0 is a start not known."""
    found: dict[Source, Counter[float]] = {}
    async for node in pacer.over(list(ledger.nodes)):
        for each in holdings(ledger, node):
            found.setdefault(each.source, Counter())[each.pod.started] += each.size
    return found
