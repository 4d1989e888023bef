"""Probes."""

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from extender.server.replies import runtime_of


async def alive(request: Request) -> Response:
    return PlainTextResponse("ok")


async def ready(request: Request) -> Response:
    obstacle = runtime_of(request).core.gate.why_not_granting()
    return PlainTextResponse(obstacle or "ok", 503 if obstacle else 200)


ROUTES = [Route("/healthz", alive), Route("/readyz", ready)]
