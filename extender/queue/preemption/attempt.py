"""One greedy pass at making room for several pods: each takes the cheapest place, then victims are spared."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.ledger.records import PodRecord
from extender.placement.reservations import Reservations
from extender.placement.statement import Statement
from extender.placement.topology import Topology, repelling_keys, repelling_terms
from extender.placement.victims import Cost, Victim, cheapest_victims
from extender.queue.gangs.gang import Gang
from extender.queue.preemption.candidates import Candidates

# The places that are compared for each pod, the most promising first. Many kinds of pod share the number.
_COMPARED = 32
_FEWEST_COMPARED = 4


class Want(NamedTuple):
    """Pods of one kind that need a place."""

    pod: PodRecord
    pods: int
    # The nodes that will do, each once the pods with the UIDs listed for it are gone.
    nodes: Mapping[str, Sequence[str]]
    # The topology binds them.
    tied: bool = False


class Outcome(NamedTuple):
    victims: list[Victim]
    # For each want, the nodes that its pods would get.
    nodes: list[frozenset[str]]
    # First the most important victim, then how many gangs are evicted whole, and then as for one pod.
    price: Cost


class _Option(NamedTuple):
    price: Cost
    serial: int
    node: str
    victims: list[Victim]


class Attempt:
    """No victim is above `ceiling`. A `bold` one expects later pods to use all that victims leave."""

    def __init__(
        self,
        keeper: Reservations,
        candidates: Candidates,
        wants: Sequence[Want],
        ceiling: float,
        bold: bool,
        pacer: Pacer,
    ) -> None:
        self._keeper = keeper
        self._ledger = keeper.ledger
        self._candidates = candidates
        self._cost = candidates.cost
        self._wants = wants
        self._ceiling = ceiling
        self._bold = bold
        self._pacer = pacer
        self._statement = Statement(keeper.ledger, candidates.leaving)
        self._leaving = {uid for uid, _ in candidates.leaving}
        self._victims: dict[str, Victim] = {}
        self._taken: Counter[Gang] = Counter()
        # The victims that count against a disruption budget.
        self._budgeted: list[Victim] = []
        # Victims that must go for some other reason than their room.
        self._forced: set[str] = set()
        # By kind, then by a node label's key and value: the candidates that keep it out of there.
        self._repelling: list[dict[tuple[str, str], list[Victim]]] = [{} for _ in wants]
        # By node, and by its owner in the statement, the kind of each pod that has been placed.
        self._placed: dict[str, dict[str, int]] = {}
        self._serial = count()
        self._topology = Topology(keeper.ledger, [want.pod for want in wants], pacer)

    async def run(self) -> Outcome | None:
        await self._survey()
        for kind in sorted(range(len(self._wants)), key=lambda at: _size(self._wants[at].pod), reverse=True):
            if not await self._place_all(kind):
                return None
        for unit in self._units():
            await self._pacer.breathe()
            self._try_to_spare(unit)
        nodes: list[set[str]] = [set() for _ in self._wants]
        for node, placed in self._placed.items():
            for kind in placed.values():
                nodes[kind].add(node)
        victims, gangs = list(self._victims.values()), self._candidates.gang_of
        taken = Counter(gangs[uid] for uid in self._victims if uid in gangs)
        whole = [gang for gang, members in taken.items() if members > self._candidates.surplus(gang)]
        cost = self._cost(victims)
        return Outcome(victims, list(map(frozenset, nodes)), (cost[0], len(whole), *cost))

    async def _survey(self) -> None:
        """Anti-affinity is judged as if every candidate had gone. Those in the way are then made victims."""
        kinds, gone = [want.pod for want in self._wants], set(self._leaving)
        ruled = any(map(repelling_terms, kinds))
        for node in self._candidates.by_node:
            await self._pacer.breathe()
            for each in self._on(node):
                gone.add(each.pod.uid)
                if ruled or repelling_terms(each.pod):
                    self._note_repelling(each)
        await self._topology.survey(self._keeper.neighbourhood.around(kinds, gone))

    def _note_repelling(self, victim: Victim) -> None:
        labels = self._labels(victim.pod.node)
        for want, found in zip(self._wants, self._repelling, strict=True):
            for key in repelling_keys(want.pod, victim.pod) & labels.keys():
                found.setdefault((key, labels[key]), []).append(victim)

    async def _place_all(self, kind: int) -> bool:
        want, options = self._wants[kind], list[_Option]()
        compared = max(_COMPARED // len(self._wants), _FEWEST_COMPARED)
        untried = await self._by_promise(kind)

        async def weigh(node: str, serial: int) -> None:
            if node in want.nodes and (option := await self._option(kind, node, serial)):
                heapq.heappush(options, option)

        left = want.pods
        while left:
            await self._pacer.breathe()
            while len(options) < compared and (node := next(untried, None)):
                await weigh(node, next(self._serial))
            if not options:
                return False
            best = heapq.heappop(options)
            # What was weighed earlier may cost more, or less, after the choices made since.
            again = await self._option(kind, best.node, best.serial)
            if again is None:
                continue
            if again.price > best.price:
                heapq.heappush(options, again)
                continue
            if not self._take(kind, again):
                continue
            left -= 1
            await weigh(again.node, again.serial)
            for node in sorted({each.pod.node for each in again.victims} - {again.node}):
                await weigh(node, next(self._serial))
        return True

    async def _by_promise(self, kind: int) -> Iterator[str]:
        """First the nodes with room, and then those with the least important and the fewest candidates."""
        want = self._wants[kind]
        await self._statement.weigh(self._pacer)
        verdicts = self._statement.scan(want.pod, want.nodes, scored=True)
        free = dict.fromkeys(sorted(verdicts.passed(), key=verdicts.scores().__getitem__, reverse=True))
        ranked = []
        for node in self._candidates.by_node.keys() & (want.nodes.keys() - free.keys()):
            await self._pacer.breathe()
            if near := self._on(node):
                near = [each for each in near if each.cards] or near
                whole = all(self._breaks_a_gang([each]) for each in near)
                ranked.append((min(each.pod.priority for each in near), whole, len(near), node))
        return iter([*free, *(node for *_, node in sorted(ranked))])

    async def _option(self, kind: int, node: str, serial: int) -> _Option | None:
        """The cheapest way to put one more pod on the node."""
        await self._pacer.breathe()
        if self._topology.objection(kind, node) or (forced := self._in_the_way(kind, node)) is None:
            return None
        gone = [each.pod.uid for each in forced]
        near = [each for each in self._on(node) if each.pod.uid not in gone]

        def allowed(victims: Sequence[Victim]) -> bool:
            return self._completed([*forced, *victims]) is not None

        def gentle(victims: Sequence[Victim]) -> bool:
            return not self._breaks_a_gang(victims) and allowed(victims)

        def price(victims: Sequence[Victim]) -> Cost:
            return self._price(self._completed([*forced, *victims]) or (), node)

        found = []
        for rule in (gentle, allowed) if self._breaks_a_gang(near) else (allowed,):
            able = [each for each in near if rule([each])]
            victims = await cheapest_victims(
                self._ledger,
                self._wants[kind].pod,
                node,
                able,
                gone,
                self._pacer,
                rule,
                price,
                self._statement,
            )
            if victims is not None and (whole := self._completed([*forced, *victims])) is not None:
                found.append(_Option(self._price(whole, node), serial, node, whole))
        return min(found, key=lambda each: each.price, default=None)

    def _price(self, victims: Sequence[Victim], node: str) -> Cost:
        highest, breaks = self._cost(victims)[0], self._breaks_a_gang(victims)
        leaders = [each for each in victims if self._candidates.leads(each.pod)]
        if not self._bold:
            return highest, breaks, *self._cost(victims), len(leaders)
        _, pods, priorities, memory = self._cost([each for each in victims if each.pod.node == node])
        return highest, pods, priorities, -memory, not breaks, len(victims)

    def _in_the_way(self, kind: int, node: str) -> list[Victim] | None:
        """Those that must go whatever room there is. None if one of them may not."""
        required = set(self._wants[kind].nodes[node]) - self._leaving - self._victims.keys()
        found = [each for each in self._on(node) if each.pod.uid in required]
        if len(found) < len(required & self._ledger.pods.keys()):
            return None
        return found + [each for each in self._repellers(kind, node) if each.pod.uid not in self._victims]

    def _repellers(self, kind: int, node: str) -> list[Victim]:
        repelling = self._repelling[kind]
        if not repelling:
            return []
        return [each for label in self._labels(node).items() for each in repelling.get(label, ())]

    def _completed(self, victims: Sequence[Victim]) -> list[Victim] | None:
        """With the rest of their gangs, if all of those may go as well."""
        whole = self._candidates.completed(victims, self._taken)
        if whole is None or any(each.pod.priority > self._ceiling for each in whole):
            return None
        whole = [each for each in whole if each.pod.uid not in self._victims]
        budgets = self._candidates.budgets
        budgeted = [each for each in whole if budgets.covers(each.pod)]
        return whole if not budgeted or budgets.allow([*self._budgeted, *budgeted]) else None

    def _breaks_a_gang(self, victims: Sequence[Victim]) -> bool:
        gangs = self._candidates.gang_of
        counts = Counter(gangs[each.pod.uid] for each in victims if each.pod.uid in gangs)
        return any(self._taken[gang] + n > self._candidates.surplus(gang) for gang, n in counts.items())

    def _take(self, kind: int, option: _Option) -> bool:
        statement, owner = self._statement, f"preemptor {next(self._serial)}"
        checkpoint = statement.checkpoint()
        for each in option.victims:
            statement.evict(each.pod.uid, each.pod.node)
        if (placed := statement.fits_on(self._wants[kind].pod, option.node)) is None:
            statement.rollback(checkpoint)
            return False
        statement.place(owner, placed)
        self._topology.note(kind, option.node, 1)
        self._note_placed(kind, option.node, owner)
        for each in option.victims:
            self._victims[each.pod.uid] = each
            if gang := self._candidates.gang_of.get(each.pod.uid):
                self._taken[gang] += 1
            if self._candidates.budgets.covers(each.pod):
                self._budgeted.append(each)
        return True

    def _note_placed(self, kind: int, node: str, owner: str) -> None:
        self._placed.setdefault(node, {})[owner] = kind
        self._forced.update(self._wants[kind].nodes[node])
        self._forced.update(each.pod.uid for each in self._repellers(kind, node))

    def _units(self) -> list[list[Victim]]:
        """The victims, as they can be spared: a whole gang at once, and the most important first."""
        units: dict[Gang | str, list[Victim]] = {}
        for uid, each in self._victims.items():
            gang = self._candidates.gang_of.get(uid)
            whole = gang is not None and self._taken[gang] > self._candidates.surplus(gang)
            units.setdefault(gang if gang and whole else uid, []).append(each)
        return sorted(units.values(), key=self._cost, reverse=True)

    def _try_to_spare(self, unit: list[Victim]) -> None:
        """They stay if the pods on their nodes fit beside them, or in room that other victims leave."""
        if any(each.pod.uid in self._forced for each in unit):
            return
        statement, nodes = self._statement, {each.pod.node for each in unit}
        # Under a quota, a victim makes room on every node, and any one pod shows whether that is needed.
        if any(self._shares_a_quota(each.pod) for each in unit):
            nodes.update(self._one_node_of_each_kind())
        checkpoint = statement.checkpoint()
        lifted = [(o, kind, node) for node in sorted(nodes) for o, kind in self._placed.get(node, {}).items()]
        for owner, kind, node in lifted:
            statement.evict(owner, node)
            self._topology.note(kind, node, -1)
        for each in unit:
            statement.place(each.pod.uid, each.pod)
            del self._victims[each.pod.uid]
        moved = []
        for owner, kind, node in lifted:
            if (placed := self._new_place(kind, node)) is None:
                break
            statement.place(owner, placed)
            self._topology.note(kind, placed.node, 1)
            moved.append((owner, kind, placed.node))
        if len(moved) == len(lifted):
            for owner, _, node in lifted:
                del self._placed[node][owner]
            for owner, kind, node in moved:
                self._note_placed(kind, node, owner)
            return
        statement.rollback(checkpoint)
        self._victims |= {each.pod.uid: each for each in unit}
        for places, change in ((moved, -1), (lifted, 1)):
            for _, kind, node in places:
                self._topology.note(kind, node, change)

    def _new_place(self, kind: int, old: str) -> PodRecord | None:
        want = self._wants[kind]

        def on(node: str) -> PodRecord | None:
            barred = self._topology.objection(kind, node) or self._in_the_way(kind, node) != []
            return None if barred else self._statement.fits_on(want.pod, node)

        if placed := on(old):
            return placed
        opened = {each.pod.node for each in self._victims.values()} | self._placed.keys()
        roomy = self._statement.scan(want.pod, sorted(opened & want.nodes.keys())).passed()
        return next(filter(None, map(on, roomy)), None)

    def _shares_a_quota(self, pod: PodRecord) -> bool:
        return pod.namespace == self._wants[0].pod.namespace and self._ledger.under_quota(pod)

    def _one_node_of_each_kind(self) -> list[str]:
        found = {kind: node for node, placed in self._placed.items() for kind in placed.values()}
        return list(found.values())

    def _on(self, node: str) -> list[Victim]:
        """The node's candidates that are no victims yet."""
        near = self._candidates.by_node.get(node, ())
        return [e for e in near if e.pod.priority <= self._ceiling and e.pod.uid not in self._victims]

    def _labels(self, node: str) -> Mapping[str, str]:
        return self._ledger.nodes[node].labels if node in self._ledger.nodes else {}


def _size(pod: PodRecord) -> tuple[int, ...]:
    asks = pod.shape.asks
    return (
        sum(ask.count for ask in asks),
        sum(ask.percent for ask in asks),
        sum(ask.memory for ask in asks),
        pod.shape.requests.get("cpu", 0),
    )
