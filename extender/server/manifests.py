"""The route behind `fastfit explain -f`. Only the server knows its own kinds and the cluster's runtimes."""

from typing import Any

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.apps.manifests.workloads import Workload
from extender.apps.messages import DnsLabel
from extender.cluster.pacing import Pacer
from extender.model.errors import InvalidInputError
from extender.reports.explain.explanation import Explanation
from extender.server.access import authorize
from extender.server.openapi import documented
from extender.server.replies import read_body, reply, runtime_of

_INJECTED = (
    "the GPU that Olares adds later is not counted; give `fastfit admit` the chart and its OlaresManifest"
)


class ExplainManifests(Struct, forbid_unknown_fields=True):
    manifests: tuple[dict[str, Any], ...]
    # For the objects that name none.
    namespace: DnsLabel = "default"
    skip: tuple[str, ...] = ()


class ExplainedWorkload(Struct):
    # The index of its object among the request's `manifests`.
    manifest: int
    explanation: Explanation


class ExplainedManifests(Struct):
    items: list[ExplainedWorkload]
    warnings: list[str]


@documented("Explain one pod of each workload.", request=ExplainManifests, replies={200: ExplainedManifests})
async def explain_manifests(request: Request) -> Response:
    args, runtime = await read_body(request, ExplainManifests), runtime_of(request)
    sees = await authorize(request, "read", args.namespace)
    manifests = await runtime.apps.expand(args.manifests, args.namespace, args.skip, sees)
    sees = await authorize(request, "read", *{each.member.namespace for each in manifests.workloads})
    beside = [each for objects in manifests.context.values() for each in objects]
    answer = ExplainedManifests([], manifests.all_doubts() + manifests.all_warnings())
    async for workload in Pacer().over(manifests.workloads):
        try:
            explanation = await runtime.explain(_pod_of(workload), sees, beside)
        except InvalidInputError as error:
            error.manifest = workload.manifest
            raise
        answer.items.append(ExplainedWorkload(workload.manifest or 0, explanation))
        if workload.gpu_inject:
            answer.warnings.append(f"{workload.title}: {_INJECTED}")
    return reply(answer)


def _pod_of(workload: Workload) -> dict[str, Any]:
    member = workload.member
    identity: dict[str, Any] = {"namespace": member.namespace, "name": workload.title}
    if member.kind != "Pod":
        identity["ownerReferences"] = [{"kind": member.kind, "name": member.name}]
    return workload.template | {"metadata": workload.template["metadata"] | identity}


ROUTES = [Route("/v1/apps/explain", explain_manifests, methods=["POST"])]
