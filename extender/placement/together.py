"""Tries pods that exist, or their successors, in one trial. It also checks required pod affinity."""

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.ledger.ledger import Ledger
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.model.labels import selects
from extender.model.objects import LabelSelector, NodeSelector, PodTerm
from extender.placement.neighbours import Neighbourhood
from extender.placement.probes import nodes_matching
from extender.placement.statement import ChargeKey, Statement
from extender.placement.topology import attracting_terms, repels_abroad
from extender.placement.trial import Demand, FitError, Trial

_UNATTRACTED = Reason("Topology", "node(s) didn't match pod affinity rules")
_UNREACHED = Reason("Volume", "node(s) had volume node affinity conflict")


class Wanted(NamedTuple):
    """One pod that needs a place, such as a mover's successor. It is unbound."""

    pod: PodRecord
    # The node affinities of its volumes.
    ties: tuple[NodeSelector, ...] = ()
    # None is any node.
    nodes: frozenset[str] | None = None


class Arrangement(NamedTuple):
    # It has evicted `gone` and placed `pods`, so it can be committed.
    statement: Statement
    # One for each that was wanted, with its node and cards.
    pods: list[PodRecord]


async def place_together(
    ledger: Ledger,
    neighbourhood: Neighbourhood,
    wanted: Sequence[Wanted],
    gone: Sequence[ChargeKey],
    pacer: Pacer,
    thorough: bool = True,
) -> Arrangement | FitError:
    """Place all or none, once the charges in `gone` have left. An error's `demand.kind` indexes `wanted`.

    Required pod affinity is met only by pods that stay where they are.
    """
    leaving, pods = {owner for owner, _ in gone}, [each.pod for each in wanted]
    kinds: list[PodRecord] = []
    known: dict[object, tuple[int, frozenset[str] | None, frozenset[str] | None]] = {}
    demands, limits = [], []
    async for pod, ties, nodes in pacer.over(wanted):
        key = id(pod.shape), pod.namespace, pod.packed_labels, pod.uid, ties
        if key not in known:
            partnered = await _near_partners(ledger, pod, pods, leaving, pacer)
            known[key] = len(kinds), nodes_matching(ledger, pod, ties), partnered
            kinds.append(pod)
        kind, reached, partnered = known[key]
        demands.append(Demand(kind, common_nodes(nodes, reached, partnered), ties=ties))
        limits.append((reached, partnered))
    neighbours = neighbourhood.around(kinds, leaving)
    if any(map(repels_abroad, kinds)):
        own = {pod.namespace for pod in kinds}
        abroad = (pod for pod in _staying(ledger, None, leaving) if pod.namespace not in own)
        neighbours = neighbours._replace(pods=chain(neighbours.pods, abroad))
    trial = Trial(ledger, kinds, gone, neighbours, pacer)
    found = await trial.place(demands, thorough)
    if not isinstance(found, FitError):
        return Arrangement(trial.statement, found)
    at = demands.index(found.demand)
    left = common_nodes(frozenset(ledger.nodes), wanted[at].nodes) or frozenset()
    for reason, limit in zip((_UNREACHED, _UNATTRACTED), limits[at], strict=True):
        if limit is not None and left - limit:
            found.reasons[reason] += len(left - limit)
            left &= limit
    return found._replace(demand=found.demand._replace(kind=at))


def common_nodes(*limits: frozenset[str] | None) -> frozenset[str] | None:
    """The nodes that all of them allow. None stands for every node."""
    known = [each for each in limits if each is not None]
    if len(known) <= 1:
        return known[0] if known else None
    return frozenset.intersection(*known)


async def _near_partners(
    ledger: Ledger, pod: PodRecord, beside: Sequence[PodRecord], leaving: Container[str], pacer: Pacer
) -> frozenset[str] | None:
    """The nodes that the pod's required affinity allows. A partner has to match all of its terms."""
    terms = attracting_terms(pod)
    if not terms:
        return None
    keys = {term.topology_key for term in terms}
    domains: set[tuple[str, str]] = set()
    async for other in pacer.over(_staying(ledger, _namespaces(pod, terms[0]), leaving)):
        if _attracts(pod, other) and (node := ledger.nodes.get(other.node)):
            domains.update((key, node.labels[key]) for key in keys & node.labels.keys())
    # The first of a group that attracts itself may go anywhere. A trial could not keep a second beside it.
    partners = [other for other in beside if _attracts(pod, other)]
    first = not domains and len(partners) == 1 and _attracts(pod, pod)
    return frozenset(
        name
        for name, node in ledger.nodes.items()
        if all(key in node.labels and (first or (key, node.labels[key]) in domains) for key in keys)
    )


def _attracts(pod: PodRecord, other: PodRecord) -> bool:
    for term in attracting_terms(pod):
        namespaces = _namespaces(pod, term)
        if namespaces is not None and other.namespace not in namespaces:
            return False
        if not selects(term.label_selector, other.labels):
            return False
    return True


def _namespaces(pod: PodRecord, term: PodTerm) -> tuple[str, ...] | None:
    """None is all. The labels of namespaces are not known here, so any other selector adds none."""
    if term.namespace_selector is None:
        return term.namespaces or (pod.namespace,)
    return None if term.namespace_selector == LabelSelector() else term.namespaces


def _staying(
    ledger: Ledger, namespaces: Iterable[str] | None, leaving: Container[str]
) -> Iterator[PodRecord]:
    """It may be read across an await."""
    for pods in [ledger.pods] if namespaces is None else map(ledger.pods_in, namespaces):
        yield from (pod for pod in list(pods.values()) if pod.node and pod.uid not in leaving)
