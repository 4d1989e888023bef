"""The sockets, and uvicorn on each of them."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator
from typing import TYPE_CHECKING

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from extender.model.errors import InvalidInputError, quoted
from extender.server.guard import is_loopback

if TYPE_CHECKING:
    from extender.server.tls.certificates import Certificates

MAX_HEADER_BYTES = 64 << 10
# Longer than kube-scheduler keeps an idle connection. If the server closes first, calls fail with EOF.
_KEEP_ALIVE_SECONDS = 120
_BACKLOG = 4096


def open_socket(listen: str, flag: str = "--listen") -> socket.socket:
    host, _, port = listen.rpartition(":")
    if not (":" in listen and port.isascii() and port.isdigit() and int(port) < 1 << 16):
        raise InvalidInputError(f"{flag}: {quoted(listen)} is not an address like 127.0.0.1:8888")
    # With no host, every address of both families.
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host.strip("[]"), int(port)), family=family, backlog=_BACKLOG, dualstack_ipv6=both
        )
    except (OSError, TypeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidInputError(f"cannot listen on {listen}: {cause}; choose another with {flag}") from None


def open_loopback(listen: str) -> socket.socket:
    host, colon, _ = listen.rpartition(":")
    if colon and not is_loopback(host):
        raise InvalidInputError(
            f"--listen: {quoted(listen)} is not a loopback address, and this port asks for no credentials; "
            "serve other addresses with --tls-listen"
        )
    return open_socket(listen)


def url_of(listener: socket.socket, scheme: str = "http", host: str = "") -> str:
    bound, port = listener.getsockname()[:2]
    host = host or bound
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


class Server(uvicorn.Server):
    """Leaves signals to its caller, who must drain binds before any port closes."""

    def __init__(self, app: ASGIApp, certificates: "Certificates | None" = None) -> None:
        config = uvicorn.Config(
            app,
            http=HttpToolsProtocol if certificates is None else _tls_protocol(certificates),
            ws="none",
            interface="asgi3",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=1,
        )
        config.load()
        config.ssl = None if certificates is None else certificates.server
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def _tls_protocol(certificates: "Certificates") -> type[HttpToolsProtocol]:
    class Protocol(HttpToolsProtocol):
        """Tells the application whose certificate the client showed, and bounds what strangers may send."""

        # Bytes since the last part of a body, or the end of the last headers.
        _unparsed = 0
        # uvicorn drops its own timer at the first byte, so a slow stranger could keep a socket for ever.
        _deadline: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self.app_state = {"client": certificates.whose(transport.get_extra_info("peercert"))}
            self._await_headers()

        def connection_lost(self, exc: Exception | None) -> None:
            self._stop_waiting()
            super().connection_lost(exc)

        def data_received(self, data: bytes) -> None:
            self._unparsed += len(data)
            super().data_received(data)
            if self.cycle is None or self.cycle.response_complete:
                self._await_headers()
            if self._unparsed > MAX_HEADER_BYTES and not self.transport.is_closing():
                self.send_400_response(f"the headers are longer than {MAX_HEADER_BYTES} bytes")

        def on_headers_complete(self) -> None:
            self._unparsed = 0
            self._stop_waiting()
            super().on_headers_complete()

        def on_body(self, body: bytes) -> None:
            self._unparsed = 0
            super().on_body(body)

        def shutdown(self) -> None:
            super().shutdown()
            # Closing TLS waits for the client's goodbye, which an idle one never sends.
            if self.transport.is_closing():
                self.loop.call_later(0.05, self.transport.abort)

        def _await_headers(self) -> None:
            self._deadline = self._deadline or self.loop.call_later(_KEEP_ALIVE_SECONDS, self.transport.abort)

        def _stop_waiting(self) -> None:
            if self._deadline is not None:
                self._deadline.cancel()
            self._deadline = None

    return Protocol
