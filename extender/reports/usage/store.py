"""Keeps each day in one of a fixed ring of ConfigMaps, so that space is bounded and rights can name them."""

from typing import NamedTuple

from msgspec import field

from extender.cluster.interface import ApiError, Cluster, ignore_not_found
from extender.cluster.kinds import NAMESPACE, Kind
from extender.cluster.pacing import Pacer
from extender.model.decoding import decode
from extender.model.errors import InvalidInputError
from extender.model.objects import Metadata, Named, Shaped
from extender.model.wording import timestamp
from extender.reports.usage.days import Day, pack, unpack

# Today, and the days before it. The chart's Role names as many.
DAYS_KEPT = 37
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
_DATA = "day.json.gz"
_USUAL_NAMESPACE = "fastfit"


class _ConfigMap(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    binary_data: dict[str, bytes] = field(default_factory=dict)


class Loaded(NamedTuple):
    # None if its place is empty, holds an older day, or cannot be understood.
    day: Day | None
    # What a write to its place must name; empty if there is no such ConfigMap.
    version: str = ""
    problem: str = ""


def name_for(number: int) -> str:
    return f"fastfit-usage-{number % DAYS_KEPT}"


class DayStore:
    """Each call raises ApiError."""

    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._cluster = cluster
        self._namespace = namespace

    async def namespace(self) -> str:
        """Where none is set, the chart's usual one, or `default` in a cluster that lacks it."""
        if not self._namespace:
            try:
                await self._cluster.get(NAMESPACE, "", _USUAL_NAMESPACE)
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                self._namespace = "default" if error.status == 404 else _USUAL_NAMESPACE
            else:
                self._namespace = _USUAL_NAMESPACE
        return self._namespace

    async def load(self, number: int, pacer: Pacer) -> Loaded:
        try:
            raw = await self._cluster.get(CONFIG_MAP, await self.namespace(), name_for(number))
        except ApiError as error:
            if error.status == 404:
                return Loaded(None)
            raise
        stored = decode(raw, _ConfigMap, "ConfigMap")
        version = stored.metadata.resource_version
        try:
            day = await unpack(stored.binary_data.get(_DATA, b""), pacer)
        except InvalidInputError as error:
            return Loaded(None, version, f"ConfigMap {name_for(number)} cannot be read: {error}")
        return Loaded(day if day.number == number else None, version)

    async def save(self, day: Day, version: str, pacer: Pacer) -> str:
        """Return the new version. A 409 means that someone else has written since `version`."""
        namespace, name = await self.namespace(), name_for(day.number)
        metadata = {"name": name, "annotations": {"fastfit.dev/counted-until": timestamp(day.until)}}
        body = {"apiVersion": "v1", "kind": CONFIG_MAP.name, "binaryData": {_DATA: await pack(day, pacer)}}
        raw = b""
        if version:
            known = body | {"metadata": metadata | {"resourceVersion": version}}
            with ignore_not_found():
                raw = await self._cluster.replace(CONFIG_MAP, namespace, name, known)
        raw = raw or await self._cluster.create(CONFIG_MAP, namespace, body | {"metadata": metadata})
        return decode(raw, Named, "ConfigMap").metadata.resource_version
