"""Pods that were filtered lately. A bind names only a UID, and may come before the watch shows the pod."""

from extender.ledger.records import PodRecord
from extender.model.objects import Pod

_KEPT = 8192


class RecentPods:
    def __init__(self, keep_objects: bool) -> None:
        self._keep_objects = keep_objects
        self._pods: dict[tuple[str, str], tuple[PodRecord, Pod | None]] = {}

    def remember(self, record: PodRecord, pod: Pod) -> None:
        key = record.namespace, record.name
        if self._pods.pop(key, None) is None and len(self._pods) >= _KEPT:
            del self._pods[next(iter(self._pods))]
        self._pods[key] = record, pod if self._keep_objects else None

    def find(self, namespace: str, name: str, uid: str) -> tuple[PodRecord | None, Pod | None]:
        found = self._pods.get((namespace, name))
        return found if found and uid in ("", found[0].uid) else (None, None)

    def forget(self, pod: PodRecord) -> None:
        if self.find(pod.namespace, pod.name, pod.uid)[0]:
            del self._pods[pod.namespace, pod.name]
