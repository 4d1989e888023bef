"""Says when a node's lock may pass to the next pod: once the kubelet has no other pod to ask cards for.

The kubelet does not tell the plugin which pod it asks for. So a pod that was force-deleted after its bind, or
bound by another scheduler, takes the share of whichever pod has the lock, and the plugin unlocks. If the lock
moved on then, each queued pod would take the share of the next.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import POD
from extender.devices.sources import device_sources
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model.errors import InvalidInputError, UnavailableError
from extender.scheduling.bind.fence import fetch_pod
from extender.scheduling.bind.pauses import Pauses

log = logging.getLogger(__name__)

# How long a bind waits for the kubelet to deal with another pod. One that takes longer fails one pod.
PATIENCE_SECONDS = 5


@dataclass(slots=True)
class _Awaited:
    """A bound pod on which the kubelet has not reported."""

    pod: PodRecord
    # When to stop waiting. The time runs from its deletion, or from when it first holds up a bind.
    due: float = math.inf
    # It has left the watch, which does not say whether it was rejected or deleted.
    vanished: bool = False
    # What is awaited is the sight of the cards that were written on it.
    until_charged: bool = False


@dataclass(slots=True)
class _Node:
    # By UID.
    awaited: dict[str, _Awaited] = field(default_factory=dict)
    # The plugin may have served another pod than the lock named, so only the kubelet's word counts.
    in_doubt: bool = False
    # The UID of the pod for which we last locked the node, and that pod if it ended without starting.
    owner: str = ""
    lost: PodRecord | None = None
    # The UIDs of pods that came with no cards of their own, and so may have taken the owner's.
    strangers: set[str] = field(default_factory=set)


class Handover:
    def __init__(
        self, cluster: Cluster, ledger: Ledger, pauses: Pauses, check_gate: Callable[[], None]
    ) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._pauses = pauses
        self._check_gate = check_gate
        self._sources = device_sources(ledger.settings)
        self._nodes: dict[str, _Node] = {}

    def follow(self) -> None:
        """Call where there are kubelets."""
        self._ledger.on_pod.append(self._pod_changed)
        self._ledger.on_node.append(self._node_changed)

    def locked_for(self, pod: PodRecord) -> None:
        state = self._state(pod.node)
        state.owner, state.lost = pod.uid, None
        state.strangers &= state.awaited.keys()

    def doubt(self, node: str) -> None:
        self._state(node).in_doubt = True

    async def seconds_to_wait(self, node: str) -> float:
        """At most how long the node must stay as it is before it is locked again. 0 if it need not."""
        state = self._state(node)
        # The plugin may unlock before the watch shows that the owner is bound.
        if (hold := self._ledger.holds.get(state.owner)) and hold.confirmed and hold.pod.node == node:
            state.awaited.setdefault(state.owner, _Awaited(hold.pod))
        await self._review(state)
        now = self._ledger.clock()
        # The watch keeps order, so when it shows a pod served, it has shown all that could have come first.
        open_cases = [each for each in state.awaited.values() if state.in_doubt or not each.pod.state.served]
        for each in open_cases:
            each.due = min(each.due, now + PATIENCE_SECONDS)
            state.in_doubt |= each.due <= now
        return max([0, *(each.due - now for each in open_cases)])

    async def review(self) -> None:
        """Look into what has happened on each node, whether or not a bind wants it."""
        for node, state in list(self._nodes.items()):
            if state.awaited or state.lost:
                try:
                    await self._review(state)
                except UnavailableError:
                    continue
                except (ApiError, InvalidInputError) as error:
                    log.warning("could not look into the pods that came to node %s: %s", node, error)

    async def _review(self, state: _Node) -> None:
        ledger = self._ledger
        for uid, each in list(state.awaited.items()):
            if each.vanished:
                await self._look_up(state, each)
            if each.due <= ledger.clock() and uid not in ledger.pods and ledger.holds.get(uid) is None:
                state.awaited.pop(uid, None)
        for uid in list(state.strangers):
            pod = ledger.pods.get(uid)
            if state.lost and pod and pod.state.admitted and not pod.cards and uid not in state.awaited:
                await self._charge(state, pod, state.lost)
        if not state.strangers:
            state.lost = None

    async def _look_up(self, state: _Node, awaited: _Awaited) -> None:
        pod = awaited.pod
        seen = await fetch_pod(self._cluster, pod.namespace, pod.name)
        awaited.vanished = False
        if seen is not None and seen.uid == pod.uid and seen.finished and pod.uid in state.awaited:
            del state.awaited[pod.uid]
            self._pauses.note_end(seen)

    async def _charge(self, state: _Node, stranger: PodRecord, owner: PodRecord) -> None:
        """The plugin admits no pod without a share, so this one has the share of the owner that it failed."""
        self._check_gate()
        state.awaited[stranger.uid] = _Awaited(stranger, until_charged=True)
        annotations = self._ledger.allocation(owner)
        sources = self._sources.assigned(owner.shape.asks, owner.cards)
        written = {source.allocated: annotations[source.allocated] for source, _, _ in sources}
        patch = {"metadata": {"uid": stranger.uid, "annotations": written}}
        try:
            await self._cluster.patch(POD, stranger.namespace, stranger.name, patch)
        except ApiError as error:
            state.awaited.pop(stranger.uid, None)
            if error.outcome_unknown or error.status == 429:
                raise
            log.warning("could not write on pod %s the cards that it took: %s", stranger.full_name, error)
        else:
            log.warning("pod %s took the share of another pod, and is charged for it", stranger.full_name)
        state.strangers.discard(stranger.uid)

    def _pod_changed(self, old: PodRecord | None, new: PodRecord | None) -> None:
        pod = new or old
        if pod is None or not (pod.node and pod.shape.asks):
            return
        # Most nodes have only such pods, and then need no state.
        uneventful = pod.state.admitted and pod.cards and pod.node not in self._nodes
        if uneventful or not self._calls_plugin(pod):
            return
        if new is not None:
            self._seen(self._state(pod.node), new, arrived=old is None or not old.node)
        elif pod.node in self._ledger.nodes:
            self._left(self._state(pod.node), pod)
        else:
            self._nodes.pop(pod.node, None)

    def _node_changed(self, node: str) -> None:
        if node not in self._ledger.nodes:
            self._nodes.pop(node, None)

    def _calls_plugin(self, pod: PodRecord) -> bool:
        """Whether the kubelet asks a plugin that reads the lock. A pod may be listed before its node."""
        asked = self._sources.locking_resources.intersection(
            ask.resource for ask in pod.shape.asks if ask.counted
        )
        node = self._ledger.nodes.get(pod.node)
        if node is None or not node.cards:
            return bool(asked)
        return any(card.resource in asked and card.shared_by_plugin for card in node.cards)

    def _seen(self, state: _Node, pod: PodRecord, arrived: bool) -> None:
        if arrived and pod.uid != state.owner:
            state.in_doubt |= not (pod.state.admitted and pod.cards)
            if not pod.cards:
                state.strangers.add(pod.uid)
        awaited = state.awaited.get(pod.uid)
        if not pod.state.admitted:
            state.awaited.setdefault(pod.uid, _Awaited(pod)).pod = pod
        elif awaited is not None and (pod.cards or not awaited.until_charged):
            del state.awaited[pod.uid]
            if pod.uid == state.owner and not state.awaited:
                state.in_doubt = False

    def _left(self, state: _Node, pod: PodRecord) -> None:
        state.strangers.discard(pod.uid)
        if pod.state.admitted or (pod.state.served and not state.in_doubt):
            state.awaited.pop(pod.uid, None)
            return
        state.in_doubt = True
        if pod.uid == state.owner:
            state.lost = pod
            # Whoever took its share is about to be reported, however long that has taken so far.
            for uid in state.strangers & state.awaited.keys():
                state.awaited[uid].due = math.inf
        state.awaited[pod.uid] = _Awaited(pod, self._ledger.clock() + PATIENCE_SECONDS, vanished=True)

    def _state(self, node: str) -> _Node:
        return self._nodes.get(node) or self._nodes.setdefault(node, _Node())
