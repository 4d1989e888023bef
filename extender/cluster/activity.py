"""What cards and pods are measured to do, as Prometheus has it from HAMi's monitor or dcgm-exporter."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.cluster.interface import ApiError
from extender.cluster.pacing import Pacer
from extender.model.quantity import MIB
from extender.settings.apps import PrometheusSettings

# A pod is idle once it has done nothing for this long.
IDLE_SECONDS = 3600
_KEEP_SECONDS = 60
_FETCH_SECONDS = 10
# The series was there an hour ago, and in all but a few of the minutes since, as a scrape may fail.
_LEAST_MINUTES = IDLE_SECONDS // 60 - 5
_WATCHED = f"{{0}} offset {IDLE_SECONDS}s and count_over_time({{0}}[{IDLE_SECONDS}s:60s]) >= {_LEAST_MINUTES}"

# Percentages.
_UTILIZATION = (
    "hami_container_device_utilization_ratio",
    "Device_utilization_desc_of_container",
    "hami_host_gpu_utilization_ratio",
    "HostCoreUtilization",
    "DCGM_FI_DEV_GPU_UTIL",
)
# With the MiB in one of its units.
_MEMORY = {
    "hami_vgpu_memory_used_bytes": 1 / MIB,
    "vGPU_device_memory_usage_in_bytes": 1 / MIB,
    "hami_host_gpu_memory_used_bytes": 1 / MIB,
    "HostGPUMemoryUsage": 1 / MIB,
    "DCGM_FI_DEV_FB_USED": 1,
}
_LAST_KERNEL = ("hami_container_last_kernel_elapsed_seconds", "Device_last_kernel_of_container")
_OF_A_CARD = ("hami_host_", "Host", "DCGM_")
# Prometheus renames an exporter's labels where they clash with those of its target, so those come first.
_POD_LABELS = (("exported_namespace", "exported_pod"), ("podnamespace", "podname"), ("namespace", "pod"))
_CARD_LABELS = ("device_uuid", "deviceuuid", "UUID")


@dataclass(slots=True)
class Reading:
    """None is not measured."""

    # Percent: now, and the most of the last hour.
    utilization: float | None = None
    peak_utilization: float | None = None
    # It was measured all through the last hour, so the peak covers that.
    watched: bool = False
    # The most MiB of the last day.
    peak_memory: float | None = None
    seconds_since_kernel: float | None = None


@dataclass(slots=True)
class Activity:
    # By namespace and name, and then by the card's UUID.
    pods: dict[tuple[str, str], dict[str, Reading]] = field(default_factory=dict)
    # By UUID.
    cards: dict[str, Reading] = field(default_factory=dict)
    problem: str = ""


class _Query(NamedTuple):
    metric: str
    # The field of a Reading that it gives.
    gives: str
    form: str = "{}"
    scale: float = 1

    @property
    def text(self) -> str:
        return self.form.format(self.metric)


_QUERIES = [
    *(_Query(name, "utilization") for name in _UTILIZATION),
    *(_Query(name, "peak_utilization", f"max_over_time({{}}[{IDLE_SECONDS}s])") for name in _UTILIZATION),
    *(_Query(name, "watched", _WATCHED) for name in _UTILIZATION),
    *(_Query(name, "peak_memory", "max_over_time({}[1d])", scale) for name, scale in _MEMORY.items()),
    *(_Query(name, "seconds_since_kernel") for name in _LAST_KERNEL),
]


class ActivitySource:
    """Prometheus is asked only when someone looks, and at most once a minute."""

    def __init__(self, settings: PrometheusSettings, clock: Callable[[], float]) -> None:
        self._url = settings.url
        self._clock = clock
        self._last = Activity()
        self._fetched = -math.inf
        self._turn = asyncio.Lock()

    async def current(self) -> Activity:
        async with self._turn:
            if not 0 <= self._clock() - self._fetched < _KEEP_SECONDS:
                try:
                    async with asyncio.timeout(_FETCH_SECONDS):
                        self._last = await self._fetch()
                except (ApiError, TimeoutError) as error:
                    why = str(error) or "it did not answer in time"
                    self._last = Activity(problem=f"Prometheus cannot be read: {why}")
                self._fetched = self._clock()
            return self._last

    async def _fetch(self) -> Activity:
        # It brings in aiohttp, which most commands never need.
        from extender.cluster.prometheus import ask_prometheus, is_plausible

        series, problem = await ask_prometheus(self._url, [each.text for each in _QUERIES])
        # With one answer missing, another could make a busy pod look idle.
        if problem:
            raise ApiError(0, problem)
        activity, pacer, spoilt = Activity(), Pacer(), []
        for query in _QUERIES:
            async for labels, value in pacer.over(series[query.text]):
                for reading in _readings_for(activity, query.metric, labels):
                    if is_plausible(value):
                        _note(reading, query.gives, value * query.scale)
                    else:
                        spoilt.append((reading, query.gives))
        # An absurd value makes that figure unknown for its own pod or card, whatever other series say.
        for reading, name in spoilt:
            setattr(reading, name, getattr(Reading(), name))
        return activity


def _readings_for(activity: Activity, metric: str, labels: dict[str, str]) -> list[Reading]:
    card = next(filter(None, map(labels.get, _CARD_LABELS)), "")
    found = []
    if card and metric.startswith(_OF_A_CARD):
        found.append(activity.cards.setdefault(card, Reading()))
    pods = (
        (labels[namespace], labels[pod])
        for namespace, pod in _POD_LABELS
        if namespace in labels and pod in labels
    )
    if not metric.startswith(("hami_host_", "Host")) and (pod := next(pods, None)):
        found.append(activity.pods.setdefault(pod, {}).setdefault(card, Reading()))
    return found


def _note(reading: Reading, name: str, value: float) -> None:
    """Of several series, such as those of two containers, the busiest counts."""
    if name == "watched":
        reading.watched = True
        return
    known, busiest = getattr(reading, name), min if name == "seconds_since_kernel" else max
    setattr(reading, name, value if known is None else busiest(known, value))
