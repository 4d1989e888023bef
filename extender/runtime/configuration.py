"""Reads the settings file."""

from pathlib import Path

from extender.model.decoding import convert
from extender.model.documents import read_documents
from extender.model.errors import InvalidInputError
from extender.settings import Settings


def read_one_document(path: Path) -> object:
    try:
        documents = read_documents(path.read_bytes(), str(path))
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    if len(documents) > 1:
        raise InvalidInputError(f"{path}: expected one document, found {len(documents)}")
    return documents[0] if documents else {}


def load_settings(path: Path | None) -> Settings:
    return Settings() if path is None else convert(read_one_document(path), Settings, str(path))
