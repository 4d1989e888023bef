"""Tells a bind that has waited whether its node must be checked again.

All that fastfit grants respects the bind's hold. So only a change to the node, or a charge that fastfit
did not grant, can make it wrong. Checking anyway would add up the node's pods while its lock is held.
"""

from typing import NamedTuple

from extender.ledger.ledger import Ledger
from extender.ledger.records import NodeRecord, PodRecord


class _Calm(NamedTuple):
    node: NodeRecord
    # By UID, the pods that were found to fit since the last surprise, and are not seen bound yet.
    checked: dict[str, PodRecord]


class Surprises:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._calm: dict[str, _Calm] = {}
        ledger.on_node.append(self._node_changed)
        ledger.on_pod.append(self._pod_changed)

    def expect(self, pod: PodRecord) -> None:
        """Note that the pod, as placed, has just been found to fit."""
        self._calm.setdefault(pod.node, _Calm(self._ledger.nodes[pod.node], {})).checked[pod.uid] = pod

    def none_since(self, pod: PodRecord) -> bool:
        calm = self._calm.get(pod.node)
        return calm is not None and calm.checked.get(pod.uid) is pod

    def forget(self, uid: str, node: str) -> PodRecord | None:
        if (calm := self._calm.get(node)) is None:
            return None
        pod = calm.checked.pop(uid, None)
        if not calm.checked:
            del self._calm[node]
        return pod

    def _node_changed(self, node: str) -> None:
        if (calm := self._calm.get(node)) and calm.node is not self._ledger.nodes.get(node):
            del self._calm[node]

    def _pod_changed(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if new is None or new.node not in self._calm:
            return
        before = self.forget(new.uid, new.node) or old
        if before is None or not before.charges_like(new):
            self._calm.pop(new.node, None)
