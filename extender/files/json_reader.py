"""JSON to data: at once for a file, and in pieces for a request, so that other calls go on."""

import json
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from extender.files.scalars import Dialect, kubectl_scalar, written_scalar
from extender.model.errors import InvalidInputError, TooLargeError, quoted

_OPENING = re.compile(r"""[\s\[]*+ (?: \{\s*["}] | \] )""", re.VERBOSE)
_TOKENS = re.compile(
    r"""(?: [\s\[\]{}]++
      | " (?: [^"\\\x00-\x1f]++ | \\["\\/bfnrtu] )*+ (?: " | \Z )
      | [:,] (?! \s*[,\]}] )
      | (?: -?(?:0|[1-9][0-9]*+) (?:\.[0-9]++)? (?:[eE][-+]?[0-9]++)? | true | false | null )
        (?= \s*[,\]}] | \Z )
    ){1,10000}+""",
    re.VERBOSE,
)
_MARK = re.compile(r"\s*(.?)")
_PIECE = 1 << 15


def is_json(text: str) -> Generator[None, None, bool]:
    """Whether the text is made only of JSON's tokens, even if it is cut short.

    YAML's parser would read most JSON too, but many times slower, and neither values that follow each other
    nor escaped surrogate pairs.
    """
    if not _OPENING.match(text):
        return False
    position = 0
    while tokens := _TOKENS.match(text, position):
        position = tokens.end()
        yield
    return position == len(text)


def may_repeat(first: object, last: object) -> bool:
    """Whether a key may have these two values. kubectl takes the last, so the first must add nothing."""
    if first in (None, {}, []):
        return True
    # Unlike `==`, this tells true from 1.
    return msgspec.json.encode(first, order="sorted") == msgspec.json.encode(last, order="sorted")


def read_json(text: str, source: str, dialect: Dialect, in_pieces: bool) -> Iterator[Any]:
    """Yield values that follow each other, as `jq` writes them, and None after each step."""
    reader, position = _Reader(text, source, dialect, in_pieces), 0
    try:
        while reader.mark(position)[0]:
            document, position = yield from reader.value(position)
            yield document
    except UnicodeEncodeError:
        raise InvalidInputError(f"{source}: a \\u escape is half of a surrogate pair") from None
    except json.JSONDecodeError as error:
        raise InvalidInputError(
            f"{source}, line {error.lineno}: not valid JSON: {error.msg}; was the file cut short?"
        ) from None
    except RecursionError:
        raise TooLargeError(f"{source}: nested too deeply") from None


class _Reader:
    def __init__(self, text: str, source: str, dialect: Dialect, in_pieces: bool) -> None:
        self._text, self._source, self._in_pieces = text, source, in_pieces
        number = kubectl_scalar if dialect is Dialect.KUBECTL else written_scalar
        self._decode = json.JSONDecoder(
            object_pairs_hook=self._mapping, parse_int=number, parse_float=number
        ).raw_decode

    def mark(self, position: int) -> tuple[str, int]:
        """The next character that is not a space, and where it is."""
        found = _MARK.match(self._text, position)
        assert found
        return found[1], found.start(1)

    def value(self, position: int) -> Generator[None, None, tuple[Any, int]]:
        """Return the value and where it ends. A list or a mapping larger than a piece is read by member."""
        yield
        opening, position = self.mark(position)
        if not self._in_pieces or opening not in ("[", "{"):
            return _writable(*self._decode(self._text, position))
        with suppress(json.JSONDecodeError):
            data, length = self._decode(self._text[position : position + _PIECE])
            return _writable(data, position + length)
        members: Any = [] if opening == "[" else {}
        closing = "]" if opening == "[" else "}"
        mark, end = self.mark(position + 1)
        while mark != closing:
            data, end = yield from self.value(position + 1)
            if opening == "[":
                members.append(data)
            else:
                self._expect(position + 1, '"')
                member, end = yield from self.value(self._expect(end, ":") + 1)
                self._put(members, data, member)
            position = end = self._expect(end, ",", closing)
            mark = self._text[end]
        return members, end + 1

    def _expect(self, position: int, *marks: str) -> int:
        mark, position = self.mark(position)
        if mark not in marks:
            raise json.JSONDecodeError(f"Expecting {marks[0]!r}", self._text, position)
        return position

    def _mapping(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            mapping = {}
            for key, value in pairs:
                self._put(mapping, key, value)
        return mapping

    def _put(self, mapping: dict[str, Any], key: str, value: object) -> None:
        if key in mapping and not may_repeat(mapping[key], value):
            raise InvalidInputError(
                f"{self._source}: the key {quoted(key)} is repeated, as {quoted(mapping[key])} and "
                f"{quoted(value)}; keep one of the two"
            )
        mapping[key] = value


def _writable(data: Any, end: int) -> tuple[Any, int]:
    # An escape can spell half a character, which nothing downstream could write.
    msgspec.json.encode(data)
    return data, end
