"""Finds the fewest moves that make room for one pod, and new places for the pods that must go."""

import dataclasses
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

from msgspec import structs

from extender.cluster.pacing import Pacer
from extender.ledger.question import make_offer
from extender.ledger.records import PodRecord
from extender.placement.probes import nodes_matching, without_quota, without_rules
from extender.placement.refusals import refused_nodes
from extender.placement.statement import Statement
from extender.placement.together import Wanted
from extender.placement.victims import Cost, Victim, bound_pods, cheapest_victims, cost
from extender.queue.moves.crowding import Crowding
from extender.queue.moves.movable import Movable
from extender.queue.moves.sequence import Move, MoveSequence, is_elsewhere

MOST_MOVES = 64
# On a node with so few pods that could go, every set of them is tried. On any other, this many sets are.
_FEW_PODS = 5
_SETS_PER_NODE = 6
# The nodes whose pods are looked at, the emptiest first, for each unit of effort.
_NODES_PER_EFFORT = 2
# Once no node can do with fewer moves, this many more are looked at for better ones.
_COMPARED = 24


class Way(NamedTuple):
    """One way to make room for a pod."""

    placed: PodRecord
    moves: list[Move]
    # By how much the free memory is more scattered afterwards.
    scatter: float

    @property
    def price(self) -> tuple[int, int, float]:
        return (
            len(self.moves),
            max((move.mover.running.priority for move in self.moves), default=0),
            self.scatter,
        )


class _Site(NamedTuple):
    """A node on which room might be made."""

    fewest: int
    node: str
    able: list[Victim]
    crowding: Crowding


