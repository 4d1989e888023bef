"""HTTP to the API server: paths, connections, and which failures are safe to retry."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from yarl import URL

from extender.cluster.credentials import Credentials
from extender.cluster.interface import ApiError
from extender.cluster.kinds import Kind
from extender.model.errors import quoted

_ATTEMPTS = 4
_MAX_RETRY_AFTER = 10.0
_CONNECT_SECONDS = 10.0
# More at once would only queue inside the API server.
_MAX_CALLS = 64


class _Cause(msgspec.Struct):
    field: str = ""


class _Details(msgspec.Struct, frozen=True):
    causes: tuple[_Cause, ...] = ()


class _Status(msgspec.Struct):
    code: int = 500
    message: str = ""
    details: _Details = _Details()


class _ListMetadata(msgspec.Struct):
    resource_version: str = msgspec.field(default="", name="resourceVersion")
    next_page: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    items: list[msgspec.Raw] | None
    metadata: _ListMetadata = msgspec.field(default_factory=_ListMetadata)


def collection_path(kind: Kind, namespace: str = "") -> str:
    root = f"/apis/{kind.api_version}" if kind.group else f"/api/{kind.api_version}"
    scope = f"/namespaces/{_segment(namespace, 'namespace')}" if kind.namespaced and namespace else ""
    return f"{root}{scope}/{kind.plural}"


def object_path(kind: Kind, namespace: str, name: str, subresource: str = "") -> str:
    if kind.namespaced:
        _segment(namespace, "namespace")
    path = f"{collection_path(kind, namespace)}/{_segment(name, 'name')}"
    return f"{path}/{_segment(subresource, 'subresource')}" if subresource else path


def _segment(text: str, what: str) -> str:
    # Each of these would address something else; the API server decodes %2F before it routes.
    if text in ("", ".", "..") or "/" in text:
        raise ApiError(400, f"{quoted(text)} is not a valid {what}")
    return quote(text, safe="", errors="replace")


def backoff(failures: int, first: float, longest: float) -> float:
    """Jittered, so that replicas and informers do not return all at once."""
    return min(first * 2.0 ** min(failures, 20), longest) * random.uniform(0.5, 1.0)


def refusal(body: bytes, status: int = 0, retry_after: str = "") -> ApiError:
    """Read a Status object, or whatever a proxy sent in its place."""
    try:
        parsed = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError):
        parsed = _Status(message=" ".join(body[:200].decode(errors="replace").split()))
    status = status or parsed.code
    wait = min(float(retry_after), _MAX_RETRY_AFTER) if retry_after.isdecimal() else 0.0
    return ApiError(
        status, parsed.message or f"HTTP {status}", wait, [c.field for c in parsed.details.causes]
    )


class AbruptConnector(aiohttp.TCPConnector):
    """Drops a connection that aiohttp gives up on, where TLS would wait 30 s for a silent peer."""

    async def connect(self, *args: Any, **kwargs: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(*args, **kwargs)
        transport, loop = connection.transport, asyncio.get_running_loop()

        def drop_if_closing() -> None:
            # Python 3.11's TLS transport raises if it has been closed twice.
            with contextlib.suppress(AttributeError):
                if transport is not None and transport.is_closing():
                    transport.abort()

        # Callbacks run just before aiohttp chooses between the pool and closing.
        def on_release() -> None:
            loop.call_soon(drop_if_closing)

        connection.add_callback(on_release)
        return connection


class Transport:
    def __init__(self, credentials: Credentials, call_seconds: float, first_backoff: float) -> None:
        self._credentials = credentials
        self._call_seconds = call_seconds
        self._first_backoff = first_backoff
        # Ordinary calls queue here and not in the pool, where they would hold up the watches.
        self._slots = asyncio.Semaphore(_MAX_CALLS)
        self._session = aiohttp.ClientSession(
            connector=AbruptConnector(limit=0),
            # Inflating a page would stall the event loop for longer than decoding it does.
            headers={"Accept": "application/json", "Accept-Encoding": "identity", "User-Agent": "fastfit"},
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=[_send_once],
        )

    @property
    def server(self) -> str:
        return self._credentials.server

    async def close(self) -> None:
        await self._session.close()

    async def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        *,
        urgent: bool = False,
    ) -> bytes:
        """A write is sent again only after a reply that proves it did not happen."""
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        timeout = aiohttp.ClientTimeout(total=self._call_seconds, connect=_CONNECT_SECONDS)
        attempt = 0
        while True:
            try:
                async with (
                    contextlib.nullcontext() if urgent else self._slots,
                    self._request(method, path, query, data, timeout) as response,
                ):
                    return await response.read()
            except ApiError as error:
                attempt += 1
                # To an eviction, 429 is a disruption budget's answer, which waiting will not change.
                throttled = error.status == 429 and not path.endswith("/eviction")
                if attempt == _ATTEMPTS or not (throttled or (method == "GET" and error.outcome_unknown)):
                    raise
                pause = backoff(attempt - 1, self._first_backoff, _MAX_RETRY_AFTER)
                await asyncio.sleep(error.retry_after + pause)

    async def page(self, path: str, query: Mapping[str, str], *, urgent: bool = False) -> Page:
        body = await self.call("GET", path, query, urgent=urgent)
        try:
            return msgspec.json.decode(body, type=Page)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise ApiError(502, f"the reply from {self.server} is not a Kubernetes list: {error}") from None

    def stream(
        self, path: str, query: Mapping[str, str], silence_seconds: float
    ) -> contextlib.AbstractAsyncContextManager[aiohttp.ClientResponse]:
        timeout = aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS, sock_read=silence_seconds)
        return self._request("GET", path, query, None, timeout)

    @contextlib.asynccontextmanager
    async def _request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        data: bytes | None,
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        credentials = self._credentials
        parameters = urlencode({key: value for key, value in (query or {}).items() if value})
        url = URL(f"{self.server}{path}?{parameters}".removesuffix("?"), encoded=True)
        await credentials.keep_fresh()
        try:
            generation = credentials.generation
            response = await self._send(method, url, data, timeout)
            if response.status == 401:
                response.release()
                await credentials.reload(generation)
                response = await self._send(method, url, data, timeout)
            async with response:
                if response.status >= 300:
                    retry_after = response.headers.get("Retry-After", "")
                    raise refusal(await response.read(), response.status, retry_after)
                yield response
        except (aiohttp.ClientError, OSError) as error:
            route = f" through the proxy {credentials.proxy.origin()}" if credentials.proxy else ""
            raise ApiError(
                0, f"no reply from the API server at {self.server}{route}: {_cause(error)}"
            ) from None

    async def _send(
        self, method: str, url: URL, data: bytes | None, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        if self._session.closed:
            raise ApiError(0, "the connection to the cluster has been closed")
        credentials = self._credentials
        headers = list(credentials.impersonation)
        if credentials.authorization:
            headers.append(("Authorization", credentials.authorization))
        if data is not None:
            patch = method == "PATCH"
            headers.append(("Content-Type", "application/merge-patch+json" if patch else "application/json"))
        return await self._session.request(
            method,
            url,
            data=data,
            headers=headers,
            timeout=timeout,
            allow_redirects=False,
            ssl=credentials.tls,
            server_hostname=credentials.tls_server_name if url.scheme == "https" else None,
            proxy=credentials.proxy,
        )


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """On these errors aiohttp would resend a PUT or DELETE, and report the second outcome."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientError(_cause(error)) from None


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({error.certificate_error})"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        # Its own text can quote the proxy's password.
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error.strerror or error.os_error)
    return "timed out" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
