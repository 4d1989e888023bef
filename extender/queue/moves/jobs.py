"""How often a Job would make an evicted pod again, before it fails instead."""

import math

from extender.model.objects import Shaped


class _Condition(Shaped, frozen=True):
    type: str = ""
    status: str = "True"


class _Rule(Shaped, frozen=True):
    action: str = ""
    on_pod_conditions: tuple[_Condition, ...] = ()


class _FailurePolicy(Shaped, frozen=True):
    rules: tuple[_Rule, ...] = ()


class _Spec(Shaped, frozen=True):
    backoff_limit: int = 6
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy = _FailurePolicy()


class _Status(Shaped, frozen=True):
    failed: int = 0


class Job(Shaped, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


def evictions_outlived(job: Job) -> float:
    """An eviction counts as a failure unless the first rule that matches says otherwise."""
    spec, surely_first = job.spec, True
    for rule in spec.pod_failure_policy.rules:
        # Nobody knows with which code the pod will exit, so any rule may match.
        if rule.action not in ("Ignore", "Count"):
            return 0
        surely_first &= rule.action == "Ignore"
        if _Condition("DisruptionTarget") in rule.on_pod_conditions:
            if surely_first:
                return math.inf
            break
    # No index can have failed more often than the whole Job.
    limits = spec.backoff_limit, spec.backoff_limit_per_index
    return min(limit for limit in limits if limit is not None) - job.status.failed
