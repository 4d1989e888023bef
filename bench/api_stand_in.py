"""Lists and watches for a cluster of 150,000 pods, which a real API server on a small machine cannot hold.

Usage: python -m bench.api_stand_in PORT NODES [mig]. `POST /churn?rate=N` sets the pod events a second,
and `&nodes=1` makes the kubelets report too.
"""

import asyncio
import itertools
import re
import sys
import time
from collections import defaultdict
from contextlib import suppress

import msgspec
import uvloop
from aiohttp import web

from bench import clusters

_BULK = bytes(clusters.MANAGED_FIELDS)
# Stands for the bulk while a pod is stored.
_MARK = b"\0"
_VERSION = re.compile(rb'"resourceVersion":"[0-9]+"')
# Later than that of any object in the first list.
_LIST_VERSION = 200_000_000
# A kubelet with no news reports this often.
_REPORT_SECONDS = 300


class StandIn:
    def __init__(self, size, mig=False):
        node, pods_on = (
            (clusters.mig_node, clusters.mig_pods_on) if mig else (clusters.node, clusters.pods_on)
        )
        self.objects = {
            "nodes": [msgspec.json.encode(node(index)) for index in range(size)],
            "pods": [
                msgspec.json.encode(pod).replace(_BULK, _MARK)
                for index in range(size)
                for pod in pods_on(index)
            ],
        }
        self.rates = {}
        self.sent = 0
        self._events = {"pods": self._pod_events(), "nodes": self._node_events()}
        self._watchers = defaultdict(list)
        self._churning = None

    async def churn(self, request):
        self.rates["pods"] = int(request.query["rate"])
        if "nodes" in request.query:
            self.rates["nodes"] = len(self.objects["nodes"]) / _REPORT_SECONDS
        self._churning = self._churning or asyncio.create_task(self._churn())
        return web.json_response({"sent": self.sent})

    async def get(self, request):
        plural = request.match_info["plural"]
        objects = self.objects.get(plural, [])
        if "watch" in request.query:
            return await self._watch(request, plural)
        start = int(request.query.get("continue", 0))
        end = start + int(request.query.get("limit", len(objects)))
        more = b',"continue":"%d"' % end if end < len(objects) else b""
        items = b",".join(objects[start:end]).replace(_MARK, _BULK)
        return web.Response(body=b'{"metadata":{%s%s},"items":[%s]}' % (self._version(), more, items))

    def _version(self):
        return b'"resourceVersion":"%d"' % (_LIST_VERSION + self.sent)

    async def _watch(self, request, plural):
        response, events = web.StreamResponse(), asyncio.Queue()
        await response.prepare(request)
        self._watchers[plural].append(events)
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                while True:
                    await response.write(await events.get())
        self._watchers[plural].remove(events)
        return response

    async def _churn(self):
        last, due = time.monotonic(), defaultdict(float)
        while True:
            await asyncio.sleep(0.002)
            elapsed, last = time.monotonic() - last, time.monotonic()
            for plural, rate in self.rates.items():
                # No history is kept, so nothing happens while nobody watches.
                due[plural] += elapsed * rate if self._watchers[plural] else 0
                while due[plural] >= 1:
                    due[plural] -= 1
                    self.sent += 1
                    event = _VERSION.sub(self._version(), next(self._events[plural]), count=1)
                    for watcher in self._watchers[plural]:
                        watcher.put_nowait(event)

    def _pod_events(self):
        """A pod goes and comes back, so that each event changes its node's row."""
        pods = self.objects["pods"]
        for number in itertools.count():
            pod = pods[number * 7919 % len(pods)].replace(_MARK, _BULK)
            yield b'{"type":"DELETED","object":%s}\n' % pod
            yield b'{"type":"ADDED","object":%s}\n' % pod

    def _node_events(self):
        for node in itertools.cycle(self.objects["nodes"]):
            yield b'{"type":"MODIFIED","object":%s}\n' % node


if __name__ == "__main__":
    stand_in, app = StandIn(int(sys.argv[2]), "mig" in sys.argv[3:]), web.Application()
    app.add_routes([web.post("/churn", stand_in.churn), web.get("/api/v1/{plural}", stand_in.get)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop())
