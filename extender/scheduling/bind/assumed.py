"""Tells a bind that has waited whether its node must be checked again.

All that fastfit grants respects the bind's hold. So only a change to the node, or a charge that fastfit
did not grant, can make it wrong. Checking anyway would add up the node's pods while its lock is held.
"""

from typing import NamedTuple

from extender.ledger.ledger import Ledger
from extender.ledger.nodes import NodeRecord
from extender.ledger.records import PodRecord


class _Checked(NamedTuple):
    node: NodeRecord
    # By UID, the pods that were found to fit since the node last changed, and are not seen bound yet.
    checked: dict[str, PodRecord]


class Assumed:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._nodes: dict[str, _Checked] = {}
        ledger.on_node.append(self._node_changed)
        ledger.on_pod.append(self._pod_changed)

    def assume(self, pod: PodRecord) -> None:
        """Note that the pod, as placed, has just been found to fit."""
        self._nodes.setdefault(pod.node, _Checked(self._ledger.nodes[pod.node], {})).checked[pod.uid] = pod

    def still_valid(self, pod: PodRecord) -> bool:
        known = self._nodes.get(pod.node)
        return known is not None and known.checked.get(pod.uid) is pod

    def forget(self, uid: str, node: str) -> PodRecord | None:
        if (known := self._nodes.get(node)) is None:
            return None
        pod = known.checked.pop(uid, None)
        if not known.checked:
            del self._nodes[node]
        return pod

    def _node_changed(self, node: str) -> None:
        if (known := self._nodes.get(node)) and known.node is not self._ledger.nodes.get(node):
            del self._nodes[node]

    def _pod_changed(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if new is None or new.node not in self._nodes:
            return
        before = self.forget(new.uid, new.node) or old
        if before is None or not before.charges_like(new):
            self._nodes.pop(new.node, None)
