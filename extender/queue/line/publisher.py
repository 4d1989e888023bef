"""Shows the queue in metrics, and in events on its pods."""

from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial

from prometheus_client import Gauge

from extender.cluster.events import Subject
from extender.cluster.kinds import POD
from extender.core.core import Core
from extender.model.standing import STARTING, Standing
from extender.model.timing import parse_time
from extender.model.visibility import sees_all
from extender.queue.line.survey import Survey
from extender.queue.line.work import Key
from extender.queue.rounds import repeat

_ROUND_SECONDS = 2
# A survey gets a fiftieth of the processor, but waits a minute at most.
_REST_FACTOR = 50
_LONGEST_REST_SECONDS = 60
# Only this many from the front get series of their own, and only this many events are recorded in a round.
_SHOWN = 100
# A new reason is told at once, and a new position or start after this long.
_RETELL_SECONDS = 300


class Publisher:
    def __init__(
        self, core: Core, survey: Callable[[], Awaitable[Survey]], wanted: Callable[[], bool]
    ) -> None:
        """While the queue is not `wanted`, it is not looked at, and costs nothing."""
        self._core = core
        self._survey = survey
        self._wanted = wanted
        self._told: dict[Key, tuple[Standing, float]] = {}
        work, registry = ["namespace", "name"], core.registry
        self._waiting = Gauge(
            "fastfit_queue_waiting",
            "Pods and gangs in the queue, by why they wait.",
            ["reason"],
            registry=registry,
        )
        self._position = Gauge(
            "fastfit_queue_position",
            "The position of work in the queue.",
            [*work, "reason"],
            registry=registry,
        )
        self._start = Gauge(
            "fastfit_queue_expected_start_timestamp_seconds",
            "When work in the queue is expected to start, where that is known.",
            work,
            registry=registry,
        )
        self._preemption = Gauge(
            "fastfit_queue_preemption_would_help",
            "Pods and gangs in the queue that preemption, which is off, would start.",
            registry=registry,
        )
        core.tasks.append(
            partial(
                repeat,
                self.publish,
                _ROUND_SECONDS,
                rest_factor=_REST_FACTOR,
                longest_rest=_LONGEST_REST_SECONDS,
            )
        )

    async def publish(self) -> None:
        """One round."""
        if self._core.gate.why_not_granting() or not self._wanted():
            self._told.clear()
            self._measure([])
            return
        survey = await self._survey()
        standings = survey.standings(sees_all)
        self._measure(standings)
        self._tell(survey, standings)

    def _measure(self, standings: list[Standing]) -> None:
        for gauge in (self._waiting, self._position, self._start):
            gauge.clear()
        for reason, count in Counter(each.reason for each in standings).items():
            self._waiting.labels(reason).set(count)
        self._preemption.set(len([each for each in standings if each.preemption_would_help]))
        for each in standings[:_SHOWN]:
            self._position.labels(each.namespace, each.name, each.reason).set(each.position)
            if start := parse_time(each.expected_start):
                self._start.labels(each.namespace, each.name).set(start)

    def _tell(self, survey: Survey, standings: list[Standing]) -> None:
        now, told, left = self._core.clock(), {}, _SHOWN
        for work, standing in zip(survey.works, standings, strict=True):
            last = self._told.get(work.key)
            if left and _is_news(standing, last, now):
                pod, left, last = work.pods[0], left - 1, (standing, now)
                # Whoever reads a pod's events may know nothing of other namespaces.
                message = survey.standing(work, pod.namespace.__eq__).summary
                self._core.events.record(Subject(POD, pod.namespace, pod.name, pod.uid), "Queued", message)
            if last is not None:
                told[work.key] = last
        self._told = told


def _is_news(standing: Standing, last: tuple[Standing, float] | None, now: float) -> bool:
    if standing.reason in (STARTING, "OtherScheduler"):
        return False
    if last is None or last[0].reason != standing.reason:
        return True
    moved = (last[0].position, last[0].expected_start) != (standing.position, standing.expected_start)
    return moved and now - last[1] >= _RETELL_SECONDS
