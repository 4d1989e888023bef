"""Counts pods and claims against a ResourceQuota, as the API server will when they are created."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from extender.apps.admission.defaults import pod_totals
from extender.apps.manifests.workloads import Claim
from extender.model import quantity
from extender.model.objects import Pod, ResourceQuota
from extender.model.quantity import UNIT
from extender.model.requests import BEST_EFFORT, exact_amounts, is_extended, qos_class

_SCOPES = ("BestEffort", "NotBestEffort", "Terminating", "NotTerminating", "PriorityClass")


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
        amounts[f"requests.{name}"] = size
        if not is_extended(name):
            amounts[name] = size
    amounts |= {f"limits.{k}": v for k, v in pod_totals(pod, "limits").items() if not is_extended(k)}
    scopes = {
        "BestEffort" if qos_class(pod.spec) == BEST_EFFORT else "NotBestEffort": "",
        "Terminating" if has_deadline else "NotTerminating": "",
    }
    if pod.spec.priority_class_name:
        scopes["PriorityClass"] = pod.spec.priority_class_name
    if pod.spec.resources:
        return Cost(amounts, scopes)
    unnamed = set()
    for container in pod.spec.init_containers + pod.spec.containers:
        for name in ("cpu", "memory"):
            if name not in container.resources.limits:
                unnamed.add(f"limits.{name}")
                if name not in container.resources.requests:
                    unnamed |= {name, f"requests.{name}"}
    return Cost(amounts, scopes, frozenset(unnamed))


def claim_cost(claim: Claim) -> Cost:
    size = quantity.amount(claim.spec.resources.requests.get("storage", 0), f"claim {claim.metadata.name}")
    amounts = {"persistentvolumeclaims": UNIT, "requests.storage": size}
    prefix = f"{claim.spec.storage_class_name}.storageclass.storage.k8s.io"
    amounts |= {f"{prefix}/{key}": value for key, value in amounts.items()}
    return Cost(amounts | {"count/persistentvolumeclaims": UNIT}, {})


def overdrafts(
    quota: ResourceQuota,
    present: Iterable[Cost],
    promised: Iterable[Cost],
    leaving: Iterable[Cost],
    new: list[Cost],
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


def unchecked(quota: ResourceQuota) -> list[str]:
    """The quota's keys and scopes that are not about pods or claims."""
    counted = ("requests.", "limits.", "hugepages-", "cpu", "memory", "ephemeral-storage")
    keys = [
        key
        for key in quota.spec.hard
        if not key.startswith(counted)
        and key.rpartition("/")[2] not in ("pods", "persistentvolumeclaims", "requests.storage")
    ]
    return keys + [scope.scope_name for scope in quota.spec.all_scopes if scope.scope_name not in _SCOPES]


def _total(quota: ResourceQuota, costs: Iterable[Cost]) -> Counter[str]:
    total: Counter[str] = Counter()
    for cost in costs:
        if _covers(quota, cost):
            total.update(cost.amounts)
    return total


def _covers(quota: ResourceQuota, cost: Cost) -> bool:
    for scope in quota.spec.all_scopes:
        value = cost.scopes.get(scope.scope_name)
        found = value in scope.values if scope.operator in ("In", "NotIn") else value is not None
        if not cost.scopes or found != (scope.operator in ("In", "Exists", "")):
            return False
    return True
