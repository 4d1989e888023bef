"""Saves a cluster as a snapshot. Only the fields that are named here get into it."""

from collections.abc import Collection
from typing import Any, TypeAlias

import msgspec

from extender.cluster import kinds
from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import Kind
from extender.cluster.pacing import Pacer
from extender.model import autoscalers, disruption, membership

# By key: the fields to keep of its value, or None to keep all of it.
_Fields: TypeAlias = dict[str, "_Fields | None"]


def _keep(whole: str = "", **parts: _Fields) -> _Fields:
    return {**dict.fromkeys(whole.split()), **parts}


_ANNOTATIONS = (
    *("fastfit.dev/", "projectcapsule.dev/release"),
    *("kubernetes.io/config.mirror", "kubernetes.io/config.source"),
    *membership.ANNOTATIONS,
    *disruption.ANNOTATIONS,
    *autoscalers.KEEP_MARKS,
)
_METADATA = _keep(
    "name namespace uid generation creationTimestamp deletionTimestamp labels annotations finalizers",
    ownerReferences=_keep("apiVersion kind name uid controller"),
)
_CONTAINER = _keep(
    "name resources restartPolicy",
    ports=_keep("containerPort hostPort hostIP protocol"),
    securityContext=_keep("privileged"),
)
_POD_SPEC = _keep(
    "resources overhead nodeName nodeSelector affinity tolerations topologySpreadConstraints hostNetwork "
    "priority priorityClassName preemptionPolicy schedulerName schedulingGates schedulingGroup "
    "resourceClaims runtimeClassName activeDeadlineSeconds",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    volumes=_keep(
        "name",
        persistentVolumeClaim=_keep("claimName"),
        ephemeral=_keep(),
        emptyDir=_keep("medium"),
        hostPath=_keep(),
    ),
)
# A condition's message, like that of an ended container, can quote a command or its output.
_CONDITIONS = _keep("type status reason lastTransitionTime")
_CONTAINER_STATUS = _keep("name resources allocatedResources", state=_keep(terminated=_keep("exitCode")))
_POD_STATUS = _keep(
    "phase startTime nominatedNodeName",
    conditions=_CONDITIONS,
    containerStatuses=_CONTAINER_STATUS,
    initContainerStatuses=_CONTAINER_STATUS,
    extendedResourceClaimStatus=_keep("resourceClaimName", requestMappings=_keep("resourceName")),
    resourceClaimStatuses=_keep("name resourceClaimName"),
)
_CLAIM_SPEC = _keep("volumeName storageClassName resources")
_WORKLOAD_SPEC = _keep(
    "replicas selector strategy updateStrategy ordinals parallelism completions suspend "
    "activeDeadlineSeconds backoffLimit backoffLimitPerIndex podFailurePolicy",
    template=_keep(metadata=_METADATA, spec=_POD_SPEC),
    volumeClaimTemplates=_keep(metadata=_METADATA, spec=_CLAIM_SPEC),
)
# A driver's `config` is left out, since it may hold anything.
_DEVICE_CLAIM = _keep(devices=_keep("requests constraints"))
_POD_GROUP = _keep("spec", status=_keep("phase running succeeded failed"))
_WORKLOAD = _keep(
    spec=_WORKLOAD_SPEC, status=_keep("desiredNumberScheduled startTime failed", conditions=_CONDITIONS)
)
_SAVED: dict[Kind, _Fields] = {
    kinds.NODE: _keep(spec=_keep("unschedulable taints"), status=_keep("allocatable capacity")),
    kinds.POD: _keep(spec=_POD_SPEC, status=_POD_STATUS),
    kinds.NAMESPACE: _keep(),
    kinds.RESOURCE_QUOTA: _keep("spec status"),
    kinds.LIMIT_RANGE: _keep("spec"),
    kinds.VOLUME_CLAIM: _keep(spec=_CLAIM_SPEC),
    kinds.VOLUME: _keep(spec=_keep("nodeAffinity")),
    kinds.RUNTIME_CLASS: _keep("overhead scheduling"),
    kinds.PRIORITY_CLASS: _keep("value globalDefault preemptionPolicy"),
    kinds.DEPLOYMENT: _WORKLOAD,
    kinds.REPLICA_SET: _WORKLOAD,
    kinds.STATEFUL_SET: _WORKLOAD,
    kinds.DAEMON_SET: _WORKLOAD,
    kinds.JOB: _WORKLOAD,
    kinds.CRON_JOB: _keep(spec=_keep(jobTemplate=_keep(spec=_WORKLOAD_SPEC))),
    kinds.DISRUPTION_BUDGET: _keep("spec", status=_keep("disruptionsAllowed")),
    kinds.NODE_METRICS: _keep("timestamp usage"),
    kinds.POD_METRICS: _keep("timestamp", containers=_keep("name usage")),
    kinds.RESOURCE_SLICE: _keep("spec"),
    kinds.DEVICE_CLASS: _keep(spec=_keep("selectors extendedResourceName")),
    kinds.CLAIM_TEMPLATE: _keep(spec=_keep(spec=_DEVICE_CLAIM)),
    kinds.RESOURCE_CLAIM: _keep(
        spec=_DEVICE_CLAIM, status=_keep("reservedFor", allocation=_keep(devices=_keep("results")))
    ),
    kinds.APP: _keep("spec"),
    kinds.POOL: _keep("spec status"),
    kinds.CLAIM: _keep("spec status"),
    kinds.POD_GROUP: _POD_GROUP,
    kinds.VOLCANO_POD_GROUP: _POD_GROUP,
}
KINDS = tuple(_SAVED)
ESSENTIAL = (kinds.NODE, kinds.POD)


