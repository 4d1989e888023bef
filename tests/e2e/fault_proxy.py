"""A loopback proxy in front of the API server that fails on request."""

import asyncio
import contextlib
import math
import re
import ssl
import threading
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
from aiohttp import web
from yarl import URL

from extender.cluster.transport import AbruptConnector
from tests.e2e.api import trusting
from tests.e2e.processes import TIMEOUT

_FORWARDED = ("Authorization", "Content-Type", "Accept", "User-Agent")


@dataclass
class Fault:
    pattern: str
    times: float
    status: int = 0
    retry_after: int | None = None
    delay: float = 0.0
    held: bool = False
    drop_reply: bool = False
    hang: bool = False
    hits: int = 0
    # What the server answered to the requests that matched.
    replies: list[int] = field(default_factory=list)
    released: threading.Event = field(default_factory=threading.Event)

    def release(self) -> None:
        """Match no more requests, and let those that are held go on to the server."""
        self.times = 0
        self.released.set()


class FaultProxy:
    """A `pattern` is a regex searched in "METHOD /path?query". `requests` lists those lines."""

    def __init__(self, port: int, upstream: str, certificate: Path, key: Path, kubeconfig: Path) -> None:
        self.url = f"https://127.0.0.1:{port}"
        self.kubeconfig = kubeconfig
        self.requests: list[str] = []
        self._upstream = upstream
        self._faults: list[Fault] = []
        self._handlers: dict[asyncio.Task, web.BaseRequest] = {}
        self._silenced: set[asyncio.Task] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._start(port, certificate, key))

    def fail(self, pattern: str, status: int, times: float = 1, retry_after: int | None = None) -> Fault:
        """Answer with `status`; the server never sees the request."""
        return self._add(Fault(pattern, times, status=status, retry_after=retry_after))

    def drop_reply(self, pattern: str, times: float = 1) -> Fault:
        """Let the server act, then cut the connection."""
        return self._add(Fault(pattern, times, drop_reply=True))

    def delay(self, pattern: str, seconds: float, times: float = 1) -> Fault:
        """Forward late, even if the client has given up by then."""
        return self._add(Fault(pattern, times, delay=seconds))

    def hold(self, pattern: str, times: float = 1) -> Fault:
        """Like `delay`, until the fault's `release`."""
        return self._add(Fault(pattern, times, held=True))

    def hang_watches(self, pattern: str = "", times: float = math.inf) -> Fault:
        """Silence the open watches that match, and the next `times` new ones. None of them ever ends."""
        fault = self._add(Fault(f"(?=.*watch=(true|1)).*(?:{pattern})", times, hang=True))
        self._run(self._silence(fault.pattern))
        return fault

    def cut_connections(self) -> None:
        """Abort every request in flight, watches included."""
        self._run(self._cut())

    def heal(self) -> None:
        for fault in self._faults:
            fault.release()

    def count(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, line)) for line in self.requests)

    def close(self) -> None:
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _add(self, fault: Fault) -> Fault:
        self._faults.append(fault)
        return fault

    def _run(self, coroutine) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(TIMEOUT)

    async def _start(self, port: int, certificate: Path, key: Path) -> None:
        self._session = aiohttp.ClientSession(
            connector=AbruptConnector(limit=0, ssl=trusting(certificate)),
            timeout=aiohttp.ClientTimeout(total=None),
        )
        # Go clients send a token only over TLS.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate, key)
        self._server = web.Server(self._handle, access_log=None)
        self._listener = await self._loop.create_server(
            self._server, "127.0.0.1", port, ssl=tls, backlog=1024
        )

    async def _stop(self) -> None:
        self._listener.close()
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.abort()
        await self._cut()
        await self._server.shutdown(1)
        await self._session.close()

    async def _cut(self) -> None:
        handlers = dict(self._handlers)
        for task, request in handlers.items():
            _abort(request)
            task.cancel()
        await asyncio.gather(*handlers, return_exceptions=True)

    async def _silence(self, pattern: str) -> None:
        self._silenced |= {task for task, each in self._handlers.items() if re.search(pattern, _line(each))}

    def _fault_for(self, line: str) -> Fault:
        for fault in self._faults:
            if fault.hits < fault.times and re.search(fault.pattern, line):
                fault.hits += 1
                return fault
        return Fault("", 0)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        task = asyncio.current_task()
        self._handlers[task] = request
        try:
            body = await request.content.read()
            self.requests.append(_line(request))
            fault = self._fault_for(_line(request))
            if fault.status:
                return _refusal(fault)
            if fault.hang:
                self._silenced.add(task)
            await asyncio.sleep(fault.delay)
            while fault.held and not fault.released.is_set():  # noqa: ASYNC110 (set from another thread)
                await asyncio.sleep(0.01)
            with contextlib.suppress(aiohttp.ClientError, OSError):
                if response := await self._forward(request, body, fault):
                    return response
            _abort(request)
            return web.Response()
        finally:
            del self._handlers[task]
            self._silenced.discard(task)

    async def _forward(
        self, request: web.BaseRequest, body: bytes, fault: Fault
    ) -> web.StreamResponse | None:
        url = URL(self._upstream + request.raw_path, encoded=True)
        headers = {name: request.headers[name] for name in _FORWARDED if name in request.headers}
        async with self._session.request(
            request.method, url, data=body or None, headers=headers, allow_redirects=False
        ) as reply:
            fault.replies.append(reply.status)
            if fault.drop_reply:
                return None
            kept = {
                name: reply.headers[name] for name in ("Content-Type", "Retry-After") if name in reply.headers
            }
            response = web.StreamResponse(status=reply.status, headers=kept)
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                if asyncio.current_task() in self._silenced:
                    break
                await response.write(chunk)
        if asyncio.current_task() in self._silenced:
            await asyncio.Event().wait()
        return response


def _line(request: web.BaseRequest) -> str:
    return f"{request.method} {request.raw_path}"


def _abort(request: web.BaseRequest) -> None:
    if request.transport:
        request.transport.abort()


def _refusal(fault: Fault) -> web.Response:
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": fault.status}
    headers = {} if fault.retry_after is None else {"Retry-After": str(fault.retry_after)}
    return web.json_response(status | {"message": "injected fault"}, status=fault.status, headers=headers)
