"""Runs the listeners and the runtime's tasks on one event loop."""

import asyncio
import gc
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from extender.runtime.certificates import Certificates
from extender.runtime.runtime import Runtime
from extender.server.app import make_app
from extender.server.listeners import Server, open_loopback, open_socket, url_of


async def serve(runtime: Runtime, announce: Callable[[str, str], None]) -> None:
    """Until SIGINT or SIGTERM. `announce` is given the plain URL, and the TLS one or ""."""
    settings, app = runtime.core.settings.server, make_app(runtime)
    with ExitStack() as stack:
        plain = stack.enter_context(open_loopback(settings.listen))
        servers, tls_url = {Server(app): plain}, ""
        if settings.tls_listen:
            certificates = Certificates()
            certificates.read(Path(settings.cert_dir))
            runtime.core.tasks.append(lambda: certificates.follow(Path(settings.cert_dir)))
            tls = stack.enter_context(open_socket(settings.tls_listen, "--tls-listen"))
            servers[Server(app, certificates)], tls_url = tls, url_of(tls, "https")
        stopping = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        announce(url_of(plain), tls_url)
        gc.freeze()
        background = asyncio.create_task(runtime.core.run())
        async with asyncio.TaskGroup() as group:
            for server, listener in servers.items():
                group.create_task(server.serve([listener]))
            await stopping.wait()
            for server in servers:
                server.should_exit = True
        background.cancel()
        with suppress(asyncio.CancelledError):
            await background
