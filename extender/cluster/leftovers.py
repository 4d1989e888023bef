"""Frees what a large request leaves behind in slices. Python frees a whole tree in one call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import TypeVar

from msgspec import Struct, structs

from extender.cluster.pacing import Pacer

T = TypeVar("T")

_kept: ContextVar[list[object] | None] = ContextVar("leftovers", default=None)


def free_later(tree: T) -> T:
    """Keep it until the end of `freeing_in_slices`. Outside of that, this does nothing.

    The last to be kept goes first. Only JSON data and Structs are taken apart, so keep the large parts
    of any other object before the object itself.
    """
    if (kept := _kept.get()) is not None:
        kept.append(tree)
    return tree


@asynccontextmanager
async def freeing_in_slices() -> AsyncIterator[None]:
    kept: list[object] = []
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)
    pacer = Pacer()
    while kept:
        # Each part outlives its holder, and nothing is changed, since others may still use it.
        part = kept.pop()
        if isinstance(part, dict):
            kept += part.values()
        elif isinstance(part, list | tuple):
            kept += part
        elif isinstance(part, Struct):
            kept += structs.astuple(part)
        else:
            continue
        if pacer.spent:
            await pacer.breathe()
