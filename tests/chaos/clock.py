"""Time that passes only while every task waits, so that a run is fast, and the same each time."""

import asyncio
import itertools
import math
import selectors
import time

START = 1_800_000_000
# Timers fire on multiples of this, so that those which are nearly due share a turn of the loop.
TICK = 1 / 4


class _Jumping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for another"
        if timeout > 0:
            self.now = math.ceil((self.now + timeout) / TICK) * TICK
        return []


def simulated_loop() -> asyncio.AbstractEventLoop:
    """This replaces the clocks of the whole process, so a run has a process of its own."""
    selector, readings = _Jumping(), itertools.count()
    time.monotonic = lambda: selector.now
    time.time = lambda: START + selector.now
    # Work is sliced by these, and so is interrupted at the same places in each run.
    time.perf_counter = time.process_time = time.thread_time = lambda: next(readings) / 5000
    return asyncio.SelectorEventLoop(selector)
