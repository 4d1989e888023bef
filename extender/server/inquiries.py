"""Routes that answer the command line's questions. None of them changes anything."""

from difflib import get_close_matches
from heapq import nsmallest
from itertools import islice

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.apps.manifests.reader import MAX_PODS
from extender.apps.messages import AdmitApp
from extender.cluster.export import ESSENTIAL, KINDS, Export, export
from extender.cluster.interface import ApiError
from extender.cluster.kinds import POD
from extender.devices.sources import vendor_domains
from extender.ledger.ledger import Ledger
from extender.model.errors import InvalidInputError, quoted
from extender.model.visibility import Sees
from extender.reports.explain.explanation import Explanation
from extender.reports.summary import Summary
from extender.server.access import Tenant, authorize
from extender.server.openapi import documented
from extender.server.replies import ForbiddenError, Refusal, read_body, refusal, reply, runtime_of
from extender.server.reviews import Right

MOST_COPIES = 100
_MOST_WAITING = 20
_NAMES_COMPARED = 50


class Waiting(Struct):
    count: int
    # The oldest few, as namespace/name.
    pods: list[str]


class Copies(Struct, rename="camel"):
    copies: int
    # Counting stopped here.
    at_least: bool


@documented("Totals, stranded GPU memory, and the largest pods that still fit.", replies={200: Summary})
async def get_summary(request: Request) -> Response:
    sees = await authorize(request, "read")
    core = runtime_of(request).core
    core.gate.check_ready()
    return reply(await runtime_of(request).summary(sees))


@documented("The pods that have no node. `?namespace=` narrows it.", replies={200: Waiting})
async def list_waiting(request: Request) -> Response:
    only = request.query_params.getlist("namespace")[:1]
    sees = await authorize(request, "read", *only)
    core = runtime_of(request).core
    core.gate.check_ready()
    pods = [p for p in core.ledger.pending.values() if (p.namespace in only if only else sees(p.namespace))]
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


@documented("How many new copies of an app would be admitted.", request=AdmitApp, replies={200: Copies})
async def count_copies(request: Request) -> Response:
    args, apps = await read_body(request, AdmitApp), runtime_of(request).apps
    await authorize(request, "read", args.namespace)
    application = await apps.read(args)
    await authorize(request, "read", *application.namespaces)
    pods = sum(each.member.replicas for each in application.manifests.workloads)
    most = min(MOST_COPIES, MAX_PODS // max(pods, 1))
    copies = await apps.count_copies(application, most)
    return reply(Copies(copies, copies == most))


@documented("A snapshot, of the kinds that the caller may list in all namespaces.", replies={200: Export})
async def get_snapshot(request: Request) -> Response:
    await authorize(request, "read")
    tenant: Tenant | None = request.scope.get("state", {}).get("caller")
    withheld = []
    for kind in KINDS:
        right = Right("list", kind.plural, kind.group)
        if tenant and not await tenant.reviews.allows(tenant.user, right):
            if kind in ESSENTIAL:
                raise ForbiddenError(f"{tenant.user.username} may not {right} in the whole cluster")
            withheld.append(kind)
    core = runtime_of(request).core
    return reply(await export(core.cluster, vendor_domains(core.settings.gpu), withheld))


ROUTES = [
    Route("/v1/summary", get_summary),
    Route("/v1/snapshot", get_snapshot),
    Route("/v1/pods/waiting", list_waiting),
    Route("/v1/pods/{namespace}/{name}/explain", explain_by_name),
    Route("/v1/apps/copies", count_copies, methods=["POST"]),
]
