"""JSON in and out, and the form of an error under /v1."""

from http import HTTPStatus
from typing import TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from extender.apps.messages import NotStoppedError, UnknownAppError
from extender.cluster.interface import ApiError
from extender.cluster.leftovers import free_later
from extender.cluster.pacing import aside
from extender.model.decoding import convert, decode_in_pieces
from extender.model.errors import InvalidInputError, TooLargeError, UnavailableError, quoted
from extender.runtime.runtime import Runtime

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode


class Refusal(msgspec.Struct, omit_defaults=True):
    code: int
    reason: str
    message: str
    # The index of the one at fault among the request's `manifests`.
    manifest: int | None = None


class UnauthorizedError(Exception):
    """The caller is not known."""


class ForbiddenError(Exception):
    """The caller is known, and may not do this."""


def runtime_of(request: Request) -> Runtime:
    runtime: Runtime = request.app.state.runtime
    return runtime


async def read_body(request: Request, into: type[T], what: str = "request") -> T:
    body = await request.body()
    return free_later(await aside(body, lambda: decode_in_pieces(body, into, what)))


async def read_parsed(data: object, into: type[T], what: str) -> T:
    return await aside(data, lambda: convert(data, into, what))


def reply(content: object, status: int = 200) -> Response:
    return Response(
        content if isinstance(content, bytes) else _encode(content), status, media_type="application/json"
    )


def refusal(status: int, reason: str, message: str, manifest: int | None = None) -> Response:
    # A lone surrogate, which a message may quote, cannot be written as JSON.
    response = reply(Refusal(status, reason, message.encode(errors="replace").decode(), manifest), status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


_ERRORS: dict[type[Exception], tuple[int, str]] = {
    UnauthorizedError: (401, "Unauthorized"),
    ForbiddenError: (403, "Forbidden"),
    UnknownAppError: (404, "NotFound"),
    NotStoppedError: (409, "NotStopped"),
    TooLargeError: (413, "TooLarge"),
    InvalidInputError: (422, "InvalidRequest"),
    UnavailableError: (503, "Unavailable"),
    ApiError: (503, "ClusterError"),
}


REFUSALS = tuple(_ERRORS)


def refusal_for(error: Exception) -> Response:
    """For one of REFUSALS."""
    status, reason = next(answer for kind, answer in _ERRORS.items() if isinstance(error, kind))
    manifest = error.manifest if isinstance(error, InvalidInputError) else None
    return refusal(status, reason, str(error), manifest)


async def _refuse(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        return refusal_for(error)
    message = f"{error.detail}: {request.method} {quoted(request.scope['path'])}; see /openapi.json"
    response = refusal(error.status_code, HTTPStatus(error.status_code).phrase.replace(" ", ""), message)
    response.headers.update(error.headers or {})
    return response


ERROR_HANDLERS = dict.fromkeys((*_ERRORS, HTTPException), _refuse)
