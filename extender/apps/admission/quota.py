"""Counts pods and claims against a ResourceQuota, as the API server will when they are created."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import field

from extender.apps.admission.defaults import pod_totals
from extender.apps.manifests.workloads import Claim
from extender.model import quantity
from extender.model.objects import Metadata, Pod, QuotaStatus, Shaped
from extender.model.quantity import UNIT, Quantity
from extender.model.requests import BEST_EFFORT, exact_amounts, is_extended, qos_class

_MUST_NAME = ("cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory")
_SCOPES = ("BestEffort", "NotBestEffort", "Terminating", "NotTerminating", "PriorityClass")


class _Scope(Shaped, frozen=True):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class _ScopeSelector(Shaped, frozen=True):
    match_expressions: tuple[_Scope, ...] = ()


class _Spec(Shaped, frozen=True):
    hard: dict[str, Quantity] = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()


class Quota(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _Spec = field(default_factory=_Spec)
    status: QuotaStatus = field(default_factory=QuotaStatus)

    @property
    def title(self) -> str:
        return f"ResourceQuota {self.metadata.name}" if self.metadata.name else "a ResourceQuota"

    @property
    def scopes(self) -> tuple[_Scope, ...]:
        return (*map(_Scope, self.spec.scopes), *self.spec.scope_selector.match_expressions)


class Cost(NamedTuple):
    """What one pod or claim counts for."""

    # By quota key, in billionths.
    amounts: dict[str, int]
    # The scopes that it is in, with its priority class as the value of that scope.
    scopes: dict[str, str]
    # The keys that some container leaves out.
    unnamed: frozenset[str] = frozenset()


def pod_cost(pod: Pod, has_deadline: bool = False) -> Cost:
    amounts = {"pods": UNIT, "count/pods": UNIT}
    for name, size in pod_totals(pod, "requests").items():
        amounts |= {f"requests.{name}": size} | ({} if is_extended(name) else {name: size})
    amounts |= {f"limits.{k}": v for k, v in pod_totals(pod, "limits").items() if not is_extended(k)}
    scopes = {
        "BestEffort" if qos_class(pod.spec) == BEST_EFFORT else "NotBestEffort": "",
        "Terminating" if has_deadline else "NotTerminating": "",
    } | ({"PriorityClass": pod.spec.priority_class_name} if pod.spec.priority_class_name else {})
    unnamed = frozenset(
        key
        for key in _MUST_NAME
        for each in (() if pod.spec.resources else pod.spec.init_containers + pod.spec.containers)
        if key.rpartition(".")[2]
        not in each.resources.limits | ({} if key.startswith("limits.") else each.resources.requests)
    )
    return Cost(amounts, scopes, unnamed)


def claim_cost(claim: Claim) -> Cost:
    size = quantity.amount(claim.spec.resources.requests.get("storage", 0), f"claim {claim.metadata.name}")
    amounts = {"persistentvolumeclaims": UNIT, "requests.storage": size}
    prefix = f"{claim.spec.storage_class_name}.storageclass.storage.k8s.io"
    amounts |= {f"{prefix}/{key}": value for key, value in amounts.items()}
    return Cost(amounts | {"count/persistentvolumeclaims": UNIT}, {})


def overdrafts(
    quota: Quota, present: Iterable[Cost], promised: Iterable[Cost], leaving: Iterable[Cost], new: list[Cost]
) -> Iterator[tuple[str, str]]:
    """Yield the key and the complaint, for each key that the new objects would break."""
    title = quota.title
    # The status lags behind, and a snapshot may have none.
    used = _total(quota, present) | Counter(exact_amounts(quota.status.used, title))
    used = used + _total(quota, promised) - _total(quota, leaving)
    wanted = _total(quota, new)
    for key, hard in exact_amounts(quota.spec.hard, title).items():
        if any(key in cost.unnamed and _covers(quota, cost) for cost in new):
            yield key, f"{title} caps {key}, so every container must set it"
        elif wanted[key] and used[key] + wanted[key] > hard:
            family, left = quantity.family_of(quota.spec.hard[key]), max(hard - used[key], 0)
            need, free, short = (quantity.spell(n, family) for n in (wanted[key], left, wanted[key] - left))
            yield key, f"it needs {need} of {key}, but {title} has {free} left ({short} short)"


def unchecked(quota: Quota) -> list[str]:
    """The quota's keys and scopes that are not about pods or claims."""
    counted = ("requests.", "limits.", "hugepages-", "cpu", "memory", "ephemeral-storage")
    keys = [
        key
        for key in quota.spec.hard
        if not key.startswith(counted)
        and key.rpartition("/")[2] not in ("pods", "persistentvolumeclaims", "requests.storage")
    ]
    return keys + [scope.scope_name for scope in quota.scopes if scope.scope_name not in _SCOPES]


def _total(quota: Quota, costs: Iterable[Cost]) -> Counter[str]:
    total: Counter[str] = Counter()
    for cost in costs:
        if _covers(quota, cost):
            total.update(cost.amounts)
    return total


def _covers(quota: Quota, cost: Cost) -> bool:
    for scope in quota.scopes:
        value = cost.scopes.get(scope.scope_name)
        found = value in scope.values if scope.operator in ("In", "NotIn") else value is not None
        if not cost.scopes or found != (scope.operator in ("In", "Exists")):
            return False
    return True
