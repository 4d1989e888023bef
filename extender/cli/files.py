"""Reads what -f names."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from extender.cluster.snapshot import read_files
from extender.files.documents import read_objects
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError
from extender.model.objects import Metadata, Named


class Found(NamedTuple):
    file: str
    obj: dict[str, Any]
    metadata: Metadata

    @property
    def kind(self) -> str:
        return str(self.obj["kind"])

    @property
    def where(self) -> str:
        return f"{self.file}: {self.kind}/{self.metadata.name}".rstrip("/")


def contents(paths: Sequence[Path] | None) -> Iterator[tuple[str, bytes]]:
    """Yield each file's name and content."""
    if not paths:
        raise InvalidInputError("name a file or a folder with -f, or pipe into `-f -`")
    for path in dict.fromkeys(paths):
        if str(path) == "-" and sys.stdin.isatty():
            print("Reading standard input; end it with Ctrl-D.", file=sys.stderr)
        yield from read_files(path)


def objects_in(file: str, data: bytes) -> list[Found]:
    return [
        Found(file, obj, convert({"metadata": obj.get("metadata")}, Named, f"{file}: {obj['kind']}").metadata)
        for obj in read_objects(data, file)
    ]


def objects(paths: Sequence[Path] | None) -> list[Found]:
    return [each for file, data in contents(paths) for each in objects_in(file, data)]


def to_send(found: Sequence[Found]) -> list[dict[str, Any]]:
    """A server has no use for what a Secret holds."""
    return [{"kind": each.kind} if each.kind == "Secret" else each.obj for each in found]


def located_error(
    error: InvalidInputError, found: Sequence[Found], paths: Sequence[Path] | None
) -> InvalidInputError:
    """Word an error about a request's `manifests` in terms of the files and options that they came from."""
    message = str(error).replace("to `skip`", "with --skip").replace(", and cover it with `requirement`", "")
    if error.manifest is None:
        return InvalidInputError(re.sub(r"^manifests(?=:)", lambda _: titled(paths), message))
    file, place = found[error.manifest].file, f"manifests[{error.manifest}]"
    return InvalidInputError(
        message.replace(place, file, 1) if message.startswith(place) else f"{file}: {message}"
    )


def titled(paths: Sequence[Path] | None) -> str:
    return ", ".join("standard input" if str(path) == "-" else str(path) for path in paths or ())
