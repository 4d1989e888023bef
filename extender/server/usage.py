"""Routes that say who had the cards, and what they do with them."""

import math

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.reports.usage.holders import Holders
from extender.reports.usage.report import UsageReport, add_up, read_time, report_of
from extender.server.access import authorize_query
from extender.server.openapi import documented
from extender.server.replies import reply, runtime_of

USUAL_SPAN = "7d"


@documented("GPU-hours. It takes `?since=`, `?until=` and `?namespace=`.", replies={200: UsageReport})
async def get_usage(request: Request) -> Response:
    sees, runtime, query = await authorize_query(request), runtime_of(request), request.query_params
    runtime.core.gate.check_ready()
    now = runtime.core.clock()
    since = read_time(query.get("since", USUAL_SPAN), now, "since")
    until = read_time(query["until"], now, "until") if "until" in query else math.inf
    return reply(await report_of(await add_up(runtime.usage, since, until, now, sees)))


@documented(
    "The pods that have cards, with their measured use. `?namespace=` narrows it.", replies={200: Holders}
)
async def get_holders(request: Request) -> Response:
    sees, runtime = await authorize_query(request), runtime_of(request)
    runtime.core.gate.check_ready()
    return reply(await runtime.holders(sees))


ROUTES = [Route("/v1/usage", get_usage), Route("/v1/holders", get_holders)]
