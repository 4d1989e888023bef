from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from _fastfit.names import NameIndex
from _fastfit.rules import Traits

# A place for a MIG instance: its name, MiB and cores, and a bit for each slice that it covers.
_Placement: TypeAlias = tuple[str, int, int, int]

# Id, vendor, model, MiB, cores, slots, NUMA node, state (a Code), how it is handed out (see card.pxd), and
# in MIG mode its placements, smaller profiles first. Only one vendor's cards may have those.
_Card: TypeAlias = tuple[str, str, str, int, int, int, int, int, int, tuple[_Placement, ...]]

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
        # For each card, how well it is connected to each.
        links: Sequence[Sequence[int]] = (),
    ) -> None: ...
    def remove_node(self, name: str) -> None: ...
    def expect(self, shapes: list[_Shape]) -> None: ...
    def set_locked(self, name: str, locked: bool) -> None: ...
    def make_load(
        self,
        name: str,
        used: dict[str, int],
        ports: tuple[tuple[str, int, str], ...],
        card_use: Mapping[str, tuple[int, int, int, int]],
    ) -> Load: ...
    def set_load(self, load: Load) -> None: ...
