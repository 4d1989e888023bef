"""Which running pods can be counted on to end."""

import math
from collections import Counter
from collections.abc import Callable, Iterable

from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.placement.statement import ChargeKey
from extender.queue.line.forecast import UNKNOWN, Ending
from extender.queue.line.runtimes import Runtimes
from extender.queue.line.work import Work

# Their pods run until somebody stops them.
_SERVICES = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet")
# A pod that was waited for in vain this often is taken never to end.
_CHANCES = 3
_GROWTH = 4
_SHORTEST_WAIT_SECONDS = 30
_LONGEST_WAIT_SECONDS = 86400


class Endings:
    """A declared end is believed until it is past. Other pods are counted on only where pods do end."""

    def __init__(self, ledger: Ledger, runtimes: Runtimes) -> None:
        self._ledger = ledger
        self._runtimes = runtimes
        # By node, when a GPU pod last left it.
        self._turnover: dict[str, float] = {}
        # By UID, how often room was kept for that pod's end, and given up.
        self._in_vain: Counter[str] = Counter()

    def note_departure(self, pod: PodRecord) -> None:
        self._in_vain.pop(pod.uid, None)
        if pod.shape.asks:
            self._turnover[pod.node] = self._ledger.clock()

    def note_node(self, name: str) -> None:
        if name not in self._ledger.nodes:
            self._turnover.pop(name, None)

    def give_up(self, awaited: Iterable[ChargeKey]) -> None:
        for owner, node in awaited:
            self._turnover[node] = -math.inf
            if owner in self._ledger.pods:
                self._in_vain[owner] += 1

    def longest_wait(self, awaited: Iterable[ChargeKey], patience: float) -> float:
        """How long room stays kept while none of these leaves."""
        failures: int = max((self._in_vain[owner] for owner, _ in awaited), default=0)
        first = max(patience, _SHORTEST_WAIT_SECONDS)
        return min(first * math.pow(_GROWTH, failures), max(first, _LONGEST_WAIT_SECONDS))

    def for_work(self, work: Work, evictable: Callable[[PodRecord], bool]) -> Ending:
        now = self._ledger.clock()
        # What an earlier process had seen, it wrote on the pod.
        inherited = set(work.pods[0].timing.kept_on.split(","))

        def ending(pod: PodRecord) -> float | None:
            if pod.terminating:
                return None if pod.stuck(now) else now
            if pod.uid and not self._in_vain[pod.uid] and evictable(pod):
                return now
            end = self._runtimes.end(pod, now)
            if end is not None and not self._runtimes.has_overrun(pod, now):
                return max(end, now)
            if not self._may_end(pod):
                return None
            if pod.node in self._turnover:
                return UNKNOWN if self._turnover[pod.node] >= work.since else None
            return UNKNOWN if pod.node in inherited else None

        return ending

    def _may_end(self, pod: PodRecord) -> bool:
        """A slot has no UID."""
        serves = pod.controller is not None and pod.controller[0] in _SERVICES
        return bool(pod.uid) and not (serves or pod.static) and self._in_vain[pod.uid] < _CHANCES
