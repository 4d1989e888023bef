"""Runs a controller's rounds in the background, and none while it has nothing to do."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable


class Backlog:
    """Whoever may have made `has_work` true calls `notify`."""

    def __init__(self, has_work: Callable[[], object]) -> None:
        self._has_work = has_work
        # Only while some task waits.
        self._notified: asyncio.Event | None = None

    def notify(self) -> None:
        if self._notified is not None:
            self._notified.set()
            self._notified = None

    async def wait(self) -> None:
        while not self._has_work():
            if self._notified is None:
                self._notified = asyncio.Event()
            await self._notified.wait()


async def repeat(
    one_round: Callable[[], Awaitable[None]],
    seconds: float,
    backlog: Backlog | None = None,
    *,
    rest_factor: float = 0,
    longest_rest: float = math.inf,
    first_rest: float | None = None,
) -> None:
    """Rest before each round: for `seconds`, or `rest_factor` times the processor time of the last one."""
    rest = seconds if first_rest is None else first_rest
    while True:
        if backlog is not None:
            await backlog.wait()
        await asyncio.sleep(rest)
        began = time.thread_time()
        await one_round()
        rest = max(seconds, min((time.thread_time() - began) * rest_factor, longest_rest))
