from collections.abc import Set
from typing import TypeAlias

from _fastfit.names import Offer
from _fastfit.query import Query
from _fastfit.table import Load, Table
from _fastfit.verdicts import Verdicts

# Card, MiB, cores, and for a MIG instance the name of its placement.
_Share: TypeAlias = tuple[str, int, int] | tuple[str, int, int, str]

def scan(
    table: Table,
    query: Query,
    offer: Offer,
    overlay: list[Load],
    scored: bool,
    last_resorts: Set[str] = ...,
    refused: dict[str, int] | None = None,
) -> Verdicts: ...
def assign(
    table: Table, query: Query, name: str, overlay: list[Load]
) -> tuple[int, tuple[tuple[_Share, ...], ...]]: ...
def failures(table: Table, query: Query, name: str, overlay: list[Load]) -> list[int]: ...
def most_copies(table: Table, query: Query, offer: Offer, overlay: list[Load]) -> dict[str, int]: ...
