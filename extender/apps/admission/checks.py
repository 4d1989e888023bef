"""The checks on totals, which come before any pod is placed."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.cluster.usage import Measured
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model import quantity
from extender.settings.apps import AppSettings, OwnerLimits

RESOURCES = {"cpu": "cpu", "memory": "memory", "disk": "ephemeral-storage"}

_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_NODES_PER_LOOK = 250
_NAMES = {"cpu": "CPU", "memory": "Memory"}


class Level(NamedTuple):
    used: int
    total: int


class Shortage(NamedTuple):
    resource: str
    reason: str
    text: str
    # How much would have to be freed.
    amount: int
    # Whether that is usage, and not requests.
    measured: bool = False
    # Where it would have to be freed; None is anywhere.
    namespaces: Collection[str] | None = None


@dataclass(slots=True)
class Totals:
    """By "cpu", "memory" and "disk". Both include what reservations hold."""

    usage: dict[str, Level]
    requests: dict[str, Level]
    source: str
    warnings: list[str] = field(default_factory=list)


async def add_up(ledger: Ledger, measured: Measured, reserved: Mapping[str, int], pacer: Pacer) -> Totals:
    """Over the nodes that take pods. A node that nobody has measured counts with its requests."""
    size, asked, used = (dict.fromkeys(RESOURCES, 0) for _ in range(3))
    seen = {"cpu": 0, "memory": 0}
    names, counted = list(ledger.nodes), 0
    for start in range(0, len(names), _NODES_PER_LOOK):
        await pacer.breathe()
        rows = [
            (node.allocatable, ledger.tally(name).requested, measured.nodes.get(name))
            for name in names[start : start + _NODES_PER_LOOK]
            if (node := ledger.nodes.get(name)) and not node.cordoned
            if not (node.taints and any(taint.key in _DOWN for taint in node.taints))
        ]
        counted += len(rows)
        for resource, key in RESOURCES.items():
            requested = sum([row[1].get(key, 0) for row in rows])
            size[resource] += sum([row[0].get(key, 0) for row in rows])
            asked[resource] += requested
            used[resource] += requested
            if not measured.nodes or resource not in seen:
                continue
            for _, requests, figures in rows:
                if figures and resource in figures:
                    used[resource] += figures[resource] - requests.get(key, 0)
                    seen[resource] += 1
    totals = Totals({}, {name: Level(asked[name], size[name]) for name in RESOURCES}, "requests")
    for name in RESOURCES:
        held = reserved.get(name, 0)
        if name in measured.totals:
            totals.usage[name] = Level(measured.totals[name][0] + held, measured.totals[name][1])
        elif name != "disk" or size[name]:
            # Requests include the slots already, but no slot holds disk.
            totals.usage[name] = Level(used[name] + (held if seen.get(name, True) else 0), size[name])
    _name_sources(totals, measured, seen, counted)
    return totals


def _name_sources(totals: Totals, measured: Measured, seen: Mapping[str, int], nodes: int) -> None:
    if measured.totals or any(seen.values()):
        totals.source = measured.source
        absent = [name for name in RESOURCES if name not in measured.totals]
        if measured.totals and absent:
            totals.warnings.append(
                f"Prometheus has no figure for {' or '.join(absent)}, so requests stand in"
            )
        elif not measured.totals and (missing := nodes - min(seen.values())):
            totals.warnings.append(f"{missing} of {nodes} nodes are not measured, so their requests stand in")
    if measured.problem and measured.source:
        totals.warnings.append(measured.problem)
    if "disk" not in totals.usage:
        totals.warnings.append("disk was not checked: it is not measured, and no node has ephemeral-storage")


def system_shortages(need: Mapping[str, int], totals: Totals, settings: AppSettings) -> Iterator[Shortage]:
    percent, measured = settings.headroom_percent, totals.source != "requests"
    if level := totals.usage.get("disk"):
        floor = quantity.to_units(quantity.parse(settings.disk_floor))
        subject = "it needs" if need["disk"] >= floor else "every app needs a floor of"
        if found := _over("disk", max(need["disk"], floor), level, percent, "the cluster", subject):
            yield Shortage("disk", "DiskPressure", *found)
    for resource in ("memory", "cpu"):
        if found := _over(resource, need[resource], totals.usage[resource], percent, "the cluster"):
            yield Shortage(resource, f"System{_NAMES[resource]}Pressure", *found, measured)


def request_shortages(need: Mapping[str, int], totals: Totals) -> Iterator[Shortage]:
    for resource in ("cpu", "memory"):
        free = totals.requests[resource].total - totals.requests[resource].used
        if need[resource] > max(free, 0):
            short = need[resource] - free
            text = (
                f"it needs {show(resource, need[resource])} of {resource}, but the requests of other pods "
                f"leave {show(resource, max(free, 0))} ({show(resource, short)} short)"
            )
            yield Shortage(resource, f"K8sRequest{_NAMES[resource]}Pressure", text, short)


class Owner(NamedTuple):
    name: str
    limits: OwnerLimits
    namespaces: Collection[str]
    # By "cpu" and "memory".
    used: Mapping[str, int]


def owner_shortages(need: Mapping[str, int], owner: Owner, percent: int) -> Iterator[Shortage]:
    for resource, limit in (("memory", owner.limits.memory), ("cpu", owner.limits.cpu)):
        level = Level(owner.used[resource], quantity.to_count(resource, quantity.parse(limit)))
        if level.total and (found := _over(resource, need[resource], level, percent, f"owner {owner.name}")):
            yield Shortage(resource, f"User{_NAMES[resource]}Pressure", *found, True, owner.namespaces)


def use_of(pod: PodRecord, resource: str, measured: Measured | None = None) -> int:
    """What the pod was measured to use, or else what it requests."""
    figures = measured.pods.get((pod.namespace, pod.name), {}) if measured else {}
    return figures.get(resource, pod.shape.requests.get(RESOURCES[resource], 0))


def show(resource: str, count: int) -> str:
    if resource == "cpu":
        return quantity.spell_count("cpu", count)
    for shift, unit in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
        if count >> shift:
            return f"{count / (1 << shift):.2f}".rstrip("0").rstrip(".") + unit
    return f"{count} bytes" if count else "0"


def _over(
    resource: str, need: int, level: Level, percent: int, whose: str, subject: str = "it needs"
) -> tuple[str, int] | None:
    headroom = level.total * percent // 100 - level.used
    if not need or need <= headroom:
        return None
    wanted, free, total, used, short = (
        show(resource, n) for n in (need, max(headroom, 0), level.total, level.used, need - headroom)
    )
    text = f"{subject} {wanted} of {resource}, but {whose} has {free} to spare ({short} short)"
    return f"{text}: {percent}% of {total}, less {used} in use", need - headroom
