"""The dull causes of a Pending pod, and what fastfit leaves to kube-scheduler."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from extender.devices.asks import Terms
from extender.devices.misspellings import misspelt_resources
from extender.devices.sources import device_sources
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model.visibility import Sees
from extender.reports.explain.shortfalls import name_pods
from extender.reports.explain.whole_cards import has_room_for_a_share, takes_whole_cards, whole_by_default
from extender.scheduling.mutation import DEFAULT_SHARE
from extender.scheduling.routing import OTHER_SCHEDULER, shares, stranded_by_scheduler
from extender.settings import Settings


class Cause(Struct, frozen=True):
    reason: str
    message: str


def before_scheduling(ledger: Ledger, pod: PodRecord, settings: Settings) -> Iterator[Cause]:
    """What keeps the pod from fastfit's filter, or from every node, however much room there is."""
    spec = pod.shape.spec
    if stranded := stranded_by_scheduler(ledger, pod, settings):
        yield Cause(OTHER_SCHEDULER, stranded)
    if spec.scheduling_gates:
        gates = ", ".join(gate.name for gate in spec.scheduling_gates)
        yield Cause("SchedulingGated", f"no scheduler looks at the pod until its gates are removed: {gates}")
    if not ledger.nodes:
        yield Cause("NoNodes", "the cluster has no nodes")
        return
    for mistake in misspelt_resources(pod.shape.requests, settings.gpu, ledger.nodes.values()):
        yield Cause("MisspeltResource", mistake)
    for resource in dict.fromkeys(ask.resource for ask in pod.shape.asks if not pod.shape.asks_by_claim):
        if ledger.advertises(resource):
            continue
        if why := ledger.dra.why_not_served(resource):
            yield Cause("SelectorNotSupported", why)
        else:
            yield Cause("NoDevicePlugin", f"no node advertises {resource}; check that its device plugin runs")


def whole_card_takers(ledger: Ledger, pod: PodRecord, nodes: Sequence[str], sees: Sees) -> Iterator[Cause]:
    """`nodes` are short of room on their cards."""
    sharing = device_sources(ledger.settings).sharing
    for resource in dict.fromkeys(ask.resource for ask in pod.shape.asks if ask.shareable):
        shared = [name for name in nodes if name in ledger.nodes and shares(ledger.nodes[name], resource)]
        if sharing[resource].terms.memory:
            yield from _takers(ledger, pod, sharing[resource].terms, shared, sees)


def _takers(ledger: Ledger, pod: PodRecord, terms: Terms, nodes: list[str], sees: Sees) -> Iterator[Cause]:
    fix = f"create it again with {terms.memory}"
    if ledger.sources.sharing[terms.count].takes_default_share:
        fix += f", or in a namespace annotated with {DEFAULT_SHARE}"
    if whole_by_default(pod, terms) and any(has_room_for_a_share(ledger, name, terms) for name in nodes):
        opening = "the pod names no GPU memory, so it needs a whole card"
        yield Cause("WholeCardByDefault", f"{opening}; if part of one will do, {fix}")
    # A smaller neighbour would still be in the way of a pod that needs the card to itself.
    if takes_whole_cards(pod, terms):
        return
    takers = [
        charge.pod
        for name in nodes
        for charge in ledger.charges(name).values()
        if charge.uses and charge.pod.uid != pod.uid and whole_by_default(charge.pod, terms)
    ]
    if takers:
        opening = f"{name_pods(takers, sees)} named no GPU memory, and so took a whole card"
        yield Cause("NeighbourTookWholeCard", f"{opening}; if such a pod needs less, {fix}")


def left_to_kube_scheduler(pod: PodRecord) -> list[str]:
    spec = pod.shape.spec
    present = {
        "volumes": spec.volumes,
        "pod affinity": spec.affinity.pod_affinity.required,
        "pod anti-affinity": spec.affinity.pod_anti_affinity.required,
        "topology spread": [
            c for c in spec.topology_spread_constraints if c.when_unsatisfiable == "DoNotSchedule"
        ],
        "resource claims": pod.shape.claims_left_to_kube_scheduler,
        # No other scheduler knows the gangs that fastfit's own annotations make.
        "pod group": pod.in_group and not (pod.gang and pod.gang.format in ("label", "controller")),
    }
    return [name for name, there in present.items() if there]
