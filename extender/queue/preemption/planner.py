"""Plans a preemption: the node, and the pods to evict from it. It writes nothing."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.ledger.ledger import Ledger
from extender.ledger.question import Question, make_offer
from extender.ledger.records import PodRecord
from extender.model.labels import selects
from extender.placement.topology import attracting_terms, hard_spreads, repelling_terms
from extender.placement.victims import Cost, Victim, bound_pods, cheapest_victims, cost, placed_without
from extender.queue.preemption.budgets import Budgets

# Nodes with a plan that are compared, the most promising first.
_COMPARED = 32

# Whether the second pod may be evicted for the first though its priority is no lower.
Forfeits = Callable[[PodRecord, PodRecord], bool]


def never(preemptor: PodRecord, victim: PodRecord) -> bool:
    return False


class Plan(NamedTuple):
    node: str
    victims: list[Victim]
    # UIDs of the node's pods that are on their way out already.
    leaving: list[str]
    # What the victims are told, unless it is their priority that they are evicted for.
    cause: str = ""

    @property
    def gone(self) -> list[str]:
        return [*self.leaving, *(each.pod.uid for each in self.victims)]


def may_preempt(pod: PodRecord) -> bool:
    """kube-scheduler preempts for pods without GPUs. Room for one member of a group would not start it."""
    spec = pod.shape.spec
    return bool(pod.shape.asks) and not (
        spec.preemption_policy == "Never" or spec.scheduling_gates or pod.in_group or pod.terminating
    )


def may_bar(one: PodRecord, other: PodRecord) -> bool:
    """Whether placing either pod could make kube-scheduler refuse a node that it offered to the other."""

    def minds(pod: PodRecord, neighbour: PodRecord) -> bool:
        selectors = [term.label_selector for term in repelling_terms(pod)]
        selectors += [spread.label_selector for spread in hard_spreads(pod)]
        return any(selects(selector, neighbour.labels) for selector in selectors)

    return minds(one, other) or minds(other, one)


class Planner:
    """`evicted` pods count as leaving before the watch shows it, and `spared` ones are never chosen."""

    def __init__(
        self,
        ledger: Ledger,
        budgets: Budgets,
        evicted: Container[str] = (),
        spared: Container[str] = (),
        forfeits: Forfeits = never,
    ) -> None:
        self._ledger = ledger
        self.budgets = budgets
        self._evicted = evicted
        self._spared = spared
        self._forfeits = forfeits
        self._pacer = Pacer()

    async def plan(self, pod: PodRecord, nodes: Mapping[str, Sequence[str]]) -> Plan | None:
        """`nodes` pass kube-scheduler's filters, each once the pods with the UIDs listed for it are gone."""
        offer = make_offer(self._ledger, [node for node in nodes if not nodes[node]])
        if free := Question(self._ledger, pod).scan(offer, scored=True).best():
            return Plan(free, [], [])
        ranked = []
        for node in nodes:
            await self._pacer.breathe()
            if (promise := self._promise(pod, node)) is not None:
                ranked.append((promise, node))
        plans = []
        for _, node in sorted(ranked):
            await self._pacer.breathe()
            if plan := await self._plan_on(pod, node, nodes[node]):
                plans.append(plan)
                if not plan.victims or len(plans) == _COMPARED:
                    break
        return min(plans, key=lambda plan: cost(plan.victims), default=None)

    async def plan_without_victims(self, pod: PodRecord) -> Plan | None:
        """Find room that is free, or that will be once the pods that are leaving have gone."""
        ledger = self._ledger
        if free := Question(ledger, pod).scan(make_offer(ledger), scored=True).best():
            return Plan(free, [], [])
        for node in list(ledger.nodes):
            await self._pacer.breathe()
            leaving = [owner for owner, other in ledger.charged(node) if self.is_leaving(other)]
            if leaving and placed_without(ledger, pod, node, leaving):
                return Plan(node, [], leaving)
        return None

    def _promise(self, pod: PodRecord, node: str) -> tuple[float, int] | None:
        """Rank a node by its cheapest GPU pod, then its largest. None when nobody could leave it."""
        if node not in self._ledger.nodes or not self._ledger.nodes[node].cards:
            return None
        best = None
        for charge in self._ledger.charges(node).values():
            other, uses = charge.pod, charge.uses
            leaving = self.is_leaving(other)
            if leaving and uses:
                return float("-inf"), 0
            if leaving or other.priority < pod.priority or self._forfeits(pod, other):
                rank = (other.priority, -uses[0][1].memory) if uses else (pod.priority, 0)
                best = rank if best is None else min(best, rank)
        return best

    async def _plan_on(self, pod: PodRecord, node: str, required: Sequence[str]) -> Plan | None:
        residents = bound_pods(self._ledger, node)
        leaving = [each.pod.uid for each in residents if self.is_leaving(each.pod)]
        staying = [each for each in residents if not self.is_leaving(each.pod)]
        forced = [each for each in staying if each.pod.uid in required]
        if not all(self.may_evict(pod, each) for each in forced) or not self.budgets.allow(forced):
            return None
        victims = await cheapest_victims(
            self._ledger,
            pod,
            node,
            [each for each in staying if each.pod.uid not in required and self.may_evict(pod, each)],
            [*leaving, *required],
            self._pacer,
            lambda victims: self.budgets.allow([*forced, *victims]),
        )
        return None if victims is None else Plan(node, forced + victims, leaving)

    def is_leaving(self, pod: PodRecord) -> bool:
        return (pod.terminating or pod.uid in self._evicted) and not pod.stuck(self._ledger.clock())

    def spares(self, pod: PodRecord) -> bool:
        return pod.uid in self._spared

    def cost(self, victims: Sequence[Victim]) -> Cost:
        """It has four parts, of which the first is the highest priority."""
        return cost(victims)

    def may_evict(self, preemptor: PodRecord, victim: Victim) -> bool:
        return not victim.pod.in_group and self.outranks(preemptor, victim)

    def outranks(self, preemptor: PodRecord, victim: Victim) -> bool:
        """Whether the victim may be evicted for that pod, if its group does not matter."""
        pod = victim.pod
        lower = pod.priority < preemptor.priority or self._forfeits(preemptor, pod)
        return lower and not self._ledger.loans.shields(pod, preemptor) and self.could_go(preemptor, victim)

    def could_go(self, preemptor: PodRecord, victim: Victim) -> bool:
        """Whether nothing speaks against it, on whatever grounds it is chosen."""
        pod = victim.pod
        # Evicting a pod that the preemptor must run beside would make the node useless to it.
        terms = attracting_terms(preemptor)
        return (
            not (pod.static or pod.terminating or self.spares(pod))
            and not any(selects(term.label_selector, pod.labels) for term in terms)
            and self.budgets.allow([victim])
        )
