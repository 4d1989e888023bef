"""YAML to JSON-compatible data.

It is built from the parser's events because PyYAML's own constructor lets a repeated key win in
silence, makes dates and tuples, and overflows the C stack on deep nesting.
"""

import base64
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from extender.files.fields import wants_text
from extender.files.json_reader import may_repeat
from extender.files.scalars import Dialect, kubectl_scalar, stored_scalar, written_scalar
from extender.model.errors import InvalidInputError, TooLargeError, quoted

MAX_DEPTH = 200
MAX_ALIASED_VALUES = 1_000_000

_HELM_ACTION = re.compile(r"\{\{-?\s*(\$?\.(Values|Release|Chart)\.|include |toYaml )")
_TEMPLATE_FIX = "'{{' is a template that was not rendered; run `helm template` first, or quote the value"
_CORE_TAG = "tag:yaml.org,2002:"
_TAGGED = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}
_MERGE = object()


class _Value(NamedTuple):
    data: Any
    size: int = 1  # what it would cost to write out, with aliases expanded
    depth: int = 0


@dataclass(slots=True)
class _Open:
    """A list or a mapping whose end is yet to come."""

    start: Any
    data: Any
    # The key that it stands under. A list passes on its own, and the one above that.
    name: str = ""
    parent: str = ""
    size: int = 1
    depth: int = 1
    # In a mapping, the key whose value comes next, and its event.
    key: Any = None
    key_event: Any = None
    merged: dict[str, Any] = field(default_factory=dict)
    objects: int = 0


class _Pieces:
    """The parser calls back for each piece, so other threads get their turn even within a long scalar."""

    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0

    def read(self, size: int = 16_384) -> str:
        start, self._at = self._at, self._at + size
        return self._text[start : self._at]


