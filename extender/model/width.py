"""How wide a pod may be. Its rules are judged on every node in one call, which nothing can interrupt."""

from msgspec import Struct, structs

from extender.model.decoding import from_parsed
from extender.model.errors import TooLargeError
from extender.model.objects import Container, Pod, PodSpec

MAX_CONTAINERS = 250
MAX_RULES = 1000
MAX_ENTRIES = 20_000


def read_within_limits(manifest: object) -> Pod:
    pod = from_parsed(manifest, Pod, "pod")
    check_width(pod.spec, pod.spec.containers + pod.spec.init_containers)
    return pod


def check_width(spec: PodSpec, containers: tuple[Container, ...]) -> None:
    if len(containers) > MAX_CONTAINERS:
        raise TooLargeError(
            f"the pod has {len(containers)} containers, and at most {MAX_CONTAINERS} are tried"
        )
    rules = [spec.affinity, spec.tolerations, spec.topology_spread_constraints]
    blocks, entries = _count(rules)
    if blocks > MAX_RULES:
        raise TooLargeError(f"the pod's affinity, tolerations and spreading have over {MAX_RULES:,} parts")
    entries += len(spec.node_selector) + len(spec.volumes) + len(spec.overhead)
    for each in containers:
        entries += len(each.ports) + len(each.resources.requests) + len(each.resources.limits)
    if entries > MAX_ENTRIES:
        raise TooLargeError(
            f"the pod has over {MAX_ENTRIES:,} volumes, ports, resources, labels and values in its rules"
        )


def _count(parts: list[object]) -> tuple[int, int]:
    """The blocks in lists, and the entries in lists of text and in maps. It stops once past the limit."""
    blocks = entries = 0
    while parts and blocks <= MAX_RULES:
        part = parts.pop()
        if isinstance(part, Struct):
            parts += filter(None, structs.astuple(part))
        elif isinstance(part, tuple) and part and isinstance(part[0], Struct):
            blocks += len(part)
            parts += part
        elif isinstance(part, tuple | dict):
            entries += len(part)
    return blocks, entries
