"""Finds amounts in a file that are not quantities, or that are valid and surely not what was meant."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from extender.model import quantity
from extender.model.errors import InvalidInputError, quoted

# Other kinds have units of their own: to Spark, 512m is megabytes.
_KINDS = frozenset(
    (
        *("Pod", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob", "Node"),
        *("ResourceQuota", "LimitRange", "PersistentVolumeClaim", "RuntimeClass"),
        *("ResourcePool", "ResourcePoolClaim", "NodeMetrics", "PodMetrics"),
    )
)
_RESOURCE_LISTS = frozenset(
    (
        *("requests", "limits", "overhead", "podFixed", "allocatable", "capacity", "usage"),
        *("hard", "claim", "defaults", "default", "defaultRequest", "min", "max"),
    )
)
# The keys of these are the user's own.
_FREE_FORM = frozenset(
    ("metadata", "annotations", "env", "clusterInfo", "nodeSelector", "matchLabels", "volumes", "overcommit")
)
_SIZES = frozenset(("memory", "gpu", "diskFloor"))
_IN_BYTES = re.compile(r"(.*\.)?(memory|(ephemeral-)?storage|hugepages-.*)")


class BadAmount(NamedTuple):
    field: str
    key: str
    value: str
    problem: str

    def error(self, source: str, text: str = "", subject: str = "") -> InvalidInputError:
        """With the file's `text`, the line is given too, unless several lines could be meant."""
        pattern = rf"""{re.escape(self.key)}["']?\s*:\s*["']?{re.escape(self.value)}(?![\w.])"""
        found = [match.start() for match in re.finditer(pattern, text)]
        line = f", line {text.count(chr(10), 0, found[0]) + 1}" if len(found) == 1 else ""
        return InvalidInputError(": ".join(filter(None, (source + line, subject, self.field, self.problem))))


def check_object(obj: dict[str, Any], source: str, text: str = "") -> None:
    """For a Kubernetes object."""
    if obj["kind"] in _KINDS:
        for bad in _bad_amounts(obj, "", "", lambda parent, _: parent in _RESOURCE_LISTS):
            name = obj["metadata"].get("name") if isinstance(obj.get("metadata"), dict) else None
            raise bad.error(source, text, f"{obj['kind']}/{name}" if name else obj["kind"])


def check_sizes(document: object, source: str, text: str = "") -> None:
    """For fastfit's own formats: settings and service groups."""
    for bad in _bad_amounts(document, "", "", lambda parent, key: key in _SIZES or key == "cpu"):
        # These are the names of resources.
        if not bad.field.startswith("gpu.resources."):
            raise bad.error(source, text)


def problem_with(value: quantity.Quantity, in_bytes: bool, resource: str = "") -> str:
    try:
        billionths = quantity.parse_for(resource, value)
    except InvalidInputError as error:
        return str(error)
    written = str(value).strip()
    if billionths < 0:
        return f"{quoted(value)} is negative"
    # The API server itself writes 1.2Gi as 1288490188800m.
    if in_bytes and written.endswith("m") and 0 < billionths < quantity.MIB * quantity.UNIT:
        return f"{quoted(value)} is in thousandths of a byte; did you mean {written[:-1]}Mi?"
    return ""


def _bad_amounts(
    data: Any, path: str, parent: str, is_amount: Callable[[str, str], bool]
) -> Iterator[BadAmount]:
    if isinstance(data, list):
        for index, item in enumerate(data):
            yield from _bad_amounts(item, f"{path}[{index}]", parent, is_amount)
    if not isinstance(data, dict):
        return
    for key, value in data.items():
        field = f"{path}.{key}".lstrip(".")
        if isinstance(value, dict | list):
            if key not in _FREE_FORM:
                yield from _bad_amounts(value, field, key, is_amount)
            continue
        in_bytes = key in _SIZES or bool(_IN_BYTES.fullmatch(key))
        if value is not None and is_amount(parent, key) and (problem := problem_with(value, in_bytes, key)):
            yield BadAmount(field, key, str(value), problem)
