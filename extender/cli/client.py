"""Calls fastfit's routes: those of a running server, or the same ones in this process."""

import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlsplit

import msgspec
from starlette.types import ASGIApp, Message

from extender.cli.options import Source
from extender.model.errors import InvalidInputError, quoted
from extender.server.guard import is_loopback
from extender.server.replies import Refusal

T = TypeVar("T")
# From method, path and body to status and body.
Exchange = Callable[[str, str, bytes], Awaitable[tuple[int, bytes]]]

_CONNECT_SECONDS = 10
_REPLY_SECONDS = 300


class Client:
    """Raises InvalidInputError for whatever is not an answer."""

    def __init__(self, exchange: Exchange, origin: str) -> None:
        self._exchange = exchange
        self._origin = origin

    async def get(self, path: str, into: type[T]) -> T:
        return self._read(*await self._exchange("GET", path, b""), into)

    async def get_if_served(self, path: str, into: type[T]) -> T | None:
        """For a route that an older server lacks."""
        status, content = await self._exchange("GET", path, b"")
        return None if status == 404 else self._read(status, content, into)

    async def post(self, path: str, body: object, into: type[T]) -> T:
        return self._read(*await self._exchange("POST", path, msgspec.json.encode(body)), into)

    async def decide(self, path: str, body: object, yes: type[T], no: type[Any]) -> Any:
        """For a route whose 400 is a no."""
        status, content = await self._exchange("POST", path, msgspec.json.encode(body))
        return self._read(200, content, no) if status == 400 else self._read(status, content, yes)

    def _read(self, status: int, content: bytes, into: type[T]) -> T:
        try:
            if status == 200:
                return msgspec.json.decode(content, type=into)
            refusal = msgspec.json.decode(content, type=Refusal)
        except (msgspec.DecodeError, UnicodeDecodeError):
            start = quoted(content[:100].decode(errors="replace"))
            raise InvalidInputError(
                f"{self._origin} did not answer as this version of fastfit does: {status} {start}"
            ) from None
        hint = "; pass a valid one with --token or $FASTFIT_TOKEN" if status == 401 else ""
        error = InvalidInputError(refusal.message + hint)
        error.manifest = refusal.manifest
        raise error


def segment(name: str) -> str:
    if not name or "/" in name or name in (".", ".."):
        raise InvalidInputError(f"{quoted(name)} is not a name")
    return quote(name, safe="", errors="replace")


def in_process(app: ASGIApp) -> Client:
    async def exchange(method: str, target: str, body: bytes) -> tuple[int, bytes]:
        path, _, query = target.partition("?")
        scope = {"type": "http", "method": method, "path": unquote(path), "query_string": query.encode()}
        sent: list[Message] = []

        async def receive() -> Message:
            return {"type": "http.request", "body": body}

        async def send(message: Message) -> None:
            sent.append(message)

        await app({**scope, "headers": []}, receive, send)
        return sent[0]["status"], b"".join(each.get("body", b"") for each in sent)

    return Client(exchange, "fastfit")


@asynccontextmanager
async def remote(source: Source) -> AsyncIterator[Client]:
    import aiohttp

    url = _checked_url(source)
    secure = url.startswith("https:")
    token = (source.token or (os.environ.get("FASTFIT_TOKEN", "") if secure else "")).strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidInputError("the token must be one line, such as `kubectl create token` prints")
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
    tls = _trust(source) if secure else True

    async def exchange(method: str, path: str, body: bytes) -> tuple[int, bytes]:
        try:
            async with session.request(
                method,
                url + path,
                data=body or None,
                ssl=tls,
                server_hostname=source.tls_server_name if secure else None,
                allow_redirects=False,
            ) as response:
                return response.status, await response.read()
        except aiohttp.ClientConnectorCertificateError as error:
            raise InvalidInputError(
                f"cannot trust {url}: {getattr(error.certificate_error, 'verify_message', error)}; pass its "
                "ca.crt with --certificate-authority, and the name in its certificate with --tls-server-name"
            ) from None
        except (aiohttp.ClientError, TimeoutError, UnicodeError) as error:
            raise InvalidInputError(
                f"no reply from {url}: {str(error) or 'it timed out'}; check that fastfit listens there, "
                "and whether it speaks http or https"
            ) from None

    timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_REPLY_SECONDS)
    async with aiohttp.ClientSession(headers=headers, timeout=timeout) as session:
        yield Client(exchange, url)


def _checked_url(source: Source) -> str:
    given = source.server or ""
    try:
        parts = urlsplit(given)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or parts.query or parts.fragment or parts.username is not None:
        raise InvalidInputError("--server: write a URL like http://127.0.0.1:8888 or https://HOST:PORT")
    if source.token and parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise InvalidInputError("--token would travel unencrypted; use an https --server")
    return parts.geturl().rstrip("/")


def _trust(source: Source) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=source.certificate_authority)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise InvalidInputError(f"cannot read {source.certificate_authority}: {cause}") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
