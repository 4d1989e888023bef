"""Decides when this process may grant capacity."""

from extender.runtime.core import Core


class Leadership:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._caught_up = not core.cluster.live
        core.gate.granting_when.append(self._why_not)
        core.tasks.append(self._take_over)

    async def _take_over(self) -> None:
        await self._core.catch_up(relist=False)
        self._caught_up = True

    def _why_not(self) -> str:
        return "" if self._caught_up else "fastfit is not ready: settling the binds of an earlier process"
