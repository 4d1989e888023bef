"""The ASGI application."""

from starlette.applications import Starlette

from extender.runtime.runtime import Runtime
from extender.server import apps, health, inquiries, nodes, openapi, page, pods, pools, verbs
from extender.server.replies import ERROR_HANDLERS


def make_app(runtime: Runtime) -> Starlette:
    # Routes are tried in order, so the hot ones come first.
    app = Starlette(
        routes=[
            route
            for part in (verbs, health, nodes, pods, apps, pools, inquiries, openapi, page)
            for route in part.ROUTES
        ],
        exception_handlers=ERROR_HANDLERS,
    )
    app.state.runtime = runtime
    return app
