"""Routes about one pod: explain, and the webhooks."""

from typing import Any

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.cluster.pacing import aside
from extender.model.decoding import tidy
from extender.model.width import read_within_limits
from extender.reports.explain.explanation import Explanation
from extender.runtime.runtime import Runtime
from extender.server.access import authorize
from extender.server.admission_review import Review, Ruling, webhook
from extender.server.json_patch import json_patch
from extender.server.openapi import documented
from extender.server.replies import read_body, reply, runtime_of

POD_WEBHOOK, BYPASS_WEBHOOK = "/webhooks/pods", "/webhooks/bypassing-pods"


class ExplainRequest(Struct, forbid_unknown_fields=True):
    # A Pod, from the cluster or as a manifest.
    pod: dict[str, Any]
    # Objects that come with a manifest: LimitRanges, quotas, classes and its Namespace.
    manifests: tuple[dict[str, Any], ...] = ()


@documented("Say why a pod does or does not fit.", request=ExplainRequest, replies={200: Explanation})
async def explain(request: Request) -> Response:
    args = await read_body(request, ExplainRequest)
    pod = await aside(args.pod, lambda: read_within_limits(args.pod))
    sees = await authorize(request, "read", pod.namespace)
    return reply(await runtime_of(request).explain(args.pod, sees, args.manifests))


async def review_pod(runtime: Runtime, review: Review) -> Ruling:
    # A pod's scheduler and resources can be set only at creation.
    if review.operation != "CREATE" or review.sub_resource or review.kind.kind not in ("Pod", ""):
        return Ruling()
    if review.object is None:
        return Ruling(refusal="the AdmissionReview has no request.object")
    mutation = await runtime.webhook.review(review.object, review.namespace or "default", review.dry_run)
    patch = await aside(review.object, lambda: tuple(json_patch(tidy(review.object), mutation.pod)))
    return Ruling(patch=patch, warnings=mutation.warnings)


async def review_bypasser(runtime: Runtime, review: Review) -> Ruling:
    if review.operation == "CREATE" and not review.sub_resource and review.object is not None:
        await runtime.webhook.check_claim(review.object, review.namespace or "default", review.dry_run)
    return Ruling()


ROUTES = [
    Route("/v1/pods/explain", explain, methods=["POST"]),
    webhook(POD_WEBHOOK, review_pod),
    webhook(BYPASS_WEBHOOK, review_bypasser),
]
