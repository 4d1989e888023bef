"""The stand-in, which also stores what is written to it.

Usage: python -m bench.api_with_writes PORT NODES. `POST /churn?rate=N` sets the pod events a second.
"""

import asyncio
import sys
import time
from collections import defaultdict

import msgspec
import uvloop
from aiohttp import web

from bench.api_stand_in import StandIn
from extender.cluster.interface import ApiError
from extender.cluster.kinds import APP, LEASE, NAMESPACE, POD, Kind, kind_named
from extender.cluster.memory import MemoryCluster

ETCD_BYTES = 1536 << 10
_WRITTEN = [APP, LEASE, NAMESPACE, POD, *map(kind_named, ("Deployment", "ResourceQuota"))]
_WRITTEN += map(kind_named, ("ResourcePool", "ResourcePoolClaim"))
_WRITTEN.append(Kind("v1", "ConfigMap", "configmaps"))
_KINDS = {kind.plural: kind for kind in _WRITTEN}


class Watcher:
    def __init__(self):
        self.events = asyncio.Queue()

    def apply(self, raw):
        self.events.put_nowait(b'{"type":"MODIFIED","object":%s}\n' % raw)

    def remove(self, raw):
        self.events.put_nowait(b'{"type":"DELETED","object":%s}\n' % raw)

    def begin_list(self):
        pass

    def end_list(self):
        pass


class Api:
    def __init__(self, size):
        self.bulk, self.cluster, self.watchers = StandIn(size), MemoryCluster(), defaultdict(Watcher)
        for kind in _WRITTEN:
            self.cluster.follow(kind, self.watchers[kind.plural])

    async def handle(self, request):
        parts = request.path.split("/")[3 if request.path.startswith("/api/") else 4 :]
        namespace = ""
        if parts[0] == "namespaces" and len(parts) > 2:
            namespace, parts = parts[1], parts[2:]
        plural, name, subresource = [*parts, "", ""][:3]
        if plural in self.bulk.objects and not (namespace or name):
            request.match_info["plural"] = plural
            return await self.bulk.get(request)
        if "watch" in request.query:
            return await self._watch(request, plural)
        try:
            return web.Response(body=await self._answer(request, plural, namespace, name, subresource))
        except ApiError as error:
            return web.json_response({"kind": "Status", "message": str(error)}, status=error.status)

    async def _answer(self, request, plural, namespace, name, subresource):
        kind, cluster, body = _KINDS.get(plural), self.cluster, await request.read()
        if request.method == "GET" and not name:
            items = await cluster.list(kind, namespace) if kind else []
            return b'{"metadata":{"resourceVersion":"1"},"items":[%s]}' % b",".join(items)
        if kind is None:
            raise ApiError(404, f"no {plural} are kept here")
        if len(body) > ETCD_BYTES:
            raise ApiError(500, "etcdserver: request is too large")
        match request.method:
            case "GET":
                return await cluster.get(kind, namespace, name)
            case "DELETE":
                return msgspec.json.encode(await cluster.delete(kind, namespace, name))
            case "POST" if name:
                return await cluster.post(kind, namespace, name, subresource, body)
            case "POST":
                return await cluster.create(kind, namespace, body)
            case "PUT":
                return await cluster.replace(kind, namespace, name, body, subresource)
        return await cluster.patch(kind, namespace, name, body, subresource)

    async def _watch(self, request, plural):
        response, events = web.StreamResponse(), self.watchers[plural].events
        await response.prepare(request)
        end = time.monotonic() + int(request.query["timeoutSeconds"])
        while time.monotonic() < end and request.transport is not None:
            while not events.empty():
                await response.write(events.get_nowait())
            await asyncio.sleep(0.02)
        return response


if __name__ == "__main__":
    api, app = Api(int(sys.argv[2])), web.Application(client_max_size=3 << 20)
    app.add_routes([web.post("/churn", api.bulk.churn), web.route("*", "/{path:api.*}", api.handle)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop())
