"""Which namespaces' names may be shown to a caller."""

from collections.abc import Callable

Sees = Callable[[str], bool]


def sees_all(namespace: str) -> bool:
    return True
