"""JSON to typed objects: strict and fast first, then forgiving of how people write manifests."""

from typing import Any, TypeAlias, TypeVar

import msgspec

from extender.model.advice import advise
from extender.model.errors import InvalidInputError

T = TypeVar("T")
Json: TypeAlias = bytes | msgspec.Raw
_Outermost: Any = dict[str, msgspec.Raw] | list[msgspec.Raw] | str | float | bool | None
_PIECE_BYTES = 256 << 10

# Where Kubernetes wants text, but YAML reads an unquoted 1 or true as something else.
_TEXT_MAPS = frozenset({"labels", "annotations", "nodeSelector", "matchLabels"})
_TEXT_FIELDS = frozenset({"name", "namespace", "resourceVersion", "uid", "key", "value", "values"})


def decode(data: Json, into: type[T], what: str) -> T:
    """Decode JSON, or raise InvalidInputError that begins with `what`."""
    try:
        try:
            return msgspec.json.decode(data, type=into)
        except msgspec.ValidationError:
            return convert(msgspec.json.decode(data), into, what)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidInputError(f"{what}: not valid JSON: {error}") from None
    except RecursionError:
        raise InvalidInputError(f"{what}: nested too deeply") from None


def decode_in_pieces(data: bytes, into: type[T], what: str) -> T:
    """As `decode`, in calls that are each short, so that other threads get their turn between them."""
    if len(data) <= _PIECE_BYTES:
        return decode(data, into, what)
    return from_parsed(_parse(data, what), into, what)


def from_parsed(data: object, into: type[T], what: str) -> T:
    """As `decode`, for parsed data. Unlike `convert`, it copies and tidies only data that needs it."""
    try:
        return msgspec.convert(data, into)
    except (msgspec.ValidationError, RecursionError):
        return convert(data, into, what)


def _parse(data: Json, what: str) -> Any:
    if len(data) <= _PIECE_BYTES:
        return decode(data, object, what)
    parts = decode(data, _Outermost, what)
    if isinstance(parts, dict):
        return {key: _parse(part, what) for key, part in parts.items()}
    return [_parse(part, what) for part in parts] if isinstance(parts, list) else parts


def convert(data: object, into: type[T], what: str) -> T:
    """Like `decode`, for data that is already parsed."""
    try:
        return msgspec.convert(tidy(data), into, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"{what}: {advise(str(error), into)}") from None
    except RecursionError:
        raise InvalidInputError(f"{what}: nested too deeply") from None


def tidy(data: Any, field: str = "") -> Any:
    """Drop null fields, which mean "absent", and turn scalars into text where text is due."""
    if isinstance(data, dict):
        if field in _TEXT_MAPS:
            return {str(key): _text(value) for key, value in data.items()}
        return {key: tidy(value, key) for key, value in data.items() if value is not None}
    if isinstance(data, list):
        return [tidy(item, field) for item in data]
    return _text(data) if field in _TEXT_FIELDS else data


def _text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return str(value)
    return "" if value is None else value
