"""GPU memory and core limits from ResourceQuotas. Kubernetes neither counts nor enforces these keys."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from extender.devices.sources import NVIDIA_METER, device_sources
from extender.model import quantity
from extender.model.objects import ResourceQuota
from extender.settings.gpu import GpuSettings

T = TypeVar("T")


class GpuLimit(NamedTuple):
    # None is no limit.
    memory: int | None = None
    cores: int | None = None

    def exceeded_by(self, used: tuple[int, int]) -> bool:
        return any(most is not None and amount > most for amount, most in zip(used, self, strict=True))


NO_LIMIT = GpuLimit()
_NO_LIMITS: Mapping[str, GpuLimit] = {}


class Quotas:
    def __init__(self, settings: GpuSettings) -> None:
        self._meters = device_sources(settings).meters
        # By namespace, quota and meter; and by namespace and meter, the tightest of them.
        self._limits: dict[str, dict[str, dict[str, GpuLimit]]] = {}
        self._tightest: dict[str, dict[str, GpuLimit]] = {}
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
            if not resource or key not in quota.spec.hard:
                return None
            size = quantity.amount(quota.spec.hard[key], f"quota {namespace}/{name}: {key}", key)
            return min(quantity.to_units(size) * factor, quantity.INT64_MAX)

        every = {
            meter: GpuLimit(hard(terms.memory, terms.memory_factor), hard(terms.cores, 1))
            for meter, terms in self._meters.items()
        }
        own = {meter: limit for meter, limit in every.items() if limit != NO_LIMIT}
        self._objects.setdefault(namespace, {})[name] = quota
        before = self._limits.get(namespace, {}).get(name, {})
        if own:
            self._limits.setdefault(namespace, {})[name] = own
        else:
            _forget(self._limits, namespace, name)
        self._tighten(namespace)
        return before != own

    def remove(self, namespace: str, name: str) -> bool:
        _forget(self._objects, namespace, name)
        known = _forget(self._limits, namespace, name)
        self._tighten(namespace)
        return known

    def limit(self, namespace: str, meter: str = NVIDIA_METER) -> GpuLimit:
        return self.limits(namespace).get(meter, NO_LIMIT)

    def limits(self, namespace: str) -> Mapping[str, GpuLimit]:
        """By meter, for those that have a limit."""
        return self._tightest.get(namespace, _NO_LIMITS)

    def _tighten(self, namespace: str) -> None:
        """The tightest quota wins, for memory and for cores apart."""
        self._tightest.pop(namespace, None)
        for own in self._limits.get(namespace, {}).values():
            tightest = self._tightest.setdefault(namespace, {})
            for meter, limit in own.items():
                tightest[meter] = GpuLimit(*map(_least, limit, tightest.get(meter, NO_LIMIT)))


def _least(*limits: int | None) -> int | None:
    return min((each for each in limits if each is not None), default=None)


def _forget(table: dict[str, dict[str, T]], namespace: str, name: str) -> bool:
    known = table.get(namespace, {}).pop(name, None) is not None
    if not table.get(namespace):
        table.pop(namespace, None)
    return known
