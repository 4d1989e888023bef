"""What the API server does to a pod before any webhook sees it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import field

from extender.apps.manifests.workloads import Object
from extender.model import quantity
from extender.model.costs import pod_totals
from extender.model.objects import Metadata, Pod, Shaped
from extender.model.quantity import Quantity
from extender.model.requests import exact_amounts, is_extended

Amounts = dict[str, Quantity]


class _Limit(Shaped, frozen=True):
    type: str = ""
    default: Amounts = field(default_factory=dict)
    default_request: Amounts = field(default_factory=dict)
    min: Amounts = field(default_factory=dict)
    max: Amounts = field(default_factory=dict)
    max_limit_request_ratio: Amounts = field(default_factory=dict)


class _LimitRangeSpec(Shaped, frozen=True):
    limits: tuple[_Limit, ...] = ()


class LimitRange(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _LimitRangeSpec = _LimitRangeSpec()


class _Overhead(Shaped, frozen=True):
    pod_fixed: Amounts = field(default_factory=dict)


class _Scheduling(Shaped, frozen=True):
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[dict[str, Any], ...] = ()


class RuntimeClass(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    overhead: _Overhead = field(default_factory=_Overhead)
    scheduling: _Scheduling = field(default_factory=_Scheduling)


class PriorityClass(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


# Every API server makes these.
SYSTEM_CLASSES = {
    name: PriorityClass(Metadata(name), value)
    for name, value in (("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000))
}


def _tolerate(*conditions: str, effect: str) -> list[Object]:
    return [{"key": f"node.kubernetes.io/{c}", "operator": "Exists", "effect": effect} for c in conditions]


_EVERY_POD = _tolerate("not-ready", "unreachable", effect="NoExecute")
_DAEMON = _tolerate("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable", effect="NoSchedule")
_HOST_DAEMON = _tolerate("network-unavailable", effect="NoSchedule")


def with_defaults(template: Object, ranges: Sequence[LimitRange], daemon: bool) -> Object:
    """A missing request copies its limit first. Only then do LimitRanges fill what is still missing."""
    limits: Amounts = {}
    requests: Amounts = {}
    for each in (each for found in ranges for each in found.spec.limits if each.type == "Container"):
        default = each.max | each.default
        limits, requests = default | limits, each.min | default | each.default_request | requests

    def filled(container: Object) -> Object:
        own = container.get("resources", {})
        declared = own.get("limits", {})
        sides = {"limits": limits | declared, "requests": requests | declared | own.get("requests", {})}
        return container | {"resources": own | sides}

    spec = dict(template["spec"])
    for group in ("initContainers", "containers"):
        spec[group] = [filled(each) for each in spec.get(group, ())]
    spec["tolerations"] = [*spec.get("tolerations", ()), *_EVERY_POD]
    if daemon:
        spec["tolerations"] += _DAEMON + (_HOST_DAEMON if spec.get("hostNetwork") else [])
    return template | {"spec": spec}


def with_runtime_class(template: Object, runtime: RuntimeClass) -> Object:
    spec = template["spec"]
    added = {
        "overhead": runtime.overhead.pod_fixed,
        "nodeSelector": runtime.scheduling.node_selector | spec.get("nodeSelector", {}),
        "tolerations": [*spec.get("tolerations", ()), *runtime.scheduling.tolerations],
    }
    return template | {"spec": spec | added}


def breaches(pod: Pod, ranges: Sequence[LimitRange]) -> Iterator[tuple[str, str]]:
    """Yield the resource and the complaint, for each reason that the API server has to refuse the pod."""
    blocks = []
    for container in pod.spec.init_containers + pod.spec.containers:
        who = f"container {container.name!r}"
        requests = exact_amounts(container.resources.requests, who)
        limits = exact_amounts(container.resources.limits, who)
        blocks.append(("Container", who, requests, limits))
        for name in sorted(limits.keys() & requests.keys()):
            if requests[name] > limits[name]:
                yield name, f"{who} requests more {name} than its limit, {container.resources.limits[name]}"
    if ranges:
        blocks.append(("Pod", "the pod", pod_totals(pod, "requests"), pod_totals(pod, "limits")))
    for found in ranges:
        source = f"LimitRange {found.metadata.name}" if found.metadata.name else "a LimitRange"
        for limit in found.spec.limits:
            for _, who, requests, limits in (block for block in blocks if block[0] == limit.type):
                for name, text in _against(limit, requests, limits, source):
                    yield name, f"{who} {text} that {source} sets"


def unequal_requests(pod: Pod) -> Iterator[tuple[str, str]]:
    """Like `breaches`, for the resources that cannot be overcommitted."""
    for container in pod.spec.init_containers + pod.spec.containers:
        who = f"container {container.name!r}"
        limits = exact_amounts(container.resources.limits, who)
        for name, size in exact_amounts(container.resources.requests, who).items():
            if not (is_extended(name) or name.startswith("hugepages-")):
                continue
            if name not in limits:
                yield name, f"{who} requests {name} without a limit; set a limit equal to the request"
            elif size < limits[name]:
                yield name, f"{who} requests less {name} than its limit; the two must be equal"


def _against(
    limit: _Limit, requests: Mapping[str, int], limits: Mapping[str, int], source: str
) -> Iterator[tuple[str, str]]:
    for name, least in exact_amounts(limit.min, source).items():
        if requests.get(name, 0) < least:
            yield name, f"requests less {name} than the minimum of {limit.min[name]}"
    for name, most in exact_amounts(limit.max, source).items():
        if name not in limits or limits[name] > most:
            yield name, f"needs a {name} limit within the maximum of {limit.max[name]}"
    for name, ratio in exact_amounts(limit.max_limit_request_ratio, source).items():
        if not limits.get(name) or limits[name] * quantity.UNIT > ratio * requests.get(name, 0):
            yield name, f"is past the {name} limit-to-request ratio of {limit.max_limit_request_ratio[name]}"
