"""Walks the fields of a document, and knows the ones in which Kubernetes takes only text."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from extender.model.errors import InvalidInputError

_TEXT_MAPS = frozenset(("labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes"))
_TEXT_FIELD = re.compile(
    r"name|namespace|uid|key|values?|operator|effect|image|command|args|path|workingDir|host|hostname|hostnames"
    r"|subdomain|serviceAccount|type|user|cluster|current-context|.{1,60}(Name|Key|Keys|Path|Policy|Version)"
)
_OWN_TEXT_MAPS = {"ConfigMap": ("data",), "Secret": ("data", "stringData"), "Service": ("selector",)}
_BUILT_IN_POD_MAKERS = ("Pod", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob")


class Field(NamedTuple):
    """The items of a list have the list's `key` and `parent`."""

    value: Any
    key: str = ""
    parent: str = ""
    holder: "Field | None" = None
    position: int | None = None

    @property
    def path(self) -> str:
        steps, field = [], self
        while field.holder is not None:
            steps.append(f".{field.key}" if field.position is None else f"[{field.position}]")
            field = field.holder
        return "".join(reversed(steps)).lstrip(".")

    def holders(self) -> Iterator["Field"]:
        field = self
        while field.holder is not None:
            yield (field := field.holder)


def walk(document: object, skip: frozenset[str] = frozenset()) -> Iterator[Field]:
    """Yield every field in order, except those inside the keys to `skip`."""
    pending = [_inside(Field(document))]
    while pending:
        if (field := next(pending[-1], None)) is None:
            pending.pop()
            continue
        yield field
        if isinstance(field.value, dict | list) and field.key not in skip:
            pending.append(_inside(field))


def _inside(holder: Field) -> Iterator[Field]:
    if isinstance(holder.value, dict):
        for key, value in holder.value.items():
            yield Field(value, str(key), holder.key, holder)
    elif isinstance(holder.value, list):
        for position, value in enumerate(holder.value):
            yield Field(value, holder.key, holder.parent, holder, position)


def wants_text(key: str, parent: str) -> bool:
    """True of metadata and of pods. Other kinds may use the same names for numbers."""
    return parent in _TEXT_MAPS or (parent != "exitCodes" and bool(_TEXT_FIELD.fullmatch(key)))


def check_text(obj: dict[str, Any], where: str) -> Iterator[None]:
    """Refuse a boolean or a number where the API server would. Yields between fields."""
    for field in walk(obj):
        yield
        if isinstance(field.value, int | float) and _must_be_text(field, str(obj["kind"])):
            read = "a boolean" if isinstance(field.value, bool) else "a number"
            raise InvalidInputError(
                f"{where}: {field.path[:200]}: kubectl reads this as {read}, {json.dumps(field.value)}, "
                "and the API server takes only text here; put it in quotes"
            )


def _must_be_text(field: Field, kind: str) -> bool:
    if field.parent in _OWN_TEXT_MAPS.get(kind, ()):
        return True
    if not wants_text(field.key, field.parent):
        return False
    return kind in _BUILT_IN_POD_MAKERS or any(map(_is_metadata_or_pod, field.holders()))


def _is_metadata_or_pod(field: Field) -> bool:
    if field.key == "metadata" and not field.parent:
        return True
    return field.key == "spec" and isinstance(field.value, dict) and "containers" in field.value
