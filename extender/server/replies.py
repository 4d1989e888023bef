"""JSON in and out, and the form of an error under /v1."""

from typing import TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from extender.cluster.interface import ApiError
from extender.model.decoding import decode
from extender.model.errors import InvalidInputError, TooLargeError, UnavailableError
from extender.runtime.runtime import Runtime

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode


def runtime_of(request: Request) -> Runtime:
    runtime: Runtime = request.app.state.runtime
    return runtime


async def read_body(request: Request, into: type[T]) -> T:
    return decode(await request.body(), into, "request")


def reply(content: object, status: int = 200) -> Response:
    return Response(
        content if isinstance(content, bytes) else _encode(content), status, media_type="application/json"
    )


def refusal(status: int, reason: str, message: str) -> Response:
    return reply({"code": status, "reason": reason, "message": message}, status)


_ERRORS: dict[type[Exception], tuple[int, str]] = {
    TooLargeError: (413, "TooLarge"),
    InvalidInputError: (422, "InvalidRequest"),
    UnavailableError: (503, "Unavailable"),
    ApiError: (503, "ClusterError"),
}


async def _refuse(request: Request, error: Exception) -> Response:
    status, reason = next(answer for kind, answer in _ERRORS.items() if isinstance(error, kind))
    return refusal(status, reason, str(error))


ERROR_HANDLERS = dict.fromkeys(_ERRORS, _refuse)
