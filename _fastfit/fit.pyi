from collections.abc import Set

from _fastfit.names import Offer
from _fastfit.query import Query
from _fastfit.table import Load, Table
from _fastfit.verdicts import Verdicts

def scan(
    table: Table, query: Query, offer: Offer, overlay: list[Load], scored: bool, last_resorts: Set[str] = ...
) -> Verdicts: ...
def assign(
    table: Table, query: Query, name: str, overlay: list[Load]
) -> tuple[int, tuple[tuple[tuple[str, int, int], ...], ...]]: ...
def failures(table: Table, query: Query, name: str, overlay: list[Load]) -> list[int]: ...
