"""Stands in for HAMi's device plugin on every node, under the stand-in for the kubelet.

It shares no code with fastfit's reader or writer of HAMi's annotations, so it can disagree with them.
"""

from datetime import datetime

import msgspec

from tests.e2e.builders import ASSIGNED_NODE, BIND_PHASE, BIND_TIME, LOCK, REGISTER, TO_ALLOCATE
from tests.e2e.kubelet import Device, Grant, Kubelet, RefusedError, annotations_of, name_of, path_of
from tests.mig import ALLOCATIONS


class DevicePlugin(Kubelet):
    """`preferred_allocation` is enablegetpreferredallocation, under which the kubelet picks the card."""

    def __init__(self, control_plane, *, preferred_allocation: bool = False, **options) -> None:
        self.preferred_allocation = preferred_allocation
        self._dead: set[str] = set()
        super().__init__(control_plane, **options)

    def crash(self, node: str) -> None:
        """From now on the kubelet rejects each GPU pod at once. The node goes on advertising its cards."""
        self._dead.add(node)

    def report_crash(self, node: str) -> None:
        """Advertise no cards, as the kubelet does in its next report on the node, within ten seconds."""
        self._run(self._advertise(node, 0))

    def restart(self, node: str) -> None:
        self._dead.discard(node)
        self._run(self._advertise_all(node))

    async def _advertise_all(self, node_name: str) -> None:
        if node := await self._unless_gone("GET", f"/api/v1/nodes/{node_name}"):
            await self._advertise(node_name, sum(_slots(node).values()))

    async def _allocate(self, node: str, count: int, reused: list[str], taken: set[str]) -> Grant:
        """A card's UUID serves as the kubelet's id for any of its slots."""
        if node in self._dead:
            raise RefusedError(
                f"no healthy devices present; cannot allocate unhealthy devices {self._resource}"
            )
        devices = await self._serve(node, count)
        ids = [*reused, *(each.uuid for each in devices if each.uuid not in reused)][:count]
        if self.preferred_allocation:
            devices = [each._replace(uuid=uuid) for each, uuid in zip(devices, ids, strict=True)]
        return Grant(ids, devices)

    async def _serve(self, node_name: str, count: int) -> list[Device]:
        node = await self._call("GET", f"/api/v1/nodes/{node_name}")
        if REGISTER not in annotations_of(node):
            return []  # A stock plugin, which needs nothing from the scheduler.
        pod = await self._pending_pod(node)
        try:
            segments = _decode(annotations_of(pod).get(TO_ALLOCATE, ""))
            containers = len(pod["spec"].get("initContainers", ())) + len(pod["spec"]["containers"])
            position = next((index for index, each in enumerate(segments[:containers]) if each), None)
            if position is None:
                raise RefusedError("device request not found")
            devices, segments[position] = segments[position], []
            if len(devices) != count:
                raise RefusedError("device number not matched")
            if unknown := [each.uuid for each in devices if each.uuid not in _slots(node)]:
                raise RefusedError(f"unknown device {unknown[0]!r}")  # In truth, the runtime refuses it.
            erased = {"metadata": {"annotations": {TO_ALLOCATE: _encode(segments)}}}
            if '"migProfiles"' in annotations_of(node)[REGISTER]:
                neighbours = await self._call(
                    "GET", f"/api/v1/pods?fieldSelector=spec.nodeName%3D{node_name}"
                )
                devices, entries = _make_instances(node, neighbours["items"], pod, position, devices)
                erased["metadata"]["annotations"][ALLOCATIONS] = msgspec.json.encode(entries).decode()
            await self._call("PATCH", path_of(pod), erased)
        except RefusedError:
            await self._finish(node_name, pod, "failed")
            raise
        refreshed = await self._unless_gone("GET", path_of(pod))
        if refreshed and "NVIDIA" not in annotations_of(refreshed).get(TO_ALLOCATE, ""):
            await self._finish(node_name, pod, "success")
        return devices

    async def _pending_pod(self, node: dict) -> dict:
        name, lock = node["metadata"]["name"], annotations_of(node).get(LOCK)
        if lock is not None:
            stamp, *owner = lock.split(",")
            if len(owner) not in (0, 2) or not _is_time(stamp):
                raise RefusedError(f"malformed lock annotation {lock!r}")
            if owner and all(owner):
                return await self._call("GET", f"/api/v1/namespaces/{owner[0]}/pods/{owner[1]}")
        for pod in (await self._call("GET", f"/api/v1/pods?fieldSelector=spec.nodeName%3D{name}"))["items"]:
            written = annotations_of(pod)
            if (
                pod["status"]["phase"] == "Pending"
                and BIND_TIME in written
                and written.get(BIND_PHASE) in ("allocating", "success")
                and written.get(ASSIGNED_NODE) == name
            ):
                return pod
        raise RefusedError(f"no binding pod found on node {name}")

    async def _finish(self, node_name: str, pod: dict, phase: str) -> None:
        await self._unless_gone("PATCH", path_of(pod), {"metadata": {"annotations": {BIND_PHASE: phase}}})
        path, owner = f"/api/v1/nodes/{node_name}", "," + name_of(pod).replace("/", ",")
        while node := await self._unless_gone("GET", path):
            lock = annotations_of(node).get(LOCK)
            if lock is None or ("," in lock and not lock.endswith(owner)):
                return
            metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "annotations": {LOCK: None}}
            if await self._unless_gone("PATCH", path, {"metadata": metadata}):
                return


