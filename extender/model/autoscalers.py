"""The taints and annotations of cluster-autoscaler and Karpenter, and fastfit's own beside them."""

from collections.abc import Iterable

from extender.model.objects import Taint

# The last is Karpenter's before 1.0.
LEAVING_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption")


def is_leaving(taints: Iterable[Taint]) -> bool:
    """Whether an autoscaler has begun to remove the node that has these."""
    return any(taint.key in LEAVING_TAINTS for taint in taints)
