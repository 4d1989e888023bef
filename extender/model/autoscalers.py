"""The taints and annotations of cluster-autoscaler and Karpenter, and fastfit's own beside them."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from extender.model.objects import Metadata, Taint

# The last is Karpenter's before 1.0.
LEAVING_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption")
# With "true", each keeps its autoscaler from removing the node.
KEEP_MARKS = ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt")
# Lists those of them that fastfit set.
OWN_MARKS = "fastfit.dev/scale-down-marks"
# cluster-autoscaler adds no node for a pod that is younger than this.
SCALE_UP_DELAY = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay"
_TEN_YEARS = "87600h"
# True of every node. Karpenter adds no node for a pod whose node affinity has `matchFields`.
_ANY_NODE = {"key": "metadata.name", "operator": "NotIn", "values": ["fastfit-asks-for-the-nodes"]}


class NodeNotes(Struct, frozen=True, gc=False):
    """What autoscaling reads of a node, and fitting does not."""

    created: str | None = None
    # Those of KEEP_MARKS that it has, with any value, and those of them that are still as fastfit set them.
    marks: tuple[str, ...] = ()
    own_marks: tuple[str, ...] = ()
    # The text of OWN_MARKS.
    listed: str | None = None
    kept_by_others: bool = False


NO_NOTES = NodeNotes()


def is_leaving(taints: Iterable[Taint]) -> bool:
    """Whether an autoscaler has begun to remove the node that has these."""
    return any(taint.key in LEAVING_TAINTS for taint in taints)


def read_notes(node: Metadata) -> NodeNotes:
    if OWN_MARKS not in node.annotations and node.annotations.keys().isdisjoint(KEEP_MARKS):
        return NodeNotes(node.creation_timestamp)
    marks = tuple(key for key in KEEP_MARKS if key in node.annotations)
    keeping = [key for key in marks if node.annotations[key] == "true"]
    listed = node.annotations.get(OWN_MARKS)
    own = tuple(key for key in keeping if key in (listed or "").split(","))
    return NodeNotes(node.creation_timestamp, marks, own, listed, len(own) < len(keeping))


def hide_from_autoscalers(pod: dict[str, Any]) -> None:
    """They would add a whole card for each share, and nodes for pods that wait for quota or members.

    A pod that sets its own delay wants to be seen. Where the pod may run does not change.
    """
    annotations = pod.setdefault("metadata", {}).setdefault("annotations", {})
    if annotations.setdefault(SCALE_UP_DELAY, _TEN_YEARS) != _TEN_YEARS:
        return
    affinity = pod["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault(
        "requiredDuringSchedulingIgnoredDuringExecution",
        {"nodeSelectorTerms": [{"matchFields": [_ANY_NODE]}]},
    )
    terms = required.get("nodeSelectorTerms", ())
    if not any(term.get("matchFields") for term in terms):
        # An empty term matches no node, and has to stay so.
        for term in [each for each in terms if each.get("matchExpressions")][:1]:
            term["matchFields"] = [_ANY_NODE]
