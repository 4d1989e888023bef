"""Reads a cluster's objects from a file, or from a folder of files."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from extender.files.documents import read_objects
from extender.model.disruption import FACTS_DROPPED
from extender.model.errors import InvalidInputError

_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl")


def read_snapshot(path: Path) -> list[dict[str, Any]]:
    return [each for name, data in read_files(path) for each in snapshot_objects(data, name)]


def snapshot_objects(data: bytes, source: str) -> list[dict[str, Any]]:
    return read_objects(data, source, trust_stored=True, amend=_marked)


def read_files(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yield each file's name and content. `-` is standard input.

    A folder is read with its subfolders, in order of name, less anything hidden.
    """
    try:
        for file in _files_in(path) if str(path) != "-" and path.is_dir() else [path]:
            if str(file) == "-":
                name, data = "standard input", sys.stdin.buffer.read()
            else:
                name, data = str(file), file.read_bytes()
            # Read as "no pods", a failed export would make every node look free.
            if not data:
                raise InvalidInputError(f"{name} is empty; did the command that wrote it fail?")
            yield name, data
    except OSError as error:
        raise InvalidInputError(f"cannot read {error.filename or path}: {error.strerror}") from None


def _files_in(folder: Path) -> list[Path]:
    files = sorted(
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in _SUFFIXES
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
    )
    if not files:
        raise InvalidInputError(f"{folder} holds no .yaml, .yml or .json file")
    return files


def _marked(holder: dict[str, Any], items: Iterator[Any]) -> Iterator[Any]:
    # Only `fastfit snapshot` writes `omitted`.
    omitted = holder.get("omitted")
    if not isinstance(omitted, dict):
        return items
    whole = holder.get("keepsDisruption") and "poddisruptionbudgets.policy" not in omitted
    return items if whole else map(_with_facts_dropped, items)


def _with_facts_dropped(item: Any) -> Any:
    """Mark a pod of an older or partial snapshot, or it would seem to have nothing against being evicted."""
    if (
        isinstance(item, dict)
        and item.get("kind") == "Pod"
        and isinstance(meta := item.get("metadata"), dict)
    ):
        notes = meta.get("annotations") or {}
        if isinstance(notes, dict):
            return item | {"metadata": meta | {"annotations": notes | {FACTS_DROPPED: "true"}}}
    return item
