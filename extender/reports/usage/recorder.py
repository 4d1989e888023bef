"""The leader's count of GPU time.

A stored day says up to when it has counted, and is only ever replaced whole, by whoever read its last
version. So a new leader goes on from that time, and no second is counted by two.
"""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping

from extender.cluster.interface import ApiError
from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.model.exposition import label
from extender.model.quantity import UNIT
from extender.reports.usage.days import DAY, Day, Key, days_between
from extender.reports.usage.meter import Meter, Source, since_when
from extender.reports.usage.store import DAYS_KEPT, DayStore, Loaded

log = logging.getLogger(__name__)

SAVE_SECONDS = 20
# A tick's work grows with the rows, so with thousands of them ticks come less often.
_TICK_SECONDS, _SLOWEST_TICK_SECONDS, _ROWS_PER_SECOND = 2, 10, 1000
# After a longer pause, the present pods cannot be taken to have run all through it.
PAUSE_SECONDS = 15
# A failover is shorter than this, and so is not worth a warning.
GAP_SECONDS = 120
_COUNTER = "fastfit_gpu_seconds_total"
_SERIES_PER_CHUNK = 100
_RIGHTS = (
    "; grant this account create on configmaps, and get and update on fastfit-usage-*, as the chart does"
)

# Given a namespace, and the model and resource of its cards: their pool, or "".
PoolOf = Callable[[str, str, str], str]


