"""Kubernetes Events, written in the background so that no decision waits for one."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import EVENT, Kind
from extender.model.wording import timestamp

log = logging.getLogger(__name__)

_BACKLOG = 1000
_REMEMBERED = 4096
_REPEAT_AFTER_SECONDS = 600
_MAX_MESSAGE = 1024
_MAX_NAME_STEM = 200


class Subject(NamedTuple):
    kind: Kind
    namespace: str
    name: str
    uid: str


class Events:
    """Best effort: a repeat is dropped, and so is the oldest when the API server falls behind."""

    def __init__(self, cluster: Cluster, clock: Callable[[], float]) -> None:
        self._cluster = cluster
        self._clock = clock
        self._backlog: deque[tuple[Subject, str, str, bool]] = deque(maxlen=_BACKLOG)
        self._last_sent: dict[tuple[Subject, str, str], float] = {}
        self._waiting = asyncio.Event()
        self._serial = count(time.time_ns())

    def record(self, subject: Subject, reason: str, message: str, warning: bool = False) -> None:
        key, now = (subject, reason, message), self._clock()
        if key in self._last_sent and now - self._last_sent[key] < _REPEAT_AFTER_SECONDS:
            return
        if len(self._last_sent) >= _REMEMBERED:
            del self._last_sent[next(iter(self._last_sent))]
        self._last_sent[key] = now
        self._backlog.append((subject, reason, message, warning))
        self._waiting.set()

    async def run(self) -> None:
        while True:
            await self._waiting.wait()
            self._waiting.clear()
            while self._backlog:
                await self._write(*self._backlog.popleft())

    async def _write(self, subject: Subject, reason: str, message: str, warning: bool) -> None:
        stamp = timestamp(self._clock())
        # Events about cluster-wide objects live in `default`.
        namespace = subject.namespace or "default"
        name = f"{subject.name[:_MAX_NAME_STEM].rstrip('.-')}.{next(self._serial):x}"
        body = {
            "apiVersion": EVENT.api_version,
            "kind": EVENT.name,
            "metadata": {"name": name, "namespace": namespace},
            "involvedObject": {
                "apiVersion": subject.kind.api_version,
                "kind": subject.kind.name,
                "namespace": subject.namespace,
                "name": subject.name,
                "uid": subject.uid,
            },
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message[:_MAX_MESSAGE],
            "source": {"component": "fastfit"},
            "firstTimestamp": stamp,
            "lastTimestamp": stamp,
            "count": 1,
        }
        try:
            await self._cluster.create(EVENT, namespace, body)
        except ApiError as error:
            log.warning("could not record event %s on %s: %s", reason, subject.name, error)
