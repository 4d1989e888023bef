"""Resource lists in exact billionths, and how they are written."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TypeAlias

from extender.model import quantity
from extender.model.errors import InvalidInputError, TooLargeError, quoted
from extender.model.quantity import Quantity

Amounts: TypeAlias = dict[str, int]
Written: TypeAlias = dict[str, Quantity]

# Four times what the CRDs allow. Work on one list cannot be sliced, and grows faster than its length.
_MAX_RESOURCES = 256


def read(written: Mapping[str, Quantity], where: str) -> Amounts:
    if len(written) > _MAX_RESOURCES:
        raise TooLargeError(f"{where} has more than {_MAX_RESOURCES} resources")
    try:
        return {name: _size(value, "") for name, value in written.items()}
    except InvalidInputError:
        # Again, to say where.
        return {name: _size(value, f"{where}[{name}]", name) for name, value in written.items()}


@lru_cache(maxsize=4096, typed=True)
def _size(value: Quantity, where: str, resource: str = "") -> int:
    size = quantity.amount(value, where, resource)
    # Kubernetes reads a bare "Gi" as 0, but it is what a template leaves when a value is missing.
    if not size and "0" not in str(value):
        raise InvalidInputError(f"{where}: {quoted(value)} has no number")
    return size


def in_bytes(resource: str) -> bool:
    return resource.endswith(("memory", "storage")) or "hugepages-" in resource


def write(amounts: Mapping[str, int]) -> Written:
    return {name: spell(name, amounts[name]) for name in sorted(amounts)}


@lru_cache(maxsize=4096)
def spell(resource: str, size: int) -> str:
    if in_bytes(resource):
        return min(quantity.spell(size, "binary"), quantity.spell(size), key=len)
    # 16000 MiB of a card reads better than the canonical 16k.
    return quantity.spell(size) if size % quantity.UNIT else str(size // quantity.UNIT)


def pair(resource: str, size: int) -> str:
    return f"{resource}={spell(resource, size)}"


def listed(amounts: Mapping[str, int]) -> str:
    return ", ".join(pair(name, amounts[name]) for name in sorted(amounts))


def add_to(total: Amounts, more: Mapping[str, int]) -> None:
    for name, size in more.items():
        total[name] = total.get(name, 0) + size


def beyond(amounts: Mapping[str, int], base: Mapping[str, int]) -> Amounts:
    """By how much `amounts` exceeds `base`, where it does."""
    return {name: over for name, size in amounts.items() if (over := size - base.get(name, 0)) > 0}
