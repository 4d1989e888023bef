"""How much a request may hold. Each limit is checked before anything is decoded."""

import asyncio
from itertools import accumulate

from starlette.requests import ClientDisconnect
from starlette.types import Receive

from extender.model.errors import TooLargeError, UnavailableError
from extender.model.quantity import MIB

# 5,000 whole Nodes, at 50 KiB each.
VERB_BYTES = 256 * MIB
# An object and its old version, at the 3 MiB that the API server takes.
WEBHOOK_BYTES = 8 * MIB
API_BYTES = 16 * MIB
MAX_DEPTH = 100
MAX_VALUES = 1_000_000
# All bodies that are arriving at once. Small ones, such as a pod's review, are never held up by others.
_ARRIVING_BYTES = 512 * MIB
_SMALL_BYTES = 64 << 10
_ARRIVAL_SECONDS = 60

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{},"'))
# As signed bytes, a step down and a step up.
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"the request is larger than {limit // MIB} MiB")


class Intake:
    def __init__(self) -> None:
        self._arriving = 0

    async def read(self, receive: Receive, limit: int) -> bytes:
        """Raises ClientDisconnect too."""
        parts: list[bytes] = []
        size = 0
        try:
            async with asyncio.timeout(_ARRIVAL_SECONDS):
                while True:
                    message = await receive()
                    if message["type"] != "http.request":
                        raise ClientDisconnect
                    parts.append(message.get("body", b""))
                    size += len(parts[-1])
                    self._arriving += len(parts[-1])
                    if size > limit:
                        raise too_large(limit)
                    if not message.get("more_body"):
                        return b"".join(parts)
                    if size > _SMALL_BYTES and self._arriving > _ARRIVING_BYTES:
                        raise UnavailableError("too many large requests are arriving at once; try again")
        except TimeoutError:
            raise UnavailableError(f"the body did not arrive in {_ARRIVAL_SECONDS} seconds") from None
        finally:
            self._arriving -= size


def check_shape(body: bytes) -> None:
    """Two bytes of JSON can cost sixty once decoded, so the size alone does not bound memory."""
    if len(body) <= MAX_DEPTH:
        return
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    pieces = marks.replace(b'""', b"").split(b'"', 2 * MAX_VALUES)
    outside = b"".join(pieces[::2])
    steps = outside.translate(_STEPS, b",")
    if len(pieces) > 2 * MAX_VALUES or len(outside) - steps.count(b"\xff") > MAX_VALUES:
        raise TooLargeError(f"the request has more than {MAX_VALUES:,} values")
    if max(accumulate(memoryview(steps[: 2 * MAX_VALUES]).cast("b")), default=0) > MAX_DEPTH:
        raise TooLargeError(f"the request is nested more than {MAX_DEPTH} deep")
