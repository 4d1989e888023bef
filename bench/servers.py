"""The two servers of the HTTP benchmark.

Usage: python -m bench.servers echo PORT, or python -m bench.servers serve ARGUMENTS.
"""

import asyncio
import json
import sys
import time

import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route


async def echo(request):
    return Response(await request.body(), media_type="application/json")


async def relist(request):
    """What the periodic relist does, on demand."""
    for _, informer in request.app.state.runtime.core.expected_informers():
        await informer.relist()
    return Response()


class Stretch:
    """The most CPU time that the process has spent between two turns of its event loop."""

    def __init__(self):
        self._longest, self._last = 0.0, None

    async def take(self, request):
        """Since the last call. The first starts the watch, so that it costs no other benchmark anything."""
        if self._last is None:
            self._last = time.process_time()
            self._tick()
        longest, self._longest = self._longest, 0.0
        return Response(str(longest))

    def _tick(self):
        now = time.process_time()
        self._longest, self._last = max(self._longest, now - self._last), now
        asyncio.get_running_loop().call_later(0.001, self._tick)


def write_kubeconfig(folder, url):
    config = {
        "current-context": "x",
        "contexts": [{"name": "x", "context": {"cluster": "x", "user": "x"}}],
        "clusters": [{"name": "x", "cluster": {"server": url}}],
        "users": [{"name": "x", "user": {"token": "none"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder / "kubeconfig"


if __name__ == "__main__":
    if sys.argv[1] == "echo":
        # Bare, so that fastfit's own guards and metrics count against it.
        app = Starlette(routes=[Route("/echo", echo, methods=["POST"])])
        options = {"loop": "uvloop", "http": "httptools", "access_log": False, "proxy_headers": False}
        uvicorn.run(app, port=int(sys.argv[2]), server_header=False, timeout_keep_alive=600, **options)
    else:
        from extender.cli.main import main
        from extender.server import health

        health.ROUTES += [Route("/relist", relist), Route("/stretch", Stretch().take)]
        main()
