"""Long pure work is a generator that yields wherever it may be paused."""

import asyncio
import time
from collections.abc import Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Steps: TypeAlias = Generator[None, None, T]

_SLICE_SECONDS = 0.001


def at_once(steps: Steps[T]) -> T:
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result


async def in_slices(steps: Steps[T]) -> T:
    """Lets the event loop turn about every millisecond. Driven without one, it never suspends."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return at_once(steps)
    try:
        while True:
            end = time.monotonic() + _SLICE_SECONDS
            while time.monotonic() < end:
                next(steps)
            await asyncio.sleep(0)
    except StopIteration as stop:
        result: T = stop.value
        return result
