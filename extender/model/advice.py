"""Rewords msgspec's complaint about a field, so that it says what to write instead."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from msgspec import inspect

_STEP = re.compile(r"\.([^.\[]+)|\[[^\]]*\]")
_UNKNOWN = re.compile(r"Object contains unknown field `(.{1,100})`")
_MISMATCH = "Expected `str` matching regex "


def advise(complaint: str, into: object) -> str:
    """A pattern is explained by the `description` beside it. Other complaints come back unchanged."""
    problem, at, path = complaint.rpartition(" - at `")
    if not at:
        problem, path = complaint, ""
    if not problem.startswith(("Invalid enum value", _MISMATCH)) and not _UNKNOWN.fullmatch(problem):
        return complaint
    # What follows "`key` in " is the path of a map, and the fault is in one of its keys.
    steps = _STEP.findall(path.rpartition("$")[2].removesuffix("`"))
    for kind in _at(inspect.type_info(into), steps, path.startswith("key")):
        if isinstance(kind, inspect.LiteralType) and problem.startswith("Invalid enum"):
            return f"{complaint}; use one of {', '.join(map(repr, kind.values))}"
        if isinstance(kind, inspect.Metadata) and problem.startswith(_MISMATCH):
            if wanted := (kind.extra_json_schema or {}).get("description"):
                return f"Expected {wanted}{at}{path}"
        elif isinstance(kind, inspect.StructType) and (unknown := _UNKNOWN.fullmatch(problem)):
            names = [field.encode_name for field in kind.fields]
            near = get_close_matches(unknown[1], names, 1)
            return f"{complaint}; " + (f"did you mean {near[0]}?" if near else f"use {', '.join(names)}")
    return complaint


def _at(kind: inspect.Type, steps: list[str], key: bool) -> Iterator[inspect.Type]:
    """The types that a value may have at the end of a path. An empty step enters a list or a map."""
    if not steps and not key:
        yield kind
    if isinstance(kind, inspect.Metadata):
        yield from _at(kind.type, steps, key)
    elif isinstance(kind, inspect.UnionType):
        for choice in kind.types:
            yield from _at(choice, steps, key)
    elif isinstance(kind, inspect.DictType):
        if steps:
            yield from _at(kind.value_type, steps[1:], key)
        elif key:
            yield from _at(kind.key_type, steps, False)
    elif isinstance(kind, inspect.CollectionType) and steps:
        yield from _at(kind.item_type, steps[1:], key)
    elif isinstance(kind, inspect.StructType) and steps:
        for field in kind.fields:
            if field.encode_name == steps[0]:
                yield from _at(field.type, steps[1:], key)
