"""Reads the few fields that the stand-ins and the checker need. It shares no code with fastfit."""

import json
from datetime import datetime
from functools import cache

from tests.e2e.builders import ALLOCATED, GPU, GPU_MEMORY, REGISTER

CARD = 16_384
CPU_QUOTA, GPU_QUOTA = "requests.cpu", "limits.nvidia.com/gpumem"
GANG, GANG_SIZE = "fastfit.dev/gang", "fastfit.dev/gang-size"
_UNITS = {"m": 0.001, "k": 1000, "Ki": 1024}


def key_of(obj: dict) -> tuple[str, str]:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def uid_of(obj: dict) -> str:
    return obj["metadata"]["uid"]


def label(obj: dict, name: str) -> str:
    return obj["metadata"].get("labels", {}).get(name, "")


def annotation(obj: dict, name: str) -> str:
    return obj["metadata"].get("annotations", {}).get(name, "")


def seconds(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


@cache
def amount(text: str) -> float:
    digits = text.rstrip("mkKi")
    return float(digits) * _UNITS.get(text[len(digits) :], 1)


def node_of(pod: dict) -> str:
    return pod["spec"].get("nodeName", "")


def finished(pod: dict) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def leaving(obj: dict) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def priority_of(pod: dict) -> int:
    return pod["spec"].get("priority", 0)


def cpu_of(pod: dict) -> float:
    return amount(_limits(pod).get("cpu", "0"))


def memory_of(pod: dict) -> int:
    """MiB on its one card."""
    limits = _limits(pod)
    return int(amount(limits.get(GPU_MEMORY, str(CARD)))) if GPU in limits else 0


def share_of(pod: dict) -> tuple[str, int]:
    """The card and the MiB that are written on it."""
    if written := annotation(pod, ALLOCATED):
        card, _, memory, _ = written.split(",")
        return card, int(memory)
    return "", 0


def repel(one: dict, other: dict) -> bool:
    """Whether anti-affinity keeps the two pods on different nodes."""
    return _minds(one, other) or _minds(other, one)


def healthy_cards(node: dict) -> tuple[str, ...]:
    """Those that can take a new pod."""
    if node["spec"].get("unschedulable") or node["status"]["allocatable"][GPU] == "0":
        return ()
    return _healthy(annotation(node, REGISTER))


@cache
def _healthy(registration: str) -> tuple[str, ...]:
    return tuple(each["id"] for each in json.loads(registration) if each.get("health"))


def _limits(pod: dict) -> dict:
    return pod["spec"]["containers"][0]["resources"]["limits"]


def _minds(pod: dict, neighbour: dict) -> bool:
    if "affinity" not in pod["spec"] or key_of(pod)[0] != key_of(neighbour)[0]:
        return False
    (term,) = pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return term["labelSelector"]["matchLabels"]["app"] == label(neighbour, "app")
