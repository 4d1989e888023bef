"""Cuts long work into slices, so that filter calls never wait long."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_SLICE_SECONDS = 0.001


class Pacer:
    """Without a running event loop, as in the Python API, or when it is not `active`, it never suspends."""

    def __init__(self, active: bool = True, seconds: float = _SLICE_SECONDS) -> None:
        self._seconds = seconds
        self._due = time.perf_counter() + seconds
        try:
            self.active = active and bool(asyncio.get_running_loop())
        except RuntimeError:
            self.active = False

    @property
    def spent(self) -> bool:
        """For a loop whose turns are too short to pay for an await each."""
        return self.active and time.perf_counter() >= self._due

    async def breathe(self) -> None:
        """Give way if the slice is used up. Questions and offers made before this are then stale."""
        if self.spent:
            await asyncio.sleep(0)
            self._due = time.perf_counter() + self._seconds


def run_now(call: Coroutine[Any, Any, T]) -> T:
    """Finish a call that never suspends, such as one on a cluster in memory, with no event loop."""
    try:
        call.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    call.close()
    raise RuntimeError("a call that may not wait tried to")
