"""The page's routes. Its links are relative, so it also works under a proxy's prefix."""

from functools import partial
from importlib.resources import files

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.model.errors import InvalidInputError
from extender.server.access import authorize
from extender.server.page.asking import Pasted, answer
from extender.server.page.overview import Overview
from extender.server.page.rendering import HEADERS, render
from extender.server.page.view import View
from extender.server.page.wording import for_the_box
from extender.server.replies import read_body, runtime_of


async def show(request: Request) -> Response:
    view = View(request.query_params, await authorize(request, "read"))
    state = request.app.state
    if not hasattr(state, "overview"):
        state.overview = Overview(runtime_of(request))
    overview: Overview = state.overview
    return await overview.draw(view)


async def ask(request: Request) -> Response:
    """Answers with HTML for the box, or with the refusal of any /v1 route."""
    pasted = await read_body(request, Pasted)
    try:
        found = await answer(runtime_of(request), pasted, partial(authorize, request, "read"))
    except InvalidInputError as error:
        error.args = (for_the_box(str(error)),)
        raise
    return await render("answer.html", answer=found)


def _file(name: str, media_type: str) -> Route:
    content = files(__package__).joinpath(name).read_bytes()

    async def endpoint(request: Request) -> Response:
        return Response(content, 200, HEADERS, media_type)

    return Route(f"/page/{name}", endpoint, name=name)


ROUTES = [
    Route("/", show),
    Route("/page/ask", ask, methods=["POST"]),
    _file("page.css", "text/css"),
    _file("page.js", "text/javascript"),
]
