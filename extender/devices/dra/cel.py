"""Evaluates device selectors. The library is loaded with the first one, so other clusters never pay for it.

It has neither Kubernetes' quantities nor its versions. Both are passed as tagged bytes in a canonical form,
so that `==` compares them as Kubernetes does.
"""

import logging
import re
from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial
from typing import Any

from extender.devices.dra.devices import Device
from extender.model import quantity
from extender.model.dra import Attribute
from extender.model.errors import InvalidInputError, quoted
from extender.model.quantity import INT64_MAX, UNIT

log = logging.getLogger(__name__)

_NO_LIBRARY = "the package cel-expr-python is not installed; install fastfit with its extra [dra]"
# The library has no limit of its own. Each loop or binding can multiply the work by the number of tokens.
_MOST_STEPS = 250_000
# For one selector, over all devices that it can tell apart.
_MOST_STEPS_IN_ALL = 10_000_000
_MOST_CHARACTERS = 10 << 10
_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_TOKEN = re.compile(rf"{_STRING}|\w+|\S")
_REPEATING = re.compile(r"\b(?:all|exists|exists_one|existsOne|map|filter|bind|optMap|optFlatMap)\b")
# These can make a long text out of a short one, several times over.
_GROWING = re.compile(r"\b(?:replace|join|format)\b")
_DOMAIN = re.compile(r"""(?:attributes|capacity)\s*\[\s*['"]([^'"]*)['"]""")
# With none of these, a selector can reach only the attributes whose names it spells out.
_INDIRECT = re.compile(r"[+\\]|\bsize\b|\[\s*[^\s'\"]|['\"]\s*\.|\]\s*[=!]=|[=!]=\s*device\b")
_VERSION = re.compile(r"(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?")
_QUANTITY_TAG, _VERSION_TAG = b"q", b"v"


class SelectorError(InvalidInputError):
    """A selector could not be evaluated."""


class Selector:
    def __init__(self, expression: str) -> None:
        self._expression = expression
        self._steps_spent = 0
        self._answers: dict[Hashable, bool] = {}
        self._domains = _DOMAIN.findall(expression)
        repeats = len(_REPEATING.findall(expression))
        self._direct = not (repeats or _INDIRECT.search(expression))
        if len(expression) > _MOST_CHARACTERS:
            raise self._error("it is too long")
        self._steps = len(_TOKEN.findall(expression)) ** (1 + repeats)
        if self._steps > _MOST_STEPS:
            raise self._error("it may take too long; use fewer loops and bindings")
        if growing := _GROWING.search(re.sub(_STRING, "", expression)):
            raise self._error(f"{growing[0]} is not supported")
        if (environment := _environment()) is None:
            raise self._error(_NO_LIBRARY)
        try:
            self._program = environment.compile(expression)
        except RuntimeError as error:
            raise self._error(_first_line(error)) from None

    def matches(self, device: Device) -> bool:
        """Devices that differ only in what the selector does not look at get one answer."""
        seen = device.attributes
        if self._direct:
            seen = tuple(each for each in seen if each[0].rpartition("/")[2] in self._expression)
        key = device.key.driver, device.shared, seen, device.capacity
        if key not in self._answers:
            self._answers[key] = self._evaluate(device)
        return self._answers[key]

    def _evaluate(self, device: Device) -> bool:
        self._steps_spent += self._steps
        if self._steps_spent > _MOST_STEPS_IN_ALL:
            raise self._error("it takes too long on so many devices")
        try:
            answer = self._program.eval(data={"device": _as_value(device, self._domains)}).value()
        except (RuntimeError, ValueError) as error:
            raise self._error(_first_line(error)) from None
        if not isinstance(answer, bool):
            # The library gives an error as its text.
            raise self._error(_first_line(answer) if isinstance(answer, str) else "it is not true or false")
        return answer

    def _error(self, why: str) -> SelectorError:
        return SelectorError(f"cannot evaluate the selector {quoted(self._expression)}: {why}")


def selector(expression: str) -> Selector:
    """May raise SelectorError."""
    compiled = _compiled(expression)
    if isinstance(compiled, str):
        raise SelectorError(compiled)
    return compiled


@lru_cache(maxsize=256)
def _compiled(expression: str) -> Selector | str:
    """Errors are kept too, or a wrong selector would be compiled again for each node."""
    try:
        return Selector(expression)
    except SelectorError as error:
        return str(error)


def _first_line(error: object) -> str:
    return re.sub(r"^[A-Z_]+: (ERROR: <input>:)?", "", str(error).partition("\n")[0])[:200]


