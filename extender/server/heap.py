"""Keeps Python's cycle collector from walking a ledger that only grows, or a request that is about to end."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 1 << 30
# Even if large requests never stop overlapping, old garbage is collected this often.
_LONGEST_DELAY_SECONDS = 120


class _Delays:
    def __init__(self) -> None:
        self._callers = 0
        self._since = 0.0
        self._usual = gc.get_threshold()

    def begin(self) -> None:
        now = time.monotonic()
        if not self._callers:
            self._since, self._usual = now, gc.get_threshold()
            gc.set_threshold(*self._usual[:2], _NEVER)
        elif now - self._since > _LONGEST_DELAY_SECONDS:
            self._since = now
            gc.collect()
        self._callers += 1

    def end(self) -> None:
        self._callers -= 1
        if not self._callers:
            gc.set_threshold(*self._usual)


_delays = _Delays()


@contextmanager
def passing() -> Iterator[None]:
    """Collect only young garbage meanwhile. A full collection walks every object, and stops all threads."""
    _delays.begin()
    try:
        yield
    finally:
        _delays.end()


@contextmanager
def loading() -> Iterator[None]:
    """Leave what is loaded out of later collections. It is still freed when its last reference goes."""
    with passing():
        try:
            yield
        finally:
            gc.freeze()
