from typing import TypeAlias

# Key, operator, values.
_Requirement: TypeAlias = tuple[str, str, tuple[str, ...]]
# Requirements on labels, and on fields.
_Term: TypeAlias = tuple[tuple[_Requirement, ...], tuple[_Requirement, ...]]

class Traits:
    name: str
    def __init__(
        self,
        name: str,
        labels: dict[str, str],
        taints: tuple[tuple[str, str, str], ...],
        cordoned: bool,
        leaving: bool = False,
    ) -> None: ...

class Rules:
    key: tuple[object, ...]
    has_preferences: bool
    def __init__(
        self,
        node_name: str = "",
        selector: tuple[tuple[str, str], ...] = (),
        required: tuple[_Term, ...] | None = None,
        tolerations: tuple[tuple[str, str, str, str], ...] = (),
        preferred: tuple[_Term, ...] = (),
        topology_keys: tuple[str, ...] = (),
        # A node with any of these labels, as key and value, is ruled out.
        avoided: frozenset[tuple[str, str]] = ...,
    ) -> None: ...
