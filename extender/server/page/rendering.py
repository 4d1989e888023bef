"""Fills templates in slices. Every value is escaped, and the policy allows only this server's files."""

import asyncio
from functools import cache
from typing import TYPE_CHECKING

from starlette.responses import Response

from extender.cluster.pacing import Pacer
from extender.model.wording import counted, mebibytes
from extender.reports.nodes import short_number
from extender.server.page.wording import for_the_box

if TYPE_CHECKING:
    from jinja2 import Environment

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


async def render(template: str, status: int = 200, **values: object) -> Response:
    templates = await asyncio.to_thread(_templates)
    pacer, pieces = Pacer(), []
    for piece in templates.get_template(template).generate(values):
        pieces.append(piece)
        if pacer.spent:
            await pacer.breathe()
    return Response("".join(pieces).encode(errors="replace"), status, HEADERS, "text/html")


@cache
def _templates() -> "Environment":
    """Compiles them all at its first call, which is too long a step for the event loop."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "mib": _mib,
        "number": short_number,
        "counted": counted,
        "for_the_box": for_the_box,
    }
    for name in environment.list_templates(["html"]):
        environment.get_template(name)
    return environment


def _mib(size: int) -> str:
    return mebibytes(size).replace(" ", "\N{NO-BREAK SPACE}")
