"""The dull causes of a Pending pod, and what fastfit leaves to kube-scheduler."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from extender.devices.asks import Terms
from extender.devices.sources import device_sources
from extender.ledger.ledger import Ledger
from extender.ledger.records import NodeRecord, PodRecord
from extender.model.visibility import Sees
from extender.reports.explain.shortfalls import name_pods
from extender.scheduling.mutation import DEFAULT_SHARE
from extender.settings import Settings


class Cause(Struct, frozen=True):
    reason: str
    message: str


def before_scheduling(ledger: Ledger, pod: PodRecord, settings: Settings) -> Iterator[Cause]:
    """What keeps the pod from fastfit's filter, or from every node, however much room there is."""
    spec = pod.shape.spec
    if pod.scheduler not in settings.scheduler_names and _meets_shared_cards(ledger, pod):
        yield Cause(
            "OtherScheduler",
            f"the pod names scheduler {pod.scheduler}, which cannot assign shared cards unless it has an "
            f"extender for them; create it again with schedulerName: {settings.scheduler_name} if fastfit "
            "is installed, or hami-scheduler if HAMi's scheduler is",
        )
    if spec.scheduling_gates:
        gates = ", ".join(gate.name for gate in spec.scheduling_gates)
        yield Cause("SchedulingGated", f"no scheduler looks at the pod until its gates are removed: {gates}")
    if not ledger.nodes:
        yield Cause("NoNodes", "the cluster has no nodes")
        return
    for resource in dict.fromkeys(ask.resource for ask in pod.shape.asks):
        if not any(node.allocatable.get(resource) for node in ledger.nodes.values()):
            yield Cause("NoDevicePlugin", f"no node advertises {resource}; check that its device plugin runs")


def whole_card_takers(ledger: Ledger, pod: PodRecord, nodes: Sequence[str], sees: Sees) -> Iterator[Cause]:
    """`nodes` are short of room on their cards."""
    sharing = device_sources(ledger.settings).sharing
    for resource in dict.fromkeys(ask.resource for ask in pod.shape.asks if ask.shareable):
        shared = [name for name in nodes if name in ledger.nodes and _shares(ledger.nodes[name], resource)]
        yield from _takers(ledger, pod, sharing[resource].terms, shared, sees)


def _takers(ledger: Ledger, pod: PodRecord, terms: Terms, nodes: list[str], sees: Sees) -> Iterator[Cause]:
    fix = f"set {terms.memory}, or annotate the namespace with {DEFAULT_SHARE}"
    if nodes and _takes_whole_by_default(pod, terms):
        yield Cause("WholeCardByDefault", f"the pod names no GPU memory, so it needs a whole card; {fix}")
    takers = [
        other
        for name in nodes
        for other, uses in ledger.charges(name).values()
        if uses and other.uid != pod.uid and _takes_whole_by_default(other, terms)
    ]
    if takers:
        who = name_pods(takers, sees)
        yield Cause("NeighbourTookWholeCard", f"{who} named no GPU memory, and so took a whole card; {fix}")


def left_to_kube_scheduler(pod: PodRecord) -> list[str]:
    spec = pod.shape.spec
    present = {
        "volumes": spec.volumes,
        "pod affinity": spec.affinity.pod_affinity.required,
        "pod anti-affinity": spec.affinity.pod_anti_affinity.required,
        "topology spread": [
            c for c in spec.topology_spread_constraints if c.when_unsatisfiable == "DoNotSchedule"
        ],
        "resource claims": spec.resource_claims,
        "pod group": pod.in_group,
    }
    return [name for name, there in present.items() if there]


def scheduler_warnings(ledger: Ledger, pod: PodRecord, settings: Settings) -> Iterator[str]:
    known = pod.scheduler in (*settings.scheduler_names, "default-scheduler")
    if not known and not _meets_shared_cards(ledger, pod):
        yield f"the pod names scheduler {pod.scheduler}, which must be running and may choose otherwise"


def _meets_shared_cards(ledger: Ledger, pod: PodRecord) -> bool:
    """Cards that are only counted need no assignment, so any scheduler can place a pod on them."""
    asked = {ask.resource for ask in pod.shape.asks if ask.shareable}
    return any(_shares(node, resource) for resource in asked for node in ledger.nodes.values())


def _shares(node: NodeRecord, resource: str) -> bool:
    return any(card.resource == resource and not card.whole for card in node.cards)


def _takes_whole_by_default(pod: PodRecord, terms: Terms) -> bool:
    return terms.memory_percentage not in pod.shape.requests and any(
        ask.resource == terms.count and ask.percent == 100 for ask in pod.shape.asks
    )
