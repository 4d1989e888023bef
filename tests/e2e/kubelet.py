"""Stands in for the kubelet on every node, against the real API server. A subclass supplies the plugin."""

import asyncio
import threading
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from datetime import UTC, datetime
from typing import NamedTuple, Self

import aiohttp
import msgspec

from extender.cluster.transport import AbruptConnector
from tests.e2e.api import trusting
from tests.e2e.builders import BIND_PHASE, GPU, running_status
from tests.e2e.processes import TIMEOUT

_BOUND_PODS = "/api/v1/pods?fieldSelector=spec.nodeName!%3D"
_RETRY_SECONDS = 0.1


class Device(NamedTuple):
    uuid: str
    vendor: str
    memory: int
    cores: int


class Load(NamedTuple):
    """What the containers on one card were given, in all."""

    memory: int = 0
    cores: int = 0
    containers: int = 0


class Grant(NamedTuple):
    """What the plugin gave one container."""

    # The kubelet's own names for the devices, which it hands from an init container to the next container.
    ids: list[str]
    devices: list[Device]


class RefusedError(Exception):
    """An error reply from the API server, or from the plugin to the kubelet."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Kubelet(ABC):
    """Use it as a context manager. Pods are named "namespace/name".

    Each node admits its pods one by one in the order in which they were bound, even those that have been
    deleted since. A pod that first shows up with its bind phase at "success" counts as served earlier.

    `given[pod][container]` lists the devices that a container really got, and `most_given[card]` is the most
    that containers ever had of that card at once. `failed[pod]` says why a pod was rejected. `seen`,
    `admitted` and `started` list the pods that came, that passed admission, and that were marked Running.
    `busy_seconds` is the time spent in admission, summed over nodes. While `pull_images` is off, an admitted
    pod gets its start time and stays Pending.
    """

    def __init__(self, control_plane, *, finish_deletions: bool = True, resource: str = GPU) -> None:
        self.given: dict[str, dict[str, list[Device]]] = {}
        self.most_given: dict[str, Load] = {}
        self.failed: dict[str, str] = {}
        self.seen: list[str] = []
        self.admitted: list[str] = []
        self.started: list[str] = []
        self.busy_seconds = 0.0
        self.finish_deletions = finish_deletions
        self.pull_images = True
        self._plane = control_plane
        self._resource = resource
        self._queued: set[str] = set()
        self._deleted: set[str] = set()
        self._finished: set[str] = set()
        self._gone: set[str] = set()
        # By node and then by pod's UID, what its containers that keep running were given.
        self._in_use: dict[str, dict[str, list[Grant]]] = defaultdict(dict)
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._working = asyncio.Event()
        self._working.set()
        self._tasks: set[asyncio.Task] = set()
        self._crashes: list[BaseException] = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start())

    def __enter__(self) -> Self:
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

    @abstractmethod
    async def _allocate(self, node: str, count: int, reused: list[str], taken: set[str]) -> Grant:
        """Call the plugin for one container. It is told how many devices are wanted, never for which pod.

        The container gets the `reused` ids, and none of those that others have `taken`.
        """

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
        await self._loop.shutdown_default_executor()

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
                self._gone |= self._queued - {pod["metadata"]["uid"] for pod in listed["items"]}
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
                            self._gone.add(event["object"]["metadata"]["uid"])
            except (aiohttp.ClientError, OSError, RefusedError, msgspec.DecodeError):
                await asyncio.sleep(_RETRY_SECONDS)

    def _notice(self, pod: dict) -> None:
        meta = pod["metadata"]
        if pod["status"]["phase"] in ("Succeeded", "Failed"):
            self._finished.add(meta["uid"])
        if "deletionTimestamp" in meta:
            if self.finish_deletions and meta["uid"] not in self._deleted:
                self._deleted.add(meta["uid"])
                self._spawn(self._delete(pod))
        elif pod["status"]["phase"] == "Pending" and meta["uid"] not in self._queued:
            self._queued.add(meta["uid"])
            self.seen.append(name_of(pod))
            self._spawn(self._admit(pod))

    async def _delete(self, pod: dict) -> None:
        await self._working.wait()
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        await self._unless_gone("DELETE", path_of(pod), options)

    async def _admit(self, pod: dict) -> None:
        name, uid = name_of(pod), pod["metadata"]["uid"]
        status = running_status(pod) if self.pull_images else {"phase": "Pending"}
        async with self._turns[pod["spec"]["nodeName"]]:
            await self._working.wait()
            if uid in self._finished:
                return
            began = time.perf_counter()
            try:
                await self._give_devices(pod)
            except RefusedError as error:
                self.failed[name] = str(error)
                message = f"Pod was rejected: Allocate failed due to {error}, which is unexpected"
                status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
            self.busy_seconds += time.perf_counter() - began
        status["startTime"] = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        patch = {"metadata": {"uid": uid}, "status": status}
        reported = await self._unless_gone("PATCH", f"{path_of(pod)}/status", patch)
        if reported and status["phase"] != "Failed":
            self.admitted.append(name)
        if reported and status["phase"] == "Running":
            self.started.append(name)

    async def _give_devices(self, pod: dict) -> None:
        """A pod that is rejected halfway starts no container, so it has been given nothing."""
        node, uid = pod["spec"]["nodeName"], pod["metadata"]["uid"]
        given: dict[str, list[Device]] = {}
        running: list[Grant] = []
        # The containers that run together, as each of them starts.
        moments: list[list[Grant]] = []
        reusable: list[str] = []
        for container, count, lasting in self._requests(pod):
            taken = {each for grant in self._others(node) + running for each in grant.ids}
            grant = await self._allocate(node, count, reusable[:count], taken | set(reusable))
            reusable = [each for each in reusable if each not in grant.ids]
            moments.append([*running, grant])
            if lasting:
                running.append(grant)
            else:
                reusable += grant.ids
            if grant.devices:
                given[container] = grant.devices
        if given:
            self.given[name_of(pod)] = given
        if given and uid not in self._gone:
            for moment in moments:
                self._note_load(self._others(node) + moment)
            self._in_use[node][uid] = running

    def _requests(self, pod: dict) -> list[tuple[str, int, bool]]:
        """Each GPU container's name, its number of devices, and whether it keeps running."""
        if annotations_of(pod).get(BIND_PHASE) == "success":
            return []
        containers = [(c, c.get("restartPolicy") == "Always") for c in pod["spec"].get("initContainers", ())]
        containers += [(c, True) for c in pod["spec"]["containers"]]
        return [
            (each["name"], count, lasting)
            for each, lasting in containers
            if (count := int(each["resources"].get("limits", {}).get(self._resource, 0)))
        ]

    def _others(self, node: str) -> list[Grant]:
        pods = self._in_use[node]
        for uid in [uid for uid in pods if uid in self._gone or uid in self._finished]:
            del pods[uid]
        return [grant for grants in pods.values() for grant in grants]

    def _note_load(self, grants: list[Grant]) -> None:
        by_card: dict[str, list[Device]] = defaultdict(list)
        for grant in grants:
            for device in grant.devices:
                by_card[device.uuid].append(device)
        for card, devices in by_card.items():
            now = Load(sum(d.memory for d in devices), sum(d.cores for d in devices), len(devices))
            self.most_given[card] = Load(*map(max, now, self.most_given.get(card, Load())))

    async def _advertise(self, node: str, count: int) -> None:
        await self._unless_gone(
            "PATCH", f"/api/v1/nodes/{node}/status", {"status": {"allocatable": {self._resource: str(count)}}}
        )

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


def annotations_of(obj: dict) -> dict:
    return obj["metadata"].get("annotations", {})


def name_of(pod: dict) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def path_of(pod: dict) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
