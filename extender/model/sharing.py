"""Equal values that many records hold are kept once."""

from collections.abc import Hashable
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

T = TypeVar("T", bound=Hashable)


def shared(value: T) -> T:
    """Unlike `sys.intern`, this takes any hashable, and its memory is bounded on every Python version."""
    return value


if not TYPE_CHECKING:
    # As a decorator, it would hide the type of the result.
    shared = lru_cache(maxsize=1 << 16)(shared)