def _make_instances(
    node: dict, pods: list[dict], pod: dict, position: int, devices: list[Device]
) -> tuple[list[Device], list[dict]]:
    """Return a container's MIG devices, and its pod's entries with the identities of those filled in."""
    entries = _entries(pod)
    own = sorted((e for e in entries if e["containerIndex"] == position), key=lambda e: e["deviceIndex"])
    if [each["gpuUUID"] for each in own] != [each.uuid for each in devices]:
        raise RefusedError("the MIG reservations do not match the devices")
    cards = {each["id"]: each for each in msgspec.json.decode(annotations_of(node)[REGISTER])}
    others = [
        entry
        for each in pods
        if name_of(each) != name_of(pod) and _is_active(each)
        for entry in _entries(each)
    ]
    for entry in own:
        card, run = entry["gpuUUID"], entry["placement"]
        if not any(
            p["name"] == entry["profile"] and run in p["placements"] for p in cards[card]["migProfiles"]
        ):
            raise RefusedError(f"invalid placement {run} for profile {entry['profile']}")
        made = (
            each["placement"] for each in others + entries if each["gpuUUID"] == card and "migUUID" in each
        )
        if any(
            at["start"] < run["start"] + run["size"] and run["start"] < at["start"] + at["size"]
            for at in made
        ):
            raise RefusedError(f"create GI at {run}: insufficient resources")
        entry |= {
            "migUUID": f"MIG-{card}-{run['start']}",
            "gpuInstanceID": run["start"],
            "computeInstanceID": 0,
        }
    return [Device(each["migUUID"], "NVIDIA", 0, 0) for each in own], entries


def _entries(pod: dict) -> list[dict]:
    return msgspec.json.decode(annotations_of(pod).get(ALLOCATIONS, "[]"))


def _is_active(pod: dict) -> bool:
    return "deletionTimestamp" not in pod["metadata"] and pod["status"]["phase"] not in (
        "Succeeded",
        "Failed",
    )


def _is_time(text: str) -> bool:
    try:
        return "T" in text and datetime.fromisoformat(text).tzinfo is not None
    except ValueError:
        return False


def _slots(node: dict) -> dict[str, int]:
    """How many times the plugin lists each card to the kubelet."""
    text = annotations_of(node)[REGISTER]
    if text.startswith("["):
        return {each["id"]: each.get("count", 0) for each in msgspec.json.decode(text)}
    rows = [each.split(",") for each in text.split(":") if each]
    return {row[0]: int(row[1]) for row in rows}


def _decode(text: str) -> list[list[Device]]:
    try:
        return [
            [_device(*entry.split(",")[:4]) for entry in segment.split(":") if "," in entry]
            for segment in text.split(";")
        ]
    except (TypeError, ValueError):
        raise RefusedError(f"pod annotation format error in {text!r}") from None


def _device(uuid: str, vendor: str, memory: str, cores: str) -> Device:
    return Device(uuid, vendor, int(memory), int(cores))


def _encode(segments: list[list[Device]]) -> str:
    return ";".join("".join(",".join(map(str, each)) + ":" for each in segment) for segment in segments)
