"""Finds amounts in a file that are not quantities, or that are valid and surely not what was meant."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from extender.files.fields import Field, walk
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
        *("hard", "claim", "defaults", "default", "defaultRequest", "min", "max", "maxLimitRequestRatio"),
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


def check_object(obj: dict[str, Any], source: str, text: str = "") -> Iterator[None]:
    """For a Kubernetes object. Yields between fields."""
    for field in walk(obj, _FREE_FORM) if obj["kind"] in _KINDS else ():
        yield
        # A list of resources is a mapping. A LimitRange's `limits` only shares its name.
        in_item = field.holder is not None and field.holder.position is not None
        if field.parent in _RESOURCE_LISTS and not in_item and (bad := _bad_amount(field)):
            raise bad.error(source, text, title(obj))


def title(obj: dict[str, Any]) -> str:
    name = obj["metadata"].get("name") if isinstance(obj.get("metadata"), dict) else None
    return f"{obj['kind']}/{name}" if name else str(obj["kind"])


def check_sizes(document: object, source: str, text: str = "") -> None:
    """For fastfit's own formats: settings and service groups."""
    for field in walk(document, _FREE_FORM):
        is_size = field.key in _SIZES or field.key == "cpu"
        # Under gpu.resources and gpu.vendors are the names of resources.
        if (
            is_size
            and not field.path.startswith(("gpu.resources.", "gpu.vendors"))
            and (bad := _bad_amount(field))
        ):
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


def _bad_amount(field: Field) -> BadAmount | None:
    if field.value is None or field.position is not None or isinstance(field.value, dict | list):
        return None
    in_bytes = field.key in _SIZES or bool(_IN_BYTES.fullmatch(field.key))
    problem = problem_with(field.value, in_bytes, field.key)
    return BadAmount(field.path, field.key, str(field.value), problem) if problem else None
