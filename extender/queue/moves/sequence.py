"""A sequence of moves under construction. Each move fits when its turn comes, and after all the others."""

import math
from collections.abc import Iterable
from itertools import chain, product
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.devices.instances import overlap
from extender.ledger.records import PodRecord
from extender.placement.movers import Mover
from extender.placement.probes import weightless
from extender.placement.reservations import Reservations
from extender.placement.statement import ChargeKey, Statement
from extender.placement.together import Arrangement, Wanted, place_together
from extender.placement.topology import attracting_terms, hard_spreads, repelling_terms


class Move(NamedTuple):
    mover: Mover
    # Its successor, with the node and cards.
    to: PodRecord

    @property
    def key(self) -> ChargeKey:
        return self.mover.running.uid, self.mover.running.node


class Checkpoint(NamedTuple):
    statement: int
    moves: int
    claimed: int


class MoveSequence:
    """Room is claimed before the pods in it are moved, so none of them can come back to it."""

    def __init__(self, keeper: Reservations, taken: Iterable[PodRecord], pacer: Pacer) -> None:
        """`taken` is room that is kept for other work."""
        self.ledger = keeper.ledger
        self.statement = Statement(keeper.ledger)
        self.moves: list[Move] = []
        self._keeper = keeper
        self._pacer = pacer
        self._claimed: list[PodRecord] = []
        for index, pod in enumerate(taken):
            self.statement.place(f"kept {index}", pod)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.statement.checkpoint(), len(self.moves), len(self._claimed))

    def rollback(self, checkpoint: Checkpoint) -> None:
        self.statement.rollback(checkpoint.statement)
        del self.moves[checkpoint.moves :]
        del self._claimed[checkpoint.claimed :]

    def claim(self, placed: PodRecord) -> None:
        self.statement.place(f"claim {len(self._claimed)}", placed)
        self._claimed.append(placed)

    def add(self, move: Move) -> None:
        """For a move whose destination has been claimed, and cleared."""
        self.statement.evict(*move.key)
        self.moves.append(move)

    def placed_without(self, pod: PodRecord, node: str, gone: Iterable[PodRecord]) -> PodRecord | None:
        checkpoint = self.statement.checkpoint()
        for each in gone:
            self.statement.evict(each.uid, each.node)
        placed = self.statement.fits_on(pod, node)
        self.statement.rollback(checkpoint)
        return placed

    def scatter(self, nodes: Iterable[str]) -> float:
        """A square root is concave, so this is least when the free memory is on the fewest cards."""
        total = 0.0
        for node in filter(None, map(self.ledger.nodes.get, sorted(nodes))):
            tally = self.statement.tally(node.name)
            total += sum(math.sqrt(max(card.memory - tally.use(card).memory, 0)) for card in node.cards)
        return total

    async def free_place(self, mover: Mover) -> PodRecord | None:
        """The best place for it that needs no further move."""
        running, successor = mover.running, mover.successor
        await self._pacer.breathe()
        checkpoint = self.statement.checkpoint()
        self.statement.evict(running.uid, running.node)
        verdicts = self.statement.scan(successor, scored=True)
        at_home = self.statement.fits_on(successor, running.node)
        self.statement.rollback(checkpoint)
        nodes = set(verdicts.passed()) - self.ledger.stuck
        if at_home is None or not is_elsewhere(running, at_home):
            nodes.discard(running.node)
        if not nodes:
            return None
        scores = verdicts.scores()
        best = max(sorted(nodes), key=scores.__getitem__)
        node = await self.allowed(Wanted(successor, mover.ties, frozenset([best])), running)
        if node is None and len(nodes) > 1:
            node = await self.allowed(Wanted(successor, mover.ties, frozenset(nodes)), running)
        return None if node is None else self.placed_without(successor, node, [running])

    async def allowed(self, wanted: Wanted, instead_of: PodRecord | None = None) -> str | None:
        """One of the wanted nodes that the pod's rules allow, and those of its neighbours, at this point."""
        gone = [move.key for move in self.moves]
        if instead_of is not None:
            gone.append((instead_of.uid, instead_of.node))
            sure = frozenset(node for node in wanted.nodes or () if self._can_hold(wanted.pod, node))
            if not sure:
                return None
            wanted = wanted._replace(nodes=sure)
        pods = [wanted._replace(pod=_rules_only(wanted.pod))]
        for other in self._claimed:
            if other is not wanted.pod and (_minds_neighbours(other) or _minds_neighbours(wanted.pod)):
                pods.append(Wanted(_rules_only(other), nodes=frozenset([other.node])))
        found = await place_together(self.ledger, self._keeper.neighbourhood, pods, gone, self._pacer)
        return found.pods[0].node if isinstance(found, Arrangement) else None

    def _can_hold(self, pod: PodRecord, name: str) -> bool:
        """Among DRA's devices, kube-scheduler would choose for itself."""
        node = self.ledger.nodes.get(name)
        return node is not None and not (
            self.ledger.is_guest(name) or (pod.shape.asks and node.has_dra_cards)
        )


def is_elsewhere(running: PodRecord, placed: PodRecord) -> bool:
    """On its own node it needs other cards, or other MIG slices, since the two may be there together."""
    if placed.node != running.node:
        return True
    pairs = product(chain(*running.cards), chain(*placed.cards))
    return bool(running.cards and placed.cards) and not any(overlap(*pair) for pair in pairs)


def _rules_only(pod: PodRecord) -> PodRecord:
    return weightless(pod.placed("", ()), pod.shape.spec)


def _minds_neighbours(pod: PodRecord) -> bool:
    return bool(repelling_terms(pod) or hard_spreads(pod) or attracting_terms(pod))
