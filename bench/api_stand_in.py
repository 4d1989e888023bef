"""Lists and watches for a cluster of 150,000 pods, which a real API server on a small machine cannot hold.

Usage: python -m bench.api_stand_in PORT NODES. `POST /churn?rate=N` sets the pod events a second.
"""

import asyncio
import itertools
import sys
import time

import msgspec
import uvloop
from aiohttp import web

from bench import clusters

_BULK = bytes(clusters.MANAGED_FIELDS)
# Stands for the bulk while a pod is stored.
_MARK = b"\0"


class StandIn:
    def __init__(self, size):
        self.objects = {
            "nodes": [msgspec.json.encode(clusters.node(index)) for index in range(size)],
            "pods": [
                msgspec.json.encode(pod).replace(_BULK, _MARK)
                for index in range(size)
                for pod in clusters.pods_on(index)
            ],
        }
        self.rate = 0
        self.sent = 0
        self._events = self._pod_events()

    async def churn(self, request):
        self.rate = int(request.query["rate"])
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
        return web.Response(body=b'{"metadata":{"resourceVersion":"1"%s},"items":[%s]}' % (more, items))

    async def _watch(self, request, plural):
        response = web.StreamResponse()
        await response.prepare(request)
        last = time.monotonic()
        end, due = last + int(request.query["timeoutSeconds"]), 0.0
        while (now := time.monotonic()) < end and request.transport is not None:
            due, last = due + (now - last) * self.rate * (plural == "pods"), now
            while due >= 1:
                await response.write(next(self._events))
                due, self.sent = due - 1, self.sent + 1
            await asyncio.sleep(0.002 if plural == "pods" and self.rate else 0.2)
        return response

    def _pod_events(self):
        """A pod goes and comes back, so that each event changes its node's row."""
        pods = self.objects["pods"]
        for number in itertools.count():
            pod = pods[number * 7919 % len(pods)].replace(_MARK, _BULK)
            yield b'{"type":"DELETED","object":%s}\n' % pod
            yield b'{"type":"ADDED","object":%s}\n' % pod


if __name__ == "__main__":
    stand_in, app = StandIn(int(sys.argv[2])), web.Application()
    app.add_routes([web.post("/churn", stand_in.churn), web.get("/api/v1/{plural}", stand_in.get)])
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop())
