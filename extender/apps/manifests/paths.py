"""Follows the paths of a kind's description into one object."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from extender.apps.manifests.spelling import refuse_near_misses
from extender.model.errors import InvalidInputError, quoted
from extender.settings.kinds import Conditional, Factor

_STEP = re.compile(r"\[([^\]]+)\]|([^.\[]+)")


@dataclass(frozen=True, slots=True)
class Scope:
    """A place in an object, from which paths start."""

    top: dict[str, Any]
    value: Any
    # The way there from the top, ending in a dot.
    prefix: str = ""

    def place(self, path: str) -> str:
        return path[2:] if path.startswith("$.") else self.prefix + path

    def get(self, path: str) -> Any:
        """None if a step is missing."""
        return self._follow(path, _steps(path))

    def enter(self, path: str) -> "Scope":
        return Scope(self.top, self.get(path), f"{self.place(path)}.")

    def entries(self, path: str, name_at: str) -> Iterator[tuple[str, "Scope"]]:
        """Each entry of a list or a map, with its name."""
        found, place = self.get(path), self.place(path)
        if isinstance(found, dict):
            for key, value in found.items():
                yield str(key).lower(), Scope(self.top, value, f"{place}.{str(key)[:60]}.")
        elif isinstance(found, list):
            for index, value in enumerate(found):
                entry = Scope(self.top, value, f"{place}[{index}].")
                if entry.get(name_at) in (None, ""):
                    raise InvalidInputError(f"{entry.place(name_at)} is missing")
                yield str(entry.get(name_at)), entry
        elif found is not None:
            raise InvalidInputError(f"{place}: {quoted(found)} is neither a list nor a map")

    def holds(self, condition: str) -> bool:
        path, compares, wanted = condition.partition("=")
        found = self.get(path)
        if compares:
            return str(found).lower() == wanted.lower()
        return found not in (None, False, "", "false")

    def allows(self, rule: Conditional) -> bool:
        return all(map(self.holds, rule.when)) and not any(map(self.holds, rule.unless))

    def factor(self, factor: Factor) -> int:
        size = self.number(factor.path)
        if size is None:
            self._refuse_misspelling(factor.path)
            size = factor.default
        if factor.per:
            size //= self.number(factor.per) or 1
        for path in factor.at_most:
            if (most := self.number(path)) is not None:
                size = min(size, most)
        for path in factor.at_least:
            size = max(size, self.number(path) or 0)
        return max(size - factor.minus, 0)

    def number(self, path: str) -> int | None:
        if (found := self.get(path)) is None:
            return None
        if not re.fullmatch(r"[0-9]{1,10}", str(found)):
            raise InvalidInputError(f"{self.place(path)}: {quoted(found)} is not a whole number of 0 or more")
        return int(found)

    def _follow(self, path: str, steps: list[str]) -> Any:
        value = self.top if path.startswith("$.") else self.value
        for step in steps:
            if value is None:
                break
            if not isinstance(value, dict):
                raise InvalidInputError(f"{self.place(path)}: expected a map on the way, got {quoted(value)}")
            value = value.get(step)
        return value

    def _refuse_misspelling(self, path: str) -> None:
        """The default would stand in for the count, and the app would seem to need less."""
        *way, last = _steps(path)
        # Annotations share long prefixes, so they all look alike.
        if "/" not in last:
            refuse_near_misses(self._follow(path, way), [last], self.place(path).removesuffix(last))


def _steps(path: str) -> list[str]:
    return [bracketed or plain for bracketed, plain in _STEP.findall(path.removeprefix("$."))]
