"""Routes that read nodes: their totals, their cards, and the kubelet's verdict on a pod."""

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.cluster.pacing import Pacer
from extender.model.objects import Pod
from extender.model.visibility import Sees
from extender.model.width import check_width
from extender.reports import kubelet
from extender.reports.nodes import NodeView, view_node
from extender.reports.summary import Summary
from extender.server.access import authorize
from extender.server.openapi import documented
from extender.server.replies import read_body, reply, runtime_of


class AdmitRequest(Struct, forbid_unknown_fields=True):
    pod: Pod
    node: str


class Nodes(Struct):
    nodes: list[NodeView]


@documented("Totals, stranded GPU memory, and the largest pods that still fit.", replies={200: Summary})
async def get_summary(request: Request) -> Response:
    sees = await authorize(request, "read")
    core = runtime_of(request).core
    core.gate.check_ready()
    return reply(await runtime_of(request).summary(sees))


@documented("Each node and its cards. Only pods that the caller may list are named.", replies={200: Nodes})
async def list_nodes(request: Request) -> Response:
    sees = await authorize(request, "read")
    core = runtime_of(request).core
    core.gate.check_ready()
    views, pacer = [], Pacer()
    for name in sorted(core.ledger.nodes):
        if name in core.ledger.nodes:
            views.append(msgspec.Raw(msgspec.json.encode(_as_seen(view_node(core.ledger, name), sees))))
        await pacer.breathe()
    return reply({"nodes": views})


def _as_seen(view: NodeView, sees: Sees) -> NodeView:
    for card in view.cards:
        for names in (card.pods, card.held_by):
            names[:] = [name for name in names if sees(name.partition("/")[0])]
    return view


@documented("The kubelet's verdict on a pod.", request=AdmitRequest, replies={200: kubelet.Admission})
async def admit_pod(request: Request) -> Response:
    args = await read_body(request, AdmitRequest)
    spec = args.pod.spec
    check_width(spec, spec.containers + spec.init_containers)
    sees = await authorize(request, "read", args.pod.namespace)
    core = runtime_of(request).core
    core.gate.check_ready()
    return reply(kubelet.admit(core.ledger, core.ledger.read(args.pod), args.node, sees))


ROUTES = [
    Route("/v1/summary", get_summary),
    Route("/v1/nodes", list_nodes),
    Route("/v1/pods/admit", admit_pod, methods=["POST"]),
]
