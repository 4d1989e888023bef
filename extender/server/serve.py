"""Runs the listeners and the runtime's tasks on one event loop."""

import asyncio
import ipaddress
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from extender.core.core import Core
from extender.core.permissions import report_missing
from extender.model.errors import InvalidInputError
from extender.runtime.runtime import Runtime
from extender.server import heap
from extender.server.access import Authorizer
from extender.server.app import make_app
from extender.server.forwarding import Forwarder
from extender.server.front import Front
from extender.server.listeners import Server, open_loopback, open_socket, url_of
from extender.settings import Settings

if TYPE_CHECKING:
    from extender.server.tls.certificates import Certificates


async def serve(runtime: Runtime, announce: Callable[[str, str], None]) -> None:
    """Until SIGINT or SIGTERM. `announce` is given the plain URL, and the TLS one or ""."""
    core, app = runtime.core, make_app(runtime)
    settings = core.settings.server
    _check(core.settings, core.cluster.live)
    async with AsyncExitStack() as stack:
        plain = stack.enter_context(open_loopback(settings.listen))
        servers: dict[Server, socket.socket] = {}
        forwarder, tls_url = None, ""
        if settings.tls_listen:
            tls = stack.enter_context(open_socket(settings.tls_listen, "--tls-listen"))
            certificates, tls_url = _certificates(runtime), url_of(tls, "https")
            if runtime.leadership.lease is not None:
                runtime.leadership.url = _peer_url(tls, core.settings.leadership.advertise)
                forwarder = Forwarder(runtime.leadership, certificates)
                stack.push_async_callback(forwarder.close)
            servers[Server(Front(app, runtime, forwarder, Authorizer(core)), certificates)] = tls
        servers[Server(Front(app, runtime, forwarder))] = plain
        if core.cluster.live:
            core.tasks.append(partial(report_missing, core))
        stopping = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        announce(url_of(plain), tls_url)
        core.tasks.append(partial(_load, core))
        # A worker thread gives the event loop its turn this soon.
        sys.setswitchinterval(0.0005)
        async with asyncio.TaskGroup() as group:
            background = group.create_task(core.run())
            listening = [group.create_task(server.serve([each])) for server, each in servers.items()]
            await stopping.wait()
            await runtime.leadership.step_down()
            for server in servers:
                server.should_exit = True
            await asyncio.wait(listening)
            background.cancel()


async def _load(core: Core) -> None:
    with heap.loading():
        await core.until_ready()


def _check(settings: Settings, live: bool) -> None:
    server, lease = settings.server, settings.leadership.lease and live
    if server.tls_listen and bool(server.cert_dir) == bool(server.cert_secret):
        raise InvalidInputError(
            "server.tlsListen needs one of server.certDir (--cert-dir) and server.certSecret"
        )
    if server.cert_secret and not live:
        raise InvalidInputError("server.certSecret needs a live cluster; use --cert-dir")
    if server.cert_secret and not server.cert_names:
        raise InvalidInputError("server.certSecret needs server.certNames")
    if server.cert_secret and not server.namespace:
        raise InvalidInputError("server.certSecret needs server.namespace")
    if lease and not server.namespace:
        raise InvalidInputError("leadership.lease needs server.namespace")
    if lease and not server.tls_listen:
        raise InvalidInputError("leadership.lease needs server.tlsListen, for calls between replicas")


def _certificates(runtime: Runtime) -> "Certificates":
    # A server without TLS is spared the 8 MB that their library takes.
    from extender.server.tls.certificates import Certificates
    from extender.server.tls.own_certificate import OwnCertificate

    core, certificates = runtime.core, Certificates()
    if folder := core.settings.server.cert_dir:
        certificates.read(Path(folder))
        if runtime.leadership.lease and not (certificates.bundle and certificates.bundle.authority):
            raise InvalidInputError(f"{folder} has no ca.crt, which replicas need to trust each other")
        core.tasks.append(partial(certificates.follow, Path(folder)))
    else:
        own = OwnCertificate(core.cluster, core.settings.server, certificates)
        core.gate.ready_when.append(own.why_not_ready)
        core.tasks.append(own.run)
    runtime.monitoring.metrics.certificate_expiry.set_function(lambda: certificates.expires)
    return certificates


def _peer_url(tls: socket.socket, advertise: str) -> str:
    if not advertise and ipaddress.ip_address(tls.getsockname()[0]).is_unspecified:
        raise InvalidInputError(
            "set leadership.advertise to the address at which other replicas reach this one"
        )
    return url_of(tls, "https", advertise)
