"""Answers that were slow to work out are kept a while, so that a large cluster is quick to look through."""

from collections.abc import Awaitable, Callable, Hashable
from time import monotonic
from typing import Generic, NamedTuple, TypeVar

from extender.model.visibility import Sees

T = TypeVar("T")

_SLOW_SECONDS = 0.02
_KEEP_FACTOR = 50
_LONGEST_KEEP_SECONDS = 20


class _Entry(NamedTuple, Generic[T]):
    value: T
    began: float
    until: float
    # What its first viewer could see, of the namespaces that it asked about.
    seen: dict[str, bool]


class AnswerCache(Generic[T]):
    def __init__(self, least_seconds: float = 0) -> None:
        """With `least_seconds`, even a quick answer is kept that long."""
        self._least_seconds = least_seconds
        self._entries: dict[Hashable, _Entry[T]] = {}

    def age(self) -> int:
        """Of the oldest answer that may still be given, in seconds."""
        now = monotonic()
        return int(max((now - each.began for each in self._entries.values() if each.until > now), default=0))

    async def get(self, key: Hashable, sees: Sees, work_out: Callable[[Sees], Awaitable[T]]) -> T:
        """An answer goes only to viewers who would have been given the same names."""
        began = monotonic()
        self._entries = {key: each for key, each in self._entries.items() if each.until > began}
        known = self._entries.get(key)
        if known and all(sees(namespace) == visible for namespace, visible in known.seen.items()):
            return known.value
        seen: dict[str, bool] = {}
        value = await work_out(lambda namespace: seen.setdefault(namespace, sees(namespace)))
        took = monotonic() - began
        earned = min(took * _KEEP_FACTOR, _LONGEST_KEEP_SECONDS) if took >= _SLOW_SECONDS else 0
        if seconds := max(earned, self._least_seconds):
            self._entries[key] = _Entry(value, began, monotonic() + seconds, seen)
        return value
