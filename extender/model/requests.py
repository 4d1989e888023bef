"""What a pod asks of a node: its effective request and its host ports."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from extender.model import quantity
from extender.model.objects import Container, ContainerStatus, Pod, PodSpec, Resources
from extender.model.quantity import Quantity

# Protocol, port, address.
HostPort: TypeAlias = tuple[str, int, str]
_Exact: TypeAlias = dict[str, int]

BEST_EFFORT, BURSTABLE, GUARANTEED = range(3)


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def exact_amounts(resources: Mapping[str, Quantity], where: str) -> dict[str, int]:
    """Parse a resource list into billionths."""
    return {name: quantity.amount(value, f"{where} {name}", name) for name, value in resources.items()}


def counts(resources: Mapping[str, Quantity], where: str) -> dict[str, int]:
    """Parse a resource list into millicores and whole units."""
    return {name: quantity.to_count(name, size) for name, size in exact_amounts(resources, where).items()}


def effective_request(pod: Pod) -> dict[str, int]:
    """Return what the scheduler charges, in millicores and whole units, without zeros.

    A bound pod that is being resized counts the larger of its old and new size.
    """
    spec, status = pod.spec, pod.status
    statuses = {each.name: each for each in status.container_statuses + status.init_container_statuses}
    infeasible = any(c.type == "PodResizePending" and c.reason == "Infeasible" for c in status.conditions)

    applied: _Exact = {}
    admitted: _Exact = {}
    if spec.node_name:
        applied = exact_amounts(status.resources.requests, "pod status") if status.resources else {}
        admitted = exact_amounts(status.allocated_resources, "pod status")
    reported = _larger(applied, admitted)

    def running(container: Container) -> _Exact:
        seen = statuses.get(container.name) if spec.node_name else None
        return _while_resizing(container, seen, infeasible)

    if applied and admitted:
        # The pod's own status already adds up those of its containers.
        total = reported if infeasible else _larger(reported, _of_containers(spec, _declared))
    else:
        total = _of_containers(spec, running)
    overhead = exact_amounts(spec.overhead, "overhead")
    if spec.resources and (own := _pod_level(spec.resources, _of_containers(spec, _declared))):
        if reported:
            # A status includes the overhead, which is added below.
            actual = {k: max(v - overhead.get(k, 0), 0) for k, v in reported.items() if _is_pod_level(k)}
            own = actual if infeasible else _larger(actual, own)
        total = total | own
    total = _add(total, overhead)
    return {name: quantity.to_count(name, size) for name, size in total.items() if size}


def host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    lasting = [each for each in spec.init_containers if each.is_sidecar] + list(spec.containers)
    return tuple(
        (port.protocol or "TCP", number, port.host_ip or "0.0.0.0")
        for container in lasting
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0)) > 0
    )


def qos_class(spec: PodSpec) -> int:
    blocks = [each.resources for each in spec.init_containers + spec.containers]
    if spec.resources and (spec.resources.requests or spec.resources.limits):
        blocks = [spec.resources]
    pairs = [
        (quantity.parse(block.requests.get(name, limit)), quantity.parse(limit))
        for block in blocks
        for name in ("cpu", "memory")
        for limit in [block.limits.get(name, 0)]
    ]
    if not any(request or limit for request, limit in pairs):
        return BEST_EFFORT
    return GUARANTEED if all(0 < request == limit for request, limit in pairs) else BURSTABLE


def _of_containers(spec: PodSpec, running: Callable[[Container], _Exact]) -> _Exact:
    """`running` gives the size of a container that keeps running."""
    total: _Exact = {}
    peak: _Exact = {}
    for container in spec.init_containers:
        if container.is_sidecar:
            total = _add(total, running(container))
        else:
            peak = _larger(peak, _add(total, _declared(container)))
    for container in spec.containers:
        total = _add(total, running(container))
    return _larger(total, peak)


def _declared(container: Container) -> _Exact:
    """A missing request copies its limit, as the API server's defaulting does."""
    where = f"container {container.name!r}"
    block = container.resources
    return exact_amounts(block.limits, f"{where} limit") | exact_amounts(block.requests, f"{where} request")


def _while_resizing(container: Container, seen: ContainerStatus | None, infeasible: bool) -> _Exact:
    if seen is None or seen.resources is None:
        return _declared(container)
    where = f"status of container {container.name!r}"
    actual = _larger(
        exact_amounts(seen.resources.requests, where), exact_amounts(seen.allocated_resources, where)
    )
    return actual if infeasible else _larger(actual, _declared(container))


def _pod_level(resources: Resources, containers: _Exact) -> _Exact:
    limits = exact_amounts(resources.limits, "pod limit")
    defaulted = {
        name: size for name, size in limits.items() if name not in containers or name.startswith("hugepages-")
    }
    named = defaulted | exact_amounts(resources.requests, "pod request")
    return {k: v for k, v in named.items() if _is_pod_level(k)}


def _is_pod_level(resource: str) -> bool:
    return resource in ("cpu", "memory") or resource.startswith("hugepages-")


def _add(left: _Exact, right: _Exact) -> _Exact:
    return left | {name: left.get(name, 0) + size for name, size in right.items()}


def _larger(left: _Exact, right: _Exact) -> _Exact:
    return left | {name: max(left.get(name, 0), size) for name, size in right.items()}
