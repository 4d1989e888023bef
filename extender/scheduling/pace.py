"""Slices long work, so that a filter call never waits long."""

import asyncio
from time import perf_counter

_SLICE_SECONDS = 0.001


class Pace:
    def __init__(self) -> None:
        self._until = perf_counter() + _SLICE_SECONDS

    async def __call__(self) -> None:
        """Give way if the slice is used up. Questions and offers made before this are then stale."""
        if perf_counter() >= self._until:
            await asyncio.sleep(0)
            self._until = perf_counter() + _SLICE_SECONDS
