"""Routes about pods: which of them wait, why, and the webhooks."""

from difflib import get_close_matches
from heapq import nsmallest
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.cluster.interface import ApiError
from extender.cluster.kinds import POD
from extender.cluster.pacing import aside
from extender.ledger.ledger import Ledger
from extender.model.decoding import tidy
from extender.model.errors import InvalidInputError, quoted
from extender.model.visibility import Sees
from extender.model.width import read_within_limits
from extender.reports.explain.explanation import Explanation
from extender.runtime.runtime import Runtime
from extender.server.access import authorize, authorize_query
from extender.server.admission_review import AdmissionResponse, Review, webhook
from extender.server.json_patch import json_patch
from extender.server.openapi import documented
from extender.server.replies import Refusal, read_body, refusal, reply, runtime_of

POD_WEBHOOK, BYPASS_WEBHOOK = "/webhooks/pods", "/webhooks/bypassing-pods"
_MOST_WAITING = 20
_NAMES_COMPARED = 50


class Waiting(Struct):
    count: int
    # The oldest few, as namespace/name.
    pods: list[str]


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


@documented("The pods that have no node. `?namespace=` narrows it.", replies={200: Waiting})
async def list_waiting(request: Request) -> Response:
    sees = await authorize_query(request)
    core = runtime_of(request).core
    core.gate.check_ready()
    pods = [pod for pod in core.ledger.pending.values() if sees(pod.namespace)]
    oldest = nsmallest(_MOST_WAITING, pods, key=lambda pod: (pod.created, pod.namespace, pod.name))
    return reply(Waiting(len(pods), [pod.full_name for pod in oldest]))


@documented("Explain a pod of the cluster.", replies={200: Explanation, 404: Refusal})
async def explain_by_name(request: Request) -> Response:
    namespace, name = request.path_params["namespace"], request.path_params["name"]
    sees, runtime = await authorize(request, "read", namespace), runtime_of(request)
    try:
        raw = await runtime.core.cluster.get(POD, namespace, name)
    except ApiError as error:
        if error.status == 400:
            raise InvalidInputError(str(error)) from None
        if error.status != 404:
            raise
        hint = _near_miss(runtime.core.ledger, namespace, name, sees)
        return refusal(404, "NotFound", f"namespace {quoted(namespace)} has no pod {quoted(name, 260)}{hint}")
    return reply(await runtime.explain(msgspec.json.decode(raw), sees))


def _near_miss(ledger: Ledger, namespace: str, name: str, sees: Sees) -> str:
    waiting = (pod for pod in ledger.pending.values() if sees(pod.namespace))
    if found := next((pod for pod in waiting if pod.name.startswith(name)), None):
        return f"; did you mean {found.full_name}?"
    near = get_close_matches(name[:253], list(islice(ledger.pods_in(namespace), _NAMES_COMPARED)), 1, 0.8)
    return f"; did you mean {namespace}/{near[0]}?" if near else ""


async def review_pod(runtime: Runtime, review: Review) -> AdmissionResponse:
    # A pod's scheduler and resources can be set only at creation.
    if review.operation != "CREATE" or review.sub_resource or review.kind.kind not in ("Pod", ""):
        return AdmissionResponse()
    if review.object is None:
        return AdmissionResponse(refusal="the AdmissionReview has no request.object")
    mutation = await runtime.webhook.review(review.object, review.namespace or "default", review.dry_run)
    patch = await aside(review.object, lambda: tuple(json_patch(tidy(review.object), mutation.pod)))
    return AdmissionResponse(patch=patch, warnings=mutation.warnings)


async def review_bypasser(runtime: Runtime, review: Review) -> AdmissionResponse:
    if review.operation == "CREATE" and not review.sub_resource and review.object is not None:
        await runtime.webhook.check_claim(review.object, review.namespace or "default", review.dry_run)
    return AdmissionResponse()


ROUTES = [
    Route("/v1/pods/waiting", list_waiting),
    Route("/v1/pods/{namespace}/{name}/explain", explain_by_name),
    Route("/v1/pods/explain", explain, methods=["POST"]),
    webhook(POD_WEBHOOK, review_pod),
    webhook(BYPASS_WEBHOOK, review_bypasser),
]
