"""Files of YAML or JSON, as tools write them and as people do."""

import json
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec.inspect

from extender.files.amounts import check_object, title
from extender.files.fields import check_text
from extender.files.json_reader import is_json, read_json
from extender.files.scalars import Dialect, kubectl_scalar
from extender.files.yaml_reader import read_yaml, too_many
from extender.model.errors import InvalidInputError, quoted

_KIND = re.compile(r"[A-Za-z][-A-Za-z0-9]*")
# Every other kind is decoded, which types each field. This one is printed again for a strict reader.
_PASSED_ON = "KubeSchedulerConfiguration"
_TEXT_FIELD = re.compile(r"(name|namespace|key|values?|match\w+|.*(Name|Namespace|Key))")
_END = object()
_NOT_TEXT = (msgspec.inspect.BoolType, msgspec.inspect.IntType, msgspec.inspect.FloatType)
# Given a list and its items, returns the items to read.
Amend = Callable[[dict[str, Any], Iterator[Any]], Iterator[Any]]


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None


def decode_text(data: bytes, source: str) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark. `source` names the file in errors."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(f"{source}, line {line}: not Unicode text; save the file as UTF-8") from None


def read_documents(data: bytes, source: str, dialect: Dialect = Dialect.STORED) -> list[Any]:
    """Return each document that is not empty, as JSON-compatible data."""
    return parse_documents(decode_text(data, source), source, dialect)


def parse_documents(text: str, source: str, dialect: Dialect = Dialect.WRITTEN) -> list[Any]:
    return [
        _retyped(each) if isinstance(each, dict) and each.get("kind") == _PASSED_ON else each
        for each in _documents(text, source, dialect)
        if each is not None
    ]


def read_objects(
    data: bytes, source: str, trust_stored: bool = False, amend: Amend | None = None
) -> list[dict[str, Any]]:
    """Return the Kubernetes objects in order, taken out of any lists that hold them.

    With `trust_stored`, an object that has a UID is not searched for mistakes: a cluster has it just so.
    """
    return list(filter(None, objects_in_steps(decode_text(data, source), source, trust_stored, amend=amend)))


def objects_in_steps(
    text: str, source: str, trust_stored: bool = False, most: float = math.inf, amend: Amend | None = None
) -> Iterator[dict[str, Any] | None]:
    """Like `read_objects`, with None after each small step, where the caller may give way.

    A request gives the `most` objects that it may hold. Without that limit, JSON is parsed in one step.
    """
    count = 0
    pending = [_documents(text, source, Dialect.STORED if trust_stored else Dialect.KUBECTL, most)]
    while pending:
        item: Any = next(pending[-1], _END)
        if item is _END:
            pending.pop()
        elif item is None or item == {}:
            yield None
        elif isinstance(item, list):
            pending.append(iter(item))
            yield None
        elif isinstance(item, dict) and _is_list(item):
            items = _items_of(item, source)
            pending.append(amend(item, items) if amend else items)
            yield None
        else:
            if (count := count + 1) > most:
                raise too_many(source, most)
            _check_kind(item, count, source)
            metadata = item.get("metadata")
            if not (trust_stored and isinstance(metadata, dict) and metadata.get("uid")):
                yield from check_object(item, source, text)
            if not trust_stored:
                yield from check_text(item, f"{source}: {title(item)[:120]}")
            yield item


def typed_for(data: Any, kind: msgspec.inspect.Type) -> Any:
    """In fastfit's own formats, read `yes` and `8_000` as kubectl does where a field cannot be text."""
    kinds = kind.types if isinstance(kind, msgspec.inspect.UnionType) else (kind,)
    kinds = tuple(each for each in kinds if not isinstance(each, msgspec.inspect.NoneType))
    if isinstance(data, str) and all(isinstance(each, _NOT_TEXT) for each in kinds):
        value = kubectl_scalar(data)
        return value if isinstance(value, int | float) and math.isfinite(value) else data
    for each in kinds:
        if isinstance(data, dict) and isinstance(each, msgspec.inspect.StructType):
            known = {field.encode_name: field.type for field in each.fields}
            return data | {key: typed_for(data[key], known[key]) for key in data.keys() & known.keys()}
        if isinstance(data, list) and isinstance(each, msgspec.inspect.CollectionType):
            return [typed_for(item, each.item_type) for item in data]
    return data


def _documents(text: str, source: str, dialect: Dialect, most_objects: float = math.inf) -> Iterator[Any]:
    if (yield from is_json(text)):
        yield from read_json(text, source, dialect, in_pieces=most_objects < math.inf)
    else:
        yield from read_yaml(text, source, dialect, most_objects)


def _check_kind(item: Any, number: int, source: str) -> None:
    if not (isinstance(item, dict) and isinstance(item.get("kind"), str) and item["kind"]):
        if isinstance(item, str) and "\N{NO-BREAK SPACE}" in item:
            raise InvalidInputError(f"{source}: {quoted(item)} has a no-break space; use a plain space")
        raise InvalidInputError(
            f"{source}: object {number} has no `kind`, so it is not a Kubernetes object: {quoted(item)}"
        )
    if not _KIND.fullmatch(item["kind"]) or item["kind"].lower() == "list":
        raise InvalidInputError(
            f"{source}: {quoted(item['kind'])} is not a kind; write it like Pod, Node or List"
        )


def _retyped(data: Any, key: str = "") -> Any:
    if _TEXT_FIELD.fullmatch(key):
        return data
    if isinstance(data, dict):
        return {name: _retyped(value, name) for name, value in data.items()}
    if isinstance(data, list):
        return [_retyped(each) for each in data]
    if isinstance(data, str) and re.fullmatch(r"-?[0-9]{1,18}(\.[0-9]{1,18})?", data):
        return float(data) if "." in data else int(data)
    if isinstance(data, str) and isinstance(truth := kubectl_scalar(data.lower()), bool):
        return truth
    return data


def _is_list(item: dict[str, Any]) -> bool:
    kind = str(item.get("kind") or "List")
    return kind.endswith("List") and ("items" in item or item.get("kind") == "List")


def _items_of(holder: dict[str, Any], source: str) -> Iterator[Any]:
    items = holder.get("items") or []
    if not isinstance(items, list):
        raise InvalidInputError(f"{source}: `items` must be a list; start each object with '- '")
    # The API server leaves the kind off the items of a PodList.
    kind = str(holder.get("kind") or "").removesuffix("List")
    if not kind:
        return iter(items)
    implied = {key: holder[key] for key in ("kind", "apiVersion") if key in holder} | {"kind": kind}
    return (implied | item if isinstance(item, dict) else item for item in items)
