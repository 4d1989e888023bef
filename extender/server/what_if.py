"""The route behind `fastfit what-if`."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.apps.messages import AdmitApp, Strict
from extender.model.visibility import sees_all
from extender.queue.what_if.answer import WhatIf
from extender.queue.what_if.scenario import Change
from extender.server.access import authorize
from extender.server.openapi import documented
from extender.server.replies import ForbiddenError, read_body, reply, runtime_of


class WhatIfRequest(Strict, frozen=True):
    without: tuple[str, ...] = ()
    add: int = 0
    like: str = ""
    app: AdmitApp | None = None


@documented("Where pods would go without some nodes, or with more.", WhatIfRequest, {200: WhatIf})
async def what_if(request: Request) -> Response:
    if await authorize(request, "read") is not sees_all:
        raise ForbiddenError("a what-if moves the pods of all namespaces, so it needs `list` on all pods")
    args = await read_body(request, WhatIfRequest)
    return reply(await runtime_of(request).what_if(Change(args.without, args.add, args.like), args.app))


ROUTES = [Route("/v1/what-if", what_if, methods=["POST"])]
