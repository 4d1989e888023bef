"""The AdmissionReview envelope that every webhook speaks."""

import base64
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from extender.model.errors import InvalidInputError
from extender.runtime.runtime import Runtime
from extender.server.replies import read_body, reply, runtime_of


class GroupKind(Struct):
    group: str = ""
    kind: str = ""


class Review(Struct, rename="camel"):
    uid: str
    kind: GroupKind = field(default_factory=GroupKind)
    sub_resource: str = ""
    operation: str = "CREATE"
    namespace: str = ""
    object: dict[str, Any] | None = None
    old_object: dict[str, Any] | None = None
    dry_run: bool = False


class AdmissionResponse(NamedTuple):
    # Why the request is refused; empty allows it.
    refusal: str = ""
    # JSON Patch operations.
    patch: tuple[dict[str, Any], ...] = ()
    warnings: tuple[str, ...] = ()


class _Envelope(Struct):
    request: Review


def webhook(path: str, rule: Callable[[Runtime, Review], Awaitable[AdmissionResponse]]) -> Route:
    """InvalidInputError from `rule` refuses the request. UnavailableError leaves it to the failure policy."""

    async def endpoint(request: Request) -> Response:
        review = (await read_body(request, _Envelope, "not an AdmissionReview")).request
        try:
            response = await rule(runtime_of(request), review)
        except InvalidInputError as error:
            response = AdmissionResponse(refusal=str(error))
        answer = {"uid": review.uid} | _answer(response)
        return reply({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": answer})

    return Route(path, endpoint, methods=["POST"], name=path)


def _answer(response: AdmissionResponse) -> dict[str, object]:
    answer: dict[str, object] = {"allowed": not response.refusal}
    if response.warnings:
        answer["warnings"] = response.warnings
    if response.refusal:
        answer["status"] = {"code": 403, "message": response.refusal}
    elif response.patch:
        answer["patchType"] = "JSONPatch"
        answer["patch"] = base64.b64encode(msgspec.json.encode(response.patch)).decode()
    return answer
