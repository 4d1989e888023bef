"""Places a group of pods at once, in a statement: greedily first, then with backtracking."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, combinations, islice
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.devices.cards import Placement
from extender.ledger.ledger import Ledger
from extender.ledger.question import make_offer
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.model.objects import NodeSelector
from extender.placement.levelling import assign_level, can_level
from extender.placement.probes import on_cards
from extender.placement.statement import ChargeKey, Statement
from extender.placement.topology import Neighbours, Topology, hard_spreads

# Questions to the kernel that backtracking may ask.
SEARCH_BUDGET = 20_000
_REORDERINGS = 3
_MENDINGS = 8
_FEW_IN_DOUBT = 16
_CARD_CHOICES = 16
_NODES_EXAMINED = 200
_SUMMED = ("cpu", "memory", "pods")


class Demand(NamedTuple):
    """One pod that needs a place."""

    # Its index among the trial's kinds of pod.
    kind: int
    # None is any node.
    nodes: frozenset[str] | None = None
    # Set when no other pod of its kind could use the same place.
    name: str = ""
    # The node affinities of its volumes, from which `nodes` were worked out.
    ties: tuple[NodeSelector, ...] = ()


class FitError(NamedTuple):
    """The pod that found no place when the others had taken the best ones."""

    demand: Demand
    # How many of its kind were placed before it.
    placed: int
    # How many nodes gave each reason.
    reasons: Counter[Reason]
    # Other arrangements were left untried.
    gave_up: bool = False


class _CardSize(NamedTuple):
    resource: str
    memory: int
    # Into how many equal parts a card that is only counted is divided.
    parts: int
    whole: bool
    placements: tuple[Placement, ...]


class _Placement(NamedTuple):
    kind: int
    pod: PodRecord
    # Rolling back to here takes it back.
    checkpoint: int


class Trial:
    """`gone` names, by owner and node, the charges that the group may count as freed."""

    def __init__(
        self,
        ledger: Ledger,
        kinds: list[PodRecord],
        gone: Iterable[ChargeKey],
        neighbours: Neighbours,
        pacer: Pacer,
    ) -> None:
        self._ledger = ledger
        self._kinds = kinds
        self._pacer = pacer
        self._gone = list(gone)
        self._neighbours = neighbours
        self._topology = Topology(ledger, kinds, pacer)
        self._base = Statement(ledger)
        self.statement = Statement(ledger)
        self._placed: dict[int, _Placement] = {}
        # Tuples of text, which the garbage collector does not walk.
        self._rankings: dict[tuple[int, str], tuple[str, ...]] = {}
        self._narrowed: tuple[object, list[str]] = None, []
        self._questions = 0
        # The pods' own card policies come first, and are dropped once they have failed.
        self._levelling = False

    async def place(self, demands: Sequence[Demand], thorough: bool = True) -> list[PodRecord] | FitError:
        """Return a placed pod for each demand. A trial serves for one call."""
        await self._topology.survey(self._neighbours)
        async for owner, node in self._pacer.over(self._gone):
            self._base.evict(owner, node)
            self.statement.evict(owner, node)
        await self._base.weigh(self._pacer)
        kinds = self._pacer.over(enumerate(self._kinds))
        hardness = [_hardness(pod, self._topology.constrains(at)) async for at, pod in kinds]
        order = sorted(
            range(len(demands)),
            key=lambda at: (demands[at].nodes is not None, hardness[demands[at].kind], -demands[at].kind),
            reverse=True,
        )
        stuck = await self._greedy(demands, order)
        if stuck is not None:
            await self.statement.weigh(self._pacer)
            error = self._explain(demands[stuck])
            self._levelling = thorough
            if not thorough or await self._hopeless(demands, order, demands[stuck].kind):
                return error
            if await self._overfull(demands):
                return error
            if not await self._reordered(demands, order, stuck) and not await self._search(demands, order):
                return error._replace(gave_up=self._questions > SEARCH_BUDGET)
        await self.statement.weigh(self._pacer)
        return [self._placed[at].pod for at in range(len(demands))]

    async def mend(self, demands: Sequence[Demand]) -> list[PodRecord] | None:
        """After a `place` that succeeded, move the pods whose room has gone since. None if one cannot move.

        It leaves `still_fits` little to check, however long the trial took.
        """
        for _ in range(_MENDINGS):
            # The charge that follows finds these sums ready.
            await self.statement.weigh(self._pacer)
            doubtful = self.statement.doubtful()
            numbers = {(_owner(at), each.pod.node): at for at, each in self._placed.items()}
            homeless = []
            # Last first, so that the easier pods give way.
            async for key in self._pacer.over(dict.fromkeys(reversed(doubtful))):
                if not self.statement.recheck(key):
                    placement = self._placed.pop(numbers[key])
                    self._topology.note(placement.kind, placement.pod.node, -1)
                    self.statement.evict(*key)
                    homeless.append(numbers[key])
            if await self._fill(demands, homeless[::-1]) is not None:
                return None
            if len(doubtful) <= _FEW_IN_DOUBT:
                break
        return [self._placed[at].pod for at in range(len(demands))]

    async def _greedy(self, demands: Sequence[Demand], order: Sequence[int]) -> int | None:
        """Return the first demand that finds no place."""
        await self._clear()
        return await self._fill(demands, order)

    async def _fill(self, demands: Sequence[Demand], order: Sequence[int]) -> int | None:
        cursors: Counter[tuple[int, frozenset[str] | None]] = Counter()
        for at in order:
            demand = demands[at]
            pod, nodes = self._kinds[demand.kind], self._candidates(demand)
            start = cursors[demand.kind, demand.nodes] % len(nodes) if nodes else 0
            for index in chain(range(start, len(nodes)), range(start)):
                await self._pacer.breathe()
                if self._topology.objection(demand.kind, nodes[index]):
                    continue
                assign = assign_level if self._levelling else Statement.assign
                found = assign(self.statement, pod, nodes[index])
                if isinstance(found, PodRecord):
                    self._put(at, demand.kind, found)
                    cursors[demand.kind, demand.nodes] = index + 1 if _spreads_out(pod) else index
                    break
                # Each other node would say the same.
                if found.name == "ResourceQuotaNotFit" and not self._price_varies(pod):
                    return at
            else:
                return at
        return None

    async def _hopeless(self, demands: Sequence[Demand], order: list[int], kind: int) -> bool:
        """Greed settles equal pods that have at most one card each, or that it can level."""
        pod, own = self._kinds[kind], [at for at in order if demands[at].kind == kind]
        for demand in {demands[at] for at in own}:
            await self._pacer.breathe()
            if not self._candidates(demand):
                return True
        if sum(ask.count for ask in pod.shape.asks) > 1 and not can_level(pod):
            return False
        if hard_spreads(pod) or any(len(demands[at].nodes or ()) > 1 for at in own):
            return False
        if self._ledger.quotas.limits(pod.namespace) and self._price_varies(pod):
            return False
        return await self._greedy(demands, own) is not None

    def _price_varies(self, pod: PodRecord) -> bool:
        """Whether the quota that it uses depends on the card that it gets."""
        for ask in pod.shape.asks:
            sizes = [each for each in self._card_sizes if each.resource == ask.resource]
            if len(sizes) > 1 and (not ask.memory or any(each.whole or each.placements for each in sizes)):
                return True
        return False

    @cached_property
    def _card_sizes(self) -> set[_CardSize]:
        return {
            _CardSize(
                card.resource, card.memory, card.slots if card.whole else 0, card.whole, card.placements
            )
            for node in self._ledger.nodes.values()
            for card in node.cards
        }

    async def _overfull(self, demands: Sequence[Demand]) -> bool:
        """Whether the pods ask for more than all the nodes that could take any of them have left."""
        nodes: set[str] = set()
        for demand in set(demands):
            await self._pacer.breathe()
            nodes.update(self._candidates(demand)[: _NODES_EXAMINED + 1])
            if len(nodes) > _NODES_EXAMINED:
                return False
        left: Counter[str] = Counter()
        # A card that is only counted sets no memory aside, however much its pods name.
        counted: set[str] = set()
        for name in nodes & self._ledger.nodes.keys():
            node, used = self._ledger.nodes[name], self._base.tally(name)
            for resource in _SUMMED:
                left[resource] += max(node.allocatable.get(resource, 0) - used.requested.get(resource, 0), 0)
            counted.update(card.resource for card in node.cards if card.whole)
            left["cards"] += sum(max(card.memory - used.use(card).memory, 0) for card in node.cards)
        async for shape in self._pacer.over(self._kinds[demand.kind].shape for demand in demands):
            left.subtract({resource: shape.requests.get(resource, 0) for resource in _SUMMED})
            asks = (ask for ask in shape.asks if ask.lasting and ask.resource not in counted)
            left["cards"] -= sum(ask.count * ask.memory for ask in asks)
        return min(left.values()) < 0

    async def _reordered(self, demands: Sequence[Demand], order: list[int], stuck: int | None) -> bool:
        """A pod that got stuck was harder than it looked, so its kind goes first."""
        for _ in range(_REORDERINGS):
            if stuck is not None:
                first = demands[stuck].kind
                order.sort(key=lambda at: (demands[at].nodes is None, demands[at].kind != first))
                stuck = await self._greedy(demands, order)
        return stuck is None

    async def _search(self, demands: Sequence[Demand], order: Sequence[int]) -> bool:
        await self._clear()
        self._questions = 0
        # Equal pods reach one arrangement in many orders. A sum of random marks knows it again.
        draw = random.Random(0)
        marks: defaultdict[object, int] = defaultdict(lambda: draw.getrandbits(96))
        seen: set[int] = set()
        stack = [(self._options(demands[order[0]]), 0)]
        while stack and self._questions <= SEARCH_BUDGET:
            await self._pacer.breathe()
            (options, before), at = stack[-1], order[len(stack) - 1]
            self._take_back(at)
            found = next(options, False)
            if found is False:
                stack.pop()
            elif isinstance(found, PodRecord):
                state = before + marks[demands[at], found.node, found.cards]
                if state not in seen:
                    seen.add(state)
                    self._put(at, demands[at].kind, found)
                    if len(stack) == len(order):
                        return True
                    stack.append((self._options(demands[order[len(stack)]]), state))
        return False

    def _options(self, demand: Demand) -> Iterator[PodRecord | None]:
        """Yields after each question, with None for a no, so that the caller can pause or give up."""
        pod = self._kinds[demand.kind]
        for node in self._candidates(demand):
            self._questions += 1
            first = None if self._topology.objection(demand.kind, node) else self.statement.assign(pod, node)
            if not isinstance(first, PodRecord):
                yield None
                continue
            yield first
            for cards in self._other_cards(first):
                self._questions += 1
                other = self.statement.assign(on_cards(pod, cards), node)
                yield pod.placed(node, other.cards) if isinstance(other, PodRecord) else None

    def _other_cards(self, first: PodRecord) -> list[tuple[str, ...]]:
        """The sets of cards that differ from the kernel's choice, and from each other, by more than ids."""
        chosen = {share.card for shares in first.cards for share in shares}
        if not chosen or first.node not in self._ledger.nodes:
            return []
        used, allowed = self.statement.tally(first.node).cards, first.shape.selection.use_ids
        by_id = any(pod.shape.tells_cards_apart for pod in self._kinds)
        looks = {
            card.id: repr(
                (by_id and card.id, card.model, card.memory, card.numa, card.state, used.get(card.id))
            )
            for card in self._ledger.nodes[first.node].cards
            if not card.whole and (not allowed or card.id in allowed)
        }
        choices = {
            tuple(sorted(looks[card] for card in cards)): cards
            for cards in islice(combinations(looks, len(chosen)), 8 * _CARD_CHOICES)
        }
        choices.pop(tuple(sorted(looks.get(card, "") for card in chosen)), None)
        return list(choices.values())[:_CARD_CHOICES]

    def _candidates(self, demand: Demand) -> Sequence[str]:
        """Best first, the nodes that have room for this pod alone. One scan serves all of its replicas."""
        if demand.nodes is not None and len(demand.nodes) <= 1:
            return list(demand.nodes)
        pod = self._kinds[demand.kind]
        key = id(pod.shape), pod.namespace
        if key not in self._rankings:
            verdicts = self._base.scan(pod, scored=True)
            self._rankings[key] = tuple(
                sorted(verdicts.passed(), key=verdicts.scores().__getitem__, reverse=True)
            )
        if demand.nodes is None:
            return self._rankings[key]
        # Replicas come one after the other, so only the last answer is kept.
        if self._narrowed[0] != (key, demand.nodes):
            self._narrowed = (
                (key, demand.nodes),
                [node for node in self._rankings[key] if node in demand.nodes],
            )
        return self._narrowed[1]

    def _put(self, at: int, kind: int, pod: PodRecord) -> None:
        self._placed[at] = _Placement(kind, pod, self.statement.checkpoint())
        self._topology.note(kind, pod.node, 1)
        self.statement.place(_owner(at), pod)

    def _take_back(self, at: int) -> None:
        """Pods are taken back last first."""
        if placement := self._placed.pop(at, None):
            self._topology.note(placement.kind, placement.pod.node, -1)
            self.statement.rollback(placement.checkpoint)

    async def _clear(self) -> None:
        async for at in self._pacer.over(reversed(list(self._placed))):
            self._take_back(at)

    def _explain(self, demand: Demand) -> FitError:
        question = self.statement.question(self._kinds[demand.kind])
        verdicts = question.scan(make_offer(self._ledger, demand.nodes))
        reasons = question.reasons(verdicts)
        for node in verdicts.passed()[:_NODES_EXAMINED]:
            if reason := self._topology.objection(demand.kind, node):
                reasons[reason] += 1
        return FitError(demand, [each.kind for each in self._placed.values()].count(demand.kind), reasons)


def _owner(at: int) -> str:
    return f"trial {at}"


def _hardness(pod: PodRecord, ruled: bool) -> tuple[int, ...]:
    shape = pod.shape
    return (
        bool(shape.spec.node_name or shape.selection.use_ids),
        sum(ask.count for ask in shape.asks),
        sum(ask.percent for ask in shape.asks),
        sum(ask.memory for ask in shape.asks),
        bool(ruled or shape.ports or shape.spec.node_selector or shape.spec.affinity.node_affinity.required),
        shape.requests.get("cpu", 0),
        shape.requests.get("memory", 0),
    )


def _spreads_out(pod: PodRecord) -> bool:
    """A slot overrides kube-scheduler's habit of keeping replicas apart, so the trial has it too."""
    spec = pod.shape.spec
    prefers = spec.topology_spread_constraints or spec.affinity.pod_anti_affinity.preferred
    return bool(prefers) or not pod.shape.asks or pod.shape.selection.node_policy == "spread"
