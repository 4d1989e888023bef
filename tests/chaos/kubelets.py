"""The stand-ins for the kubelet and HAMi's plugin, on the API server in memory."""

import asyncio
import random
import time
from urllib.parse import unquote

import msgspec

from extender.cluster.interface import ApiError
from extender.cluster.kinds import NODE, POD
from extender.model.wording import timestamp
from tests.chaos.api_server import GRACE_SECONDS, ApiServer
from tests.chaos.clock import TICK
from tests.chaos.objects import key_of, node_of, uid_of
from tests.e2e.device_plugin import DevicePlugin
from tests.e2e.kubelet import RefusedError


class Kubelets(DevicePlugin):
    def __init__(self, api: ApiServer, chance: random.Random, spawn) -> None:
        super().__init__(None)
        # Its own thread is not needed. Its work is done on the simulated loop.
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._api, self._chance, self._spawn, self._run = api, chance, spawn, spawn
        # By UID, for how many more seconds a pod's containers do not stop.
        self.stuck: dict[str, float] = {}
        api.watchers[POD].append(self._pod_changed)

    def _run(self, coroutine) -> None:
        coroutine.close()

    def _pod_changed(self, old: dict | None, new: dict | None) -> None:
        if new is None:
            self._gone.add(uid_of(old))
        elif node_of(new) and self._api.node(node_of(new)):
            self._notice(new)

    async def _delete(self, pod: dict) -> None:
        await asyncio.sleep(self._chance.uniform(0, GRACE_SECONDS))
        await asyncio.sleep(self.stuck.pop(uid_of(pod), 0))
        self._api.drop(POD, *key_of(pod))

    async def _call(self, method: str, path: str, body: dict | None = None) -> dict:
        await asyncio.sleep(self._chance.choice((0, 0, 0, TICK)))
        match path.split("/")[3:]:
            case ["nodes", name, *subresource]:
                place = NODE, "", name
            case ["namespaces", namespace, "pods", name, *subresource]:
                place = POD, namespace, name
            case _:
                node = unquote(path).rpartition("=")[2]
                return {"items": [pod for pod in self._api.all[POD].values() if node_of(pod) == node]}
        if body and "startTime" in body.get("status", ()):
            body["status"]["startTime"] = timestamp(time.time())
        try:
            call = self._api.get(*place) if method == "GET" else self._api.patch(*place, body, *subresource)
            return msgspec.json.decode(await call)
        except ApiError as error:
            raise RefusedError(str(error), error.status) from None
