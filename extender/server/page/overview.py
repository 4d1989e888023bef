"""Draws the page for one viewer at a time, or a filter call would wait for a slice of each."""

import asyncio

from starlette.responses import Response

from extender.cluster.pacing import Pacer
from extender.model.remedy import MoveRemedy
from extender.reports.explain.explanation import Explanation
from extender.reports.summary import Summary
from extender.reports.usage.holders import Holders
from extender.runtime.runtime import Runtime
from extender.server.page.cache import AnswerCache
from extender.server.page.cards import draw_map
from extender.server.page.queues import list_queues
from extender.server.page.rendering import render
from extender.server.page.usage import UsagePlot
from extender.server.page.view import View
from extender.server.page.waiting import list_waiting

_HOLDERS_PER_PAGE = 20
# Planning moves reads from the API server, which an open page should not do for each row at each refresh.
_MOVES_KEPT_SECONDS = 20


class Overview:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._turn = asyncio.Lock()
        self._totals = AnswerCache[Summary]()
        self._reasons = AnswerCache[Explanation]()
        self._moves = AnswerCache[MoveRemedy | None](_MOVES_KEPT_SECONDS)
        self._holders = AnswerCache[Holders]()
        self._plot = UsagePlot(runtime)

    async def draw(self, view: View) -> Response:
        core = self._runtime.core
        async with self._turn:
            if obstacle := core.gate.why_not_ready():
                return await render("page.html", 503, view=view, obstacle=obstacle)
            totals = await self._totals.get("", view.sees, self._runtime.summary)
            pacer = Pacer()
            cards = await draw_map(core.ledger, view, pacer)
            measured = await self._holders.get("", view.sees, self._runtime.holders)
            holders = [each async for each in pacer.over(measured.holders) if view.needle in each.pod]
            return await render(
                "page.html",
                view=view,
                obstacle="",
                totals=totals,
                live=core.cluster.live,
                lost=[each.problem for _, each in core.informers if each.synced and each.problem],
                map=cards,
                plot=await self._plot.draw(view, cards.colours, pacer),
                measured=measured,
                holders=view.page(holders, "holders", _HOLDERS_PER_PAGE),
                waiting=await list_waiting(self._runtime, view, self._reasons, self._moves, pacer),
                queues=await list_queues(self._runtime.pools, view, pacer),
                age=max(self._totals.age(), self._reasons.age()),
            )
