"""YAML to JSON-compatible data.

It is built from the parser's events because PyYAML's own constructor lets a repeated key win in
silence, makes dates and tuples, and overflows the C stack on deep nesting.
"""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from extender.model.errors import InvalidInputError, TooLargeError, quoted

MAX_DEPTH = 200
MAX_ALIASED_VALUES = 1_000_000

_CONSTANTS = {"": None, "~": None, "null": None, "Null": None, "NULL": None, "true": True, "false": False}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_DECIMAL = re.compile(r"-?[0-9]{1,19}\.[0-9]+")
_HELM_ACTION = re.compile(r"\{\{-?\s*(\$?\.(Values|Release|Chart)\.|include |toYaml )")
_TEMPLATE_FIX = "'{{' is a template that was not rendered; run `helm template` first, or quote the value"
_CORE_TAG = "tag:yaml.org,2002:"
_MERGE = object()


class _Value(NamedTuple):
    data: Any
    size: int = 1  # what it would cost to write out, with aliases expanded
    depth: int = 0


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end has not been read yet."""

    data: Any
    anchor: str | None
    key: Any = None
    merged: list[dict[str, Any]] = field(default_factory=list)
    size: int = 1
    depth: int = 0


def plain_scalar(text: str) -> Any:
    """Type an unquoted value only where nothing is lost: `1.10`, `007` and `on` stay text.

    Decoding turns text into a number or a boolean where a field needs one.
    """
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text) and repr(float(text)) == text:
        return float(text)
    return text


def read_yaml(text: str, source: str) -> list[Any]:
    """Return the documents that are not empty. An alias shares its anchor's data."""
    builder = _Builder(source)
    try:
        for event in yaml.parse(text, Loader=yaml.CSafeLoader):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        # Newer versions of libyaml look ahead, and reach a limit of their own first.
        if "nesting depth" in (error.problem or ""):
            raise TooLargeError(f"{source}: nested too deeply (more than {MAX_DEPTH} levels)") from None
        raise InvalidInputError(f"{source}, {_explain(error, text)}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise InvalidInputError(f"{source}, line {line}: {error.reason}; is this a text file?") from None
    return builder.documents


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


class _Builder:
    def __init__(self, source: str) -> None:
        self.documents: list[Any] = []
        self._source = source
        self._event: Any = None
        self._open: list[_Open] = []
        self._anchors: dict[str, _Value] = {}
        self._aliased = 0

    def take(self, event: Any) -> None:
        self._event = event
        if isinstance(event, yaml.ScalarEvent):
            self._add(_Value(self._scalar(event), 1 + len(event.value) // 32), event.anchor)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._begin(event)
        elif isinstance(event, yaml.CollectionEndEvent):
            done = self._open.pop()
            for defaults in done.merged:
                for key, value in defaults.items():
                    done.data.setdefault(key, value)
            self._add(_Value(done.data, done.size, done.depth + 1), done.anchor)
        elif isinstance(event, yaml.AliasEvent):
            self._add(self._alias(str(event.anchor)), None)
        elif isinstance(event, yaml.DocumentStartEvent):
            self._anchors.clear()

    def _at(self, problem: str) -> str:
        return f"{self._source}, line {self._event.start_mark.line + 1}: {problem}"

    def _wants_key(self) -> bool:
        return bool(self._open) and self._open[-1].key is None and isinstance(self._open[-1].data, dict)

    def _scalar(self, event: Any) -> Any:
        text: str = event.value
        if event.tag not in (None, "!") and not event.tag.startswith(_CORE_TAG):
            raise InvalidInputError(self._at(f"unknown tag {quoted(event.tag)}; quote the value"))
        plain = not event.style and event.tag != f"{_CORE_TAG}str"
        # Quoted text may be a template for some other program, but a name never is.
        if "{{" in text and _HELM_ACTION.search(text):
            is_name = bool(self._open) and self._open[-1].key in ("name", "namespace")
            if plain or is_name:
                raise InvalidInputError(self._at(_TEMPLATE_FIX))
        if self._wants_key():
            return _MERGE if plain and text == "<<" else text
        return plain_scalar(text) if plain else text

    def _begin(self, event: Any) -> None:
        is_mapping = isinstance(event, yaml.MappingStartEvent)
        if self._wants_key():
            raise InvalidInputError(self._at(_TEMPLATE_FIX if is_mapping else "a list cannot be a key"))
        self._check_depth(1)
        self._open.append(_Open({} if is_mapping else [], event.anchor))

    def _check_depth(self, more: int) -> None:
        if len(self._open) + more > MAX_DEPTH:
            raise TooLargeError(self._at(f"nested too deeply (more than {MAX_DEPTH} levels)"))

    def _alias(self, name: str) -> _Value:
        value = self._anchors.get(name)
        if value is None:
            raise InvalidInputError(
                self._at(f"no anchor {quoted(name)} is complete here; define it earlier in this document")
            )
        self._aliased += value.size
        if self._aliased > MAX_ALIASED_VALUES:
            raise TooLargeError(self._at(f"aliases expand to more than {MAX_ALIASED_VALUES:,} values"))
        self._check_depth(value.depth)
        return value

    def _add(self, value: _Value, anchor: str | None) -> None:
        if anchor:
            self._anchors[anchor] = value
        if not self._open:
            if value.data is not None:
                self.documents.append(value.data)
            return
        parent = self._open[-1]
        parent.size += value.size
        parent.depth = max(parent.depth, value.depth)
        if isinstance(parent.data, list):
            parent.data.append(value.data)
        elif parent.key is None:
            parent.key = self._key(parent, value.data)
        elif parent.key is _MERGE:
            sources = value.data if isinstance(value.data, list) else [value.data]
            if not all(isinstance(each, dict) for each in sources):
                raise InvalidInputError(self._at("'<<' merges a mapping, or a list of mappings"))
            parent.merged += sources
            parent.key = None
        else:
            parent.data[parent.key] = value.data
            parent.key = None

    def _key(self, parent: _Open, key: Any) -> Any:
        if key is not _MERGE and not isinstance(key, str):
            raise InvalidInputError(self._at("this alias cannot be a key; a key is text"))
        if key in parent.data:
            between_objects = len(self._open) == 1 and key in ("apiVersion", "kind")
            fix = "put a line of '---' between objects" if between_objects else "keep one of the two"
            raise InvalidInputError(self._at(f"the key {quoted(key)} is repeated; {fix}"))
        return key
