"""The claim behind a plain request for cards, where a DeviceClass serves it and fastfit is the allocator."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from extender.devices.asks import Ask
from extender.devices.dra.claims import FOR_PLAIN_REQUEST
from extender.devices.dra.devices import CORES

_LONGEST_STEM = 40


class PlainClaim(NamedTuple):
    manifest: dict[str, Any]
    # The pod's `extendedResourceClaimStatus`, which tells the kubelet which container has which devices.
    status: dict[str, Any]


def can_be_claimed(asks: Sequence[Ask], resource: str) -> bool:
    """Whole cards only. A claim cannot pass an init container's card on to the next container."""
    return bool(asks) and all(
        ask.resource == resource and ask.counted and ask.lasting and (ask.memory, ask.percent) == (0, 100)
        for ask in asks
    )


def plain_claim(name: str, uid: str, asks: Sequence[Ask], device_class: str, metered: bool) -> PlainClaim:
    """For the pod of that name and UID. On `metered` devices it names cores, or it would take them all."""
    requests, mappings = [], []
    for ask in asks:
        request = f"container-{ask.position}"
        exactly = {"deviceClassName": device_class, "allocationMode": "ExactCount", "count": ask.count}
        capacity = {"capacity": {"requests": {CORES: str(ask.cores)}}} if metered else {}
        requests.append({"name": request, "exactly": exactly | capacity})
        mappings.append(
            {"containerName": ask.container, "resourceName": ask.resource, "requestName": request}
        )
    # The next try finds the same claim. A spec cannot be changed, so another one needs another name.
    digest = hashlib.sha256(msgspec.json.encode((uid, requests))).hexdigest()[:12]
    metadata = {
        "name": f"{name[:_LONGEST_STEM].rstrip('.-')}-gpus-{digest}",
        "annotations": {FOR_PLAIN_REQUEST: "true"},
        "ownerReferences": [
            {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": True}
        ],
    }
    kind = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim"}
    return PlainClaim(
        kind | {"metadata": metadata, "spec": {"devices": {"requests": requests}}},
        {"resourceClaimName": metadata["name"], "requestMappings": mappings},
    )
