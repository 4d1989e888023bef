"""Passes a call on to the leader, over mutual TLS."""

import asyncio
import logging
from typing import TYPE_CHECKING
from urllib.parse import quote

import aiohttp
from starlette.responses import Response
from starlette.types import Receive, Scope
from yarl import URL

from extender.cluster.transport import AbruptConnector
from extender.core.leadership import Leadership
from extender.model.errors import UnavailableError

if TYPE_CHECKING:
    from extender.server.tls.certificates import Certificates

log = logging.getLogger(__name__)

# Marks a forwarded call, which is never forwarded again.
FORWARDED = b"fastfit-forwarded"
_OF_ONE_HOP = frozenset({"connection", "content-length", "date", "keep-alive", "transfer-encoding"})
_CONNECT_SECONDS = 1.0
_LOOK_SECONDS = 0.5


class Forwarder:
    def __init__(self, leadership: Leadership, certificates: "Certificates") -> None:
        self._leadership = leadership
        self._certificates = certificates
        self._complaint = ""
        self._session = aiohttp.ClientSession(
            connector=AbruptConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS),
            auto_decompress=False,
            skip_auto_headers=("Accept-Encoding",),
        )

    async def close(self) -> None:
        await self._session.close()

    async def forward(self, scope: Scope, body: bytes, receive: Receive) -> Response | None:
        """Return None if the leader surely never saw the call. Raise UnavailableError if it may have."""
        leader = self._leadership.leader_url
        if not leader:
            return None
        call = asyncio.create_task(self._call(leader, scope, body))
        # The leader must learn when kube-scheduler gives up on a bind, so this hangs up too.
        hang_up = asyncio.ensure_future(receive())
        try:
            replaced = False
            while not (replaced or call.done() or hang_up.done()):
                # A paused leader never answers. One that has just stepped down gets a moment more.
                replaced = self._leadership.leader_url != leader
                await asyncio.wait(
                    [call, hang_up], timeout=_LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
            if call.done():
                return call.result()
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            if (complaint := f"cannot reach the leader at {leader}: {error}") != self._complaint:
                log.warning("%s", complaint)
            self._complaint = complaint
            return None
        except (aiohttp.ClientError, OSError):
            pass
        finally:
            call.cancel()
            hang_up.cancel()
        raise UnavailableError("the fastfit leader did not answer; asking again is safe")

    async def _call(self, leader: str, scope: Scope, body: bytes) -> Response:
        headers = {FORWARDED.decode(): "1", "Content-Type": "application/json"}
        # The leader checks a tenant's token itself. This replica's certificate stands for the operator.
        if scope.get("state", {}).get("caller") is not None:
            token = next(value for name, value in scope["headers"] if name == b"authorization")
            headers["Authorization"] = token.decode("latin-1")
        query = quote(scope["query_string"], safe="%&=+")
        async with self._session.request(
            scope["method"],
            URL(f"{leader}{quote(scope['path'], errors='replace')}?{query}".removesuffix("?"), encoded=True),
            data=body or None,
            headers=headers,
            allow_redirects=False,
            ssl=self._certificates.client,
            # Every replica has the same certificate, which does not name a pod's address.
            server_hostname=next(iter(self._certificates.names), None),
        ) as answer:
            kept = {name: text for name, text in answer.headers.items() if name.lower() not in _OF_ONE_HOP}
            self._complaint = ""
            return Response(await answer.read(), answer.status, kept)
