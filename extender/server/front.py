"""What every request passes before its route: access, limits, forwarding and timing.

Plain ASGI, because kube-scheduler waits for it on every pod.
"""

import asyncio
from contextlib import nullcontext, suppress
from time import perf_counter

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from extender.cluster.leftovers import freeing_in_slices
from extender.cluster.pacing import aside, is_large
from extender.model.errors import InvalidInputError, UnavailableError
from extender.runtime.runtime import Runtime
from extender.server import heap, limits, wire
from extender.server.access import Authorizer
from extender.server.forwarding import FORWARDED, Forwarder
from extender.server.guard import check_loopback
from extender.server.openapi import VERB_PATHS
from extender.server.pods import BYPASS_WEBHOOK, POD_WEBHOOK
from extender.server.replies import REFUSALS, refusal_for, reply

# These need no leader, and must work while there is none.
_LOCAL = frozenset({"/healthz", "/readyz", "/metrics", "/openapi.json"})
# Half of what the API server waits for the review of a pod with no GPU.
_POD_REVIEW_SECONDS = 1.0
# kube-scheduler shows a failure only if it comes in a 200.
_WITH_ERROR_FIELD = frozenset({"/filter", "/place", "/bind"})


class Front:
    """With an authorizer it is the TLS port's; without one, the loopback port's."""

    def __init__(
        self,
        app: ASGIApp,
        runtime: Runtime,
        forwarder: Forwarder | None = None,
        authorizer: Authorizer | None = None,
    ) -> None:
        self._app = app
        self._leadership = runtime.leadership
        self._metrics = runtime.monitoring.metrics
        self._timers = {path: self._metrics.verb_seconds.labels(path[1:]).observe for path in VERB_PATHS}
        self._forwarder = forwarder
        self._authorizer = authorizer
        self._bodies = limits.BodyReader()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, path, headers = perf_counter(), scope["path"], dict(scope["headers"])
        timer, leadership = self._timers.get(path), self._leadership
        try:
            # The router takes "/bind\n" for "/bind", and the checks here would not.
            if not path.isprintable():
                raise InvalidInputError("the path has a control character")
            if self._authorizer is None:
                check_loopback(scope, headers)
            else:
                await self._authorizer.admit(scope)
            limit = limits.VERB_BYTES if timer else _limit_for(path)
            if int(headers.get(b"content-length", 0)) > limit:
                raise limits.too_large(limit)
            if timer and not (
                leadership.leader_url or leadership.draining or b"transfer-encoding" in headers
            ):
                await self._app(scope, receive, send)
                timer(perf_counter() - began)
                return
            body = await self._bodies.read(receive, limit)
            if not timer:
                await aside(body, lambda: limits.check_shape(body))
            ask = self._review_elsewhere if path in (POD_WEBHOOK, BYPASS_WEBHOOK) else self._elsewhere
            response = None if path in _LOCAL else await ask(scope, headers, body, receive)
        except ClientDisconnect:
            return
        except REFUSALS as error:
            if isinstance(error, UnavailableError) and path in _WITH_ERROR_FIELD:
                response = reply(wire.ErrorReply(str(error)))
            else:
                response = refusal_for(error)
            self._metrics.refusals.labels(type(error).__name__.removesuffix("Error")).inc()
        if response is not None:
            await response(scope, receive, send)
        elif timer:
            await self._app(scope, _replay(body, receive), send)
            timer(perf_counter() - began)
        elif is_large(body):
            with heap.passing():
                async with freeing_in_slices():
                    await self._answer(scope, _replay(body, receive), send, began)
        else:
            # A short request may still ask for a trial of thousands of pods.
            with heap.passing() if path.startswith(("/v1/apps/", "/v1/what-if")) else nullcontext():
                await self._answer(scope, _replay(body, receive), send, began)

    async def _elsewhere(
        self, scope: Scope, headers: dict[bytes, bytes], body: bytes, receive: Receive
    ) -> Response | None:
        """None leaves the call to this replica, whose gate refuses any grant that it may not make."""
        if self._leadership.draining:
            raise UnavailableError(self._leadership.why_not_serving())
        return await self._forward(scope, headers, body, receive)

    async def _review_elsewhere(
        self, scope: Scope, headers: dict[bytes, bytes], body: bytes, receive: Receive
    ) -> Response | None:
        """Only the leader is sure to know the newest reservation. But no pod may depend on its answer."""
        with suppress(TimeoutError, UnavailableError):
            async with asyncio.timeout(_POD_REVIEW_SECONDS):
                response = await self._forward(scope, headers, body, receive)
            if response is not None and response.status_code == 200:
                return response
        return None

    async def _forward(
        self, scope: Scope, headers: dict[bytes, bytes], body: bytes, receive: Receive
    ) -> Response | None:
        if self._forwarder is None or FORWARDED in headers:
            return None
        response = await self._forwarder.forward(scope, body, receive)
        if response is not None:
            self._metrics.forwarded.inc()
        return response

    async def _answer(self, scope: Scope, receive: Receive, send: Send, began: float) -> None:
        status = 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            # The template, since a path holds tenants' names and has no bound.
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.request_seconds.labels(route, str(status)).observe(perf_counter() - began)


def _limit_for(path: str) -> int:
    return limits.WEBHOOK_BYTES if path.startswith("/webhooks/") else limits.API_BYTES


def _replay(body: bytes, receive: Receive) -> Receive:
    unread = [body]

    async def again() -> Message:
        return {"type": "http.request", "body": unread.pop()} if unread else await receive()

    return again
