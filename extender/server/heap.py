"""Keeps Python's cycle collector from walking a ledger that only grows."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 1 << 30


@contextmanager
def loading() -> Iterator[None]:
    """Collect only young garbage meanwhile, and leave what was loaded out of later collections.

    What is left out is still freed when its last reference goes.
    """
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(young, middle, old)
