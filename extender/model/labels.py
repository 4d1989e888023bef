"""Label selectors over pods and namespaces. Node selectors are the kernel's job."""

from collections.abc import Mapping

from extender.model.objects import LabelSelector, Requirement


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
