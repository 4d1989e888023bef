"""Cuts long work into slices, so that filter calls never wait long."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_SLICE_SECONDS = 0.001
_POLL_SECONDS = 0.02
# Work on less than this is over in about a slice.
_SMALL_BYTES = 64 << 10
_SMALL_VALUES = 2000


class Pacer:
    """Without a running event loop, as in the Python API, or when it is not `active`, it never suspends."""

    def __init__(self, active: bool = True, seconds: float = _SLICE_SECONDS) -> None:
        self._seconds = seconds
        self._due = time.perf_counter() + seconds
        self.active = active and _on_loop()

    @property
    def spent(self) -> bool:
        """For a loop whose turns are too short to pay for an await each."""
        return self.active and time.perf_counter() >= self._due

    async def breathe(self) -> None:
        """Give way if the slice is used up. Questions and offers made before this are then stale."""
        if self.spent:
            await asyncio.sleep(0)
            self._due = time.perf_counter() + self._seconds

    async def over(self, items: Iterable[T]) -> AsyncIterator[T]:
        """Breathe before each. Do not leave the loop early, nor give it anything that others change."""
        for item in items:
            if self.spent:
                await self.breathe()
            yield item


async def until(condition: Callable[[], bool], seconds: float = math.inf) -> bool:
    """Return whether it came true in time. Polls, because no one event covers informers and clocks."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(_POLL_SECONDS)
    return True


def run_now(call: Coroutine[Any, Any, T]) -> T:
    """Finish a call that never suspends, such as one on a cluster in memory, with no event loop."""
    try:
        call.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    call.close()
    raise RuntimeError("a call that may not wait tried to")


def run_blocking(call: Coroutine[Any, Any, T]) -> T:
    """The same, for a call that would give way if it saw an event loop, such as a notebook's."""
    if not _on_loop():
        return run_now(call)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run_now, call).result()


async def aside(given: object, work: Callable[[], T]) -> T:
    """Do work that cannot be sliced, in a thread if it is `given` much. It must not touch the ledger.

    The event loop gets its turn between two lines of Python, but never within a call to compiled code.
    """
    return await asyncio.to_thread(work) if is_large(given) and _on_loop() else work()


def is_large(given: object) -> bool:
    """For text, a list, or parsed JSON. It looks no further than it must."""
    if isinstance(given, bytes | str):
        return len(given) > _SMALL_BYTES
    values = [given]
    for value in values:
        if isinstance(value, dict | list | tuple):
            if len(values) + len(value) > _SMALL_VALUES:
                return True
            values += value.values() if isinstance(value, dict) else value
    return False


def _on_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
