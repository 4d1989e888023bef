"""Stands in for the kubelet and HAMi's device plugin on every node, against the real API server.

It shares no code with fastfit's reader or writer of HAMi's annotations, so it can disagree with them.
"""

import asyncio
import threading
import time
from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

import aiohttp
import msgspec

from extender.cluster.transport import AbruptConnector
from tests.e2e.api import trusting
from tests.e2e.builders import (
    ASSIGNED_NODE,
    BIND_PHASE,
    BIND_TIME,
    GPU,
    LOCK,
    REGISTER,
    TO_ALLOCATE,
    running_status,
)
from tests.e2e.processes import TIMEOUT

_BOUND_PODS = "/api/v1/pods?fieldSelector=spec.nodeName!%3D"
_RETRY_SECONDS = 0.1


class Device(NamedTuple):
    uuid: str
    vendor: str
    memory: int
    cores: int


class RefusedError(Exception):
    """An error reply from the API server, or from the plugin to the kubelet."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class DevicePlugin:
    """Use it as a context manager. Pods are named "namespace/name".

    `given[pod][container]` lists the devices that a container really got, `failed[pod]` says why a pod
    was rejected, and `started` lists the pods that were marked Running. `busy_seconds` is the time spent
    between being asked for a pod's cards and unlocking, summed over nodes. A pod that first shows up with
    its bind phase at "success" counts as served earlier.
    """

    def __init__(self, control_plane, *, finish_deletions: bool = True, resource: str = GPU) -> None:
        self.given: dict[str, dict[str, list[Device]]] = {}
        self.failed: dict[str, str] = {}
        self.started: list[str] = []
        self.busy_seconds = 0.0
        self.finish_deletions = finish_deletions
        self._plane = control_plane
        self._resource = resource
        self._admitted: set[str] = set()
        self._deleted: set[str] = set()
        self._ended: set[str] = set()
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._working = asyncio.Event()
        self._working.set()
        self._tasks: set[asyncio.Task] = set()
        self._crashes: list[BaseException] = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start())

    def __enter__(self) -> "DevicePlugin":
        return self

    def __exit__(self, *_) -> None:
        self.close()

    def pause(self) -> None:
        """Admit and delete no more pods until `resume`, so a locked node stays locked."""
        self._run(self._call_soon(self._working.clear))

    def resume(self) -> None:
        self._run(self._call_soon(self._working.set))

    def close(self) -> None:
        if self._loop.is_closed():
            return
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        if self._crashes:
            raise self._crashes[0]

    def _run(self, coroutine) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(TIMEOUT)

    async def _call_soon(self, function) -> None:
        function()

    async def _start(self) -> None:
        self._session = aiohttp.ClientSession(
            self._plane.url,
            connector=AbruptConnector(limit=32, ssl=trusting(self._plane.certificate)),
            headers={"Authorization": f"Bearer {self._plane.token}"},
            timeout=aiohttp.ClientTimeout(total=None),
            read_bufsize=1 << 20,
        )
        self._spawn(self._watch())

    async def _stop(self) -> None:
        tasks = list(self._tasks)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._session.close()

    def _spawn(self, coroutine) -> None:
        def ended(task: asyncio.Task) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and task.exception():
                self._crashes.append(task.exception())

        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(ended)

    async def _watch(self) -> None:
        while True:
            try:
                listed = await self._call("GET", _BOUND_PODS)
                for pod in listed["items"]:
                    self._notice(pod)
                path = f"{_BOUND_PODS}&watch=true&resourceVersion={listed['metadata']['resourceVersion']}"
                async with self._session.get(path) as reply:
                    reply.raise_for_status()
                    async for line in reply.content:
                        event = msgspec.json.decode(line)
                        if event["type"] in ("ADDED", "MODIFIED"):
                            self._notice(event["object"])
                        elif event["type"] == "DELETED":
                            self._ended.add(event["object"]["metadata"]["uid"])
            except (aiohttp.ClientError, OSError, RefusedError, msgspec.DecodeError):
                await asyncio.sleep(_RETRY_SECONDS)

    def _notice(self, pod: dict) -> None:
        meta = pod["metadata"]
        if pod["status"]["phase"] in ("Succeeded", "Failed"):
            self._ended.add(meta["uid"])
        if "deletionTimestamp" in meta:
            if self.finish_deletions and meta["uid"] not in self._deleted:
                self._deleted.add(meta["uid"])
                self._spawn(self._delete(pod))
        elif pod["status"]["phase"] == "Pending" and meta["uid"] not in self._admitted:
            self._admitted.add(meta["uid"])
            self._spawn(self._admit(pod))

    # The kubelet.

    async def _delete(self, pod: dict) -> None:
        await self._working.wait()
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        await self._unless_gone("DELETE", _path(pod), options)

    async def _admit(self, pod: dict) -> None:
        name, node = _name(pod), pod["spec"]["nodeName"]
        status = running_status(pod)
        async with self._turns[node]:
            await self._working.wait()
            if pod["metadata"]["uid"] in self._ended:
                return
            began = time.perf_counter()
            try:
                for container, count in self._requests(pod):
                    if devices := await self._allocate(node, count):
                        self.given.setdefault(name, {})[container] = devices
            except RefusedError as error:
                self.failed[name] = str(error)
                message = f"Pod was rejected: Allocate failed due to {error}"
                status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
            self.busy_seconds += time.perf_counter() - began
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        if await self._unless_gone("PATCH", f"{_path(pod)}/status", patch) and status["phase"] == "Running":
            self.started.append(name)

    def _requests(self, pod: dict) -> list[tuple[str, int]]:
        if _annotations(pod).get(BIND_PHASE) == "success":
            return []
        containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
        counts = [
            (c["name"], int(c["resources"].get("limits", {}).get(self._resource, 0))) for c in containers
        ]
        return [(name, count) for name, count in counts if count]

    # The plugin. It is told only how many devices are wanted, never for which pod.

    async def _allocate(self, node_name: str, count: int) -> list[Device]:
        node = await self._call("GET", f"/api/v1/nodes/{node_name}")
        if REGISTER not in _annotations(node):
            return []  # A stock plugin, which needs nothing from the scheduler.
        pod = await self._pending_pod(node)
        try:
            segments = _decode(_annotations(pod).get(TO_ALLOCATE, ""))
            containers = len(pod["spec"].get("initContainers", ())) + len(pod["spec"]["containers"])
            position = next((index for index, each in enumerate(segments[:containers]) if each), None)
            if position is None:
                raise RefusedError("device request not found")
            devices, segments[position] = segments[position], []
            if len(devices) != count:
                raise RefusedError("device number not matched")
            if unknown := [each.uuid for each in devices if each.uuid not in _uuids(node)]:
                raise RefusedError(f"unknown device {unknown[0]!r}")  # In truth, the runtime refuses it.
            erased = {"metadata": {"annotations": {TO_ALLOCATE: _encode(segments)}}}
            await self._call("PATCH", _path(pod), erased)
        except RefusedError:
            await self._finish(node_name, pod, "failed")
            raise
        refreshed = await self._unless_gone("GET", _path(pod))
        if refreshed and "NVIDIA" not in _annotations(refreshed).get(TO_ALLOCATE, ""):
            await self._finish(node_name, pod, "success")
        return devices

    async def _pending_pod(self, node: dict) -> dict:
        name, lock = node["metadata"]["name"], _annotations(node).get(LOCK)
        if lock is not None:
            stamp, *owner = lock.split(",")
            if len(owner) not in (0, 2) or not _is_time(stamp):
                raise RefusedError(f"malformed lock annotation {lock!r}")
            if owner and all(owner):
                return await self._call("GET", f"/api/v1/namespaces/{owner[0]}/pods/{owner[1]}")
        for pod in (await self._call("GET", f"/api/v1/pods?fieldSelector=spec.nodeName%3D{name}"))["items"]:
            written = _annotations(pod)
            if (
                pod["status"]["phase"] == "Pending"
                and BIND_TIME in written
                and written.get(BIND_PHASE) in ("allocating", "success")
                and written.get(ASSIGNED_NODE) == name
            ):
                return pod
        raise RefusedError(f"no binding pod found on node {name}")

    async def _finish(self, node_name: str, pod: dict, phase: str) -> None:
        await self._unless_gone("PATCH", _path(pod), {"metadata": {"annotations": {BIND_PHASE: phase}}})
        path, owner = f"/api/v1/nodes/{node_name}", "," + _name(pod).replace("/", ",")
        while node := await self._unless_gone("GET", path):
            lock = _annotations(node).get(LOCK)
            if lock is None or ("," in lock and not lock.endswith(owner)):
                return
            metadata = {"resourceVersion": node["metadata"]["resourceVersion"], "annotations": {LOCK: None}}
            if await self._unless_gone("PATCH", path, {"metadata": metadata}):
                return

    async def _unless_gone(self, method: str, path: str, body: dict | None = None) -> dict | None:
        """None if the object has gone, changed, or been replaced by one with another UID."""
        try:
            return await self._call(method, path, body)
        except RefusedError as error:
            if error.status in (404, 409) or (error.status == 422 and "metadata.uid" in str(error)):
                return None
            raise

    async def _call(self, method: str, path: str, body: dict | None = None) -> dict:
        """Waits out an API server that is down or busy."""
        headers = {
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"
        }
        data = None if body is None else msgspec.json.encode(body)
        while True:
            try:
                async with self._session.request(method, path, data=data, headers=headers) as reply:
                    raw = await reply.read()
            except (aiohttp.ClientError, OSError):
                pass
            else:
                if reply.ok:
                    return msgspec.json.decode(raw)
                if reply.status < 500 and reply.status != 429:
                    raise RefusedError(msgspec.json.decode(raw)["message"], reply.status)
            await asyncio.sleep(_RETRY_SECONDS)


def _annotations(obj: dict) -> dict:
    return obj["metadata"].get("annotations", {})


def _name(pod: dict) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def _path(pod: dict) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def _is_time(text: str) -> bool:
    try:
        return "T" in text and datetime.fromisoformat(text).tzinfo is not None
    except ValueError:
        return False


def _uuids(node: dict) -> list[str]:
    text = _annotations(node)[REGISTER]
    if text.startswith("["):
        return [each["id"] for each in msgspec.json.decode(text)]
    return [each.partition(",")[0] for each in text.split(":") if each]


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
