"""Probes and metrics."""

from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from extender.server.replies import runtime_of


async def alive(request: Request) -> Response:
    return PlainTextResponse("ok")


async def ready(request: Request) -> Response:
    obstacle = runtime_of(request).leadership.why_not_serving()
    return PlainTextResponse(obstacle or "ok", 503 if obstacle else 200)


async def metrics(request: Request) -> Response:
    runtime = runtime_of(request)
    text = runtime.monitoring.scrape(runtime.leadership.leading, runtime.leadership.terms)
    return StreamingResponse(text, media_type="text/plain; version=0.0.4")


# Large pieces are compressed in a thread.
_GZIP = Middleware(GZipMiddleware, compresslevel=2, thread_minimum_size=16 << 10)

ROUTES = [Route("/healthz", alive), Route("/readyz", ready), Route("/metrics", metrics, middleware=[_GZIP])]
