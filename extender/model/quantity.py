"""Kubernetes quantities, held exactly as a whole number of billionths."""

import re
from functools import lru_cache
from typing import Literal, TypeAlias

from extender.model.errors import InvalidInputError, quoted

Quantity: TypeAlias = str | int | float
Family: TypeAlias = Literal["decimal", "binary", "exponent"]

UNIT = 10**9
MILLI = 10**6
MIB = 1 << 20
INT64_MAX = 2**63 - 1

_CEILING = INT64_MAX * UNIT
_MAX_LENGTH = 200
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_DECIMAL_SUFFIX = {power: suffix for suffix, power in _DECIMAL.items()}
_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_GRAMMAR = re.compile(r"([+-]?)([0-9]*)(?:\.([0-9]*))?(?:([KMGTPE]i)|[eE]([+-]?[0-9]+)|([numkMGTPE]?))")
_BYTE_SPELLING = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([kmgtp])(?:i?b|i)?", re.IGNORECASE)
_PERCENT = re.compile(r"([0-9]{1,3}) ?%")


@lru_cache(maxsize=8192, typed=True)
def parse(quantity: Quantity) -> int:
    """Return billionths, rounded away from zero and saturated at the int64 range."""
    text = str(quantity).strip()
    match = _GRAMMAR.fullmatch(text) if 0 < len(text) <= _MAX_LENGTH else None
    if match is None:
        raise _not_a_quantity(quantity, "")
    sign, whole, fraction, binary, exponent, decimal = match.groups("")
    digits = int(whole + fraction or "0") << 10 * _BINARY.index(binary)
    power = (int(exponent) if exponent else _DECIMAL[decimal]) + 9 - len(fraction)
    # Past these bounds the result is the ceiling or one billionth whatever the digits are.
    power = max(-2 * _MAX_LENGTH, min(power, 30))
    size: int = digits * 10**power if power >= 0 else -(-digits // 10**-power)
    return min(size, _CEILING) * (-1 if sign == "-" else 1)


def parse_for(resource: str, quantity: Quantity) -> int:
    """Like `parse`, but an error suggests only what this resource, or this key of a quota, accepts."""
    try:
        return parse(quantity)
    except InvalidInputError:
        raise _not_a_quantity(quantity, resource) from None


def amount(quantity: Quantity, where: str, resource: str = "") -> int:
    """Parse a resource amount as the API server stores it: not negative, rounded up to a thousandth."""
    try:
        billionths = parse_for(resource, quantity)
    except InvalidInputError as error:
        raise InvalidInputError(f"{where}: {error}") from None
    if billionths < 0:
        raise InvalidInputError(f"{where}: {quoted(quantity)} is negative")
    return -(-billionths // MILLI) * MILLI


def to_units(billionths: int) -> int:
    return _round_away(billionths, UNIT)


def to_milli(billionths: int) -> int:
    return _round_away(billionths, MILLI)


def to_count(resource: str, billionths: int) -> int:
    """Return the integer that the scheduler compares: millicores for CPU, whole units otherwise."""
    return to_milli(billionths) if resource == "cpu" else to_units(billionths)


def family_of(quantity: Quantity) -> Family:
    text = str(quantity).strip()
    if text.endswith("i"):
        return "binary"
    return "exponent" if re.search(r"[eE][+-]?[0-9]+$", text) else "decimal"


def spell(billionths: int, family: Family = "decimal") -> str:
    """Write the canonical form: an integer, and the largest suffix of the family that is exact."""
    if billionths == 0:
        return "0"
    if family == "binary" and billionths % UNIT == 0 and abs(billionths) >= 1024 * UNIT:
        value, step = billionths // UNIT, 0
        while value % 1024 == 0 and step < len(_BINARY) - 1:
            value, step = value // 1024, step + 1
        return f"{value}{_BINARY[step]}"
    value, power = billionths, -9
    while value % 1000 == 0 and power < 18:
        value, power = value // 1000, power + 3
    if family == "exponent" and power:
        return f"{value}e{power}"
    return f"{value}{_DECIMAL_SUFFIX[power]}"


def spell_count(resource: str, count: int) -> str:
    """Write a result of `to_count` as a quantity."""
    if resource == "cpu":
        return spell(count * MILLI)
    in_bytes = resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-")
    return spell(count * UNIT, "binary" if in_bytes and count % 1024 == 0 else "decimal")


def _round_away(billionths: int, step: int) -> int:
    size = min(-(-abs(billionths) // step), INT64_MAX)
    return -size if billionths < 0 else size


def _not_a_quantity(quantity: Quantity, resource: str) -> InvalidInputError:
    text = str(quantity).strip()[: _MAX_LENGTH // 2]
    return InvalidInputError(f"{quoted(quantity)} is not a quantity; {_hint(text, resource)}")


def _hint(text: str, resource: str) -> str:
    match = _BYTE_SPELLING.fullmatch(text)
    size = f"{match[1]}{match[2].upper()}i" if match else ""
    if "/" in resource and not resource.endswith("storage"):
        return _device_hint(text, size, resource.rpartition("/")[2])
    if resource.endswith("cpu"):
        return "write it like 500m or 2"
    if size:
        return f"did you mean {size}?"
    return "write it like 512Mi or 4Gi" if resource else "write it like 500m, 2 or 4Gi"


def _device_hint(text: str, size: str, name: str) -> str:
    """Devices are counted in whole numbers, and their memory in MiB."""
    is_size = "mem" in name and "percent" not in name
    if is_size and size:
        mib = _round_away(parse(size), MIB * UNIT)
        return f"write {mib}, with no suffix (the unit is MiB, unless gpu.memoryFactor is set)"
    if not is_size and (percent := _PERCENT.fullmatch(text)):
        return f"write {percent[1]}, with no suffix"
    return f"write a whole number{' of MiB' if is_size else ''}, with no suffix"
