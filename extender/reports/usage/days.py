"""One UTC day of usage, hour by hour, and the bytes in which it is stored."""

import gzip
import zlib
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from extender.cluster.pacing import Pacer, aside
from extender.model.decoding import decode
from extender.model.errors import InvalidInputError
from extender.model.quantity import UNIT

HOUR, DAY, HOURS = 3600, 86400, 24
# A ConfigMap holds 1 MiB.
MOST_BYTES = 900 << 10
_MOST_UNPACKED_BYTES = 32 << 20
_MOST_ROWS = 50_000
# Amounts are stored in whole tenths of a GPU-second.
_TENTHS = 10
_GZIP_HEADER = 16 + zlib.MAX_WBITS


class Key(NamedTuple):
    namespace: str
    pool: str
    model: str


# Stands for the smallest rows of a day that has too many. No namespace can have this name.
OTHERS = Key("(others)", "", "")


class _Row(Struct, array_like=True, gc=False):
    namespace: str
    pool: str
    model: str
    hours: Annotated[
        tuple[Annotated[int, Meta(ge=0, le=2**53)], ...], Meta(min_length=HOURS, max_length=HOURS)
    ]


class _Stored(Struct, rename="camel"):
    day: int
    until: float
    has_gap: bool
    rows: list[msgspec.Raw]


@dataclass(slots=True)
class Day:
    # Days since 1970.
    number: int
    # Everything before this time has been counted, here or nowhere, and must never be added again.
    until: float
    # GPU-seconds in each hour.
    rows: dict[Key, "array[float]"] = field(default_factory=dict)
    # Part of it was filled in afterwards, from the pods that were still running.
    has_gap: bool = False

    @classmethod
    def empty(cls, number: int) -> "Day":
        return cls(number, number * DAY)

    @property
    def end(self) -> int:
        return (self.number + 1) * DAY

    def add(self, key: Key, size: int, start: float, end: float) -> None:
        """Count `size`, of which UNIT is one card, for the part of that time which is not counted yet."""
        start, end = max(start, self.until), min(end, self.end)
        while start < end:
            if key not in self.rows:
                self.rows[key] = array("d", [0] * HOURS)
            hour = int(start // HOUR)
            until = min(end, (hour + 1) * HOUR)
            self.rows[key][hour % HOURS] += (until - start) * size / UNIT
            start = until

    def add_survivors(self, key: Key, sizes: Mapping[float, int], start: float, end: float) -> None:
        """The same for pods that still run. `sizes` are by the time at which they began."""
        start = max(start, self.until)
        if throughout := sum(size for began, size in sizes.items() if 0 < began <= start):
            self.add(key, throughout, start, end)
        for began, size in sizes.items():
            if began > start:
                self.add(key, size, began, end)


async def pack(day: Day, pacer: Pacer) -> bytes:
    """Gzipped JSON of at most MOST_BYTES. The smallest rows are merged until it fits, so no hour is lost."""
    rows = [(sum(hours), key) async for key, hours in pacer.over(list(day.rows.items())) if key != OTHERS]
    kept = min(len(rows), _MOST_ROWS)
    while True:
        if kept < len(rows):
            rows.sort(reverse=True)
            await _merge(day, [key for _, key in rows[kept:]], pacer)
            del rows[kept:]
        encoded = [_encoded(key, hours) async for key, hours in pacer.over(list(day.rows.items()))]
        text = msgspec.json.encode(_Stored(day.number, day.until, day.has_gap, encoded))
        packed = await aside(text, partial(gzip.compress, text, 6, mtime=0))
        if len(packed) <= MOST_BYTES:
            return packed
        kept = int(kept * 0.9 * MOST_BYTES / len(packed))


async def unpack(packed: bytes, pacer: Pacer) -> Day:
    """Raises InvalidInputError."""
    try:
        inflate = zlib.decompressobj(_GZIP_HEADER).decompress
        text = await aside(packed, partial(inflate, packed, _MOST_UNPACKED_BYTES))
    except zlib.error as error:
        raise InvalidInputError(f"it is not gzip: {error}") from None
    stored = decode(text, _Stored, "its content")
    day = Day(stored.day, stored.until, has_gap=stored.has_gap)
    if not day.number * DAY <= day.until <= day.end:
        raise InvalidInputError("its `until` is not within its day")
    async for raw in pacer.over(stored.rows):
        row = decode(raw, _Row, "a row")
        day.rows[Key(row.namespace, row.pool, row.model)] = array("d", [each / _TENTHS for each in row.hours])
    return day


def days_between(start: float, end: float) -> range:
    return range(int(start // DAY), int(end // DAY) + 1)


def _encoded(key: Key, hours: Sequence[float]) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(_Row(*key, tuple(round(each * _TENTHS) for each in hours))))


async def _merge(day: Day, keys: list[Key], pacer: Pacer) -> None:
    others = day.rows.setdefault(OTHERS, array("d", [0] * HOURS))
    async for key in pacer.over(keys):
        for hour, seconds in enumerate(day.rows.pop(key)):
            others[hour] += seconds
