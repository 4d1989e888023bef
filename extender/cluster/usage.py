"""Measured usage, from metrics-server or Prometheus. A figure that is missing stays missing."""

import asyncio
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

import msgspec

from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import NODE_METRICS, POD_METRICS
from extender.cluster.pacing import Pacer
from extender.model.decoding import decode
from extender.model.errors import InvalidInputError
from extender.model.objects import Metadata, Shaped
from extender.model.quantity import Quantity
from extender.model.requests import counts
from extender.settings.apps import PrometheusSettings

log = logging.getLogger(__name__)

REFRESH_SECONDS = 15
STALE_SECONDS = 120
_FETCH_SECONDS = 10

# By resource: millicores or bytes.
Figures = dict[str, int]


@dataclass(slots=True)
class Measured:
    source: str = ""
    # Why there are no figures, or why some are missing.
    problem: str = ""
    # metrics-server measures each node.
    nodes: dict[str, Figures] = field(default_factory=dict)
    # Prometheus measures the cluster: used and total, for cpu, memory and disk.
    totals: dict[str, tuple[int, int]] = field(default_factory=dict)
    # By namespace and name.
    pods: dict[tuple[str, str], Figures] = field(default_factory=dict)


class _ContainerUse(Shaped, frozen=True):
    usage: dict[str, Quantity] = msgspec.field(default_factory=dict)


class _Metrics(_ContainerUse, frozen=True):
    metadata: Metadata = msgspec.field(default_factory=Metadata)
    timestamp: datetime | None = None
    containers: tuple[_ContainerUse, ...] = ()


class Usage:
    """`wants_pods` says whether each pod's usage is worth fetching."""

    def __init__(
        self,
        cluster: Cluster,
        prometheus: PrometheusSettings | None,
        clock: Callable[[], float],
        wants_pods: Callable[[], bool],
    ) -> None:
        self._cluster = cluster
        self._prometheus = prometheus
        self._clock = clock
        self._wants_pods = wants_pods
        self._last = Measured()
        self._fetched = self._tried = -math.inf
        self._problem = ""
        self._polling = False

    async def current(self) -> Measured:
        """Waits for a source only where no background task asks it, as in a command or a snapshot."""
        if not self._cluster.live:
            return await self._from_metrics_server()
        if self._tried == -math.inf or (not self._polling and self._clock() - self._tried > REFRESH_SECONDS):
            await self.refresh()
        if self._clock() - self._fetched > STALE_SECONDS:
            return Measured(problem=self._problem or "the last figures are stale")
        return self._last

    async def run(self) -> None:
        self._polling = True
        while self._cluster.live:
            await self.refresh()
            await asyncio.sleep(REFRESH_SECONDS)

    async def refresh(self) -> None:
        source = "Prometheus" if self._prometheus else "metrics-server"
        try:
            async with asyncio.timeout(_FETCH_SECONDS):
                if self._prometheus:
                    self._last = await self._from_prometheus(self._prometheus)
                else:
                    self._last = await self._from_metrics_server()
        except (ApiError, TimeoutError) as error:
            problem = f"{source} cannot be read: {str(error) or 'it did not answer in time'}"
            if problem != self._problem:
                log.info("%s", problem)
            self._problem = problem
        else:
            self._fetched, self._problem = self._clock(), ""
        self._tried = self._clock()

    async def _from_metrics_server(self) -> Measured:
        measured, pacer = Measured("metrics-server"), Pacer()
        for raw in await self._cluster.list(NODE_METRICS):
            await pacer.breathe()
            if found := self._read(raw):
                measured.nodes[found[0].name] = found[1]
        if not measured.nodes:
            return Measured(problem="metrics-server has no recent figures")
        try:
            pods = await self._cluster.list(POD_METRICS) if self._wants_pods() else []
        except ApiError as error:
            pods, measured.problem = [], f"the usage of pods cannot be read: {error}"
        for raw in pods:
            await pacer.breathe()
            if found := self._read(raw):
                measured.pods[found[0].namespace, found[0].name] = found[1]
        return measured

    def _read(self, raw: bytes) -> tuple[Metadata, Figures] | None:
        try:
            item = decode(raw, _Metrics, "metrics")
            parts = [counts(part.usage, "usage") for part in item.containers or (item,)]
        except InvalidInputError:
            return None
        age = self._clock() - item.timestamp.timestamp() if item.timestamp else 0
        if self._cluster.live and age > STALE_SECONDS:
            return None
        named = [name for name in ("cpu", "memory") if all(name in part for part in parts)]
        return item.metadata, {name: sum(part[name] for part in parts) for name in named}

    async def _from_prometheus(self, settings: PrometheusSettings) -> Measured:
        # It brings in aiohttp, which a snapshot never needs.
        from extender.cluster.prometheus import ask_prometheus, is_plausible

        q, measured = settings.queries, Measured("prometheus")
        totals = {
            "cpu": (q.cpu_used, q.cpu_total),
            "memory": (q.memory_used, q.memory_total),
            "disk": (q.disk_used, q.disk_total),
        }
        pods = {"cpu": q.pod_cpu, "memory": q.pod_memory} if self._wants_pods() else {}
        queries = [query for pair in totals.values() for query in pair] + list(pods.values())
        series, measured.problem = await ask_prometheus(settings.url, queries)
        # They are summed, so one absurd value spoils its whole query.
        series |= {query: [] for query, own in series.items() if not all(is_plausible(v) for _, v in own)}
        for resource, (used, total) in totals.items():
            sums = [_count(resource, sum(value for _, value in series[each])) for each in (used, total)]
            if series[used] and sums[1]:
                measured.totals[resource] = sums[0], sums[1]
        pacer = Pacer()
        for resource, query in pods.items():
            for labels, value in series[query]:
                await pacer.breathe()
                key = labels.get("namespace", ""), labels.get("pod", "")
                measured.pods.setdefault(key, {})[resource] = _count(resource, value)
        return measured


def _count(resource: str, value: float) -> int:
    return round(value * 1000 if resource == "cpu" else value)
