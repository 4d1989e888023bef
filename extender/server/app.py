"""The ASGI application."""

from starlette.applications import Starlette
from starlette.types import Receive, Scope, Send

from extender.runtime.runtime import Runtime
from extender.server import (
    apps,
    autoscaling,
    health,
    manifests,
    moves,
    nodes,
    openapi,
    pods,
    pools,
    queue,
    snapshot,
    usage,
    verbs,
    what_if,
)
from extender.server.page import routes as page
from extender.server.replies import ERROR_HANDLERS


class _App(Starlette):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self
        direct = verbs.DIRECT.get(scope["path"]) if scope.get("method") == "POST" else None
        await (direct or super().__call__)(scope, receive, send)


def make_app(runtime: Runtime) -> Starlette:
    # Routes are tried in order, so /bind comes early.
    parts = (
        verbs,
        health,
        nodes,
        pods,
        queue,
        autoscaling,
        apps,
        pools,
        snapshot,
        manifests,
        what_if,
        moves,
        usage,
        openapi,
        page,
    )
    app = _App(routes=[route for part in parts for route in part.ROUTES], exception_handlers=ERROR_HANDLERS)
    app.state.runtime = runtime
    return app
