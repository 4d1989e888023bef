"""Prometheus's text format, for gauges that are too many for the client library, which cannot be sliced."""

from collections.abc import Iterable, Iterator

CHUNK_BYTES = 128 << 10


def escaped(value: str) -> str:
    return value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def label(name: str, value: object) -> str:
    return f'{name}="{escaped(str(value))}"'


def gauge_header(name: str, description: str) -> bytes:
    return f"# HELP {name} {description}\n# TYPE {name} gauge\n".encode()


def gauge_chunks(name: str, description: str, lines: Iterable[bytes]) -> Iterator[bytes]:
    """One family, in pieces that are each quick to send."""
    chunk = bytearray(gauge_header(name, description))
    for each in lines:
        chunk += each
        if len(chunk) >= CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)
