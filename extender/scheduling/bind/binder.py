"""Bind, the authority: find the pod, check the node again, charge it, and only then write."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import msgspec

from extender.cluster.events import Events, Subject
from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import NODE, POD
from extender.cluster.memory import MemoryCluster
from extender.cluster.pacing import Pacer
from extender.devices.lock import Lock
from extender.ledger.holds import Hold
from extender.ledger.ledger import Ledger
from extender.ledger.question import Question, make_offer
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.model.errors import InvalidInputError, UnavailableError
from extender.model.objects import Pod
from extender.scheduling.bind.allocator import Allocator
from extender.scheduling.bind.assumed import Assumed
from extender.scheduling.bind.binding import BindError, BindingWriter, Caller, HangUp
from extender.scheduling.bind.fence import fence, fetch_pod
from extender.scheduling.bind.handover import Handover
from extender.scheduling.bind.node_locks import NodeLocks
from extender.scheduling.bind.pauses import PAUSE_SECONDS, Pauses
from extender.scheduling.bind.recent import RecentPods
from extender.scheduling.scheduler import Scheduler
from extender.settings.scheduling import SchedulingSettings

log = logging.getLogger(__name__)

_SETTLE_EVERY_SECONDS = 1
# A wait for the node lock ends this far into kube-scheduler's timeout, so that it hears why.
_SHARE_OF_TIMEOUT = 0.95
_FAILURES = ((ApiError, "ApiError"), (InvalidInputError, "InvalidRequest"), (UnavailableError, "Unavailable"))


class Binder:
    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        scheduler: Scheduler,
        events: Events,
        settings: SchedulingSettings,
        check_gate: Callable[[], None],
    ) -> None:
        self.recent = RecentPods(keep_objects=not cluster.live)
        # Called as each bind ends, with "Bound" or the reason of its BindError.
        self.on_outcome: list[Callable[[str], None]] = []
        # Each may make a bind wait once its room is held, or raise BindError, before anything is written.
        self.permits: list[Callable[[PodRecord], Awaitable[None]]] = []
        self._cluster = cluster
        self._ledger = ledger
        self._scheduler = scheduler
        self._events = events
        self._check_gate = check_gate
        self._wait_seconds = settings.bind_timeout_seconds * _SHARE_OF_TIMEOUT
        self._pauses = Pauses(ledger)
        self._handover = Handover(cluster, ledger, self._pauses, check_gate)
        self._locks = NodeLocks(cluster, ledger, self._handover, settings.node_lock_seconds, check_gate)
        self._assumed = Assumed(ledger)
        self._allocator = Allocator(cluster, ledger, check_gate)
        self._writer = BindingWriter(cluster, ledger, self._locks, self._allocator)
        # By namespace and name; each is set when that pod's bind ends.
        self._under_way: dict[tuple[str, str], asyncio.Event] = {}
        self._known_stuck: dict[str, Lock | None] = {}
        ledger.on_pod.append(self._pod_changed)
        self._pauses.on_pause.append(self._warn_of_pause)
        if cluster.live:
            self._handover.follow()

    async def bind(
        self, namespace: str, name: str, uid: str, node: str, hang_up: HangUp | None = None
    ) -> None:
        """Return only if the pod is bound to that node, else raise BindError. Asking again is safe."""
        caller = Caller(time.monotonic() + self._wait_seconds, hang_up)
        async with self._alone(namespace, name):
            try:
                await self._bind(namespace, name, uid, node, caller)
            except BindError as error:
                self._announce(error.reason)
                raise
            except (ApiError, InvalidInputError, UnavailableError) as error:
                reason = next(word for kind, word in _FAILURES if isinstance(error, kind))
                self._announce(reason)
                raise BindError(str(error), reason) from error
            self._announce("Bound")

    async def drain(self) -> None:
        """Return when no bind is under way."""
        while self._under_way:
            await next(iter(self._under_way.values())).wait()

    async def fence_lock_owners(self) -> bool:
        """Shut out the Bindings that an earlier process may have left in flight.

        Return whether one had landed that the ledger does not show yet.
        """
        behind = False
        for lock in [seen.lock for seen in self._ledger.locks.values()]:
            if lock is None or self._locks.void(lock) or not (lock.namespace and lock.name):
                continue
            known = self._ledger.pods_in(lock.namespace).get(lock.name)
            if known is None or not known.node:
                owner = await fence(self._cluster, lock.namespace, lock.name)
                behind |= owner is not None and bool(owner.spec.node_name) and not owner.finished
        return behind

    async def settle_earlier_allocations(self) -> bool:
        """Undo the allocations that an earlier process left without a Binding, and shut out those in flight.

        Return whether a Binding had landed that the ledger does not show yet.
        """
        with self._allocator.taking_over():
            return await self._settle_allocations()

    async def free_ended_claims(self) -> None:
        self._check_gate()
        await self._allocator.free_ended()

    async def settle_forever(self) -> None:
        """Keep trying to learn the outcome of binds that ended without one, and clear the locks they left."""
        while True:
            await asyncio.sleep(_SETTLE_EVERY_SECONDS)
            for hold in self._ledger.holds:
                if not _unsettled(hold) or (hold.pod.namespace, hold.pod.name) in self._under_way:
                    continue
                async with self._alone(hold.pod.namespace, hold.pod.name):
                    try:
                        await self._settle(hold.owner)
                    except UnavailableError:
                        break
                    except (ApiError, InvalidInputError) as error:
                        log.warning("the bind of %s is still unsettled: %s", hold.pod.full_name, error)
            if self._ledger.dra.profile:
                try:
                    await self.free_ended_claims()
                    await self._settle_allocations()
                except UnavailableError:
                    pass
                except (ApiError, InvalidInputError) as error:
                    log.warning("an allocation is still unsettled: %s", error)
            if self._cluster.live:
                self._pauses.end_due()
                await self._handover.review()
                await self._locks.sweep(self._under_way)
                await self._leave_stuck_nodes()

    async def _settle_allocations(self) -> bool:
        self._allocator.check_undoing()
        await self._allocator.shut_out_unfinished()
        behind = False
        for pod in self._allocator.strays():
            if (pod.namespace, pod.name) not in self._under_way:
                async with self._alone(pod.namespace, pod.name):
                    behind |= await self._allocator.settle_stray(pod)
        return behind

    async def _leave_stuck_nodes(self) -> None:
        """As a lock becomes stuck, end the waits of the pods that fit elsewhere.

        Only once, since kube-scheduler may know better and send them back.
        """
        ledger, pacer = self._ledger, Pacer()
        stuck = {node: ledger.locks[node].lock for node in ledger.stuck}
        newly = {node for node, lock in stuck.items() if self._known_stuck.get(node) != lock}
        self._known_stuck = stuck
        for hold in ledger.holds if newly else ():
            if hold.pod.node in newly and _unsettled(hold) and hold.slot is None:
                if not ledger.stuck.issuperset(Question(ledger, hold.pod).scan(make_offer(ledger)).passed()):
                    self._writer.stop_waiting(hold.owner)
                await pacer.breathe()

    async def _bind(self, namespace: str, name: str, uid: str, node: str, caller: Caller) -> None:
        self._check_gate()
        pod, unsaved = await self._find(namespace, name, uid)
        await self._settle(pod.uid)
        if bound_to := pod.node or self._bound_to(pod.uid):
            if bound_to != node:
                raise BindError(f"pod {pod.full_name} is already bound to node {bound_to}", "AlreadyBound")
            return
        if pod.shape.claims:
            pod = await self._allocator.prepare(pod)
        hold = self._commit(pod, node)
        if unsaved is not None and isinstance(self._cluster, MemoryCluster):
            self._cluster.put(_manifest(unsaved))
        try:
            await self._permit(hold)
            await self._writer.write(hold, lambda held: self._recheck(pod, held), caller)
        except BaseException:
            self._assumed.forget(pod.uid, node)
            raise
        self._warn(hold.pod)

    async def _find(self, namespace: str, name: str, uid: str) -> tuple[PodRecord, Pod | None]:
        """In memory, a pod that was only filtered also comes back as an object, for its bind to create."""
        known = self._ledger.pods_in(namespace).get(name)
        if known and known.node and uid in ("", known.uid):
            return known, None
        recent, unsaved = self.recent.find(namespace, name, uid)
        # What counts is the pod that will run, and anyone may have filtered another spec under its UID.
        disputed = recent and known and known.uid == recent.uid and known.shape is not recent.shape
        if recent is not None and not disputed:
            if unsaved is not None and known and known.node:
                raise BindError(
                    f"another pod named {known.full_name} is bound to node {known.node}", "AlreadyBound"
                )
            return recent, None if known and known.uid == recent.uid else unsaved
        fetched = await fetch_pod(self._cluster, namespace, name)
        if fetched is None or uid not in ("", fetched.uid):
            which = f" with UID {uid}" if uid else ""
            raise BindError(
                f"pod {namespace}/{name}{which} was not found, in the cluster or among those filtered",
                "NotFound",
            )
        return self._ledger.read(fetched).placed(fetched.spec.node_name, ()), None

    async def _settle(self, uid: str) -> None:
        hold = self._ledger.holds.get(uid)
        if hold is not None and _unsettled(hold):
            self._check_gate()
            await self._writer.settle(hold)

    def _bound_to(self, uid: str) -> str:
        hold, known = self._ledger.holds.get(uid), self._ledger.pods.get(uid)
        return hold.pod.node if hold and hold.confirmed else known.node if known else ""

    def _commit(self, pod: PodRecord, node: str) -> Hold:
        self._check_gate()
        result = self._scheduler.commit(pod, node)
        if isinstance(result, Reason):
            if (own := self._ledger.holds.get(pod.uid)) and own.kind == "provisional":
                self._ledger.holds.release(pod.uid)
            raise BindError(f"pod {pod.full_name} does not fit on node {node}: {result.text}", result.name)
        self._assumed.assume(result.pod)
        return result

    async def _permit(self, hold: Hold) -> None:
        try:
            for permit in self.permits:
                await permit(hold.pod)
        except BaseException:
            if self._ledger.holds.get(hold.owner) is hold:
                self._ledger.holds.release(hold.owner)
            raise

    def _recheck(self, pod: PodRecord, hold: Hold) -> Hold:
        self._check_gate()
        if self._assumed.still_valid(hold.pod):
            return hold
        if not (pod.shape.devices_chosen and self._ledger.dra.claim_books.reserved_for(pod.uid)):
            return self._commit(pod, hold.pod.node)
        # Its devices are written, so no others will do.
        again = Question(self._ledger, pod).assign(hold.pod.node, hold.pod.cards)
        if isinstance(again, Reason) or again.cards != hold.pod.cards:
            raise BindError(f"the devices of pod {pod.full_name} were lost during its bind", "ClaimChanged")
        return hold

    def _announce(self, outcome: str) -> None:
        for listener in self.on_outcome:
            listener(outcome)

    def _warn(self, pod: PodRecord) -> None:
        if not pod.shape.asks:
            return
        subject = Subject(POD, pod.namespace, pod.name, pod.uid)
        for warning in pod.shape.selection.warnings:
            self._events.record(subject, "UnsupportedPolicy", warning, warning=True)
        node, asked = self._ledger.nodes.get(pod.node), {ask.resource for ask in pod.shape.asks}
        if node is not None and any(card.time_sliced and card.resource in asked for card in node.cards):
            message = (
                f"node {pod.node} time-slices its cards, so nothing limits the GPU memory of their users"
            )
            self._events.record(subject, "GPUMemoryNotEnforced", message, warning=True)

    def _warn_of_pause(self, node: str) -> None:
        message = (
            f"the device plugin did not answer, so no card is given out for up to {PAUSE_SECONDS} seconds"
        )
        # Every replica pauses the node, and the leader says so.
        with suppress(UnavailableError):
            self._check_gate()
            # kubectl finds a node's events by its name in the place of a UID.
            self._events.record(Subject(NODE, "", node, node), "DevicePluginDown", message, warning=True)

    @asynccontextmanager
    async def _alone(self, namespace: str, name: str) -> AsyncIterator[None]:
        key = namespace, name
        while earlier := self._under_way.get(key):
            await earlier.wait()
        done = self._under_way[key] = asyncio.Event()
        try:
            yield
        finally:
            del self._under_way[key]
            done.set()

    def _pod_changed(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if (pod := new or old) and (new is None or new.node):
            self.recent.forget(pod)
            self._writer.stop_waiting(pod.uid)


def _unsettled(hold: Hold) -> bool:
    return hold.kind == "binding" and not hold.confirmed


def _manifest(pod: Pod) -> dict[str, object]:
    fields: dict[str, dict[str, object]] = msgspec.json.decode(msgspec.json.encode(pod))
    fields["metadata"]["uid"] = pod.uid
    fields["spec"].pop("nodeName", None)
    return {"apiVersion": POD.api_version, "kind": POD.name, **fields}
