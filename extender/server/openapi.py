"""/openapi.json, from the Structs that the routes read and write."""

import re
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any, NamedTuple, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.model.objects import Node, Pod
from extender.server import wire
from extender.server.replies import Refusal, reply

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


class Operation(NamedTuple):
    summary: str
    request: object = None
    replies: Mapping[int, object] = {}


# The verbs' own Structs keep these parts as bytes, which a schema cannot describe.
class NodeList(msgspec.Struct):
    items: list[Node] | None = None


class ExtenderArgs(msgspec.Struct, rename="pascal"):
    pod: Pod
    nodes: NodeList | None = None
    node_names: list[str] | None = None


class FilterResult(msgspec.Struct, rename="pascal"):
    nodes: NodeList | None
    node_names: list[str] | None
    failed_nodes: dict[str, str]
    failed_and_unresolvable_nodes: dict[str, str]
    error: str


class HostPriority(msgspec.Struct, rename="pascal"):
    host: str
    score: int


class PreemptionArgs(msgspec.Struct, rename="pascal"):
    pod: Pod
    node_name_to_meta_victims: dict[str, wire.MetaVictims] | None = None


_OPERATIONS: dict[object, Operation] = {}
_VERBS = {
    "/filter": Operation("Every node that fits.", ExtenderArgs, {200: FilterResult}),
    "/place": Operation("Hold the best node.", ExtenderArgs, {200: FilterResult}),
    "/prioritize": Operation("Rank nodes from 0 to 10.", ExtenderArgs, {200: list[HostPriority]}),
    "/bind": Operation("Check again, charge and bind.", wire.BindRequest, {200: wire.ErrorReply}),
    "/preempt": Operation("Keep the victims that help.", PreemptionArgs, {200: wire.PreemptReply}),
}
VERB_PATHS = frozenset(_VERBS)


def documented(
    summary: str, request: object = None, replies: Mapping[int, object] | None = None
) -> Callable[[Endpoint], Endpoint]:
    """Note an endpoint's request type, and its reply type for each status."""

    def note(endpoint: Endpoint) -> Endpoint:
        _OPERATIONS[endpoint] = Operation(summary, request, replies or {})
        return endpoint

    return note


def describe(routes: Sequence[Route]) -> dict[str, Any]:
    """Webhooks, probes and the page are left out: no client is written against them."""
    operations = [
        (route, _VERBS.get(route.path) or _OPERATIONS.get(route.endpoint) or Operation(route.name))
        for route in routes
        if route.path in _VERBS or route.path.startswith("/v1/")
    ]
    mentioned = (kind for _, each in operations for kind in (each.request, *each.replies.values()))
    kinds = list(dict.fromkeys((Refusal, wire.ErrorReply, *filter(None, mentioned))))
    references, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}", schema_hook=lambda kind: {}
    )
    schemas = dict(zip(kinds, references, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for route, operation in operations:
        for method in sorted((route.methods or set()) - {"HEAD"}):
            paths.setdefault(route.path_format, {})[method.lower()] = _entry(route, operation, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "fastfit", "version": version("kube-fastfit")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        # The loopback port needs none.
        "security": [{"token": []}, {}],
    }


def _entry(route: Route, operation: Operation, schemas: Mapping[object, Any]) -> dict[str, Any]:
    def content(kind: object) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schemas[kind]}}} if kind else {}

    responses = {
        str(status): {"description": "Yes." if status < 400 else "No, and why."} | content(kind)
        for status, kind in (operation.replies or {200: None}).items()
    }
    refusal = wire.ErrorReply if route.path in _VERBS else Refusal
    entry: dict[str, Any] = {
        "summary": operation.summary,
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"\{(\w+)\}", route.path_format)
        ],
        "responses": responses | {"default": {"description": "The request was refused."} | content(refusal)},
    }
    if operation.request:
        entry["requestBody"] = {"required": True} | content(operation.request)
    return entry


async def _document(request: Request) -> Response:
    state = request.app.state
    if not hasattr(state, "openapi"):
        state.openapi = msgspec.json.encode(describe(request.app.routes))
    return reply(state.openapi)


ROUTES = [Route("/openapi.json", _document)]
