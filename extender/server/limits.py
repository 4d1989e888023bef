"""How much a request may hold. Each limit is checked before anything is decoded."""

import asyncio
from collections.abc import Iterator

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
# The keys of one object are decoded in one call, which nothing can interrupt.
MAX_KEYS = 100_000
# All bodies that are arriving at once. Small ones, such as a pod's review, are never held up by others.
_ARRIVING_BYTES = 512 * MIB
_SMALL_BYTES = 64 << 10
_ARRIVAL_SECONDS = 60

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{},"'))
_COMMA = ord(",")
_COMMAS_AFTER = {ord("["): MAX_VALUES, ord("{"): MAX_KEYS - 1}


def too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"the request is larger than {limit // MIB} MiB")


class BodyReader:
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
    values = 0
    # For each open bracket, the commas that it may still have.
    left = [MAX_VALUES]
    for marks in _structure(body):
        values += len(marks) - marks.count(b"]") - marks.count(b"}")
        if values > MAX_VALUES:
            raise TooLargeError(f"the request has more than {MAX_VALUES:,} values")
        for mark in marks:
            if mark == _COMMA:
                left[-1] -= 1
                if left[-1] < 0:
                    raise TooLargeError(f"the request has an object of more than {MAX_KEYS:,} keys")
            elif mark in _COMMAS_AFTER:
                left.append(_COMMAS_AFTER[mark])
                if len(left) > MAX_DEPTH + 1:
                    raise TooLargeError(f"the request is nested more than {MAX_DEPTH} deep")
            elif len(left) > 1:
                left.pop()


def _structure(body: bytes) -> Iterator[bytes]:
    """The brackets and commas outside of strings, a piece at a time."""
    escape, in_string = b"", 0
    for start in range(0, len(body), _SMALL_BYTES):
        text = (escape + body[start : start + _SMALL_BYTES]).replace(b"\\\\", b"")
        escape = b"\\" if text.endswith(b"\\") else b""
        marks = text.replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
        pieces = marks.replace(b'""', b"").split(b'"')
        yield b"".join(pieces[in_string::2])
        in_string = (in_string + len(pieces) - 1) % 2
