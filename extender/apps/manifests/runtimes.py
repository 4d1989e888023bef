"""Runtimes: objects that hold the pod templates which a TrainJob or an InferenceService only names."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from extender.apps.manifests.workloads import Object
from extender.cluster import kinds

RUNTIME_KINDS = {
    "TrainJob": (kinds.TRAINING_RUNTIME, kinds.CLUSTER_TRAINING_RUNTIME),
    "InferenceService": (kinds.SERVING_RUNTIME, kinds.CLUSTER_SERVING_RUNTIME),
}

# Those that one namespace can use, by kind and name.
Runtimes = Mapping[tuple[str, str], Object]

NOT_FOUND = "which is not among the manifests and could not be read from the cluster"

_MERGED_BY_NAME = ("replicatedJobs", "containers", "initContainers", "volumes", "env")


class Resolved(NamedTuple):
    """An object with its runtime worked in, and what could not be."""

    obj: Object
    doubts: list[str]


def patched(base: Any, patch: Any, field: str = "") -> Any:
    """As a strategic merge patch treats a pod template: most lists are replaced, and some merge by name."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: patched(base.get(key), value, key) for key, value in patch.items()}
    if field in _MERGED_BY_NAME and _is_named_list(base) and _is_named_list(patch):
        merged = {each["name"]: each for each in base}
        for each in patch:
            merged[each["name"]] = patched(merged.get(each["name"]), each)
        return list(merged.values())
    return patch


def _is_named_list(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(each, dict) and isinstance(each.get("name"), str) for each in value
    )
