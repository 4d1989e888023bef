"""GPU-hours over a span of time, from the record and from the pods that run now."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from operator import itemgetter
from typing import TypeVar

from msgspec import Struct

from extender.cluster.interface import ApiError
from extender.cluster.pacing import Pacer
from extender.model.errors import InvalidInputError, quoted
from extender.model.timing import parse_duration
from extender.model.visibility import Sees, sees_all
from extender.model.wording import some, timestamp
from extender.reports.usage.days import DAY, HOUR, OTHERS, Day, Key
from extender.reports.usage.recorder import GAP_SECONDS, PAUSE_SECONDS, Recorder, oldest_kept
from extender.reports.usage.store import DAYS_KEPT

T = TypeVar("T")

_DIGITS = 6


class _Hours(Struct, rename="camel", frozen=True, kw_only=True):
    gpu_hours: float


class NamespaceHours(_Hours, frozen=True):
    namespace: str


class PoolHours(_Hours, frozen=True):
    # Empty for what is in no pool.
    pool: str


class ModelHours(_Hours, frozen=True):
    model: str


class RowHours(_Hours, frozen=True):
    namespace: str
    pool: str
    model: str


class DayHours(_Hours, frozen=True):
    date: str


class UsageReport(Struct, rename="camel"):
    """Each list but `days` has the largest first, and all have only what the caller may see."""

    since: str
    until: str
    gpu_hours: float
    namespaces: list[NamespaceHours]
    pools: list[PoolHours]
    models: list[ModelHours]
    rows: list[RowHours]
    days: list[DayHours]
    warnings: list[str]


@dataclass(slots=True)
class Totals:
    """In GPU-seconds."""

    since: float
    until: float
    rows: defaultdict[Key, float] = field(default_factory=lambda: defaultdict(float))
    # By day, and then by namespace.
    days: dict[int, defaultdict[str, float]] = field(default_factory=dict)
    # These name no namespace, so that one count can serve several viewers.
    warnings: list[str] = field(default_factory=list)
    # The namespaces with pods that could not be counted.
    timeless: set[str] = field(default_factory=set)

    def warnings_for(self, sees: Sees = sees_all) -> list[str]:
        if names := sorted(filter(sees, self.timeless)):
            return [*self.warnings, f"pods that bear no start time were left out, in {some(names, 3)}"]
        return self.warnings

    async def add(self, day: Day, sees: Sees, pacer: Pacer) -> None:
        first = max(int(self.since - day.number * DAY) // HOUR, 0)
        last = math.ceil((self.until - day.number * DAY) / HOUR)
        async for key, hours in pacer.over(list(day.rows.items())):
            if sees(key.namespace) and (seconds := sum(hours[first:last])):
                self.rows[key] += seconds
                self.days[day.number][key.namespace] += seconds


def read_time(text: str, now: float, what: str) -> float:
    """A time that long ago, or a date or time, which is in UTC unless it says otherwise."""
    # A bare 7 could be meant as seconds, hours or days.
    if text[-1:].isalpha() and (ago := parse_duration(text)) is not None:
        return now - ago
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidInputError(f"{what}: write {quoted(text)} like 7d, 12h or 2026-01-31") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


async def add_up(recorder: Recorder, since: float, until: float, now: float, sees: Sees) -> Totals:
    if since >= min(until, now):
        raise InvalidInputError("since: it must lie in the past, and before `until`")
    pacer, totals = Pacer(), Totals(max(since, oldest_kept(now)), min(until, now))
    if since < totals.since:
        totals.warnings.append(f"only the last {DAYS_KEPT} days are kept")
        totals.until = max(totals.until, totals.since)
    totals.days = {number: defaultdict(float) for number in _days(totals.since, totals.until)}
    async with recorder.reading:
        counted = await _add_recorded(recorder, totals, sees, pacer)
    start = totals.since if counted is None else max(counted, totals.since)
    # The leader's own count needs no estimate of the last few seconds.
    current = recorder.until is not None and now - recorder.until < PAUSE_SECONDS
    if start < totals.until and not current:
        await _add_unrecorded(recorder, totals, start, sees, pacer)
    if counted is None and not current and (namespace := await recorder.guessed_home()):
        totals.warnings.append(
            f"the record was looked for in namespace {namespace}; if fastfit runs in another, "
            "set FASTFIT_SERVER_NAMESPACE or use --server"
        )
    if counted is not None:
        # The record knows only whole hours.
        totals.since, totals.until = (
            totals.since // HOUR * HOUR,
            min(math.ceil(totals.until / HOUR) * HOUR, now),
        )
    return totals


async def _add_recorded(recorder: Recorder, totals: Totals, sees: Sees, pacer: Pacer) -> float | None:
    """Return up to when the record has counted, or None if there is none."""
    counted, gaps, merged = None, [], []
    for number in totals.days:
        try:
            day, _, problem = await recorder.load(number, pacer)
        except ApiError as error:
            if error.status != 403:
                raise
            totals.warnings.append(f"this account may not read the record of usage: {error}")
            break
        if problem:
            totals.warnings.append(problem)
        if day is not None:
            counted = day.until
            await totals.add(day, sees, pacer)
            if day.has_gap:
                gaps.append(date_of(number))
            if OTHERS in day.rows:
                merged.append(date_of(number))
    # Also for a caller who does not see that row, since some of its hours may be theirs.
    if merged:
        totals.warnings.append(
            f"{some(merged, 3)} had too many rows to store; the smallest are only in {OTHERS.namespace}"
        )
    if gaps:
        totals.warnings.append(
            f"fastfit was not counting for part of {some(gaps, 3)}, and missed the pods that ended meanwhile"
        )
    if recorder.problem:
        totals.warnings.append(recorder.problem)
    return counted


async def _add_unrecorded(recorder: Recorder, totals: Totals, start: float, sees: Sees, pacer: Pacer) -> None:
    survivors = await recorder.survivors(pacer)
    for number in _days(start, totals.until):
        day = Day.empty(number)
        async for key, sizes in pacer.over(survivors.items()):
            day.add_survivors(key, sizes, start, totals.until)
        await totals.add(day, sees, pacer)
    if totals.until - start <= GAP_SECONDS:
        return
    totals.warnings.append(
        f"no usage is recorded after {timestamp(start)}, so from then on only the pods that run now are "
        "counted, from their start times"
    )
    totals.timeless = {key.namespace for key, own in survivors.items() if own[0] and sees(key.namespace)}


async def report_of(totals: Totals) -> UsageReport:
    pacer = Pacer()

    async def by(part: Callable[[Key], str]) -> list[tuple[str, float]]:
        sums: defaultdict[str, float] = defaultdict(float)
        async for key, seconds in pacer.over(totals.rows.items()):
            sums[part(key)] += seconds
        return _largest_first(sums)

    return UsageReport(
        since=timestamp(totals.since),
        until=timestamp(totals.until),
        gpu_hours=_hours(sum(totals.rows.values())),
        namespaces=[
            NamespaceHours(name, gpu_hours=size) for name, size in await by(lambda key: key.namespace)
        ],
        pools=[PoolHours(name, gpu_hours=size) for name, size in await by(lambda key: key.pool)],
        models=[ModelHours(name, gpu_hours=size) for name, size in await by(lambda key: key.model)],
        rows=[RowHours(*key, gpu_hours=size) async for key, size in pacer.over(_largest_first(totals.rows))],
        days=[
            DayHours(date_of(day), gpu_hours=_hours(sum(own.values()))) for day, own in totals.days.items()
        ],
        warnings=totals.warnings_for(),
    )


def date_of(number: int) -> str:
    return timestamp(number * DAY)[:10]


def _days(start: float, end: float) -> range:
    """A span that ends at midnight has nothing of the next day."""
    return range(int(start // DAY), math.ceil(end / DAY))


def _largest_first(seconds: Mapping[T, float]) -> list[tuple[T, float]]:
    return [(name, _hours(size)) for name, size in sorted(seconds.items(), key=itemgetter(1), reverse=True)]


def _hours(seconds: float) -> float:
    return round(seconds / HOUR, _DIGITS)
