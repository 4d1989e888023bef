"""Turns a service group into a StatefulSet and its headless Service."""

import math
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import msgspec

from extender.apps.manifests.workloads import Object
from extender.apps.messages import INSTANCE_LABEL, refuse_card_count
from extender.apps.render.service_group import Rendered, Service, ServiceGroup
from extender.devices.cards import MAX_MEMORY_MIB
from extender.devices.sources import device_sources
from extender.model import quantity
from extender.model.decoding import decode_in_pieces
from extender.model.errors import InvalidInputError, TooLargeError, quoted
from extender.model.quantity import MIB, MILLI
from extender.settings import Settings
from extender.settings.render import RenderSettings

MAX_SERVICES = 500
# Each becomes an entry of the one StatefulSet, and etcd stores no object with more.
MAX_VARIABLES = 100_000

_LEAST_MILLICORES = 100
_PLACEHOLDER = re.compile(r"\{\{\s*\.(\w+)\s*\}\}")
_PROBE_PERIOD = 15
_LEAST_FAILURES = 28


class _Size(NamedTuple):
    # Millicores, bytes, and bytes on one card.
    cpu: int
    memory: int
    gpu: int = 0


def render(group: ServiceGroup, settings: Settings) -> Rendered:
    if len(group.services) > MAX_SERVICES:
        raise TooLargeError(f"services: a group has {MAX_SERVICES} at most")
    if sum(len(each.env) for each in group.services) > MAX_VARIABLES:
        raise TooLargeError(f"services: a group has {MAX_VARIABLES:,} variables in `env` at most")
    first, limit = group.services[0], _declared(group.services[0], 0)
    for index, other in enumerate(group.services):
        _check_alike(first, other, index, _declared(other, index) == limit)
    request = _overcommitted(limit, group, settings)
    labels = {"app": group.name, INSTANCE_LABEL: group.name}
    notes = group.annotations | {k: v for each in group.services for k, v in each.annotations.items()}
    card, card_notes = _card(group, limit, settings)
    notes |= card_notes
    mounts, volumes, claims = _binds(first, settings.render)
    ports = list(dict.fromkeys(first.ports))
    container = {
        "name": group.name,
        "image": first.image,
        "command": ["sh", "-c", first.cmd] if first.cmd else [],
        "ports": [{"containerPort": port} for port in ports],
        "env": _variables(group, ports, request, limit, settings.render.env_prefix),
        "resources": _resources(request, limit, card),
        "volumeMounts": mounts,
    } | _probes(first)
    pod = {
        "schedulerName": settings.scheduler_name if limit.gpu else "",
        "containers": [_filled(container)],
        "volumes": volumes,
        "tolerations": msgspec.json.decode(msgspec.json.encode(settings.render.tolerations)),
        "affinity": _affinity(group, settings.render),
    }
    spec = {
        "serviceName": group.name,
        "replicas": len(group.services),
        "revisionHistoryLimit": 3,
        "selector": {"matchLabels": labels},
        "template": {
            "metadata": _filled({"labels": labels, "annotations": notes}),
            "spec": {"enableServiceLinks": False} | _filled(pod),
        },
        "volumeClaimTemplates": claims,
    }
    headless = {
        "clusterIP": "None",
        "selector": labels,
        "ports": [{"name": f"tcp-{port}", "port": port, "targetPort": port} for port in ports],
    }
    metadata = _filled(
        {"name": group.name, "namespace": group.namespace, "labels": labels, "annotations": notes}
    )
    manifests = [
        {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": _filled(spec)},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": _filled(headless)},
    ]
    # A copy shares no parts, which YAML would write as anchors.
    return Rendered(decode_in_pieces(msgspec.json.encode(manifests), list[Object], "manifests"))


def _filled(fields: Object) -> Object:
    return {name: value for name, value in fields.items() if value}


