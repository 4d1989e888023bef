"""Counts against quota the part of a `requirement` that no pod or claim of the plan stands for."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from extender.apps.admission.checks import show, use_of
from extender.apps.admission.plan import Plan
from extender.model.costs import Cost, total_under
from extender.model.objects import ResourceQuota
from extender.model.quantity import UNIT
from extender.model.requests import exact_amounts

_CLAIMED = ("requests.storage",)
_EPHEMERAL = ("requests.ephemeral-storage", "ephemeral-storage", "limits.ephemeral-storage")


def extra_cost(plan: Plan, requirement: Mapping[str, int]) -> Cost:
    """The CPU and memory by which the requirement exceeds the app's pods."""
    amounts: dict[str, int] = {}
    for resource, scale in (("cpu", UNIT // 1000), ("memory", UNIT)):
        extra = max(requirement[resource] - _of_pods(plan, resource), 0) * scale
        amounts |= {resource: extra, f"requests.{resource}": extra}
    return Cost(amounts, {})


def disk_overdrafts(
    quotas: Sequence[ResourceQuota],
    present: Sequence[Cost],
    plan: Plan,
    disk: int,
    reserved: int,
    copies: int,
) -> Iterator[str]:
    """Disk may become claims or ephemeral storage, so it has to fit what the caps on the two leave together.

    `reserved` is the disk that the namespace's other reservations hold.
    """
    claimed, ephemeral = (_left(quotas, present, keys) for keys in (_CLAIMED, _EPHEMERAL))
    if not disk or (claimed is None and ephemeral is None):
        return
    # What the app has already is part of the quotas' use, and what no quota caps is not their business.
    need = disk - _storage(plan.stored_claims.values())
    if claimed is None:
        need -= _storage(plan.claims.values())
    if ephemeral is None:
        need -= _of_pods(plan, "disk")
    else:
        need -= sum(use_of(pod, "disk") for pod in plan.staying + plan.leaving)
    need, left = need * copies, max((claimed or 0) + (ephemeral or 0) - reserved, 0)
    if need > left:
        wanted, free, short = (show("disk", size) for size in (need, left, need - left))
        yield f"it needs {wanted} of disk, but the namespace's storage quota has {free} left ({short} short)"


def _of_pods(plan: Plan, resource: str) -> int:
    asked = sum(use_of(group.record, resource) * len(group.demands) for group in plan.groups)
    return asked + sum(use_of(pod, resource) for pod in plan.staying)


def _storage(claims: Iterable[Cost]) -> int:
    return sum(each.amounts["requests.storage"] for each in claims) // UNIT


def _left(quotas: Sequence[ResourceQuota], present: Sequence[Cost], keys: Sequence[str]) -> int | None:
    """In bytes, under the tightest of those keys. None if no quota without scopes has one."""
    room = []
    for quota in quotas:
        hard = exact_amounts(quota.spec.hard, quota.title)
        if not quota.spec.all_scopes and (capped := hard.keys() & keys):
            used = total_under(quota, present) | Counter(exact_amounts(quota.status.used, quota.title))
            room += [max(hard[key] - used[key], 0) // UNIT for key in capped]
    return min(room, default=None)
