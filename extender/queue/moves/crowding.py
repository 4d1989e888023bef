"""Counts GPU memory on one node's shared cards. This ranks and prunes; only the kernel decides a fit."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice, product

from extender.ledger.records import PodRecord
from extender.placement.statement import Statement
from extender.placement.victims import Victim

# The sets of pods that are looked at, and kept, for each card.
_TRIED_PER_CARD = 100
_KEPT_PER_CARD = 4
_SETS = 64


class Crowding:
    """For a pod's largest request, as the statement is now. `gone` has left already."""

    def __init__(
        self, statement: Statement, pod: PodRecord, node: str, able: Sequence[Victim], gone: str = ""
    ) -> None:
        ledger = statement.ledger
        # By card: the MiB that it lacks, and the pods that could leave with the MiB of each, largest first.
        self._short: dict[str, int] = {}
        self._users: dict[str, list[tuple[int, Victim]]] = {}
        self._cards = 0
        ask = max(pod.shape.asks, key=lambda each: (each.percent, each.memory, each.count), default=None)
        if ask is None or node not in ledger.nodes:
            return
        cards = [each for each in ledger.nodes[node].cards if each.resource == ask.resource]
        if not cards or any(each.whole for each in cards):
            return
        # A container's MIG instances may all be on one card.
        self._cards = 1 if any(each.placements for each in cards) else ask.count
        tally, charges = statement.tally(node), ledger.charges(node)
        own = dict(charges[gone].uses) if gone in charges else {}
        for card in cards:
            used = tally.use(card).memory - (own[card.id].memory if card.id in own else 0)
            self._short[card.id] = used + ask.memory_on(card) - card.memory
            self._users[card.id] = []
        for each in able:
            for card_id, use in charges[each.pod.uid].uses if each.pod.uid in charges else ():
                self._users.setdefault(card_id, []).append((use.memory, each))
        for users in self._users.values():
            users.sort(key=lambda each: (-each[0], each[1].pod.name))

    def fewest(self) -> int | None:
        """No fewer pods would free enough memory. None if all of them would not."""
        enough = [each for each in map(self._largest_first, self._short) if each is not None]
        if len(enough) < self._cards:
            return None
        counts = sorted(map(len, enough))[: self._cards]
        widest = max((len(each.cards) for users in self._users.values() for _, each in users), default=1)
        return max(1, *counts, -(-sum(counts) // max(widest, 1)))

    def sets(self) -> list[list[Victim]]:
        """Some sets of pods that would free enough memory: the smallest, and of those the lightest, first."""
        ways = [found for card in self._short if (found := self._ways(card))]
        ways.sort(key=lambda each: _size(each[0]))
        unions = [_union(parts) for parts in islice(self._choices(ways), _SETS)]
        return sorted(filter(None, unions), key=_size)

    def _choices(self, ways: list[list[list[Victim]]]) -> Iterator[tuple[list[Victim], ...]]:
        for cards in combinations(ways[: self._cards + _KEPT_PER_CARD], self._cards):
            yield from islice(product(*cards), _KEPT_PER_CARD)

    def _largest_first(self, card: str) -> list[Victim] | None:
        short, chosen = self._short[card], []
        for memory, each in self._users[card]:
            if short > 0:
                short -= memory
                chosen.append(each)
        return None if short > 0 else chosen

    def _ways(self, card: str) -> list[list[Victim]]:
        if (greedy := self._largest_first(card)) is None:
            return []
        short, found = self._short[card], [greedy]
        # Small pods are the easiest to find places for, so one more of those may do where fewer would not.
        for count in (len(greedy), len(greedy) + 1) if greedy else ():
            for users in islice(combinations(self._users[card][::-1], count), _TRIED_PER_CARD):
                freed = sum(memory for memory, _ in users)
                if freed - users[0][0] < short <= freed:
                    found.append([each for _, each in reversed(users)])
        distinct = {tuple(each.pod.uid for each in way): way for way in found}
        return sorted(distinct.values(), key=_size)[:_KEPT_PER_CARD]


def _union(parts: Sequence[Sequence[Victim]]) -> list[Victim]:
    return list({each.pod.uid: each for part in parts for each in part}.values())


def _size(victims: Sequence[Victim]) -> tuple[int, int]:
    return len(victims), max((each.memory for each in victims), default=0)
