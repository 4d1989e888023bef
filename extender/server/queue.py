"""The route that shows the queue."""

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.model.standing import Standing
from extender.server.access import authorize
from extender.server.openapi import documented
from extender.server.replies import reply, runtime_of


class QueueView(Struct, rename="camel"):
    waiting: list[Standing]
    # Null when fastfit does not decide the order.
    patience_seconds: int | None = None


@documented("The waiting GPU pods and gangs, in order. `?namespace=` narrows it.", replies={200: QueueView})
async def list_queue(request: Request) -> Response:
    only = request.query_params.getlist("namespace")[:1]
    sees, runtime = await authorize(request, "read", *only), runtime_of(request)
    runtime.core.gate.check_ready()
    standings = (await runtime.waiting.survey()).standings(sees)
    shown = [each for each in standings if each.namespace in only or not only]
    return reply(QueueView(shown, runtime.core.settings.queue.patience_seconds))


ROUTES = [Route("/v1/queue", list_queue)]
