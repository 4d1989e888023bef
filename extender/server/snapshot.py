"""The route behind `fastfit snapshot --server`."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.cluster.export import ESSENTIAL, KINDS, Export, export
from extender.devices.sources import vendor_domains
from extender.server.access import allowed_everywhere, require_everywhere
from extender.server.openapi import documented
from extender.server.replies import reply, runtime_of
from extender.server.reviews import Right


@documented("A snapshot, of the kinds that the caller may list in all namespaces.", replies={200: Export})
async def get_snapshot(request: Request) -> Response:
    withheld = []
    for kind in KINDS:
        right = Right("list", kind.plural, kind.group)
        if kind in ESSENTIAL:
            await require_everywhere(request, right)
        elif not await allowed_everywhere(request, right):
            withheld.append(kind)
    core = runtime_of(request).core
    return reply(await export(core.cluster, vendor_domains(core.settings.gpu), withheld))


ROUTES = [Route("/v1/snapshot", get_snapshot)]
