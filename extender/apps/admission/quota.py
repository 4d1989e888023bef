"""Counts pods and claims against a ResourceQuota, as the API server will when they are created."""

from collections import Counter
from collections.abc import Iterable, Iterator

from extender.model import quantity
from extender.model.costs import Cost, covers, total_under
from extender.model.objects import ResourceQuota
from extender.model.quantity import UNIT
from extender.model.requests import exact_amounts
from extender.model.volumes import Claim

_SCOPES = ("BestEffort", "NotBestEffort", "Terminating", "NotTerminating", "PriorityClass")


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
    used = total_under(quota, present) | Counter(exact_amounts(quota.status.used, title))
    used = used + total_under(quota, promised) - total_under(quota, leaving)
    wanted = total_under(quota, new)
    for key, hard in exact_amounts(quota.spec.hard, title).items():
        if any(key in cost.unnamed and covers(quota, cost) for cost in new):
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
