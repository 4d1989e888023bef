from collections.abc import Callable, Sequence
from typing import TypeAlias

from _fastfit.names import NameIndex
from _fastfit.rules import Traits

# Id, vendor, model, MiB, cores, slots, NUMA node, state (a Code), and how it is handed out (see card.pxd).
_Card: TypeAlias = tuple[str, str, str, int, int, int, int, int, int]

# Vendor, cards, MiB, percent, cores, least card size, millicores, bytes, a test of models, and how many pods.
_Shape: TypeAlias = tuple[str, int, int, int, int, int, int, int, Callable[[str], bool] | None, float]

class Load: ...

class Table:
    @property
    def index(self) -> NameIndex: ...
    @property
    def remembered(self) -> tuple[int, int, int, int]: ...
    def name_at(self, row: int) -> str: ...
    def set_node(
        self,
        traits: Traits,
        allocatable: dict[str, int],
        cards: Sequence[_Card],
        unreadable: bool,
        unified: bool,
    ) -> None: ...
    def remove_node(self, name: str) -> None: ...
    def expect(self, shapes: list[_Shape]) -> None: ...
    def set_locked(self, name: str, locked: bool) -> None: ...
    def make_load(
        self,
        name: str,
        used: dict[str, int],
        ports: tuple[tuple[str, int, str], ...],
        card_use: dict[str, tuple[int, int, int, bool]],
    ) -> Load: ...
    def set_load(self, load: Load) -> None: ...
