"""Keeps pods off the cards of a node whose device plugin has died.

The kubelet rejects each GPU pod at once then, but advertises the cards until its next report on the node.
"""

import logging
from collections.abc import Callable

from extender.devices.lock import BIND_PHASE
from extender.ledger.ledger import Ledger
from extender.model.objects import Pod

log = logging.getLogger(__name__)

# The kubelet reports on its node every ten seconds.
PAUSE_SECONDS = 30


class Pauses:
    def __init__(self, ledger: Ledger) -> None:
        # Called with the node as each pause begins.
        self.on_pause: list[Callable[[str], None]] = []
        self._ledger = ledger
        # By node.
        self._ends: dict[str, float] = {}
        ledger.on_node.append(self._node_changed)

    def note_end(self, pod: Pod) -> None:
        """Pause the node if the pod failed for want of a plugin. A live plugin would have set the phase."""
        node, phase = pod.spec.node_name, pod.metadata.annotations.get(BIND_PHASE)
        if (
            pod.status.reason != "UnexpectedAdmissionError"
            or phase != "allocating"
            or not self._advertises(node)
        ):
            return
        log.warning("node %s is paused: its device plugin did not serve pod %s", node, pod.metadata.name)
        self._ends[node] = self._ledger.clock() + PAUSE_SECONDS
        self._ledger.set_paused(node, True)
        for listener in self.on_pause:
            listener(node)

    def end_due(self) -> None:
        now = self._ledger.clock()
        for node in [node for node, end in self._ends.items() if end <= now]:
            del self._ends[node]
            self._ledger.set_paused(node, False)

    def _node_changed(self, node: str) -> None:
        # The kubelet has caught up, and will advertise the cards again only when the plugin is back.
        if node in self._ends and not self._advertises(node):
            self._ends[node] = 0

    def _advertises(self, name: str) -> bool:
        node, sources = self._ledger.nodes.get(name), self._ledger.sources
        return node is not None and any(
            sources.advertised(resource, node.allocatable) for resource in sources.locking_resources
        )
