"""Says what would be evicted where a gang is the preemptor, or may be the victim. It writes nothing."""

from collections.abc import Callable
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.placement.statement import Statement
from extender.placement.victims import Victim
from extender.queue.gangs.clearing import confined, in_the_way
from extender.queue.gangs.gang import Gang
from extender.queue.gangs.gangs import Gangs
from extender.queue.gangs.planning import is_tied, members_by_kind, nodes_taken, plan_gang
from extender.queue.preemption.attempt import Want
from extender.queue.preemption.candidates import Candidates
from extender.queue.preemption.planner import Plan, Planner
from extender.queue.preemption.search import find_victims
from extender.queue.preemption.vouchers import Vouched, required_of


class GangPreemption(NamedTuple):
    victims: list[Victim]
    # It evicts them and those that are leaving anyway, and places all of the gang's minimum.
    statement: Statement
    # As in a single pod's plan.
    cause: str = ""


def may_preempt_as_gang(gang: Gang) -> bool:
    pods = gang.needs.pods
    return bool(pods) and all(pod.shape.spec.preemption_policy != "Never" for pod in pods)


class GangPlanner:
    def __init__(self, core: Core, gangs: Gangs, planner: Planner, evict_gangs: bool) -> None:
        self._ledger = core.ledger
        self._keeper = core.reservations
        self._planner = planner
        self._victim_gangs = gangs if evict_gangs else None
        self._pacer = Pacer()

    async def for_gang(
        self, gang: Gang, vouched: Callable[[PodRecord], Vouched] | None = None
    ) -> GangPreemption | None:
        """None unless all of its minimum would then fit. Without `vouched`, any node will do."""
        needs, ledger = gang.needs, self._ledger
        if not may_preempt_as_gang(gang):
            return None
        everywhere, wants = dict.fromkeys(ledger.nodes, ()), []
        for pod, count in members_by_kind(self._keeper, gang):
            wants.append(Want(pod, count, vouched(pod) if vouched else everywhere, is_tied(gang, pod)))
        candidates = Candidates(self._ledger, self._planner, self._victim_gangs)
        await candidates.survey(needs.pods, self._pacer)
        if not (candidates.by_node or candidates.leaving):
            return None
        label, taken = gang.terms.required_topology, nodes_taken(ledger, gang)
        found = await find_victims(self._keeper, candidates, wants, self._pacer, label, taken)
        if found is None or gang.needs is not needs:
            return None
        nodes: dict[int, frozenset[str]] = {}
        for want, names in zip(wants, found.nodes, strict=True):
            nodes[id(want.pod.shape)] = nodes.get(id(want.pod.shape), frozenset()) | names
        gone = in_the_way(ledger, needs.pods[0], candidates.leaving, set().union(*found.nodes))
        gone += [(each.pod.uid, each.pod.node) for each in found.victims]
        # The code that will start the gang has the last word.
        plan = await plan_gang(self._keeper, confined(gang, nodes), self._pacer, gone)
        if isinstance(plan, str) or gang.needs is not needs:
            return None
        return GangPreemption(found.victims, plan.statement)

    async def for_pod(self, pod: PodRecord, nodes: Vouched) -> Plan | None:
        """For a single pod. Its victims may be on other nodes than its own, as members of one gang."""
        candidates = Candidates(self._ledger, self._planner, self._victim_gangs)
        await candidates.survey([pod], self._pacer)
        want = Want(pod, 1, {node: required_of(pod, uids) for node, uids in nodes.items()})
        found = await find_victims(self._keeper, candidates, [want], self._pacer)
        if found is None:
            return None
        (node,) = found.nodes[0]
        return Plan(
            node, found.victims, [uid for uid, _ in in_the_way(self._ledger, pod, candidates.leaving, {node})]
        )
