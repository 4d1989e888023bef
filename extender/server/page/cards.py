"""The map: one page of nodes, with each card divided among those who are charged for it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.devices.cards import Card
from extender.devices.usage import Use
from extender.ledger.ledger import Ledger
from extender.ledger.nodes import NodeRecord
from extender.ledger.tally import Charge, card_users
from extender.reports.nodes import MigView, out_of_service, short_ids, taints_to_tolerate, view_mig
from extender.server.page.view import Paged, View

NODES_PER_PAGE = 24
# As many as page.css has.
COLOURS = 10
# A node may advertise thousands of devices, and a card as many slots.
_CARDS_DRAWN = 32
_SHARES_DRAWN = 32


class Share(NamedTuple):
    # Both are empty for a pod that the caller may not see.
    namespace: str
    name: str
    use: Use
    # The kind of hold; empty for a bound pod.
    hold: str
    # Of the card's bar, in percent.
    start: float
    width: float
    # The search names it.
    found: bool


class CardRow(NamedTuple):
    card: Card
    name: str
    used: Use
    shares: list[Share]
    more_shares: int
    mig: MigView | None


class NodeRow(NamedTuple):
    node: NodeRecord
    requested: dict[str, int]
    cards: list[CardRow]
    out_of_service: list[str]
    taints: list[str]


@dataclass
class CardMap:
    nodes: Paged[str]
    rows: list[NodeRow]
    # The namespaces that hold most on this page. The rest are grey.
    colours: dict[str, int]
    has_grey: bool


async def draw_map(ledger: Ledger, view: View, pacer: Pacer) -> CardMap:
    with_cards: list[str] = []
    without: list[str] = []
    for name in sorted(ledger.nodes):
        node = ledger.nodes.get(name)
        if node is not None and _matches(ledger, node, view):
            (with_cards if node.cards or node.problem else without).append(name)
        await pacer.breathe()
    nodes, rows = view.page(with_cards + without, "nodes", NODES_PER_PAGE), []
    sizes: Counter[str] = Counter()
    for name in nodes.items:
        if name in ledger.nodes:
            rows.append(_node_row(ledger, name, view))
            for share in (share for card in rows[-1].cards for share in card.shares):
                sizes[share.namespace] += share.use.memory
        await pacer.breathe()
    largest = [name for name, _ in sizes.most_common() if name][:COLOURS]
    colours = _colours(largest, sorted(filter(view.sees, ledger.gpu_namespaces())))
    return CardMap(nodes, rows, colours, len(sizes) > len(colours))


def _matches(ledger: Ledger, node: NodeRecord, view: View) -> bool:
    needle = view.needle
    return (
        needle in node.name.lower()
        or any(needle in word for word in out_of_service(node))
        or any(needle in card.model.lower() or needle in card.id.lower() for card in node.cards)
        or any(
            needle in pod.full_name.lower() and view.sees(pod.namespace)
            for _, pod in ledger.charged(node.name)
        )
    )


def _node_row(ledger: Ledger, name: str, view: View) -> NodeRow:
    node, tally, charges = ledger.nodes[name], ledger.tally(name), ledger.charges(name)
    users: dict[str, list[tuple[str, str, str, Use]]] = {}
    for owner, card_id, use in card_users(node, charges):
        pod, hold = charges[owner].pod, ledger.holds.get(owner)
        names = (pod.namespace, pod.name) if view.sees(pod.namespace) else ("", "")
        users.setdefault(card_id, []).append((hold.kind if hold else "", *names, use))
    drawn = node.cards[:_CARDS_DRAWN]
    cards = [
        _card_row(card, short_id, tally.use(card), sorted(users.get(card.id, ())), view.needle, charges)
        for card, short_id in zip(drawn, short_ids([card.id for card in drawn]), strict=True)
    ]
    return NodeRow(node, tally.requested, cards, out_of_service(node), taints_to_tolerate(node))


def _card_row(
    card: Card,
    short_id: str,
    used: Use,
    users: Sequence[tuple[str, str, str, Use]],
    needle: str,
    charges: Mapping[str, Charge],
) -> CardRow:
    # A card of unknown size is divided by its slots. One that is charged past its size fills the bar.
    whole = max(card.memory, used.memory) if card.memory else max(card.slots, used.slots, 1)
    shares, start = [], 0.0
    for hold, namespace, name, use in users[:_SHARES_DRAWN]:
        width = 100 * (use.memory if card.memory else use.slots) / whole
        found = bool(needle and namespace) and needle in f"{namespace}/{name}".lower()
        shares.append(Share(namespace, name, use, hold, round(start, 2), round(width, 2), found))
        start += width
    mig = view_mig(card, used, charges) if card.placements else None
    return CardRow(card, short_id, used, shares, len(users) - len(shares), mig)


def _colours(namespaces: list[str], everyone: list[str]) -> dict[str, int]:
    """By place in `everyone`, so that a colour mostly lasts from page to page. No two share one."""
    colours: dict[str, int] = {}
    for name in sorted(namespaces):
        first = bisect_left(everyone, name)
        choices = ((first + step) % COLOURS for step in range(COLOURS))
        colours[name] = next(each for each in choices if each not in colours.values())
    return colours