def read_yaml(text: str, source: str, dialect: Dialect, most_objects: float = math.inf) -> Iterator[Any]:
    """Yield each document, and None after each small step. An alias shares its anchor's data."""
    # To kubectl, `---#` separates documents, and the last line ends like any other.
    yield None
    if "---#" in text:
        text = ("\n" + text).replace("\n---#", "\n--- #")[1:]
    if not text.endswith("\n"):
        text += "\n"
    yield None
    try:
        events = yaml.parse(_Pieces(text), Loader=yaml.CSafeLoader)
        yield from map(_Reader(source, dialect, most_objects).take, events)
    except yaml.MarkedYAMLError as error:
        # Newer versions of libyaml look ahead, and reach a limit of their own first.
        if "nesting depth" in (error.problem or ""):
            raise TooLargeError(f"{source}: nested too deeply (more than {MAX_DEPTH} levels)") from None
        raise InvalidInputError(f"{source}, {_explain(error, text)}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise InvalidInputError(f"{source}, line {line}: {error.reason}; is this a text file?") from None


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    lines = text.split("\n")
    suspects = [min(mark.line, len(lines) - 1) for mark in (error.problem_mark, error.context_mark) if mark]
    for index in suspects:
        for near in range(max(index - 2, 0), index + 1):
            if lines[near].lstrip().startswith(("//", "/*")):
                return f"line {near + 1}: a comment starts with '#'"
        if re.match(r"[ -]*\t", lines[index]):
            return f"line {index + 1}: YAML cannot be indented with tabs; use spaces"
        if lines[index].startswith("```"):
            return f"line {index + 1}: this is a Markdown fence; remove it"
        if any("\N{NO-BREAK SPACE}" in line for line in lines[max(index - 1, 0) : index + 1]):
            return f"line {index + 1}: there is a no-break space here or just above; use a plain space"
        if "{{" in lines[index]:
            return f"line {index + 1}: {_TEMPLATE_FIX}"
    if error.context_mark and "quoted scalar" in (error.context or ""):
        return f"line {error.context_mark.line + 1}: {error.problem}; check the quotes of this value"
    return (
        f"line {suspects[0] + 1 if suspects else 1}: {error.problem}; "
        "check the indentation and brackets, and quote a value that contains ': '"
    )


def too_many(source: str, most_objects: float) -> TooLargeError:
    return TooLargeError(f"{source}: more than {most_objects} objects")


class _Reader:
    def __init__(self, source: str, dialect: Dialect, most_objects: float) -> None:
        self._source, self._dialect, self._most_objects = source, dialect, most_objects
        self._anchors: dict[str, _Value] = {}
        self._aliased = 0
        self._open: list[_Open] = []

    def take(self, event: Any) -> Any:
        """Return the document that this event completes, if any."""
        if isinstance(event, yaml.ScalarEvent):
            value = _Value(self._scalar(event), 1 + len(event.value) // 32)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._check_depth(event, len(self._open) + 1)
            data: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Open(event, data, *self._place()))
            return None
        elif isinstance(event, yaml.CollectionEndEvent):
            done = self._open.pop()
            if done.merged:
                done.data.update(done.merged)
            event, value = done.start, _Value(done.data, done.size, done.depth)
        elif isinstance(event, yaml.AliasEvent):
            value = self._alias(event, len(self._open))
        else:
            self._anchors.clear()
            return None
        if event.anchor:
            self._anchors[event.anchor] = _Value("<<") if value.data is _MERGE else value
        if not self._open:
            return value.data
        self._add(self._open[-1], event, value)
        return None

    def _at(self, event: Any, problem: str) -> str:
        return f"{self._source}, line {event.start_mark.line + 1}: {problem}"

    def _place(self) -> tuple[str, str]:
        """The key that the next value stands under, and the one above that."""
        if not self._open:
            return "", ""
        holder = self._open[-1]
        if isinstance(holder.data, list):
            return holder.name, holder.parent
        return holder.key if isinstance(holder.key, str) else "", holder.name

    def _scalar(self, event: Any) -> Any:
        text: str = event.value
        plain = not event.style and event.tag is None
        # Quoted text may be a template for some other program, but a name never is.
        if (
            "{{" in text
            and _HELM_ACTION.search(text)
            and (plain or self._place()[0] in ("name", "namespace"))
        ):
            raise InvalidInputError(self._at(event, _TEMPLATE_FIX))
        if self._open and self._open[-1].key is None and isinstance(self._open[-1].data, dict):
            if text == "<<" and (plain or event.tag == f"{_CORE_TAG}merge"):
                return _MERGE
            if self._dialect is not Dialect.KUBECTL:
                return text
        if not plain:
            return text if event.tag is None else self._tagged(event)
        if self._dialect is Dialect.WRITTEN:
            return written_scalar(text)
        if self._dialect is Dialect.STORED:
            value = stored_scalar(text)
            return written_scalar(text) if value is not text and wants_text(*self._place()) else value
        return self._finite(event, kubectl_scalar(text))

    def _tagged(self, event: Any) -> Any:
        name = event.tag.removeprefix(_CORE_TAG)
        if self._dialect is Dialect.WRITTEN:
            if name == event.tag and name != "!":
                raise InvalidInputError(self._at(event, f"unknown tag {quoted(name)}; quote the value"))
            return event.value if event.style or name == "str" else written_scalar(event.value)
        wrong = f"{quoted(event.value)} is not what its tag says, {quoted(name)}; remove the tag"
        if name == "binary":
            try:
                return base64.b64decode(event.value.replace("\n", ""), validate=True).decode(errors="replace")
            except ValueError:
                raise InvalidInputError(self._at(event, wrong)) from None
        if name not in _TAGGED:
            return event.value
        if type(value := kubectl_scalar(event.value)) not in _TAGGED[name]:
            raise InvalidInputError(self._at(event, wrong))
        return self._finite(event, value)

    def _finite(self, event: Any, value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            raise InvalidInputError(self._at(event, f"JSON has no number {event.value}; quote the value"))
        return value

    def _add(self, holder: _Open, event: Any, value: _Value) -> None:
        holder.size += value.size
        holder.depth = max(holder.depth, value.depth + 1)
        if isinstance(holder.data, list):
            holder.data.append(value.data)
            if len(self._open) <= 2 and holder.name in ("", "items") and isinstance(value.data, dict):
                holder.objects += 1
                if holder.objects > self._most_objects:
                    raise too_many(self._source, self._most_objects)
        elif holder.key is None:
            holder.key, holder.key_event = self._key(event, value.data), event
        else:
            if holder.key is _MERGE:
                self._merge(holder, value.data)
            else:
                self._put(holder, value.data)
            holder.key = None

    def _key(self, event: Any, key: Any) -> Any:
        if isinstance(key, str) or key is _MERGE:
            return key
        if isinstance(key, dict):
            raise InvalidInputError(self._at(event, _TEMPLATE_FIX))
        if key is None or isinstance(key, list):
            raise InvalidInputError(self._at(event, "this cannot be a key; a key is text"))
        return json.dumps(key)

    def _put(self, holder: _Open, value: Any) -> None:
        key = holder.key
        if key in holder.data and not may_repeat(holder.data[key], value):
            between_objects = len(self._open) == 1 and key in ("apiVersion", "kind", "metadata")
            fix = "put a line of '---' between objects" if between_objects else "keep one of the two"
            raise InvalidInputError(self._at(holder.key_event, f"the key {quoted(key)} is repeated; {fix}"))
        holder.data[key] = value
        holder.merged.pop(key, None)

    def _merge(self, holder: _Open, value: Any) -> None:
        sources = value if isinstance(value, list) else [value]
        if not all(isinstance(each, dict) for each in sources):
            problem = "'<<' merges a mapping, or a list of mappings"
            raise InvalidInputError(self._at(holder.key_event, problem))
        merged = {key: each for source in reversed(sources) for key, each in source.items()}
        # To kubectl, a merge replaces the keys above it. In YAML's specification it never does.
        if self._dialect is Dialect.WRITTEN:
            merged = {k: v for k, v in merged.items() if k not in holder.data and k not in holder.merged}
        holder.merged |= merged

    def _alias(self, event: Any, level: int) -> _Value:
        value = self._anchors.get(event.anchor)
        if value is None:
            problem = f"no anchor {quoted(event.anchor)} is complete here; define it earlier in this document"
            raise InvalidInputError(self._at(event, problem))
        self._aliased += value.size
        if self._aliased > MAX_ALIASED_VALUES:
            raise TooLargeError(self._at(event, f"aliases expand to more than {MAX_ALIASED_VALUES:,} values"))
        self._check_depth(event, level + value.depth)
        return value

    def _check_depth(self, event: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise TooLargeError(self._at(event, f"nested too deeply (more than {MAX_DEPTH} levels)"))
