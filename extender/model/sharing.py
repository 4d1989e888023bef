"""Equal values that many records hold are kept once."""

from collections.abc import Hashable
from functools import lru_cache
from typing import TypeVar, cast

T = TypeVar("T", bound=Hashable)


@lru_cache(maxsize=1 << 16)
def _first_seen(value: Hashable) -> Hashable:
    return value


def shared(value: T) -> T:
    """Unlike `sys.intern`, this takes any hashable, and its memory is bounded on every Python version."""
    return cast(T, _first_seen(value))
