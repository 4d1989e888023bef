"""Who may be evicted for some pods, and who must then go with them."""

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence

from extender.cluster.pacing import Pacer
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.placement.statement import ChargeKey
from extender.placement.topology import attracting_terms
from extender.placement.victims import Victim, bound_pods
from extender.queue.gangs.gang import Gang, key_of, seniority
from extender.queue.gangs.gangs import Gangs
from extender.queue.gangs.minimums import minimum_bound
from extender.queue.preemption.planner import Planner


class Candidates:
    """Without `gangs`, no member of a group is one."""

    def __init__(self, ledger: Ledger, planner: Planner, gangs: Gangs | None) -> None:
        self.budgets = planner.budgets
        self.cost = planner.cost
        self.by_node: dict[str, list[Victim]] = {}
        # The charges of the pods that are on their way out already.
        self.leaving: list[ChargeKey] = []
        # By UID, for the candidates that are in one.
        self.gang_of: dict[str, Gang] = {}
        self._ledger = ledger
        self._planner = planner
        self._gangs = gangs
        self._members: dict[Gang, list[Victim]] = {}
        self._leaders: set[str] = set()
        self._staying: Counter[Gang] = Counter()

    async def survey(self, preemptors: Sequence[PodRecord], pacer: Pacer) -> None:
        """A candidate ranks below every one of the preemptors, and is not of their gang."""
        own = key_of(preemptors[0])
        least = min(preemptors, key=lambda pod: pod.priority)
        judges = [least, *filter(attracting_terms, preemptors)]
        for node in list(self._ledger.nodes):
            await pacer.breathe()
            for each in bound_pods(self._ledger, node):
                if self._planner.is_leaving(each.pod):
                    self.leaving.append((each.pod.uid, node))
                    continue
                gang = self._gang_of(each.pod)
                if each.pod.in_group and (gang is None or gang.key == own):
                    continue
                if gang is not None:
                    self._staying[gang] += 1
                if all(self._planner.outranks(judge, each) for judge in judges):
                    self._add(each, gang)
        async for gang in pacer.over(self._members):
            self._leaders.update(pod.uid for pod in heapq.nsmallest(1, gang.bound.values(), key=seniority))

    def leads(self, pod: PodRecord) -> bool:
        """The first member of a gang mostly leads the others, so among equals it is spared."""
        return pod.uid in self._leaders

    def priorities(self) -> list[int]:
        return sorted({each.pod.priority for victims in self.by_node.values() for each in victims})

    def surplus(self, gang: Gang) -> int:
        return self._staying[gang] - minimum_bound(gang)

    def completed(self, victims: Iterable[Victim], taken: Counter[Gang]) -> list[Victim] | None:
        """The victims, with all of each gang that they would leave below its minimum, unless it may not go.

        `taken` counts the members that are victims already.
        """
        found = {each.pod.uid: each for each in victims}
        counts = Counter(self.gang_of[uid] for uid in found if uid in self.gang_of)
        for gang, count in counts.items():
            if taken[gang] + count > self.surplus(gang):
                # A member on a node that has gone is in no account, and so was not seen.
                unseen = any(pod.node not in self._ledger.nodes for pod in gang.bound.values())
                if unseen or len(self._members[gang]) < self._staying[gang]:
                    return None
                found |= {each.pod.uid: each for each in self._members[gang]}
        return list(found.values())

    def _add(self, victim: Victim, gang: Gang | None) -> None:
        self.by_node.setdefault(victim.pod.node, []).append(victim)
        if gang is not None:
            self.gang_of[victim.pod.uid] = gang
            self._members.setdefault(gang, []).append(victim)

    def _gang_of(self, pod: PodRecord) -> Gang | None:
        """None unless its gang is fastfit's, has a known minimum, and is not being bound."""
        if self._gangs is None or (gang := self._gangs.of(pod)) is None:
            return None
        settled = gang.ours and gang.terms.size and gang not in self._gangs.starts
        return gang if settled and pod.uid in gang.bound else None
