"""GPU memory and core limits from ResourceQuotas. Kubernetes neither counts nor enforces these keys."""

from typing import NamedTuple, TypeVar

from extender.model import quantity
from extender.model.objects import ResourceQuota
from extender.settings.gpu import GpuSettings

T = TypeVar("T")


class GpuLimit(NamedTuple):
    # None is no limit.
    memory: int | None = None
    cores: int | None = None


NO_LIMIT = GpuLimit()


class Quotas:
    def __init__(self, settings: GpuSettings) -> None:
        self._settings = settings
        self._limits: dict[str, dict[str, GpuLimit]] = {}
        self._objects: dict[str, dict[str, ResourceQuota]] = {}

    def objects(self, namespace: str) -> list[ResourceQuota]:
        return list(self._objects.get(namespace, {}).values())

    def keys(self) -> list[tuple[str, str]]:
        return [(namespace, name) for namespace, names in self._objects.items() for name in names]

    def apply(self, quota: ResourceQuota) -> bool:
        """Return whether anything changed."""
        namespace, name = quota.metadata.namespace or "default", quota.metadata.name

        def hard(resource: str, factor: int) -> int | None:
            key = f"limits.{resource}"
            if key not in quota.spec.hard:
                return None
            size = quantity.amount(quota.spec.hard[key], f"quota {namespace}/{name}: {key}", key)
            return min(quantity.to_units(size) * factor, quantity.INT64_MAX)

        names = self._settings.resources
        limit = GpuLimit(hard(names.memory, self._settings.memory_factor), hard(names.cores, 1))
        self._objects.setdefault(namespace, {})[name] = quota
        if limit == NO_LIMIT:
            return _forget(self._limits, namespace, name)
        limits = self._limits.setdefault(namespace, {})
        before, limits[name] = limits.get(name), limit
        return before != limit

    def remove(self, namespace: str, name: str) -> bool:
        _forget(self._objects, namespace, name)
        return _forget(self._limits, namespace, name)

    def limit(self, namespace: str) -> GpuLimit:
        """The tightest quota wins, for memory and for cores apart."""
        if namespace not in self._limits:
            return NO_LIMIT
        limits = self._limits[namespace].values()
        return GpuLimit(
            min((each.memory for each in limits if each.memory is not None), default=None),
            min((each.cores for each in limits if each.cores is not None), default=None),
        )


def _forget(table: dict[str, dict[str, T]], namespace: str, name: str) -> bool:
    known = table.get(namespace, {}).pop(name, None) is not None
    if not table.get(namespace):
        table.pop(namespace, None)
    return known
