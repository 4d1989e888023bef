"""Long pure work is a generator that yields wherever it may be paused."""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

from extender.cluster.pacing import Pacer

T = TypeVar("T")
Steps: TypeAlias = Generator[None, None, T]


async def in_slices(steps: Steps[T]) -> T:
    """Lets the event loop turn about every millisecond. Driven without one, it never suspends."""
    pacer = Pacer()
    try:
        while True:
            while not pacer.spent:
                next(steps)
            await pacer.breathe()
    except StopIteration as stop:
        result: T = stop.value
        return result


def at_once(steps: Steps[T]) -> T:
    """For a caller that may not pause."""
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        result: T = stop.value
        return result