class Export(msgspec.Struct, rename="camel", kw_only=True):
    api_version: str = "v1"
    kind: str = "List"
    # Each kind that could not be read, and why.
    omitted: dict[str, str]
    # False from a server that still drops pods' opt-outs and local volumes.
    keeps_disruption: bool = False
    items: list[msgspec.Raw]


def resource_name(kind: Kind) -> str:
    """As RBAC and kubectl write it."""
    return f"{kind.plural}.{kind.group}".rstrip(".")


async def export(cluster: Cluster, vendors: tuple[str, ...], withheld: Collection[Kind] = ()) -> Export:
    """Raise ApiError if nodes or pods cannot be listed, since an answer without them would mislead.

    Annotations that begin with one of `vendors` are kept too.
    """
    result, pacer = Export(omitted={}, keeps_disruption=True, items=[]), Pacer()
    for kind, fields in _SAVED.items():
        try:
            if kind in withheld:
                raise ApiError(403, "the caller may not list them")
            listed = await cluster.list(kind)
        except ApiError as error:
            # A metrics-server that is down answers 503, and leaves a live cluster without figures too.
            if kind in ESSENTIAL or not (
                error.status in (403, 404) or kind.group == kinds.NODE_METRICS.group
            ):
                raise
            if error.status != 404:
                result.omitted[resource_name(kind)] = str(error)
            continue
        head = {"apiVersion": kind.api_version, "kind": kind.name}
        for raw in listed:
            await pacer.breathe()
            kept = _trimmed(
                msgspec.json.decode(raw), {"metadata": _METADATA, **fields}, (*_ANNOTATIONS, *vendors)
            )
            owners = kept["metadata"].get("ownerReferences", ())
            if kind != kinds.REPLICA_SET or all(each.get("kind") != "Deployment" for each in owners):
                result.items.append(msgspec.Raw(msgspec.json.encode(head | kept)))
    return result


def _trimmed(data: Any, fields: _Fields | None, prefixes: tuple[str, ...]) -> Any:
    if fields is None:
        return data
    if isinstance(data, list):
        return [kept for item in data if (kept := _trimmed(item, fields, prefixes))]
    if not isinstance(data, dict):
        return None
    kept = {
        key: _trimmed(data[key], part, prefixes) for key, part in fields.items() if data.get(key) is not None
    }
    if isinstance(notes := kept.pop("annotations", None), dict) and (
        ours := {key: text for key, text in notes.items() if key.startswith(prefixes)}
    ):
        kept["annotations"] = ours
    return kept
