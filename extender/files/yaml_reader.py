"""YAML to JSON-compatible data.

It is built from the parser's events because PyYAML's own constructor lets a repeated key win in
silence, makes dates and tuples, and overflows the C stack on deep nesting.
"""

import re
from collections.abc import Iterator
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
_KEY, _MERGE = object(), object()


class _Value(NamedTuple):
    data: Any
    size: int = 1  # what it would cost to write out, with aliases expanded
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
    try:
        return list(_Reader(text, source).documents())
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


class _Reader:
    def __init__(self, text: str, source: str) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=yaml.CSafeLoader)
        self._source = source
        self._anchors: dict[str, _Value] = {}
        self._aliased = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                if (data := self._value(next(self._events), 0).data) is not None:
                    yield data

    def _at(self, event: Any, problem: str) -> str:
        return f"{self._source}, line {event.start_mark.line + 1}: {problem}"

    def _value(self, event: Any, level: int, key: object = None) -> _Value:
        """`level` counts the collections around it. `key` is the one that it stands under, or _KEY."""
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, level)
        if isinstance(event, yaml.ScalarEvent):
            value = _Value(self._scalar(event, key), 1 + len(event.value) // 32)
        else:
            self._check_depth(event, level + 1)
            read = self._mapping if isinstance(event, yaml.MappingStartEvent) else self._list
            data, parts = read(level + 1)
            depth = max((each.depth for each in parts), default=0)
            value = _Value(data, 1 + sum(each.size for each in parts), 1 + depth)
        if event.anchor:
            self._anchors[event.anchor] = _Value("<<") if value.data is _MERGE else value
        return value

    def _scalar(self, event: Any, key: object) -> Any:
        text: str = event.value
        if event.tag not in (None, "!") and not event.tag.startswith(_CORE_TAG):
            raise InvalidInputError(self._at(event, f"unknown tag {quoted(event.tag)}; quote the value"))
        plain = not event.style and event.tag != f"{_CORE_TAG}str"
        # Quoted text may be a template for some other program, but a name never is.
        if "{{" in text and _HELM_ACTION.search(text) and (plain or key in ("name", "namespace")):
            raise InvalidInputError(self._at(event, _TEMPLATE_FIX))
        if key is _KEY:
            return _MERGE if plain and text == "<<" else text
        return plain_scalar(text) if plain else text

    def _list(self, level: int) -> tuple[Any, list[_Value]]:
        parts = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            parts.append(self._value(event, level))
        return [each.data for each in parts], parts

    def _mapping(self, level: int) -> tuple[Any, list[_Value]]:
        data: dict[str, Any] = {}
        parts, merged = [], []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._key(event, level, data)
            value = self._value(next(self._events), level, key.data)
            parts += [key, value]
            if key.data is _MERGE:
                sources = value.data if isinstance(value.data, list) else [value.data]
                if not all(isinstance(each, dict) for each in sources):
                    raise InvalidInputError(self._at(event, "'<<' merges a mapping, or a list of mappings"))
                merged += sources
            else:
                data[key.data] = value.data
        for defaults in merged:
            data |= {name: each for name, each in defaults.items() if name not in data}
        return data, parts

    def _key(self, event: Any, level: int, earlier: dict[str, Any]) -> _Value:
        if isinstance(event, yaml.MappingStartEvent):
            raise InvalidInputError(self._at(event, _TEMPLATE_FIX))
        key = self._value(event, level, _KEY)
        if key.data is not _MERGE and not isinstance(key.data, str):
            raise InvalidInputError(self._at(event, "this cannot be a key; a key is text"))
        if key.data in earlier:
            between_objects = level == 1 and key.data in ("apiVersion", "kind")
            fix = "put a line of '---' between objects" if between_objects else "keep one of the two"
            raise InvalidInputError(self._at(event, f"the key {quoted(key.data)} is repeated; {fix}"))
        return key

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
