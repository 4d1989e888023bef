"""Tells a pod that wants whole cards from one that forgot to name its share. Only the last is told to."""

from extender.devices.asks import Terms
from extender.devices.cards import ALL_CORES
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord


def takes_whole_cards(pod: PodRecord, terms: Terms) -> bool:
    return any(ask.resource == terms.count and ask.percent == 100 for ask in pod.shape.asks)


def whole_on_purpose(pod: PodRecord, terms: Terms) -> bool:
    """It asks for several whole cards, or spells out 100% of one's memory or cores."""
    named = pod.shape.requests
    for ask in pod.shape.asks:
        if ask.resource == terms.count and ask.percent == 100:
            all_cores = terms.cores in named and ask.cores == ALL_CORES
            if ask.count > 1 or terms.memory_percentage in named or all_cores:
                return True
    return False


def whole_by_default(pod: PodRecord, terms: Terms) -> bool:
    return takes_whole_cards(pod, terms) and not whole_on_purpose(pod, terms)


def has_room_for_a_share(ledger: Ledger, node: str, terms: Terms) -> bool:
    tally = ledger.tally(node)
    for card in ledger.nodes[node].cards:
        use = tally.use(card)
        shared = card.resource == terms.count and card.state == "ready" and not card.whole
        if shared and use.memory < card.memory and use.slots < card.slots and use.cores < card.cores:
            return True
    return False
