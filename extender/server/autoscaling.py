"""The route that shows what is asked of an autoscaler."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.model.growth import AutoscalingView
from extender.server.access import authorize
from extender.server.openapi import documented
from extender.server.replies import reply, runtime_of


@documented(
    "The nodes that are asked for and kept, or that would be with autoscaling on.",
    replies={200: AutoscalingView},
)
async def show_autoscaling(request: Request) -> Response:
    sees, runtime = await authorize(request, "read"), runtime_of(request)
    runtime.core.gate.check_ready()
    return reply(await runtime.autoscaling.view(sees))


ROUTES = [Route("/v1/autoscaling", show_autoscaling)]
