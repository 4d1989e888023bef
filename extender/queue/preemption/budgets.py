"""Disruption budgets, and which evictions they allow."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import field

from extender.cluster.interface import Cluster
from extender.cluster.kinds import DISRUPTION_BUDGET
from extender.cluster.pacing import Pacer
from extender.ledger.records import PodRecord
from extender.model.decoding import decode
from extender.model.labels import selects
from extender.model.objects import LabelSelector, Metadata, Shaped
from extender.placement.victims import Victim


class _BudgetSpec(Shaped, frozen=True):
    selector: LabelSelector | None = None


class _BudgetStatus(Shaped, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0


class DisruptionBudget(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _BudgetSpec = _BudgetSpec()
    status: _BudgetStatus = _BudgetStatus()


class Budgets:
    """Says whether the Eviction API would let all of some pods go."""

    def __init__(self, budgets: Iterable[DisruptionBudget]) -> None:
        self._by_namespace: dict[str, list[DisruptionBudget]] = {}
        for each in budgets:
            self._by_namespace.setdefault(each.metadata.namespace, []).append(each)

    def covering(self, pod: PodRecord) -> list[DisruptionBudget]:
        budgets = self._by_namespace.get(pod.namespace, ())
        return [each for each in budgets if selects(each.spec.selector, pod.labels)]

    def covers(self, pod: PodRecord) -> bool:
        return bool(self.covering(pod))

    def allow(self, victims: Sequence[Victim]) -> bool:
        taken: Counter[tuple[str, str]] = Counter()
        for pod, *_ in victims:
            covering = self.covering(pod)
            # The API server refuses to evict a pod that two budgets cover.
            if len(covering) > 1:
                return False
            for each in covering:
                key = pod.namespace, each.metadata.name
                taken[key] += 1
                current = each.status.observed_generation >= each.metadata.generation
                if not current or taken[key] > each.status.disruptions_allowed:
                    return False
        return True


async def list_budgets(cluster: Cluster, pacer: Pacer, namespace: str = "") -> list[DisruptionBudget]:
    """Raises ApiError or InvalidInputError."""
    listed = await cluster.list(DISRUPTION_BUDGET, namespace)
    return [decode(raw, DisruptionBudget, "a disruption budget") async for raw in pacer.over(listed)]