class Recorder:
    def __init__(self, core: Core, pool_of: PoolOf) -> None:
        self._store = DayStore(core.cluster, core.settings.server.namespace)
        # The days that are being counted, or have yet to be stored.
        self._open: dict[int, Day] = {}
        # Up to when all has been counted. None until the record has been read.
        self.until: float | None = None
        # Why the record cannot be read or written.
        self.problem = ""
        # Reports take turns, since each reads up to a month of days from the API.
        self.reading = asyncio.Lock()
        self._core = core
        self._pool_of = pool_of
        self._meter = Meter(core.ledger)
        self._versions: dict[int, str] = {}
        self._unsaved: set[int] = set()
        self._ticked: float | None = None
        self._saved = self._failed = -math.inf
        # For Prometheus: the GPU-seconds of this term, and when each last grew.
        self._totals: dict[Key, tuple[float, float]] = {}

    async def run(self) -> None:
        while True:
            await self.step()
            await asyncio.sleep(
                min(_TICK_SECONDS + len(self._totals) / _ROWS_PER_SECOND, _SLOWEST_TICK_SECONDS)
            )

    async def step(self) -> None:
        if self._core.gate.why_not_granting():
            self._forget()
            self._ticked, self._totals, self._meter = None, {}, Meter(self._core.ledger)
            return
        pacer = Pacer()
        now, sizes = self._core.clock(), await self._sizes(pacer)
        await self._raise_totals(sizes, now, pacer)
        try:
            await self._count(sizes, now, pacer)
            if self._unsaved and not 0 <= now - max(self._saved, self._failed) < SAVE_SECONDS:
                await self._save(pacer)
                self._saved = now
        except ApiError as error:
            self._note_failure(error, now)

    async def load(self, number: int, pacer: Pacer) -> Loaded:
        """A day, with what has been counted since it was stored. Raises ApiError."""
        if number in self._open:
            return Loaded(self._open[number])
        return await self._store.load(number, pacer)

    async def guessed_home(self) -> str:
        """The namespace of a live cluster's record, if no setting names it."""
        guessed = self._core.cluster.live and not self._core.settings.server.namespace
        return await self._store.namespace() if guessed else ""

    async def survivors(self, pacer: Pacer) -> dict[Key, Counter[float]]:
        """What the pods that run now have, by when they began."""
        found: dict[Key, Counter[float]] = {}
        async for source, sizes in pacer.over((await since_when(self._core.ledger, pacer)).items()):
            found.setdefault(self._key(source), Counter()).update(sizes)
        return found

    async def chunks(self) -> AsyncIterator[bytes]:
        yield f"# HELP {_COUNTER} GPU time that pods have had.\n# TYPE {_COUNTER} counter\n".encode()
        totals = list(self._totals.items())
        for start in range(0, len(totals), _SERIES_PER_CHUNK):
            lines = (_series(key, seconds) for key, (seconds, _) in totals[start : start + _SERIES_PER_CHUNK])
            yield "".join(lines).encode(errors="replace")

    async def _sizes(self, pacer: Pacer) -> Counter[Key]:
        sizes: Counter[Key] = Counter()
        async for source, size in pacer.over((await self._meter.read(pacer)).items()):
            sizes[self._key(source)] += size
        return sizes

    def _key(self, source: Source) -> Key:
        return Key(source.namespace, self._pool_of(*source), source.model)

    async def _raise_totals(self, sizes: Mapping[Key, int], now: float, pacer: Pacer) -> None:
        """The counter owes nothing to the record, so it goes on when that cannot be stored."""
        before, self._ticked = self._ticked, now
        seconds = 0 if before is None else min(max(now - before, 0), GAP_SECONDS)
        async for key, size in pacer.over(sizes.items()):
            self._totals[key] = self._totals.get(key, (0, 0))[0] + seconds * size / UNIT, now
        async for key in pacer.over(list(self._totals)):
            if now - self._totals[key][1] > DAY:
                del self._totals[key]

    async def _count(self, sizes: Mapping[Key, int], now: float, pacer: Pacer) -> None:
        today = int(now // DAY)
        if today not in self._open and 0 <= now - self._failed < SAVE_SECONDS:
            return
        # If writes fail for weeks, the days that have left the ring are given up.
        self._unsaved = {number for number in self._unsaved if number > today - DAYS_KEPT}
        for number in self._open.keys() - self._unsaved - {today}:
            del self._open[number], self._versions[number]
        resuming = self.until is None
        if self.until is None:
            self.until = await self._resume(now, pacer)
        start, survivors = max(self.until, oldest_kept(now)), None
        if now <= start:
            return
        if resuming or now - start > PAUSE_SECONDS:
            survivors = await self.survivors(pacer)
            beginnings = (began for each in survivors.values() for began in each if 0 < began < now)
            start = max(start, min(beginnings, default=now))
        for number in days_between(start, now):
            day = self._open.get(number) or await self._begin(number, pacer)
            end = min(now, day.end)
            if survivors is None:
                async for key, size in pacer.over(sizes.items()):
                    day.add(key, size, start, end)
            else:
                async for key, by_start in pacer.over(survivors.items()):
                    day.add_survivors(key, by_start, start, end)
                day.has_gap |= end - max(start, day.until) > GAP_SECONDS
            day.until = self.until = max(day.until, end)
            if sizes:
                self._unsaved.add(number)
            # One day at a time, so that a long gap is not all in memory at once.
            if number < today:
                await self._save(pacer)

    async def _resume(self, now: float, pacer: Pacer) -> float:
        """Up to when the record has counted."""
        for number in reversed(days_between(oldest_kept(now), now)):
            if day := (await self._store.load(number, pacer)).day:
                return day.until
        return oldest_kept(now)

    async def _begin(self, number: int, pacer: Pacer) -> Day:
        day, self._versions[number], problem = await self._store.load(number, pacer)
        if problem:
            log.warning("%s; it will be replaced", problem)
        self._open[number] = day or Day.empty(number)
        if not self._unsaved:
            self.problem = ""
        return self._open[number]

    async def _save(self, pacer: Pacer) -> None:
        """Oldest first, so that no stored day follows one that is incomplete."""
        for number in sorted(self._unsaved):
            day = self._open[number]
            self._versions[number] = await self._store.save(day, self._versions[number], pacer)
            self._unsaved.remove(number)
            if day.until == day.end:
                del self._open[number], self._versions[number]
            self.problem = ""

    def _note_failure(self, error: ApiError, now: float) -> None:
        if error.status == 409:
            # Another leader has written, or a write of this one landed though its reply was lost.
            self._forget()
            return
        problem = f"usage is not being stored: {error}{_RIGHTS if error.status == 403 else ''}"
        if problem != self.problem:
            log.warning("%s", problem)
        self.problem, self._failed = problem, now

    def _forget(self) -> None:
        self._open, self.until, self._versions, self._unsaved = {}, None, {}, set()
        self._saved, self.problem = -math.inf, ""


def oldest_kept(now: float) -> float:
    return (now // DAY - DAYS_KEPT + 1) * DAY


def _series(key: Key, seconds: float) -> str:
    return f"{_COUNTER}{{{','.join(map(label, Key._fields, key))}}} {seconds:.3f}\n"
