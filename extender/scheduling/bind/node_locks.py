"""Takes HAMi's node lock for one bind at a time, and waits for the device plugin to give it back."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Container, Mapping
from contextlib import asynccontextmanager, suppress

from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import NODE
from extender.devices.lock import LOCK, UNLOCKED, Lock, locked, write_lock
from extender.ledger.ledger import Ledger
from extender.ledger.nodes import NodeLock, read_node_lock
from extender.ledger.records import PodRecord
from extender.model.decoding import decode
from extender.model.errors import InvalidInputError, UnavailableError
from extender.model.objects import Node
from extender.scheduling.bind.fence import fence
from extender.scheduling.bind.handover import PATIENCE_SECONDS, Handover

log = logging.getLogger(__name__)

# A waiter is woken by the watch. This only bounds the harm of a watch that lags, and notices expiry.
_LOOK_AGAIN_SECONDS = 2
# A lock that has stood this long is looked into, even though no bind wants its node.
_SWEEP_AFTER_SECONDS = 5
# The plugin needs two seconds for a pod. A node whose lock has stood this long is passed over.
STUCK_AFTER_SECONDS = 30
_NAME = re.compile(r"[a-z0-9][-a-z0-9.]*")


class NodeLocks:
    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        handover: Handover,
        expiry_seconds: float,
        check_gate: Callable[[], None],
    ) -> None:
        self._check_gate = check_gate
        self._cluster = cluster
        self._ledger = ledger
        self._handover = handover
        self._expiry_seconds = expiry_seconds
        self._queues: dict[str, asyncio.Lock] = {}
        self._queued: Counter[str] = Counter()
        self._changed: dict[str, asyncio.Event] = {}
        # The version of each node that our last write replaced. While the watch shows it, it is behind.
        self._replaced: dict[str, str] = {}
        # The pod for which we last locked each node. A lock has no UID, and names are used again.
        self._owners: dict[str, PodRecord] = {}
        # When to look into each lock that the last sweep saw.
        self._due: dict[tuple[str, Lock], float] = {}
        ledger.on_node.append(self._node_changed)
        ledger.on_pod.append(self._pod_changed)

    @asynccontextmanager
    async def turn(self, node: str) -> AsyncIterator[None]:
        """Binds to one node go in the order in which they came."""
        queue = self._queues.setdefault(node, asyncio.Lock())
        self._queued[node] += 1
        try:
            async with queue:
                yield
        finally:
            self._queued[node] -= 1
            if not self._queued[node]:
                del self._queued[node], self._queues[node]
                self._changed.pop(node, None)

    async def acquire(self, pod: PodRecord) -> None:
        """Write the lock on the pod's node, however long that takes. Call it during that node's turn."""
        node = pod.node
        changed = self._changed.setdefault(node, asyncio.Event())
        seen = self._ledger.locks.get(node)
        while True:
            changed.clear()
            seen = seen or await self._fetch(node)
            wait: float = _LOOK_AGAIN_SECONDS
            if seen.version != self._replaced.get(node) and await self._is_free(seen.lock, pod):
                wait = min(wait, await self._handover.seconds_to_wait(node))
            if not wait:
                if await self._write(node, seen, self._locks_for(pod)):
                    self._owners[node] = pod
                    self._handover.locked_for(pod)
                    return
                seen = None
                continue
            seen = None
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await changed.wait()
                seen = self._ledger.locks.get(node)

    def last_owner(self, node: str) -> PodRecord | None:
        return self._owners.get(node)

    async def release(self, pod: PodRecord) -> None:
        """Undo `acquire` for a pod that is surely not bound. On failure, the next bind reclaims it."""
        try:
            while True:
                seen = await self._fetch(pod.node)
                ours = seen.lock is not None and seen.lock[1:] == (pod.namespace, pod.name)
                if not ours or await self._write(pod.node, seen, UNLOCKED):
                    return
        except (ApiError, InvalidInputError, UnavailableError) as error:
            log.warning("could not unlock node %s: %s", pod.node, error)

    async def sweep(self, binding: Container[tuple[str, str]]) -> None:
        """Remove the locks that nobody will release. Pods in `binding` (namespace, name) keep theirs."""
        now = self._ledger.clock()
        standing = [(node, seen.lock) for node, seen in self._ledger.locks.items() if seen.lock is not None]
        self._due = {each: self._due.get(each, now + _SWEEP_AFTER_SECONDS) for each in standing}
        for node, _ in standing:
            self._note_age(node)
        for node, lock in standing:
            seen = self._ledger.locks.get(node)
            if self._due[node, lock] > now or seen is None or seen.lock != lock:
                continue
            if node in self._queues or (lock.namespace, lock.name) in binding:
                continue
            self._due[node, lock] = now + _SWEEP_AFTER_SECONDS
            try:
                async with self.turn(node):
                    # Age alone is no reason here: a plugin that comes back still needs to know its pod.
                    done = await self._owner_is_done(lock, node) if _names_a_pod(lock) else self.void(lock)
                    if done:
                        await self._write(node, seen, UNLOCKED)
            except UnavailableError:
                return
            except (ApiError, InvalidInputError) as error:
                log.warning("could not look into the lock of node %s: %s", node, error)

    def void(self, lock: Lock) -> bool:
        """Whether it has expired, or names what no pod can be called."""
        misnamed = bool(lock.namespace and lock.name) and not _names_a_pod(lock)
        return misnamed or abs(self._ledger.clock() - lock.taken) > self._expiry_seconds

    async def _is_free(self, lock: Lock | None, pod: PodRecord) -> bool:
        if lock is None or self.void(lock) or lock[1:] == (pod.namespace, pod.name):
            return True
        return _names_a_pod(lock) and await self._owner_is_done(lock, pod.node)

    async def _owner_is_done(self, lock: Lock, node: str) -> bool:
        known = self._ledger.pods_in(lock.namespace).get(lock.name)
        uid = known.uid if known else ""
        if (ours := self._owners.get(node)) and lock[1:] == (ours.namespace, ours.name):
            uid = ours.uid
        if known is not None and known.uid == uid and known.node:
            # The kubelet asks for all of a pod's cards before it reports on that pod.
            return known.node != node or known.state.admitted
        hold = self._ledger.holds.get(uid)
        if hold is not None and hold.confirmed:
            return hold.pod.node != node
        # Its bind was cut off, perhaps with another process, and the Binding may still be on its way.
        self._check_gate()
        owner = await fence(self._cluster, lock.namespace, lock.name)
        if owner is None:
            # It may have been bound and deleted unseen, and the kubelet may still ask for its cards.
            self._handover.doubt(node)
            return abs(self._ledger.clock() - lock.taken) >= PATIENCE_SECONDS
        return owner.finished or owner.spec.node_name != node

    async def _fetch(self, node: str) -> NodeLock:
        return read_node_lock(decode(await self._cluster.get(NODE, "", node), Node, f"node {node}"))

    def _locks_for(self, pod: PodRecord) -> Mapping[str, str | None]:
        sources = self._ledger.sources.assigned(pod.shape.asks, pod.cards)
        keys = {source.lock_key for source, _, _ in sources if source.locks}
        return locked(keys or [LOCK], write_lock(self._ledger.clock(), pod.namespace, pod.name))

    async def _write(self, node: str, seen: NodeLock, annotations: Mapping[str, str | None]) -> bool:
        self._check_gate()
        patch = {"metadata": {"resourceVersion": seen.version, "annotations": annotations}}
        try:
            written = decode(await self._cluster.patch(NODE, "", node, patch), Node, f"node {node}")
        except ApiError as error:
            if error.status == 409:
                return False
            raise
        # Writing the same lock again within a second changes nothing, and so replaces nothing.
        if written.metadata.resource_version != seen.version:
            self._replaced[node] = seen.version
        return True

    def _note_age(self, node: str) -> None:
        seen = self._ledger.locks.get(node)
        if seen and seen.lock and self._ledger.clock() - seen.lock.taken > STUCK_AFTER_SECONDS:
            self._ledger.stuck.add(node)
        else:
            self._ledger.stuck.discard(node)

    def _node_changed(self, node: str) -> None:
        self._note_age(node)
        if node not in self._ledger.nodes:
            self._replaced.pop(node, None)
            self._owners.pop(node, None)
        if changed := self._changed.get(node):
            changed.set()

    def _pod_changed(self, old: PodRecord | None, new: PodRecord | None) -> None:
        pod = new or old
        if (
            pod
            and (new is None or new.state.served or new.state.admitted)
            and (changed := self._changed.get(pod.node))
        ):
            changed.set()


def _names_a_pod(lock: Lock) -> bool:
    return bool(_NAME.fullmatch(lock.namespace) and _NAME.fullmatch(lock.name))
