"""Routes that read nodes: their cards, and the kubelet's verdict on a pod."""

import asyncio

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.model.objects import Pod
from extender.scheduling import kubelet
from extender.scheduling.views import view_node
from extender.server.replies import read_body, reply, runtime_of

_NODES_PER_SLICE = 10


class AdmitRequest(Struct, forbid_unknown_fields=True):
    pod: Pod
    node: str


async def list_nodes(request: Request) -> Response:
    core = runtime_of(request).core
    core.gate.check_ready()
    views = []
    for index, name in enumerate(sorted(core.ledger.nodes), 1):
        if name in core.ledger.nodes:
            views.append(msgspec.Raw(msgspec.json.encode(view_node(core.ledger, name))))
        if index % _NODES_PER_SLICE == 0:
            await asyncio.sleep(0)
    return reply({"nodes": views})


async def admit_pod(request: Request) -> Response:
    args = await read_body(request, AdmitRequest)
    core = runtime_of(request).core
    core.gate.check_ready()
    return reply(kubelet.admit(core.ledger, core.ledger.read(args.pod), args.node))


ROUTES = [Route("/v1/nodes", list_nodes), Route("/v1/pods/admit", admit_pod, methods=["POST"])]
