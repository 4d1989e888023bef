"""The two servers of the HTTP benchmark.

Usage: python -m bench.servers echo PORT, or python -m bench.servers serve ARGUMENTS.
"""

import sys

import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route


async def echo(request):
    return Response(await request.body(), media_type="application/json")


async def relist(request):
    """What the periodic relist does, on demand."""
    for _, informer in request.app.state.runtime.core.informers:
        await informer.relist()
    return Response()


if __name__ == "__main__":
    if sys.argv[1] == "echo":
        # Bare, so that fastfit's own guards and metrics count against it.
        app = Starlette(routes=[Route("/echo", echo, methods=["POST"])])
        options = {"loop": "uvloop", "http": "httptools", "access_log": False, "proxy_headers": False}
        uvicorn.run(app, port=int(sys.argv[2]), server_header=False, timeout_keep_alive=600, **options)
    else:
        from extender.cli.main import main
        from extender.server import health

        health.ROUTES.append(Route("/relist", relist))
        main()
