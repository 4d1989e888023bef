"""The plot of GPU-hours: one bar for each day, divided among the namespaces that had most."""

import asyncio
import math
from collections import defaultdict
from heapq import nlargest
from typing import NamedTuple

from extender.cluster.interface import ApiError
from extender.cluster.pacing import Pacer
from extender.model.visibility import sees_all
from extender.reports.usage.days import DAY, HOUR
from extender.reports.usage.report import Totals, add_up, date_of
from extender.runtime.runtime import Runtime
from extender.server.page.cards import COLOURS
from extender.server.page.view import View

DAYS_PLOTTED = 14
_NAMESPACES_COLOURED = 8
_KEEP_SECONDS = 60
_FETCH_SECONDS = 5


class Piece(NamedTuple):
    # Empty for all the namespaces that have no colour.
    namespace: str
    hours: float
    # Of the plot's height, in percent, from the top.
    top: float
    height: float


class Bar(NamedTuple):
    date: str
    hours: float
    pieces: list[Piece]


class Plot(NamedTuple):
    bars: list[Bar]
    # The hours of each namespace that has a colour, and under "" those of the rest.
    legend: dict[str, float]
    colours: dict[str, int]
    warnings: list[str]


class UsagePlot:
    """The record is read once a minute for all viewers. Each is shown only what they may see."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._totals = Totals(0, 0)
        self._read_at = -math.inf

    async def draw(self, view: View, on_the_map: dict[str, int], pacer: Pacer) -> Plot:
        totals = await self._current()
        days: dict[int, dict[str, float]] = {}
        sums: defaultdict[str, float] = defaultdict(float)
        for number, by_namespace in totals.days.items():
            days[number] = {}
            async for namespace, seconds in pacer.over(by_namespace.items()):
                if view.sees(namespace) and view.needle in f"{namespace}/":
                    days[number][namespace] = seconds / HOUR
                    sums[namespace] += seconds / HOUR
        legend = _with_the_rest(sums, nlargest(_NAMESPACES_COLOURED, sums, key=sums.__getitem__))
        coloured = [name for name in legend if name]
        tallest = max((sum(each.values()) for each in days.values()), default=0)
        bars = [_bar(number, _with_the_rest(hours, coloured), tallest) for number, hours in days.items()]
        return Plot(bars, legend, _colours(coloured, on_the_map), totals.warnings_for(view.sees))

    async def _current(self) -> Totals:
        now = self._runtime.core.clock()
        if not 0 <= now - self._read_at < _KEEP_SECONDS:
            self._read_at, since = now, (now // DAY - DAYS_PLOTTED + 1) * DAY
            try:
                async with asyncio.timeout(_FETCH_SECONDS):
                    self._totals = await add_up(self._runtime.usage, since, now, now, sees_all)
                self._totals.rows.clear()
            except (ApiError, TimeoutError):
                self._totals.warnings = ["the record of usage cannot be read at present"]
        return self._totals


def _with_the_rest(hours: dict[str, float], names: list[str]) -> dict[str, float]:
    kept = {name: hours[name] for name in names if name in hours}
    if len(kept) < len(hours):
        kept[""] = sum(hours.values()) - sum(kept.values())
    return kept


def _colours(names: list[str], on_the_map: dict[str, int]) -> dict[str, int]:
    """A namespace keeps the colour that it has on the map."""
    colours = {name: on_the_map[name] for name in names if name in on_the_map}
    free = sorted(set(range(COLOURS)) - set(colours.values()), key=lambda each: each in on_the_map.values())
    return colours | dict(zip((name for name in names if name not in colours), free, strict=False))


def _bar(number: int, hours: dict[str, float], tallest: float) -> Bar:
    pieces, top = [], 100.0
    for namespace, size in hours.items():
        height = 100 * size / tallest
        top -= height
        pieces.append(Piece(namespace, size, round(top, 2), round(height, 2)))
    return Bar(date_of(number), sum(hours.values()), pieces)
