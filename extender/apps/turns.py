"""Lets callers that share a key go one at a time, and all others at once."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from extender.apps.resource import Key


class Turns:
    """It remembers a key only while somebody has it or waits for it."""

    def __init__(self) -> None:
        self._locks: dict[Key, asyncio.Lock] = {}
        self._callers: Counter[Key] = Counter()

    def taken(self, key: Key) -> bool:
        return key in self._locks

    @asynccontextmanager
    async def take(self, *keys: Key) -> AsyncIterator[None]:
        # All take them in one order, so no two callers wait for each other.
        async with AsyncExitStack() as stack:
            for key in sorted(set(keys)):
                await stack.enter_async_context(self._take_one(key))
            yield

    @asynccontextmanager
    async def _take_one(self, key: Key) -> AsyncIterator[None]:
        self._callers[key] += 1
        try:
            async with self._locks.setdefault(key, asyncio.Lock()):
                yield
        finally:
            self._callers[key] -= 1
            if not self._callers[key]:
                del self._callers[key], self._locks[key]
