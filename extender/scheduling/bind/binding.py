"""The writes of one bind. Its hold is released only when the pod is surely not bound."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import POD
from extender.devices.asks import Ask
from extender.devices.cards import Assignment
from extender.devices.dra.claims import plain_claim_of
from extender.devices.lock import BIND_PHASE, LOCK
from extender.devices.source import SharingSource
from extender.devices.sources import device_sources
from extender.ledger.holds import Hold
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model.decoding import decode
from extender.model.objects import Metadata, Named, Pod
from extender.scheduling.bind.allocator import Allocator
from extender.scheduling.bind.errors import BindError as BindError
from extender.scheduling.bind.fence import fence, fetch_pod, is_fenced_since
from extender.scheduling.bind.node_locks import NodeLocks

# Resolves when the caller has stopped waiting.
HangUp = Callable[[], Awaitable[object]]

_CONFLICT_RETRIES = 5


class Caller(NamedTuple):
    """How long a bind may wait for the node lock."""

    # By time.monotonic.
    deadline: float
    hang_up: HangUp | None


class BindingWriter:
    def __init__(self, cluster: Cluster, ledger: Ledger, locks: NodeLocks, allocator: Allocator) -> None:
        self._allocator = allocator
        self._cluster = cluster
        self._ledger = ledger
        self._locks = locks
        self._sources = device_sources(ledger.settings)
        # By UID, the binds that wait for a node lock.
        self._waits: dict[str, asyncio.Timeout] = {}

    async def write(self, hold: Hold, recheck: Callable[[Hold], Hold], caller: Caller) -> None:
        """`recheck` runs last before each Binding is sent, and returns the hold to send, or raises."""
        pod = hold.pod
        async with AsyncExitStack() as turn:
            locking, claim = False, None
            try:
                seen = await self._label(pod)
                if pod.shape.devices_chosen:
                    self._check_held(hold)
                    hold = recheck(hold)
                    if pod.shape.claimed_at_bind:
                        named = await self._allocator.allocate_plain(hold, seen)
                        seen, claim = named.metadata, plain_claim_of(named)
                    else:
                        await self._allocator.allocate(hold)
                if self._needs_lock(pod):
                    async with self._patience(hold, caller):
                        await turn.enter_async_context(self._locks.turn(pod.node))
                        locking = True
                        await self._locks.acquire(pod)
                self._check_held(hold)
                hold = recheck(hold)
            except Exception:
                await self._abandon(hold, unlock=locking)
                raise
            await self._send(hold, seen, recheck, claim)

    def stop_waiting(self, uid: str) -> None:
        """End that pod's wait for a node lock, if it has one."""
        if (wait := self._waits.get(uid)) and not wait.expired():
            wait.reschedule(0)

    async def settle(self, hold: Hold) -> str:
        """Learn what became of a Binding, and return the pod's node. If this raises, the hold stays."""
        return await self._conclude(hold, await fence(self._cluster, hold.pod.namespace, hold.pod.name))

    async def _send(
        self, hold: Hold, known: Metadata, recheck: Callable[[Hold], Hold], claim: str | None
    ) -> None:
        """`claim` is the one that the pod must name for its plain request, if fastfit sees to that."""
        pod, version = hold.pod, known.resource_version
        for retries_left in reversed(range(_CONFLICT_RETRIES)):
            try:
                body = self._body(hold.pod, version)
                await self._cluster.post(POD, pod.namespace, pod.name, "binding", body)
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
            same = seen and not _fenced(seen, pod, known) and claim in (None, plain_claim_of(seen))
            if retries_left and seen and same and _merely_newer(seen, pod, version):
                version = seen.metadata.resource_version
                try:
                    self._check_held(hold)
                    hold = recheck(hold)
                except Exception:
                    await self._abandon(hold, unlock=self._needs_lock(pod))
                    raise
                continue
            node = await self._conclude(hold, seen)
            break
        if not node:
            raise BindError(str(failure), "NotFound" if failure.status == 404 else "ApiError")
        if node != pod.node:
            raise BindError(f"pod {pod.full_name} is already bound to node {node}", "AlreadyBound")

    async def _conclude(self, hold: Hold, seen: Pod | None) -> str:
        """Make the hold agree with a pod on which none of our Bindings can land any more."""
        pod = hold.pod
        if seen is None or seen.uid != pod.uid:
            seen = Pod()
        node = seen.spec.node_name
        if node and not seen.finished and self._ledger.holds.get(pod.uid) is hold:
            cards = self._sources.read_assignment(pod.shape.asks, seen.metadata.annotations, node)
            if node == pod.node and self._has_by_claim(pod):
                cards = pod.cards
            landed = self._ledger.holds.put(pod.uid, pod.placed(node, cards), "binding", slot=hold.slot)
            landed.confirmed = True
        served = seen.finished or seen.metadata.annotations.get(BIND_PHASE) == "success"
        await self._abandon(hold, unlock=(node != pod.node or served) and self._needs_lock(pod))
        return node

    def _check_held(self, hold: Hold) -> None:
        if self._ledger.holds.get(hold.owner) is not hold:
            message = f"pod {hold.pod.full_name} was deleted, or bound by another, during its bind"
            raise BindError(message, "AlreadyBound" if hold.owner in self._ledger.pods else "NotFound")

    async def _abandon(self, hold: Hold, unlock: bool) -> None:
        if hold.pod.shape.devices_chosen and self._ledger.holds.get(hold.owner) is hold:
            await self._allocator.try_take_back(hold.pod)
        if self._ledger.holds.get(hold.owner) is hold:
            self._ledger.holds.release(hold.owner)
        if unlock:
            await self._locks.release(hold.pod)

    async def _label(self, pod: PodRecord) -> Metadata:
        """Write the label, which a Binding cannot carry. The Binding must name the version returned."""
        label: dict[str, str] = {}
        for source, _, _ in self._for_plugins(pod):
            label |= source.pod_labels(pod.node)
        if label.items() - pod.labels.items():
            patch = {"metadata": {"uid": pod.uid, "labels": label}}
            raw = await self._cluster.patch(POD, pod.namespace, pod.name, patch)
        elif pod.version and not pod.cards:
            return Metadata(resource_version=pod.version)
        else:
            raw = await self._cluster.get(POD, pod.namespace, pod.name)
        return decode(raw, Named, f"pod {pod.full_name}").metadata

    def _body(self, pod: PodRecord, version: str) -> dict[str, object]:
        metadata: dict[str, object] = {"name": pod.name, "uid": pod.uid, "resourceVersion": version}
        annotations = self._ledger.allocation(pod)
        if annotations:
            metadata["annotations"] = annotations
        target = {"apiVersion": "v1", "kind": "Node", "name": pod.node}
        return {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}

    def _has_by_claim(self, pod: PodRecord) -> bool:
        node = self._ledger.nodes.get(pod.node)
        return node is not None and node.has_by_claim(pod)

    def _for_plugins(self, pod: PodRecord) -> list[tuple[SharingSource, list[Ask], Assignment]]:
        """No device plugin is told of the cards that come through a claim."""
        return [] if self._has_by_claim(pod) else self._sources.assigned(pod.shape.asks, pod.cards)

    def _needs_lock(self, pod: PodRecord) -> bool:
        """Only the plugin unlocks, and the kubelet calls it only for a container that counts cards."""
        return self._cluster.live and any(
            source.locks and any(ask.counted for ask in asks) for source, asks, _ in self._for_plugins(pod)
        )

    @asynccontextmanager
    async def _patience(self, hold: Hold, caller: Caller) -> AsyncIterator[None]:
        async def notice(hang_up: HangUp) -> None:
            await hang_up()
            self.stop_waiting(hold.owner)

        self._check_held(hold)
        node = hold.pod.node
        first_owner = self._locks.last_owner(node)
        listener = None if caller.hang_up is None else asyncio.create_task(notice(caller.hang_up))
        try:
            async with asyncio.timeout(caller.deadline - time.monotonic()) as self._waits[hold.owner]:
                yield
        except TimeoutError:
            self._check_held(hold)
            if self._locks.last_owner(node) is not first_owner and node not in self._ledger.stuck:
                message = (
                    f"node {node} starts GPU pods one at a time, and others are ahead; this one will retry"
                )
                raise BindError(message, "NodeBusy") from None
            message = f"node {node} stayed locked ({LOCK}); is its device plugin running?"
            raise BindError(message, "NodeLocked") from None
        finally:
            del self._waits[hold.owner]
            if listener is not None:
                listener.cancel()


def _fenced(seen: Pod, pod: PodRecord, known: Metadata) -> bool:
    """Whoever shut our Binding out counts on its never landing, and may have taken the lock and the cards."""
    return bool(pod.cards) and is_fenced_since(known, seen)


def _merely_newer(seen: Pod, pod: PodRecord, version: str) -> bool:
    meta = seen.metadata
    unbound = seen.uid == pod.uid and not seen.spec.node_name and meta.deletion_timestamp is None
    return unbound and meta.resource_version != version
