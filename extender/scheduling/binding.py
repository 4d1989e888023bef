"""The writes of one bind. Its hold is released only when the pod is surely not bound."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import POD
from extender.gpu import allocation
from extender.gpu.asks import Ask
from extender.gpu.lock import LOCK
from extender.ledger.holds import Hold
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model.decoding import decode
from extender.model.objects import Named, Pod
from extender.scheduling.fence import fence, fetch_pod
from extender.scheduling.node_locks import NodeLocks

# Resolves when the caller has stopped waiting.
HangUp = Callable[[], Awaitable[object]]

_CONFLICT_RETRIES = 5


class BindError(Exception):
    """The pod is not known to be bound to that node. The message says why."""


class BindingWriter:
    def __init__(self, cluster: Cluster, ledger: Ledger, locks: NodeLocks, lock_wait_seconds: float) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._locks = locks
        self._lock_wait_seconds = lock_wait_seconds

    async def write(self, hold: Hold, recheck: Callable[[], Hold], hang_up: HangUp | None) -> None:
        """`recheck` runs last before the Binding is sent, and returns the hold to send, or raises."""
        pod = hold.pod
        async with AsyncExitStack() as turn:
            locking = False
            try:
                version = await self._label(pod)
                if self._needs_lock(pod):
                    async with self._patience(pod.node, hang_up):
                        await turn.enter_async_context(self._locks.turn(pod.node))
                        locking = True
                        await self._locks.acquire(pod)
                if self._ledger.holds.get(pod.uid) is not hold:
                    raise BindError(f"pod {pod.full_name} was deleted, or bound by another, during its bind")
                hold = recheck()
            except Exception:
                await self._abandon(hold, unlock=locking)
                raise
            await self._send(hold, version)

    async def settle(self, hold: Hold) -> str:
        """Learn what became of a Binding, and return the pod's node. If this raises, the hold stays."""
        return await self._conclude(hold, await fence(self._cluster, hold.pod.namespace, hold.pod.name))

    async def _send(self, hold: Hold, version: str) -> None:
        pod = hold.pod
        for retries_left in reversed(range(_CONFLICT_RETRIES)):
            try:
                await self._cluster.post(POD, pod.namespace, pod.name, "binding", self._body(pod, version))
            except ApiError as error:
                failure = error
            else:
                hold.confirmed = True
                return
            if failure.outcome_unknown:
                node = await self.settle(hold)
                break
            seen = await fetch_pod(self._cluster, pod.namespace, pod.name) if failure.status == 409 else None
            # A conflict may only mean that someone, often kube-scheduler, wrote to the pod meanwhile.
            if retries_left and seen and _merely_newer(seen, pod, version):
                version = seen.metadata.resource_version
                continue
            node = await self._conclude(hold, seen)
            break
        if node != pod.node:
            raise BindError(f"pod {pod.full_name} is already bound to node {node}" if node else str(failure))

    async def _conclude(self, hold: Hold, seen: Pod | None) -> str:
        """Make the hold agree with a pod on which none of our Bindings can land any more."""
        pod = hold.pod
        if seen is None or seen.uid != pod.uid:
            seen = Pod()
        node = seen.spec.node_name
        if node and not seen.finished and self._ledger.holds.get(pod.uid) is hold:
            cards = allocation.read_assignment(seen.metadata.annotations, node)
            self._ledger.holds.put(
                pod.uid, pod.placed(node, cards), "binding", slot=hold.slot
            ).confirmed = True
        await self._abandon(hold, unlock=node != pod.node and self._needs_lock(pod))
        return node

    async def _abandon(self, hold: Hold, unlock: bool) -> None:
        if self._ledger.holds.get(hold.owner) is hold:
            self._ledger.holds.release(hold.owner)
        if unlock:
            await self._locks.release(hold.pod)

    async def _label(self, pod: PodRecord) -> str:
        """Write the label, which a Binding cannot carry. Return the version that the Binding must name."""
        label = allocation.monitor_label(pod.node) if pod.cards else {}
        if label.items() - pod.labels.items():
            patch = {"metadata": {"uid": pod.uid, "labels": label}}
            raw = await self._cluster.patch(POD, pod.namespace, pod.name, patch)
        elif pod.version:
            return pod.version
        else:
            raw = await self._cluster.get(POD, pod.namespace, pod.name)
        return decode(raw, Named, f"pod {pod.full_name}").metadata.resource_version

    def _body(self, pod: PodRecord, version: str) -> dict[str, object]:
        metadata: dict[str, object] = {"name": pod.name, "uid": pod.uid, "resourceVersion": version}
        if pod.cards:
            metadata["annotations"] = allocation.write_assignment(
                self._shared_asks(pod), pod.cards, pod.shape.containers, pod.node, self._ledger.clock()
            )
        target = {"apiVersion": "v1", "kind": "Node", "name": pod.node}
        return {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}

    def _needs_lock(self, pod: PodRecord) -> bool:
        """Only the plugin unlocks, and the kubelet calls it only for a container that counts cards."""
        return self._cluster.live and bool(pod.cards) and any(ask.counted for ask in self._shared_asks(pod))

    def _shared_asks(self, pod: PodRecord) -> list[Ask]:
        return [ask for ask in pod.shape.asks if ask.resource == self._ledger.settings.resources.count]

    @asynccontextmanager
    async def _patience(self, node: str, hang_up: HangUp | None) -> AsyncIterator[None]:
        async def notice(hang_up: HangUp) -> None:
            await hang_up()
            if not deadline.expired():
                deadline.reschedule(0)

        try:
            async with asyncio.timeout(self._lock_wait_seconds) as deadline:
                listener = None if hang_up is None else asyncio.create_task(notice(hang_up))
                try:
                    yield
                finally:
                    if listener is not None:
                        listener.cancel()
        except TimeoutError:
            raise BindError(f"node {node} stayed locked ({LOCK}); is its device plugin running?") from None


def _merely_newer(seen: Pod, pod: PodRecord, version: str) -> bool:
    meta = seen.metadata
    unbound = seen.uid == pod.uid and not seen.spec.node_name and meta.deletion_timestamp is None
    return unbound and meta.resource_version != version
