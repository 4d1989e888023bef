"""Reads the settings: the file, then the environment, then flags. The later one wins."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec.inspect

from extender.files.amounts import check_sizes
from extender.files.documents import read_documents, read_file, typed_for
from extender.files.scalars import Dialect
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError
from extender.settings import Settings

_PREFIX = "FASTFIT_"
# What the kubelet sets in every pod, for a Service whose name starts with "fastfit".
_SERVICE_LINK = re.compile(r"_(SERVICE_HOST|SERVICE_PORT|PORT)(_|$)")

KeyPath = tuple[str, ...]


def read_one_document(path: Path, dialect: Dialect = Dialect.STORED) -> object:
    documents = read_documents(read_file(path), str(path), dialect)
    if len(documents) > 1:
        raise InvalidInputError(f"{path}: expected one document, found {len(documents)}")
    return documents[0] if documents else {}


def load_settings(path: Path | None, flags: Mapping[str, tuple[str, object]] | None = None) -> Settings:
    """`flags` maps a flag's name to its setting, as "server.listen", and its value, or None if not given."""
    merged: Any = {} if path is None else read_one_document(path, Dialect.WRITTEN)
    if merged:
        merged = typed_for(merged, msgspec.inspect.type_info(Settings))
    check_sizes(merged, str(path))
    # Checked after each source, so that an error names the one at fault.
    settings = convert(merged, Settings, str(path))
    given = [(flag, tuple(key.split(".")), value) for flag, (key, value) in (flags or {}).items()]
    for source, keys, value in (*_from_environment(os.environ), *given):
        if value is not None:
            merged = _with(merged, keys, value)
            settings = convert(merged, Settings, source)
    return settings


def _with(block: Any, keys: KeyPath, value: object) -> Any:
    return {**(block or {}), keys[0]: _with((block or {}).get(keys[0]), keys[1:], value)} if keys else value


def _from_environment(environment: Mapping[str, str]) -> Iterator[tuple[str, KeyPath, object]]:
    names = sorted(name for name in environment if name.startswith(_PREFIX))
    if not names:
        return
    known = {_variable(keys): (keys, kind) for keys, kind in _leaves(msgspec.inspect.type_info(Settings), ())}
    blocks = tuple({f"{_variable(keys[:1])}_" for keys, _ in known.values()})
    for name in names:
        if name in known:
            keys, kind = known[name]
            value: Any = environment[name]
            if _written_as_yaml(kind):
                value = next(iter(read_documents(value.encode(), f"${name}", Dialect.WRITTEN)), None)
            yield f"${name}", keys, typed_for(value, kind)
        # Rendered workloads get variables with this prefix too, so only a block's own can be called wrong.
        elif name.startswith(blocks) and not _SERVICE_LINK.search(name):
            raise InvalidInputError(f"${name} is not a setting; names are like {_PREFIX}SERVER_TLS_LISTEN")


def _written_as_yaml(kind: msgspec.inspect.Type) -> bool:
    """Lists, maps and blocks are, also when they are optional."""
    if isinstance(kind, msgspec.inspect.UnionType):
        return any(map(_written_as_yaml, kind.types))
    return isinstance(
        kind, msgspec.inspect.CollectionType | msgspec.inspect.DictType | msgspec.inspect.StructType
    )


def _leaves(kind: msgspec.inspect.Type, keys: KeyPath) -> Iterator[tuple[KeyPath, msgspec.inspect.Type]]:
    if isinstance(kind, msgspec.inspect.StructType):
        for field in kind.fields:
            yield from _leaves(field.type, (*keys, field.encode_name))
    else:
        yield keys, kind


def _variable(keys: KeyPath) -> str:
    return _PREFIX + re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", "_".join(keys)).upper()
