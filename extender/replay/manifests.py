"""A trace's nodes and pods as Kubernetes objects."""

import json
from typing import Any

from extender.devices.cards import MIG
from extender.devices.hami.registration import REGISTER
from extender.devices.selection import USE_MODELS
from extender.replay.trace import MigProfile, TraceNode, TracePod
from extender.settings.gpu import ResourceNames

_NAMES = ResourceNames()
# A trace puts no cap on pods per card or per node.
_SLOTS = 1000
_PODS = 10_000


def node_manifest(number: int, node: TraceNode) -> dict[str, Any]:
    name = f"node-{number:05}"
    card: dict[str, Any] = {
        "count": _SLOTS,
        "devmem": node.card_mib,
        "devcore": 100,
        "type": _exact(node.model),
        "health": True,
    }
    if node.profiles:
        # As the plugin counts them. It weighs in how full `binpack` and `spread` take a card to be.
        card["count"] = max(len(each.starts) for each in node.profiles)
        card |= {"mode": MIG, "migProfiles": [registered_profile(each) for each in node.profiles]}
    cards = [{"id": f"GPU-{number}-{index}", "index": index} | card for index in range(node.cards)]
    amounts = {
        "cpu": f"{node.millicores}m",
        "memory": f"{node.memory_mib}Mi",
        "pods": str(_PODS),
        _NAMES.count: str(_SLOTS * node.cards),
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "annotations": {REGISTER: json.dumps(cards)}},
        "status": {"allocatable": amounts, "capacity": amounts},
    }


def pod_manifest(number: int, pod: TracePod) -> dict[str, Any]:
    limits = {"cpu": f"{pod.millicores}m", "memory": f"{pod.memory_mib}Mi"}
    if pod.cards:
        limits[_NAMES.count] = str(pod.cards)
    if pod.card_mib:
        limits[_NAMES.memory] = str(pod.card_mib)
    annotations = {USE_MODELS: ",".join(map(_exact, pod.models))} if pod.models else {}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"pod-{number:06}", "namespace": "default", "annotations": annotations},
        "spec": {
            "schedulerName": "fastfit",
            "containers": [{"name": "main", "image": "none", "resources": {"limits": limits}}],
        },
    }


def registered_profile(profile: MigProfile) -> dict[str, Any]:
    placements = [{"start": start, "size": profile.size} for start in profile.starts]
    return {"name": profile.name, "memoryMB": profile.mib, "core": profile.cores, "placements": placements}


def _exact(model: str) -> str:
    """Models match as substrings, so without the brackets A10 would match A100."""
    return f"[{model}]"
