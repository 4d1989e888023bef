"""Prometheus's text format, for gauges that are too many for the client library, which cannot be sliced."""

from collections.abc import Iterable, Iterator

_CHUNK_BYTES = 128 << 10


def label(name: str, value: object) -> str:
    text = str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'{name}="{text}"'


def gauge_chunks(name: str, description: str, lines: Iterable[bytes]) -> Iterator[bytes]:
    """One family, in pieces that are each quick to send."""
    chunk = bytearray(f"# HELP {name} {description}\n# TYPE {name} gauge\n".encode())
    for each in lines:
        chunk += each
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)
