"""The few facts about all pods that apps need, kept up to date so that no request walks them."""

from collections import Counter

from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord


class PodIndex:
    def __init__(self, ledger: Ledger, schedulers: tuple[str, ...]) -> None:
        self.schedulers = schedulers
        # The node of each bound pod that is being deleted, by UID.
        self.terminating: dict[str, str] = {}
        # How many pods each other scheduler has.
        self.foreign: Counter[str] = Counter()
        # Grows with each event of a namespace's pods.
        self.events: Counter[str] = Counter()
        for pod in ledger.pods.values():
            self._notice(None, pod)
        ledger.on_pod.append(self._notice)

    def is_foreign(self, pod: PodRecord) -> bool:
        """Whether it shows that another scheduler hands out room. Every cluster has kube-system's pods."""
        return (
            pod.scheduler not in self.schedulers
            and len(pod.shape.requests) > 1
            and not pod.static
            and not (pod.node and pod.namespace == "kube-system")
        )

    def _notice(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if pod := new or old:
            self.events[pod.namespace] += 1
        if old is not None:
            if old.terminating:
                self.terminating.pop(old.uid, None)
            if self.is_foreign(old):
                self.foreign[old.scheduler] -= 1
        if new is not None:
            if new.terminating and new.node:
                self.terminating[new.uid] = new.node
            if self.is_foreign(new):
                self.foreign[new.scheduler] += 1
