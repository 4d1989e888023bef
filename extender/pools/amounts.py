"""Resource lists in exact billionths, and how they are written."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TypeAlias

from extender.model import quantity
from extender.model.errors import InvalidInputError
from extender.model.quantity import Quantity

Amounts: TypeAlias = dict[str, int]
Written: TypeAlias = dict[str, Quantity]


def read(written: Mapping[str, Quantity], where: str) -> Amounts:
    try:
        return {name: _size(value) for name, value in written.items()}
    except InvalidInputError:
        # Again, to say where.
        return {name: quantity.amount(value, f"{where}[{name}]") for name, value in written.items()}


@lru_cache(maxsize=4096, typed=True)
def _size(value: Quantity) -> int:
    return quantity.amount(value, "")


def write(amounts: Mapping[str, int]) -> Written:
    return {name: spell(name, amounts[name]) for name in sorted(amounts)}


@lru_cache(maxsize=4096)
def spell(resource: str, size: int) -> str:
    if resource.endswith(("memory", "storage")) or "hugepages-" in resource:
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
