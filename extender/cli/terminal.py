"""All that commands print goes through here, so that a name from a cluster or a file stays text."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import msgspec
import yaml
from rich.console import Console
from rich.text import Text

from extender.cli.options import Format
from extender.files.scalars import Dumper
from extender.model.errors import InvalidInputError

# Text, or text and its style.
Piece = str | tuple[str, str]
Line = Piece | list[Piece]

GOOD, BAD, UNSURE, STRONG, FAINT = "bold green", "bold red", "bold yellow", "bold", "dim"
_BAR = 16
_COLOURS = ((0.9, "red"), (0.7, "yellow"), (0, "green"))
_T = TypeVar("_T")


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(mark if mark.isprintable() else ascii(mark)[1:-1] for mark in text)


def say(*lines: Line) -> None:
    _print(_text(line) for line in lines)


def say_table(rows: Sequence[Sequence[Line]], indent: int = 0) -> None:
    """Nothing is cut or wrapped, so that a name can be copied and a line found with grep."""
    cells = [[_text(cell) for cell in row] for row in rows]
    widths: dict[int, int] = {}
    for row in cells:
        for column, cell in enumerate(row[:-1]):
            widths[column] = max(widths.get(column, 0), cell.cell_len)
    for row in cells:
        for column, cell in enumerate(row[:-1]):
            cell.pad_right(widths[column] - cell.cell_len + 2)
    _print(Text.assemble(" " * indent, *row) for row in cells)


def heads(*titles: str) -> list[Line]:
    return [(title, FAINT) for title in titles]


def say_list(title: str, items: Iterable[str]) -> None:
    if lines := [f"  - {item}" for item in items]:
        say("", (title, STRONG), *lines)


def say_data(data: object, output: Format) -> None:
    plain = msgspec.json.decode(msgspec.json.encode(data))
    sys.stdout.write(json.dumps(plain, indent=2) + "\n" if output == "json" else as_yaml([plain]))


def as_yaml(documents: Iterable[object]) -> str:
    """Like `json.dumps`, this escapes whatever is not ASCII, and so whatever a terminal would act on."""
    return yaml.dump_all(documents, Dumper=Dumper, sort_keys=False)


def save(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None


def note(message: str, label: str = "note") -> None:
    print(f"{label}: {printable(message)}", file=sys.stderr)


@contextmanager
def progress(message: str) -> Iterator[Callable[[str], None]]:
    """Yield a function that changes the message. Only a terminal shows it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    with Console(stderr=True).status(_text(message)) as status:
        yield lambda news: status.update(_text(news))


@contextmanager
def lasting_progress(message: str) -> Iterator[Callable[[str], None]]:
    """For a wait of minutes, which would look like a hang in a pipe. There, each change is a note."""
    if not sys.stderr.isatty():
        yield lru_cache(maxsize=1)(note)
        return
    with progress(message) as show:
        yield show


def with_progress_bar(items: Iterable[_T], total: int, title: str) -> Iterable[_T]:
    """Only a terminal shows it."""
    from rich.progress import track

    if not sys.stderr.isatty():
        return items
    return track(items, title, total, console=Console(stderr=True), transient=True)


def bar(used: float, total: float) -> list[Piece]:
    share = min(max(used / total, 0), 1) if total else 0
    # Only an idle card looks empty, and only a full one full.
    filled = round(share * _BAR)
    if 0 < share < 1:
        filled = min(max(filled, 1), _BAR - 1)
    full, empty = "█░" if (sys.stdout.encoding or "").lower().startswith("utf") else "#."
    colour = next(colour for least, colour in _COLOURS if share >= least)
    return [(full * filled, colour), (empty * (_BAR - filled), FAINT)]


def _text(line: Line) -> Text:
    pieces = line if isinstance(line, list) else [line]
    styled = [(each, "") if isinstance(each, str) else each for each in pieces]
    return Text.assemble(*((printable(text), style) for text, style in styled))


def _print(lines: Iterable[Text]) -> None:
    console = Console(soft_wrap=True)
    for line in lines:
        line.rstrip()
        if console.is_terminal:
            console.print(line)
        else:
            print(line.plain)
