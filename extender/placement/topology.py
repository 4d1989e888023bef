"""Required anti-affinity and spreading. kube-scheduler applies these itself, so the kernel has neither."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from extender.ledger.ledger import Ledger
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.model.labels import selects
from extender.model.objects import PodTerm, Spread
from extender.placement.probes import ANY_TAINT, nodes_allowing

REPELLED = Reason("Topology", "node(s) didn't match pod anti-affinity rules")
_SKEWED = Reason("Topology", "node(s) didn't match pod topology spread constraints")


def hard_spreads(pod: PodRecord) -> list[Spread]:
    return [c for c in pod.shape.spec.topology_spread_constraints if c.when_unsatisfiable != "ScheduleAnyway"]


def repelling_terms(pod: PodRecord) -> tuple[PodTerm, ...]:
    return pod.shape.spec.affinity.pod_anti_affinity.required


def repelling_keys(one: PodRecord, other: PodRecord) -> set[str]:
    """The node labels in which the two pods must differ, by the rules of either."""
    pairs = (one, other), (other, one)
    return {term.topology_key for a, b in pairs for term in repelling_terms(a) if repels(a, term, b)}


class Neighbours(NamedTuple):
    pods: Iterable[PodRecord]
    # Pods with required anti-affinity, each with the nodes of its replicas.
    repelling: Iterable[tuple[PodRecord, list[str]]] = ()


@dataclass(slots=True)
class _DomainCounts:
    """How many pods of some kind each value of a node label has."""

    key: str
    counts: Counter[str] = field(default_factory=Counter)
    # For spreading: the nodes that count, and how many values they have.
    nodes: frozenset[str] | None = None
    domains: int = 0


class Topology:
    """Pods are named by their index in `kinds`. `neighbours` are placed pods that stay where they are."""

    def __init__(self, ledger: Ledger, kinds: list[PodRecord], neighbours: Neighbours) -> None:
        self._ledger = ledger
        self._counted_in: list[list[_DomainCounts]] = [[] for _ in kinds]
        self._avoids: list[list[_DomainCounts]] = [[] for _ in kinds]
        self._spreads: list[list[tuple[Spread, _DomainCounts, bool]]] = [[] for _ in kinds]
        ruled = [(at, pod) for at, pod in enumerate(kinds) if repelling_terms(pod) or hard_spreads(pod)]
        others = list(neighbours.pods) if ruled else []
        for pod, nodes in neighbours.repelling:
            for term in repelling_terms(pod):
                sources = _DomainCounts(term.topology_key)
                for node in nodes:
                    self._count(sources, node, 1)
                for index, other in enumerate(kinds):
                    if repels(pod, term, other):
                        self._avoids[index].append(sources)
        for at, pod in ruled:
            for term in repelling_terms(pod):
                targets, sources = _DomainCounts(term.topology_key), _DomainCounts(term.topology_key)
                self._avoids[at].append(targets)
                self._counted_in[at].append(sources)
                for index, other in enumerate(kinds):
                    if repels(pod, term, other):
                        self._counted_in[index].append(targets)
                        self._avoids[index].append(sources)
                for other in others:
                    if repels(pod, term, other):
                        self._count(targets, other.node, 1)
            for spread in hard_spreads(pod):
                counter = self._domains(pod, spread)
                self._spreads[at].append((spread, counter, _spread_over(pod, spread, pod)))
                for index, other in enumerate(kinds):
                    if _spread_over(pod, spread, other):
                        self._counted_in[index].append(counter)
                for other in others:
                    if _spread_over(pod, spread, other) and not other.terminating:
                        self._count(counter, other.node, 1)

    def constrains(self, kind: int) -> bool:
        return bool(self._avoids[kind] or self._spreads[kind])

    def objection(self, kind: int, node: str) -> Reason | None:
        for counter in self._avoids[kind]:
            if (value := self._value(counter, node)) is not None and counter.counts[value]:
                return REPELLED
        for spread, counter, itself in self._spreads[kind]:
            value, counts = self._value(counter, node), counter.counts
            everywhere = len(counts) >= counter.domains >= spread.min_domains
            least = min(counts.values(), default=0) if everywhere else 0
            if value is None or counts[value] + itself - least > spread.max_skew:
                return _SKEWED
        return None

    def note(self, kind: int, node: str, change: int) -> None:
        for counter in self._counted_in[kind]:
            self._count(counter, node, change)

    def _count(self, counter: _DomainCounts, node: str, change: int) -> None:
        if (value := self._value(counter, node)) is not None:
            counter.counts[value] += change
            if not counter.counts[value]:
                del counter.counts[value]

    def _value(self, counter: _DomainCounts, name: str) -> str | None:
        node = self._ledger.nodes.get(name)
        if node is None or (counter.nodes is not None and name not in counter.nodes):
            return None
        return node.labels.get(counter.key)

    def _domains(self, pod: PodRecord, spread: Spread) -> _DomainCounts:
        """By default the pod's node affinity narrows the domains, and taints do not."""
        spec, nodes = msgspec.structs.replace(pod.shape.spec, tolerations=ANY_TAINT), self._ledger.nodes
        keys = {each.topology_key for each in hard_spreads(pod)}
        counted = [n for n in nodes_allowing(self._ledger, pod, spec) if keys <= nodes[n].labels.keys()]
        values = {nodes[name].labels[spread.topology_key] for name in counted}
        return _DomainCounts(spread.topology_key, nodes=frozenset(counted), domains=len(values))


def repels(pod: PodRecord, term: PodTerm, other: PodRecord) -> bool:
    near = term.namespace_selector is not None or other.namespace in (term.namespaces or (pod.namespace,))
    return near and selects(term.label_selector, other.labels)


def _spread_over(pod: PodRecord, spread: Spread, other: PodRecord) -> bool:
    return other.namespace == pod.namespace and selects(spread.label_selector, other.labels)