def _as_value(device: Device, domains: list[str]) -> dict[str, object]:
    """A domain that the device lacks is an empty map."""
    attributes: dict[str, dict[str, object]] = {domain: {} for domain in domains}
    capacity: dict[str, dict[str, object]] = {domain: {} for domain in domains}
    for qualified, attribute in device.attributes:
        domain, _, name = qualified.rpartition("/")
        attributes.setdefault(domain or device.key.driver, {})[name] = _plain(attribute)
    for qualified, size in device.capacity:
        domain, _, name = qualified.rpartition("/")
        capacity.setdefault(domain or device.key.driver, {})[name] = _quantity(str(size.value))
    return {
        "driver": device.key.driver,
        "allowMultipleAllocations": device.shared,
        "attributes": attributes,
        "capacity": capacity,
    }


def _plain(attribute: Attribute) -> object:
    if attribute.version is not None:
        return _version(attribute.version)
    return next((v for v in (attribute.text, attribute.number, attribute.truth) if v is not None), None)


def _quantity(text: str) -> bytes:
    return _of_billionths(quantity.parse(text))


def _of_billionths(amount: int) -> bytes:
    return _QUANTITY_TAG + str(amount).encode()


def _billionths(value: bytes | int) -> int:
    if isinstance(value, int):
        return value * UNIT
    if not value.startswith(_QUANTITY_TAG):
        raise ValueError("a quantity was expected")
    return int(value[1:])


def _is_integer(value: bytes) -> bool:
    units, rest = divmod(_billionths(value), UNIT)
    return not rest and abs(units) <= INT64_MAX


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is no integer")
    return _billionths(value) // UNIT


def _version(text: str) -> bytes:
    if not _VERSION.fullmatch(text):
        raise ValueError(f"{quoted(text)} is no semantic version")
    return _VERSION_TAG + text.partition("+")[0].encode()


def _precedence(value: bytes) -> tuple[Any, ...]:
    """Major, minor and patch. A release comes after its pre-releases, where numbers come before words."""
    found = _VERSION.fullmatch(value[1:].decode()) if value.startswith(_VERSION_TAG) else None
    if found is None:
        raise ValueError("a version was expected")
    parts = found[4].split(".") if found[4] else []
    early = [(0, int(part), "") if part.isdecimal() else (1, 0, part) for part in parts]
    return int(found[1]), int(found[2]), int(found[3]), not early, early


def _compare(left: bytes, right: bytes) -> int:
    if left.startswith(_QUANTITY_TAG):
        return _order(_billionths(left), _billionths(right))
    return _order(_precedence(left), _precedence(right))


def _order(left: Any, right: Any) -> int:
    if left == right:
        return 0
    return -1 if left < right else 1


def _parses(read: Callable[[str], bytes], text: str) -> bool:
    try:
        read(text)
    except (ValueError, InvalidInputError):
        return False
    return True


@cache
def _environment() -> Any:
    """None without the library."""
    try:
        from cel_expr_python import cel
        from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings
    except ImportError:
        log.warning("no request can be matched to DRA devices: %s", _NO_LIBRARY)
        return None

    kind = cel.Type
    text, tagged, number, truth = kind.STRING, kind.BYTES, kind.INT, kind.BOOL
    # Name, result, implementation, and the parameters of each overload.
    functions: list[tuple[str, Any, Callable[..., object], list[list[Any]]]] = [
        ("quantity", tagged, _quantity, [[text]]),
        ("semver", tagged, _version, [[text]]),
        ("isQuantity", truth, partial(_parses, _quantity), [[text]]),
        ("isSemver", truth, partial(_parses, _version), [[text]]),
        ("sign", number, lambda a: _order(_billionths(a), 0), [[tagged]]),
    ]
    one, two, with_number = [tagged], [tagged, tagged], [tagged, number]
    methods: list[tuple[str, Any, Callable[..., object], list[list[Any]]]] = [
        ("compareTo", number, _compare, [two]),
        ("isGreaterThan", truth, lambda a, b: _compare(a, b) > 0, [two]),
        ("isLessThan", truth, lambda a, b: _compare(a, b) < 0, [two]),
        ("major", number, lambda a: _precedence(a)[0], [one]),
        ("minor", number, lambda a: _precedence(a)[1], [one]),
        ("patch", number, lambda a: _precedence(a)[2], [one]),
        ("isInteger", truth, _is_integer, [one]),
        ("asInteger", number, _as_integer, [one]),
        ("asApproximateFloat", kind.DOUBLE, lambda a: _billionths(a) / UNIT, [one]),
        ("add", tagged, lambda a, b: _of_billionths(_billionths(a) + _billionths(b)), [two, with_number]),
        ("sub", tagged, lambda a, b: _of_billionths(_billionths(a) - _billionths(b)), [two, with_number]),
    ]
    declarations = [
        cel.FunctionDecl(
            name,
            [cel.Overload(f"{name}{n}", result, each, is_method, run) for n, each in enumerate(overloads)],
        )
        for is_method, table in ((False, functions), (True, methods))
        for name, result, run, overloads in table
    ]
    return cel.NewEnv(
        variables={"device": kind.Map(text, kind.DYN)},
        extensions=[ext_bindings.ExtBindings(), ext_optional.ExtOptional(), ext_strings.ExtStrings()],
        functions=declarations,
    )