def _declared(service: Service, index: int) -> _Size:
    where, given = f"services[{index}].resources", service.resources
    cpu = quantity.to_milli(quantity.amount(given.cpu, f"{where}.cpu"))
    memory = quantity.to_units(quantity.amount(given.memory, f"{where}.memory"))
    gpu = quantity.to_units(quantity.amount(given.gpu or 0, f"{where}.gpu"))
    if quantity.parse(given.cpu) < _LEAST_MILLICORES * MILLI:
        raise InvalidInputError(f"{where}.cpu: {quoted(given.cpu)} is under 0.1")
    if memory < MIB:
        raise InvalidInputError(f"{where}.memory: {quoted(given.memory)} is under 1Mi; write it like 512Mi")
    refuse_card_count(gpu, given.gpu, f"{where}.gpu")
    if gpu > MAX_MEMORY_MIB * MIB:
        raise InvalidInputError(f"{where}.gpu: {quoted(given.gpu)} is more than any one card has")
    return _Size(cpu, memory, gpu)


def _check_alike(first: Service, other: Service, index: int, same_size: bool) -> None:
    """A later member may leave out what the first one gives, but what it gives must not be lost."""
    differences = {"image": other.image != first.image, "resources": not same_size}
    blank = Service(other.image, other.resources)
    fields = {"cmd": "cmd", "ports": "ports", "binds": "binds", "healthCheck": "health_check"}
    for written, name in fields.items():
        differences[written] = getattr(other, name) not in (getattr(first, name), getattr(blank, name))
    for name, differs in differences.items():
        if differs:
            raise InvalidInputError(
                f"services[{index}].{name} differs from that of services[0], "
                "but the replicas of a StatefulSet share one template; only `env` may differ"
            )


def _overcommitted(limit: _Size, group: ServiceGroup, settings: Settings) -> _Size:
    table = settings.overcommit
    own = {"dev": table.dev, "test": table.test, "staging": table.staging}.get(
        group.workspace.lower(), table.default
    )
    # Through its text, 1.1 is eleven tenths and not the float nearest to it.
    cpu = Fraction(str(group.cpu_ratio or own.cpu or table.default.cpu or 1))
    memory = Fraction(str(own.memory or table.default.memory or 1))
    return _Size(math.ceil(limit.cpu / cpu), math.floor(limit.memory / memory))


