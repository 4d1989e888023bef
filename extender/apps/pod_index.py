"""The few facts about all pods that apps need, kept up to date so that no request walks them."""

from collections import Counter
from itertools import count

from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.settings import Settings

_NAME_LABEL = "app.kubernetes.io/name"


class PodIndex:
    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        # The node of each bound pod that is being deleted, by UID.
        self.terminating: dict[str, str] = {}
        # How many pods each other scheduler has.
        self.foreign: Counter[str] = Counter()
        # By namespace, a number that each event of its pods changes. 0 while it has none.
        self.events: Counter[str] = Counter()
        self._ledger = ledger
        self._schedulers = settings.scheduler_names
        self._home = settings.server.namespace
        self._serial = count(1)
        for pod in ledger.pods.values():
            self._notice(None, pod)
        ledger.on_pod.append(self._notice)

    def is_foreign(self, pod: PodRecord) -> bool:
        """Whether it shows that another scheduler hands out room, beyond what every cluster has."""
        if pod.scheduler in self._schedulers or len(pod.shape.requests) == 1 or pod.static:
            return False
        per_node = pod.controller is not None and pod.controller[0] == "DaemonSet"
        if pod.node and (per_node or pod.namespace == "kube-system"):
            return False
        # fastfit cannot place its own pods.
        return not (self._home in ("", pod.namespace) and pod.labels.get(_NAME_LABEL) == "fastfit")

    def _notice(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if pod := new or old:
            self.events[pod.namespace] = next(self._serial)
            if not self._ledger.pods_in(pod.namespace):
                del self.events[pod.namespace]
        if old is not None:
            self.terminating.pop(old.uid, None)
            if self.is_foreign(old):
                self.foreign[old.scheduler] -= 1
                if not self.foreign[old.scheduler]:
                    del self.foreign[old.scheduler]
        if new is not None:
            if new.terminating and new.node:
                self.terminating[new.uid] = new.node
            if self.is_foreign(new):
                self.foreign[new.scheduler] += 1
