"""What a pod counts for under a ResourceQuota, as the API server reckons it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from extender.model.objects import Pod, ResourceQuota
from extender.model.quantity import UNIT
from extender.model.requests import BEST_EFFORT, exact_amounts, is_extended, qos_class


class Cost(NamedTuple):
    """What one pod or claim counts for."""

    # By quota key, in billionths.
    amounts: dict[str, int]
    # The scopes that it is in, with its priority class as the value of that scope.
    scopes: dict[str, str]
    # The keys that some container leaves out.
    unnamed: frozenset[str] = frozenset()


def pod_cost(pod: Pod) -> Cost:
    amounts = {"pods": UNIT, "count/pods": UNIT}
    for name, size in pod_totals(pod, "requests").items():
        amounts[f"requests.{name}"] = size
        if not is_extended(name):
            amounts[name] = size
    amounts |= {f"limits.{k}": v for k, v in pod_totals(pod, "limits").items() if not is_extended(k)}
    scopes = {
        "BestEffort" if qos_class(pod.spec) == BEST_EFFORT else "NotBestEffort": "",
        "Terminating" if pod.spec.active_deadline_seconds else "NotTerminating": "",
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


def pod_totals(pod: Pod, side: str) -> dict[str, int]:
    """The "requests" or the "limits" of the whole pod, in billionths."""
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for position, container in enumerate(pod.spec.init_containers + pod.spec.containers):
        block = container.resources
        named = block.limits | block.requests if side == "requests" else block.limits
        sizes = exact_amounts(named, f"container {container.name!r}")
        total = running | {name: running.get(name, 0) + size for name, size in sizes.items()}
        peak |= {name: max(peak.get(name, 0), size) for name, size in total.items()}
        if position >= len(pod.spec.init_containers) or container.is_sidecar:
            running = total
    if pod.spec.resources:
        peak |= exact_amounts(getattr(pod.spec.resources, side), f"pod {side}")
    for name, size in exact_amounts(pod.spec.overhead, "overhead").items():
        if side == "requests" or name in peak:
            peak[name] = peak.get(name, 0) + size
    return peak


def total_under(quota: ResourceQuota, costs: Iterable[Cost]) -> Counter[str]:
    total: Counter[str] = Counter()
    for cost in costs:
        if covers(quota, cost):
            total.update(cost.amounts)
    return total


def covers(quota: ResourceQuota, cost: Cost) -> bool:
    for scope in quota.spec.all_scopes:
        value = cost.scopes.get(scope.scope_name)
        found = value in scope.values if scope.operator in ("In", "NotIn") else value is not None
        if not cost.scopes or found != (scope.operator in ("In", "Exists", "")):
            return False
    return True