def _card(group: ServiceGroup, limit: _Size, settings: Settings) -> tuple[dict[str, int], dict[str, str]]:
    resource, sources = group.gpu_type or settings.gpu.resources.count, device_sources(settings.gpu)
    if resource not in sources.count_resources:
        raise InvalidInputError(
            f"gpuType: {quoted(resource)} counts no kind of card; write it like amd.com/gpu"
        )
    return sources.one_card(resource, -(-limit.gpu // MIB)) if limit.gpu else ({}, {})


def _resources(request: _Size, limit: _Size, card: dict[str, int]) -> Object:
    def spelled(size: _Size) -> dict[str, str]:
        return {
            "cpu": quantity.spell_count("cpu", size.cpu),
            "memory": quantity.spell_count("memory", size.memory),
        }

    cards = {name: str(amount) for name, amount in card.items()}
    return {"requests": spelled(request), "limits": spelled(limit) | cards}


def _variables(
    group: ServiceGroup, ports: list[int], request: _Size, limit: _Size, prefix: str
) -> list[Object]:
    def pod_field(path: str) -> Object:
        return {"valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}}

    ours: dict[str, object] = {"IS_K8S": "true"} | ({"SELF_PORT": ports[0]} if ports else {})
    ours |= {f"SELF_PORT{index}": port for index, port in enumerate(ports)}
    ours |= {
        "POD_IP": pod_field("status.podIP"),
        "HOST_IP": pod_field("status.hostIP"),
        "SELF_HOST": pod_field("status.podIP"),
        "POD_NAME": pod_field("metadata.name"),
        "POD_UUID": pod_field("metadata.uid"),
        f"{prefix}_NAMESPACE": group.namespace,
    }
    for name, asked, declared, unit in (
        ("CPU", request.cpu, limit.cpu, 1000),
        ("MEM", request.memory, limit.memory, MIB),
    ):
        for side, size in (("ORIGIN", declared), ("REQUEST", asked), ("LIMIT", declared)):
            ours[f"{prefix}_{name}_{side}"] = f"{round(Decimal(size) / unit, 6).normalize():f}"
    # Theirs come last, so that they can refer to ours as $(NAME).
    theirs = {name: value for name, value in _own_variables(group) if name not in ours}
    return [
        {"name": name} | (value if isinstance(value, dict) else {"value": _text(value)})
        for name, value in (ours | theirs).items()
    ]


def _own_variables(group: ServiceGroup) -> Iterator[tuple[str, object]]:
    """Each member's under its prefix, and first, as they are, those on which all members agree."""
    for name, value in sorted(group.services[0].env.items()):
        if all(name in each.env and _text(each.env[name]) == _text(value) for each in group.services):
            yield name, value
    for index, service in enumerate(group.services):
        yield from ((f"N{index}_{name}", value) for name, value in sorted(service.env.items()))


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _probes(service: Service) -> Object:
    check = service.health_check
    handler: Object
    if check.http:
        handler = {"httpGet": {"path": check.http.path, "port": check.http.port}}
    elif check.exec:
        handler = {"exec": {"command": ["sh", "-c", check.exec]}}
    elif service.ports:
        handler = {"tcpSocket": {"port": service.ports[0]}}
    else:
        return {}

    def probe(delay: int, period: int, failures: int) -> Object:
        timing = {"initialDelaySeconds": delay, "timeoutSeconds": 10, "periodSeconds": period}
        return handler | timing | {"failureThreshold": failures}

    patience = max(_LEAST_FAILURES, check.duration // _PROBE_PERIOD)
    return {"livenessProbe": probe(0, _PROBE_PERIOD, patience), "readinessProbe": probe(10, 10, 3)}


def _binds(service: Service, settings: RenderSettings) -> tuple[list[Object], list[Object], list[Object]]:
    mounts: list[Object] = []
    volumes: list[Object] = []
    claims: dict[str, str] = {}
    for index, bind in enumerate(service.binds):
        if not (bind.host_path and bind.container_path):
            continue
        where = f"services[0].binds[{index}]"
        path = _fill(bind.host_path, settings.cluster_info, f"{where}.hostPath")
        target = _fill(bind.container_path, settings.cluster_info, f"{where}.containerPath")
        if ".." in path.split("/"):
            raise InvalidInputError(f"{where}.hostPath: {quoted(path)} must not contain '..'")
        if any(mount["mountPath"] == target for mount in mounts):
            raise InvalidInputError(f"{where}.containerPath: {quoted(target)} is mounted twice")
        if not (path and target):
            continue
        if path.startswith("/"):
            name = f"hostpath-{index}"
            volumes.append({"name": name, "hostPath": {"path": path}})
        else:
            name = re.sub(r"[^a-z0-9]+", "-", path.lower())[:63].strip("-")
            if not name or re.fullmatch(r"hostpath-\d+", name) or claims.setdefault(name, path) != path:
                raise InvalidInputError(f"{where}.hostPath: {quoted(path)} gives no claim name of its own")
        mounts.append({"name": name, "mountPath": target, "readOnly": bind.read_only})
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}}
    spec |= _filled({"storageClassName": settings.local_storage_class})
    return mounts, volumes, [{"metadata": {"name": name}, "spec": spec} for name in claims]


def _fill(text: str, info: Mapping[str, str], where: str) -> str:
    if "{{" in _PLACEHOLDER.sub("", text):
        raise InvalidInputError(f"{where}: {quoted(text)} has a placeholder that is not like {{{{.KEY}}}}")
    for key in _PLACEHOLDER.findall(text):
        if key not in info:
            raise InvalidInputError(f"{where}: render.clusterInfo has no key {quoted(key)}")
    return _PLACEHOLDER.sub(lambda match: info[match[1]], text)


def _affinity(group: ServiceGroup, settings: RenderSettings) -> Object:
    workspace = group.workspace.lower() or "default"
    rules = [
        {"key": rule.key.replace("{workspace}", workspace), "operator": rule.operator}
        | _filled({"values": [value.replace("{workspace}", workspace) for value in rule.values]})
        for rule in settings.node_affinity
    ]
    term: Object = _filled({"matchExpressions": rules})
    if group.host:
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", group.host):
            raise InvalidInputError(f"host: {quoted(group.host)} is not the name of a node")
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [group.host]}]}
    apart = [
        {
            "weight": 100,
            "podAffinityTerm": {"labelSelector": {"matchLabels": {"app": group.name}}, "topologyKey": key},
        }
        for key in settings.spread_over
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": apart}
    return _filled({"nodeAffinity": term and required, "podAntiAffinity": apart and preferred})
