"""Routes for apps and rendering, and the workload webhook."""

from typing import TypeVar

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.apps.manifests.reader import MAX_PODS
from extender.apps.manifests.workloads import WORKLOAD_KINDS
from extender.apps.messages import (
    AdmitApp,
    Admitted,
    AppStatus,
    DnsLabel,
    DnsName,
    Refused,
    Reply,
    ResumeApp,
    StopApp,
    StopResult,
)
from extender.apps.render.renderer import render
from extender.apps.render.service_group import Rendered, ServiceGroup
from extender.cluster.pacing import aside
from extender.model.decoding import convert
from extender.runtime.runtime import Runtime
from extender.server.access import authorize
from extender.server.admission_review import AdmissionResponse, Review, webhook
from extender.server.openapi import documented
from extender.server.replies import Refusal, read_body, reply, runtime_of

T = TypeVar("T")
MOST_COPIES = 100


class Copies(Struct, rename="camel"):
    copies: int
    # Counting stopped here.
    at_least: bool


class Released(Reply, frozen=True):
    # Whether there was anything to end.
    released: bool


class _Path(Reply, frozen=True):
    namespace: DnsLabel
    name: DnsName


def _app_of(request: Request) -> tuple[str, str]:
    path = convert(dict(request.path_params), _Path, "path")
    return path.namespace, path.name


async def _options(request: Request, into: type[T]) -> T:
    return await read_body(request, into) if (await request.body()).strip() else into()


@documented("Will all of this app run?", request=AdmitApp, replies={200: Admitted, 400: Refused})
async def admit_app(request: Request) -> Response:
    args, apps = await read_body(request, AdmitApp), runtime_of(request).apps
    await authorize(request, "read" if args.is_question else "change", args.namespace)
    application = await apps.read(args)
    server = [args.shared_server.namespace] if args.shared_server else []
    if not args.is_question:
        await authorize(request, "change", *application.namespaces)
    answer = await apps.admit(application, await authorize(request, "read", *application.namespaces, *server))
    return reply(answer, answer.code)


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


@documented("How an app is doing.", replies={200: AppStatus, 404: Refusal})
async def app_status(request: Request) -> Response:
    namespace, name = _app_of(request)
    sees = await authorize(request, "read", namespace)
    return reply(await runtime_of(request).apps.status(namespace, name, sees))


@documented("Scale an app to zero.", request=StopApp, replies={200: StopResult, 404: Refusal})
async def stop_app(request: Request) -> Response:
    namespace, name = _app_of(request)
    args, apps = await _options(request, StopApp), runtime_of(request).apps
    touched = apps.namespaces(namespace, name, args.server)
    await authorize(request, "change", *touched)
    return reply(await apps.stop(namespace, name, args.server, touched.__contains__))


@documented(
    "Admit a stopped app and scale it up.",
    request=ResumeApp,
    replies={200: Admitted, 400: Refused, 404: Refusal, 409: Refusal},
)
async def resume_app(request: Request) -> Response:
    namespace, name = _app_of(request)
    args, apps = await _options(request, ResumeApp), runtime_of(request).apps
    touched = apps.namespaces(namespace, name)
    sees = await authorize(request, "change", *touched)
    answer = await apps.resume(namespace, name, args.reserve, sees, touched.__contains__)
    return reply(answer, answer.code)


@documented("Give an app's reserved room back.", replies={200: Released, 404: Refusal})
async def release_app(request: Request) -> Response:
    namespace, name = _app_of(request)
    await authorize(request, "change", namespace)
    return reply(Released(await runtime_of(request).apps.release(namespace, name)))


@documented("Forget an app. Its workloads stay.", replies={200: Released, 404: Refusal})
async def forget_app(request: Request) -> Response:
    namespace, name = _app_of(request)
    await authorize(request, "change", namespace)
    return reply(Released(await runtime_of(request).apps.forget(namespace, name)))


@documented("Turn a service group into manifests.", request=ServiceGroup, replies={200: Rendered})
async def render_group(request: Request) -> Response:
    await authorize(request, "read")
    group, settings = await read_body(request, ServiceGroup), runtime_of(request).core.settings
    return await aside(await request.body(), lambda: reply(render(group, settings)))


async def _review_workload(runtime: Runtime, review: Review) -> AdmissionResponse:
    kind = WORKLOAD_KINDS.get(review.kind.kind)
    if kind is None or kind.group != review.kind.group or review.sub_resource or review.object is None:
        return AdmissionResponse()
    path = convert({"namespace": review.namespace or "default", "name": "any"}, _Path, "review")
    complaint, enforced = await runtime.apps.review(
        kind.name, path.namespace, review.object, review.old_object
    )
    return (
        AdmissionResponse(warnings=(complaint,))
        if complaint and not enforced
        else AdmissionResponse(refusal=complaint)
    )


_APP = "/v1/apps/{namespace}/{name}"

ROUTES = [
    Route("/v1/apps/admit", admit_app, methods=["POST"]),
    Route("/v1/apps/copies", count_copies, methods=["POST"]),
    Route(_APP, app_status),
    Route(_APP, forget_app, methods=["DELETE"]),
    Route(f"{_APP}/stop", stop_app, methods=["POST"]),
    Route(f"{_APP}/resume", resume_app, methods=["POST"]),
    Route(f"{_APP}/reservation", release_app, methods=["DELETE"]),
    Route("/v1/workloads/render", render_group, methods=["POST"]),
    webhook("/webhooks/workloads", _review_workload),
]
