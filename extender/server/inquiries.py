"""The route for the cluster's summary."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.scheduling.summary import Summary, summarize
from extender.server.access import authorize
from extender.server.openapi import documented
from extender.server.replies import reply, runtime_of


@documented("Totals, stranded GPU memory, and the largest pods that still fit.", replies={200: Summary})
async def get_summary(request: Request) -> Response:
    sees = await authorize(request, "read")
    core = runtime_of(request).core
    core.gate.check_ready()
    return reply(await summarize(core.ledger, sees))


ROUTES = [Route("/v1/summary", get_summary)]
