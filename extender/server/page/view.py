"""Which part of the cluster an address asks for: a search, and a page of each list."""

from collections.abc import Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import urlencode

from extender.model.visibility import Sees

T = TypeVar("T")

MAX_SEARCH = 320


class Paged(NamedTuple, Generic[T]):
    items: Sequence[T]
    # The query parameter that holds `number`, which counts from 1.
    parameter: str
    number: int
    pages: int
    before: int
    total: int


class View:
    def __init__(self, query: Mapping[str, str], sees: Sees) -> None:
        self.sees = sees
        self.search = query.get("q", "").strip()[:MAX_SEARCH]
        self.needle = self.search.lower()
        self._query = query

    def page(self, items: Sequence[T], parameter: str, size: int) -> Paged[T]:
        """Lists shrink while they are watched, so a page past the end is the last."""
        pages, asked = max(1, -(-len(items) // size)), self._query.get(parameter, "")
        number = min(max(int(asked[:9]), 1), pages) if asked.isdecimal() else 1
        before = (number - 1) * size
        return Paged(items[before : before + size], parameter, number, pages, before, len(items))

    def link(self, parameter: str, number: int) -> str:
        return f"?{urlencode({**self._query, parameter: number})}"
