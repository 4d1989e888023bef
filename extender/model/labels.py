"""Label selectors over pods and namespaces. Node selectors are the kernel's job."""

from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

from extender.model.objects import LabelSelector, Requirement

T = TypeVar("T")


class Labelled(Generic[T]):
    """Things by their labels, so that a selector need not be tried on all of them."""

    def __init__(self) -> None:
        self._all: list[T] = []
        self._by_label: dict[tuple[str, str], list[T]] = {}

    def add(self, labels: Mapping[str, str], thing: T) -> None:
        self._all.append(thing)
        for label in labels.items():
            self._by_label.setdefault(label, []).append(thing)

    def candidates(self, selector: LabelSelector | None) -> Sequence[T]:
        """All that it selects, and maybe more."""
        if selector is None:
            return ()
        having = (self._by_label.get(label, []) for label in selector.match_labels.items())
        return min(having, key=len, default=self._all)


def selects(selector: LabelSelector | None, labels: Mapping[str, str]) -> bool:
    """An empty selector selects everything, and an absent one nothing."""
    return (
        selector is not None
        and all(labels.get(key) == value for key, value in selector.match_labels.items())
        and all(_holds(each, labels) for each in selector.match_expressions)
    )


def _holds(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    value = labels.get(requirement.key)
    match requirement.operator:
        case "In":
            return value in requirement.values
        case "NotIn":
            return value not in requirement.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    return False