class Search:
    """`effort` is about how many places it may try in all."""

    def __init__(self, sequence: MoveSequence, movable: Movable, effort: int, pacer: Pacer) -> None:
        self.sequence = sequence
        self.effort = effort
        # Some nodes were not looked at.
        self.passed_over = False
        self._ledger = sequence.ledger
        self._movable = movable
        self._pacer = pacer
        # By the identity of a shape, which the value keeps alive: the nodes with room, and with free cards.
        self._room: dict[int, tuple[PodRecord, bool, frozenset[str]]] = {}
        self._residents: dict[str, list[Victim]] = {}
        # The UIDs of the pods for which room is being made.
        self._displaced: list[str] = []

    def candidates(self, node: str, chains: bool) -> list[Victim]:
        """The pods there that may go. Without `chains`, only those that seem to fit somewhere else."""
        if node not in self._residents:
            self._residents[node] = bound_pods(self._ledger, node)
        moved = {move.mover.running.uid for move in self.sequence.moves}.union(self._displaced)
        return [
            each
            for each in self._residents[node]
            if each.pod.uid not in moved
            and not self._movable.why_not(each.pod)
            and (chains or self._has_room_elsewhere(each.pod))
        ]

    async def best_way(
        self, wanted: Wanted, chains: bool, most: int = MOST_MOVES, instead_of: PodRecord | None = None
    ) -> Way | None:
        """The sequence is left as it was. With `chains`, a pod that goes may in turn have others moved."""
        best, patience = None, _COMPARED
        sites, complete = await self._sites(wanted, chains, instead_of)
        for site in sites:
            if site.fewest > most or self.effort <= 0 or not patience:
                break
            way = await self._best_on(wanted, site, chains, most, instead_of)
            if way is not None and (best is None or way.price < best.price):
                best, most = way, len(way.moves)
            if best is not None and site.fewest == most:
                patience -= 1
        self.passed_over |= not complete
        return best

    def follow(self, way: Way) -> None:
        self.sequence.claim(way.placed)
        for move in way.moves:
            self.sequence.claim(move.to)
            self.sequence.add(move)

    async def rehome(self, victims: Sequence[Victim], chains: bool, most: int) -> list[Victim]:
        """Add up to `most` moves that take these pods away. Return those that found no place."""
        limit = len(self.sequence.moves) + most
        left = sorted(victims, key=lambda each: (-each.memory, each.pod.name))
        self._displaced += [each.pod.uid for each in victims]
        try:
            # One pod may free what another needs to change cards.
            while left:
                stuck = [each for each in left if not await self._move_directly(each.pod)]
                if len(stuck) == len(left):
                    break
                left = stuck
            while chains and left:
                spare = limit - len(self.sequence.moves) - len(left)
                if spare < 1 or not await self._move_after_others(left[0].pod, spare):
                    break
                del left[0]
            return left
        finally:
            del self._displaced[len(self._displaced) - len(victims) :]

    async def _move_directly(self, pod: PodRecord) -> bool:
        self.effort -= 1
        mover = await self._movable.mover(pod)
        if mover is None or (placed := await self.sequence.free_place(mover)) is None:
            return False
        self.sequence.claim(placed)
        self.sequence.add(Move(mover, placed))
        return True

    async def _move_after_others(self, pod: PodRecord, most: int) -> bool:
        if (mover := await self._movable.mover(pod)) is None:
            return False
        if (way := await self.best_way(Wanted(mover.successor, mover.ties), False, most, pod)) is None:
            return False
        self.follow(way)
        self.sequence.add(Move(mover, way.placed))
        return True

    async def _best_on(
        self, wanted: Wanted, site: _Site, chains: bool, most: int, instead_of: PodRecord | None
    ) -> Way | None:
        own, best = [instead_of] if instead_of else [], None
        await self._pacer.breathe()
        self.effort -= 1
        if not self.sequence.placed_without(wanted.pod, site.node, [*own, *(each.pod for each in site.able)]):
            return None
        for victims in await self._sets(wanted.pod, site, own, most):
            if len(victims) > most or self.effort <= 0:
                break
            way = await self._try(wanted, site.node, victims, chains, most, instead_of)
            if way is not None and (best is None or way.price < best.price):
                best, most = way, len(way.moves)
        return best

    async def _sets(
        self, pod: PodRecord, site: _Site, own: list[PodRecord], most: int
    ) -> list[Sequence[Victim]]:
        """Sets of pods without which it would fit, smallest first."""
        able = sorted(site.able, key=lambda each: (each.pod.priority, each.memory, each.pod.name))
        if len(able) <= _FEW_PODS:
            every = (each for size in range(site.fewest, most + 1) for each in combinations(able, size))
            return await self._sufficient(pod, site.node, own, every)
        likely = [each for each in site.crowding.sets() if len(each) <= most]
        if found := await self._sufficient(pod, site.node, own, likely):
            return found
        # Something other than GPU memory is short.
        if site.fewest == 1 and (found := await self._sufficient(pod, site.node, own, combinations(able, 1))):
            return found
        return [] if most == 1 else await self._greedy_sets(pod, site.node, able, own)

    async def _sufficient(
        self, pod: PodRecord, node: str, own: list[PodRecord], sets: Iterable[Sequence[Victim]]
    ) -> list[Sequence[Victim]]:
        found: list[Sequence[Victim]] = []
        for victims in sets:
            uids = {each.pod.uid for each in victims}
            if any(uids.issuperset(each.pod.uid for each in known) for known in found):
                continue
            await self._pacer.breathe()
            if self.sequence.placed_without(pod, node, [*own, *(each.pod for each in victims)]):
                found.append(victims)
            if len(found) == _SETS_PER_NODE:
                break
        return found

    async def _greedy_sets(
        self, pod: PodRecord, node: str, able: list[Victim], own: list[PodRecord]
    ) -> list[Sequence[Victim]]:
        """Each does without the largest pod of the one before, which is the hardest to find a place for."""
        found: list[Sequence[Victim]] = []
        gone = [each.uid for each in own]
        while len(found) < _SETS_PER_NODE and self.effort > 0:
            self.effort -= len(able)
            victims = await cheapest_victims(
                self._ledger,
                pod,
                node,
                able,
                gone,
                self._pacer,
                price=_fewest,
                within=self.sequence.statement,
            )
            if not victims:
                break
            found.append(victims)
            unable = [each for each in victims if await self._movable.mover(each.pod) is None]
            spared = unable or [max(victims, key=lambda each: each.memory)]
            able = [each for each in able if each not in spared]
        return sorted(found, key=len)

    async def _try(
        self,
        wanted: Wanted,
        node: str,
        victims: Sequence[Victim],
        chains: bool,
        most: int,
        instead_of: PodRecord | None,
    ) -> Way | None:
        sequence, own = self.sequence, [instead_of] if instead_of else []
        self.effort -= 1
        placed = sequence.placed_without(wanted.pod, node, [*own, *(each.pod for each in victims)])
        if placed is None or (instead_of and not is_elsewhere(instead_of, placed)):
            return None
        checkpoint = sequence.checkpoint()
        try:
            sequence.claim(placed)
            if await self.rehome(victims, chains, most):
                return None
            if not await sequence.allowed(Wanted(placed, wanted.ties, frozenset([node])), instead_of):
                return None
            moves = sequence.moves[checkpoint.moves :]
            touched = {node, *(move.to.node for move in moves)}
            after = sequence.scatter(touched)
        finally:
            sequence.rollback(checkpoint)
        return Way(placed, moves, after - sequence.scatter(touched))

    async def _sites(
        self, wanted: Wanted, chains: bool, instead_of: PodRecord | None
    ) -> tuple[list[_Site], bool]:
        """Those that may need fewest moves first, and whether all nodes were looked at."""
        statement, gone = self.sequence.statement, instead_of.uid if instead_of else ""
        nodes = short_nodes(statement, wanted.pod) - self._ledger.stuck
        for limit in (wanted.nodes, nodes_matching(self._ledger, wanted.pod, wanted.ties)):
            if limit is not None:
                nodes &= limit
        ranked = sorted([(self._fullness(node), node) async for node in self._pacer.over(nodes)])
        sites, looked_at = [], ranked[: max(self.effort, 0) * _NODES_PER_EFFORT]
        async for _, node in self._pacer.over(looked_at):
            if able := self.candidates(node, chains):
                crowding = Crowding(statement, wanted.pod, node, able, gone)
                if (fewest := crowding.fewest()) is not None:
                    sites.append(_Site(fewest, node, able, crowding))
        if instead_of is not None:
            # A chain does this again for each of its pods.
            self.effort -= len(looked_at) // _NODES_PER_EFFORT
        return sorted(sites, key=lambda each: each.fewest), len(looked_at) == len(ranked)

    def _fullness(self, name: str) -> int:
        """Less than 0 by the MiB that are free on its roomiest card."""
        if (node := self._ledger.nodes.get(name)) is None:
            return 0
        tally = self._ledger.tally(name)
        return min((tally.use(card).memory - card.memory for card in node.cards), default=0)

    def _has_room_elsewhere(self, pod: PodRecord) -> bool:
        """It errs towards yes, since the ledger does not know a bound pod's rules."""
        if id(pod.shape) not in self._room:
            twin = without_rules(pod)
            cards_only = structs.replace(twin, shape=dataclasses.replace(twin.shape, requests={}, ports=()))
            now = Statement(self._ledger)
            anywhere = now.scan(twin).fitting > 0
            with_cards = () if anywhere else now.scan(cards_only).passed()
            self._room[id(pod.shape)] = pod, anywhere, frozenset(with_cards)
        _, anywhere, with_free_cards = self._room[id(pod.shape)]
        return anywhere or (bool(pod.cards) and pod.node in with_free_cards)


def short_nodes(statement: Statement, pod: PodRecord) -> set[str]:
    """The nodes that lack room for the pod, and would have it with fewer pods. No move frees any quota."""
    question = statement.question(without_quota(pod))
    return refused_nodes(question, question.scan(make_offer(statement.ledger)), lambda reason: reason.passes)


def _fewest(victims: Sequence[Victim]) -> Cost:
    return len(victims), *cost(victims)
