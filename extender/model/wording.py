"""How counts, lists and times are written."""

import time
from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def mebibytes(size: int) -> str:
    """GPU memory is always in the unit that pods use, and the size of a card has no comma, to be copied."""
    return f"{size} MiB" if size < 1_000_000 else f"{size:,} MiB"


def some(names: Sequence[str], most: int, total: int | None = None) -> str:
    more = (len(names) if total is None else total) - len(names[:most])
    return ", ".join(names[:most]) + (f" and {more:,} more" if more else "")


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def duration(seconds: int) -> str:
    """In the largest unit of which there are two."""
    for size, unit in ((86400, "d"), (3600, "h"), (60, "m")):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"
