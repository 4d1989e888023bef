"""Required anti-affinity and spreading. kube-scheduler applies these itself, so the kernel has neither."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from extender.cluster.pacing import Pacer
from extender.ledger.ledger import Ledger
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.model.labels import Labelled, selects
from extender.model.objects import PodTerm, Spread
from extender.placement.probes import ANY_TAINT, nodes_allowing

REPELLED = Reason("Topology", "node(s) didn't match pod anti-affinity rules")
_SKEWED = Reason("Topology", "node(s) didn't match pod topology spread constraints")


def hard_spreads(pod: PodRecord) -> list[Spread]:
    return [c for c in pod.shape.spec.topology_spread_constraints if c.when_unsatisfiable != "ScheduleAnyway"]


def repelling_terms(pod: PodRecord) -> tuple[PodTerm, ...]:
    return pod.shape.spec.affinity.pod_anti_affinity.required


def attracting_terms(pod: PodRecord) -> tuple[PodTerm, ...]:
    return pod.shape.spec.affinity.pod_affinity.required


def has_unchecked_rules(pod: PodRecord) -> bool:
    """Whether only kube-scheduler knows which nodes would take it."""
    spec = pod.shape.spec
    return bool(
        spec.volumes
        or pod.shape.claims_left_to_kube_scheduler
        or spec.topology_spread_constraints
        or attracting_terms(pod)
        or repelling_terms(pod)
    )


def repels_abroad(pod: PodRecord) -> bool:
    """Whether its anti-affinity may reach the pods of another namespace."""
    terms = repelling_terms(pod)
    return any(t.namespace_selector is not None or set(t.namespaces) - {pod.namespace} for t in terms)


def repelling_keys(one: PodRecord, other: PodRecord) -> set[str]:
    """The node labels in which the two pods must differ, by the rules of either."""
    pairs = (one, other), (other, one)
    return {term.topology_key for a, b in pairs for term in repelling_terms(a) if repels(a, term, b)}


class Neighbours(NamedTuple):
    """Both may be read across an await."""

    pods: Iterable[PodRecord]
    # Pods with required anti-affinity, each with the nodes of its replicas.
    repelling: Iterable[tuple[PodRecord, Iterable[str]]] = ()


@dataclass(slots=True)
class _DomainCounts:
    """How many pods of some kind each value of a node label has."""

    key: str
    counts: Counter[str] = field(default_factory=Counter)
    # For spreading: the nodes that count, and how many values they have.
    nodes: frozenset[str] | None = None
    domains: int = 0


class Topology:
    """Pods are named by their index in `kinds`. Call `survey` first."""

    def __init__(self, ledger: Ledger, kinds: list[PodRecord], pacer: Pacer) -> None:
        self._ledger = ledger
        self._kinds = kinds
        self._pacer = pacer
        self._counted_in: list[list[_DomainCounts]] = [[] for _ in kinds]
        self._avoids: list[list[_DomainCounts]] = [[] for _ in kinds]
        self._spreads: list[list[tuple[Spread, _DomainCounts, bool]]] = [[] for _ in kinds]
        self._own: Labelled[int] = Labelled()
        self._others: Labelled[PodRecord] = Labelled()
        # Kinds with equal rules share their counts, and equal sets of nodes are kept once.
        self._terms: dict[bytes, tuple[_DomainCounts, _DomainCounts]] = {}
        self._reaches: dict[frozenset[str], frozenset[str]] = {}

    async def survey(self, neighbours: Neighbours) -> None:
        """`neighbours` are placed pods that stay where they are."""
        ruled = []
        async for at, pod in self._pacer.over(enumerate(self._kinds)):
            self._own.add(pod.labels, at)
            if repelling_terms(pod) or hard_spreads(pod):
                ruled.append((at, pod))
        async for pod in self._pacer.over(neighbours.pods if ruled else ()):
            self._others.add(pod.labels, pod)
        async for pod, nodes in self._pacer.over(neighbours.repelling):
            await self._add_repeller(pod, nodes)
        for at, pod in ruled:
            async for term in self._pacer.over(repelling_terms(pod)):
                key = msgspec.json.encode((pod.namespace, term))
                targets, sources = self._terms.get(key) or await self._count_term(pod, term)
                self._terms[key] = targets, sources
                self._avoids[at].append(targets)
                self._counted_in[at].append(sources)
            async for spread in self._pacer.over(hard_spreads(pod)):
                await self._add_spread(at, pod, spread)

    async def _repelled(self, pod: PodRecord, term: PodTerm) -> list[int]:
        candidates = self._pacer.over(self._own.candidates(term.label_selector))
        return [at async for at in candidates if repels(pod, term, self._kinds[at])]

    async def _add_repeller(self, pod: PodRecord, nodes: Iterable[str]) -> None:
        counters = []
        async for term in self._pacer.over(repelling_terms(pod)):
            if repelled := await self._repelled(pod, term):
                counters.append(_DomainCounts(term.topology_key))
                for at in repelled:
                    self._avoids[at].append(counters[-1])
        async for node in self._pacer.over(nodes if counters else ()):
            for counter in counters:
                self._count(counter, node, 1)

    async def _count_term(self, pod: PodRecord, term: PodTerm) -> tuple[_DomainCounts, _DomainCounts]:
        """Where the pods are that the term repels, and where those are that have it."""
        targets, sources = _DomainCounts(term.topology_key), _DomainCounts(term.topology_key)
        for at in await self._repelled(pod, term):
            self._counted_in[at].append(targets)
            self._avoids[at].append(sources)
        async for other in self._pacer.over(self._others.candidates(term.label_selector)):
            if repels(pod, term, other):
                self._count(targets, other.node, 1)
        return targets, sources

    async def _add_spread(self, kind: int, pod: PodRecord, spread: Spread) -> None:
        counter = self._domains(pod, spread)
        self._spreads[kind].append((spread, counter, _spread_over(pod, spread, pod)))
        async for at in self._pacer.over(self._own.candidates(spread.label_selector)):
            if _spread_over(pod, spread, self._kinds[at]):
                self._counted_in[at].append(counter)
        async for other in self._pacer.over(self._others.candidates(spread.label_selector)):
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
        reach = frozenset(counted)
        reach = self._reaches.setdefault(reach, reach)
        return _DomainCounts(spread.topology_key, nodes=reach, domains=len(values))


def repels(pod: PodRecord, term: PodTerm, other: PodRecord) -> bool:
    near = term.namespace_selector is not None or other.namespace in (term.namespaces or (pod.namespace,))
    return near and selects(term.label_selector, other.labels)


def _spread_over(pod: PodRecord, spread: Spread, other: PodRecord) -> bool:
    return other.namespace == pod.namespace and selects(spread.label_selector, other.labels)
