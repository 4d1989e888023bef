"""Reads a cluster's objects from a file, or from a folder of files."""

from pathlib import Path
from typing import Any

from extender.model.documents import read_objects
from extender.model.errors import InvalidInputError

_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl")


def read_snapshot(path: Path) -> list[dict[str, Any]]:
    """A folder is read with its subfolders, in order of name, less anything hidden."""
    try:
        files = _files_in(path) if path.is_dir() else [path]
        return [each for file in files for each in _objects_in(file)]
    except OSError as error:
        raise InvalidInputError(f"cannot read {error.filename or path}: {error.strerror}") from None


def _objects_in(file: Path) -> list[dict[str, Any]]:
    data = file.read_bytes()
    # Read as "no pods", a failed export would make every node look free.
    if not data:
        raise InvalidInputError(f"{file} is empty; did the command that wrote it fail?")
    return read_objects(data, str(file))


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
