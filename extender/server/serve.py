"""Runs the application and the runtime's tasks on one event loop."""

import asyncio
import gc
import socket
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp

from extender.model.errors import InvalidInputError, quoted
from extender.runtime.runtime import Runtime

# Longer than kube-scheduler keeps an idle connection. If the server closes first, calls fail with EOF.
_KEEP_ALIVE_SECONDS = 120
_BACKLOG = 4096


def open_socket(listen: str) -> socket.socket:
    host, _, port = listen.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 1 << 16):
        raise InvalidInputError(f"--listen: {quoted(listen)} is not an address like 127.0.0.1:8888")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), int(port)), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise InvalidInputError(
            f"cannot listen on {listen}: {error.strerror}; choose another with --listen"
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def serve(runtime: Runtime, app: ASGIApp, listener: socket.socket) -> None:
    """Until SIGINT or SIGTERM."""
    config = uvicorn.Config(
        app,
        http="httptools",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=3,
    )
    # What is loaded by now lives as long as the process, so no collection need ever walk it.
    gc.freeze()
    background = asyncio.create_task(runtime.core.run())
    try:
        await uvicorn.Server(config).serve([listener])
    finally:
        background.cancel()
        with suppress(asyncio.CancelledError):
            await background
