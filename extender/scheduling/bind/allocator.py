"""Writes the devices that fastfit chose into a pod's claims, and takes them back if the pod is not bound.

Each write names the claim's version. So one whose reply was lost is shut out by any later write, and until
then the ledger counts it as having landed.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from extender.cluster.interface import ApiError, Cluster, ignore_not_found
from extender.cluster.kinds import POD, RESOURCE_CLAIM
from extender.cluster.pacing import until
from extender.devices.cards import Share
from extender.devices.dra.allocation import FINALIZER, write_allocation
from extender.devices.dra.claims import ALLOCATED_FOR, Key, plain_claim_of, read_claim
from extender.devices.dra.devices import CORES, Device
from extender.devices.dra.plain import PlainClaim, plain_claim
from extender.devices.dra.wants import Filter, Want, read_wants, unread_part
from extender.ledger.holds import Hold
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model.decoding import convert, decode
from extender.model.dra import ClaimStatus, Consumer, ResourceClaim
from extender.model.errors import InvalidInputError, UnavailableError
from extender.model.objects import Metadata, Pod
from extender.scheduling.bind.errors import BindError
from extender.scheduling.bind.fence import fence, fetch_pod, is_fenced_since

log = logging.getLogger(__name__)

_CONFLICT_RETRIES = 5
# For Kubernetes to make a claim from its template, or for another pod's bind to allocate a shared one.
_CLAIM_WAIT_SECONDS = 10
# So that many jobs that end at once do not hold up the settling of binds.
_FREED_PER_ROUND = 100

_Held = Sequence[tuple[Want, tuple[Share, ...]]]


class Allocator:
    def __init__(self, cluster: Cluster, ledger: Ledger, check_gate: Callable[[], None]) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._dra = ledger.dra
        self._books = ledger.dra.claim_books
        self._check_gate = check_gate
        self._taking_over = False
        # Pods that share a claim write to it in turn.
        self._turns: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()

    @contextmanager
    def taking_over(self) -> Iterator[None]:
        """A process that is taking over holds the lease, so it may undo before it may grant."""
        self._taking_over = True
        try:
            yield
        finally:
            self._taking_over = False

    def check_undoing(self) -> None:
        if not self._taking_over:
            self._check_gate()

    async def prepare(self, pod: PodRecord) -> PodRecord:
        """Return the pod as its claims stand now. No earlier Binding of it may be in flight."""
        if pod.shape.devices_chosen:
            await self.take_back(pod)
            await until(
                lambda: not self._awaits_claims(pod), _CLAIM_WAIT_SECONDS if self._cluster.live else 0
            )
        return self._dra.current(pod)

    async def allocate(self, hold: Hold) -> None:
        """Allocate the pod's claims to the held cards, and reserve for it those that it shares."""
        pod, user = hold.pod, self._books.users.get(hold.owner)
        assert pod.shape.claims is not None
        if user is None or any(
            (pod.namespace, each.claim) not in self._books.claims for each in user.references
        ):
            raise BindError(f"the claims of pod {pod.full_name} have not been made yet", "ClaimNotFound")
        held = list(zip(pod.shape.claims.wants, pod.cards, strict=True))
        for reference in user.references:
            own = [(want, shares) for want, shares in held if want.claim == reference.name]
            key = pod.namespace, reference.claim
            await self._in_turn(key, self._give, hold, own)

    async def allocate_plain(self, hold: Hold, known: Metadata) -> Pod:
        """Make the claim that the held cards need, if any, and name just that one in the pod. Return the pod.

        The kubelet would refuse a pod that still named the claim of an earlier try.
        """
        pod, made = hold.pod, self._plain_claim(hold.pod)
        if made is not None:
            claim = convert(made.manifest, ResourceClaim, "resource claim")
            key = pod.namespace, claim.metadata.name
            await self._create(key, made.manifest)
            await self._in_turn(
                key, self._give, hold, list(zip(read_wants("", claim.spec), pod.cards, strict=True))
            )
        wanted = made and made.status
        for _ in range(_CONFLICT_RETRIES):
            seen = await fetch_pod(self._cluster, pod.namespace, pod.name)
            if seen is None or seen.uid != pod.uid:
                raise BindError(f"pod {pod.full_name} was deleted during its bind", "NotFound")
            if seen.spec.node_name or (pod.cards and is_fenced_since(known, seen)):
                break
            if plain_claim_of(seen) == (wanted["resourceClaimName"] if wanted else ""):
                return seen
            self._check_gate()
            version = {"resourceVersion": seen.metadata.resource_version}
            patch = {"metadata": version, "status": {"extendedResourceClaimStatus": wanted}}
            try:
                await self._cluster.patch(POD, pod.namespace, pod.name, patch, "status")
            except ApiError as error:
                if error.status != 409:
                    raise
        raise BindError(f"pod {pod.full_name} has changed during its bind", "ClaimChanged")

    async def take_back(self, pod: PodRecord) -> None:
        """For a pod that is surely not bound, and never will be by a Binding that was sent so far."""
        user = self._books.users.get(pod.uid)
        marked = [key for key in (user.keys if user else ()) if key in self._books.unfinished]
        for key in dict.fromkeys((*self._books.reserved_for(pod.uid), *marked)):
            with ignore_not_found():
                await self._in_turn(key, self._take_back, pod.uid)

    async def try_take_back(self, pod: PodRecord) -> None:
        """What this leaves stays charged, and is found by `strays`."""
        try:
            await self.take_back(pod)
        except (ApiError, InvalidInputError, UnavailableError) as error:
            log.warning("the claims of %s are still allocated: %s", pod.full_name, error)

    def strays(self) -> list[PodRecord]:
        """The waiting pods that have claims reserved for them, and no bind that would explain it."""
        ledger = self._ledger
        found = (pod for pod in ledger.pending.values() if self._books.reserved_for(pod.uid))
        return [pod for pod in found if pod.shape.devices_chosen and not self._is_binding(pod.uid)]

    async def settle_stray(self, pod: PodRecord) -> bool:
        """Return whether the pod turned out to be bound. No bind of it may be under way."""
        if self._is_binding(pod.uid) or pod.uid not in self._ledger.pending:
            return False
        self.check_undoing()
        seen = await fence(self._cluster, pod.namespace, pod.name)
        if seen is not None and seen.uid == pod.uid and seen.spec.node_name:
            return True
        await self.take_back(pod)
        return False

    async def shut_out_unfinished(self) -> None:
        """Make sure that no allocation lands for which no bind is waiting any more."""
        for key in [*self._books.unfinished, *self._dra.assumed]:
            if (claim := self._books.claims.get(key)) and not self._is_binding(claim.allocated_for):
                with ignore_not_found():
                    await self._in_turn(key, self._unmark_if_idle)

    async def free_ended(self) -> None:
        """Free the claims that were made for the plain requests of pods that have ended.

        Kubernetes 1.34 looks at such a claim only when it changes, so a finished Job would keep its cards.
        """
        claims, pods = self._books.claims, self._ledger.pods
        ended = [key for key in self._books.plain if claims[key].allocated_for not in pods]
        for key in ended[:_FREED_PER_ROUND]:
            try:
                with ignore_not_found():
                    await self._in_turn(key, self._free_if_ended)
            except (ApiError, InvalidInputError) as error:
                log.warning("claim %s/%s is still allocated: %s", *key, error)

    def _plain_claim(self, pod: PodRecord) -> PlainClaim | None:
        node = self._ledger.nodes.get(pod.node)
        if node is None:
            raise BindError(f"node {pod.node} was deleted during the bind", "NotFound")
        if not node.has_by_claim(pod):
            return None
        wanted = Filter(self._dra.serving_class())
        devices = [self._dra.catalogue.choosable(wanted, pod.node, card) for card in pod.card_ids]
        if not all(devices):
            raise BindError(
                f"no DeviceClass serves the cards of pod {pod.full_name} any more", "ClaimChanged"
            )
        metered = all(each and each.shared and each.size(CORES) for each in devices)
        return plain_claim(pod.name, pod.uid, pod.shape.asks, wanted.device_class, metered)

    async def _create(self, key: Key, manifest: object) -> None:
        """Return once the watch shows it, since only then can its allocation be charged."""
        self._check_gate()
        try:
            await self._cluster.create(RESOURCE_CLAIM, key[0], manifest)
        except ApiError as error:
            if error.status != 409:
                raise
        if not await until(lambda: key in self._books.claims, _CLAIM_WAIT_SECONDS):
            raise BindError(f"claim {key[1]} was created, and has not been seen since", "ClaimNotFound")

    def _is_binding(self, uid: str) -> bool:
        hold = self._ledger.holds.get(uid)
        return hold is not None and hold.kind == "binding"

    def _awaits_claims(self, pod: PodRecord) -> bool:
        if (user := self._books.users.get(pod.uid)) is None:
            return True
        for reference in user.references:
            claim = self._books.claims.get((pod.namespace, reference.claim))
            if claim is None or claim.key in self._dra.assumed:
                return True
            if not claim.allocated and self._dra.leader(claim.key, pod.uid):
                return True
        return False

    async def _in_turn(self, key: Key, step: Callable[..., Any], *arguments: object) -> None:
        """Run the step on the claim as it is stored, and again after a conflict."""
        async with self._turns.setdefault(key, asyncio.Lock()):
            for retries_left in reversed(range(_CONFLICT_RETRIES)):
                try:
                    await step(self._learn(await self._cluster.get(RESOURCE_CLAIM, *key)), *arguments)
                    return
                except ApiError as error:
                    if error.status != 409 or not retries_left:
                        raise

    async def _give(self, claim: ResourceClaim, hold: Hold, own: _Held) -> None:
        pod, meta, users = hold.pod, claim.metadata, claim.status.reserved_for
        consumer = Consumer(resource="pods", name=pod.name, uid=pod.uid)
        if meta.deletion_timestamp is not None:
            raise BindError(f"claim {meta.name} is being deleted", "ClaimNotFound")
        if not own:
            if self._books.node_of(read_claim(claim)) != pod.node:
                raise BindError(f"claim {meta.name} is not allocated on node {pod.node}", "ClaimChanged")
            if consumer not in users:
                await self._patch(claim, {"status": {"reservedFor": [*users, consumer]}}, "status")
            return
        wants = [want for want, _ in own]
        if (
            claim.status.allocation
            or unread_part(claim.spec)
            or read_wants(wants[0].claim, claim.spec) != wants
        ):
            raise BindError(f"claim {meta.name} has changed since its devices were chosen", "ClaimChanged")
        finalizers = list(dict.fromkeys((*meta.finalizers, FINALIZER)))
        claim = await self._patch(claim, {}, finalizers=finalizers, annotations={ALLOCATED_FOR: pod.uid})

        if self._ledger.holds.get(hold.owner) is not hold:
            raise BindError(f"pod {pod.full_name} was deleted during its bind", "NotFound")
        picks = list(self._picks(own, pod.node))
        allocation = write_allocation(claim.spec, picks, self._dra.catalogue.classes, pod.node)
        status = {"allocation": allocation, "reservedFor": [msgspec.to_builtins(consumer)]}
        self._check_gate()
        if not self._dra.assume(
            read_claim(replace(claim, status=convert(status, ClaimStatus, "allocation")))
        ):
            raise ApiError(409, f"claim {meta.name} has changed")
        await self._patch(claim, {"status": status}, "status")

    def _picks(self, own: _Held, node: str) -> Iterator[tuple[Want, Device]]:
        for want, shares in own:
            for share in shares:
                device = self._dra.catalogue.choosable(want.filter, node, share.card)
                needed = device and device.share(device.consumption(dict(want.filter.capacity)))
                if not (device and needed) or needed.memory > share.memory or needed.cores > share.cores:
                    raise BindError(f"device {share.card} can no longer serve the claim", "ClaimChanged")
                yield want, device

    async def _take_back(self, claim: ResourceClaim, uid: str) -> None:
        users, marked = claim.status.reserved_for, claim.metadata.annotations.get(ALLOCATED_FOR)
        others = [each for each in users if each.uid != uid]
        if len(others) < len(users):
            status: dict[str, object] = {"reservedFor": others or None}
            # An allocation that someone else made ahead of any pod is theirs.
            if marked and not others:
                status |= {"allocation": None, "devices": None}
            claim = await self._patch(claim, {"status": status}, "status")
        if marked == uid or (marked and not self._is_binding(marked)):
            await self._unmark(claim)

    async def _free_if_ended(self, claim: ResourceClaim) -> None:
        """The watch on pods may be behind the one on claims, so only the API server can say."""
        uid = claim.metadata.annotations.get(ALLOCATED_FOR)
        for user in claim.status.reserved_for:
            if user.uid == uid:
                pod = await fetch_pod(self._cluster, claim.metadata.namespace, user.name)
                if pod is None or pod.uid != uid or pod.finished:
                    await self._take_back(claim, user.uid)

    async def _unmark_if_idle(self, claim: ResourceClaim) -> None:
        if not self._is_binding(claim.metadata.annotations.get(ALLOCATED_FOR, "")):
            await self._unmark(claim)

    async def _unmark(self, claim: ResourceClaim) -> None:
        """This moves the version of a claim that is not allocated, so no allocation in flight can land."""
        if claim.status.allocation is None and ALLOCATED_FOR in claim.metadata.annotations:
            finalizers = [each for each in claim.metadata.finalizers if each != FINALIZER]
            await self._patch(claim, {}, finalizers=finalizers or None, annotations={ALLOCATED_FOR: None})

    async def _patch(
        self, claim: ResourceClaim, body: dict[str, Any], subresource: str = "", **metadata: object
    ) -> ResourceClaim:
        self.check_undoing()
        meta = claim.metadata
        patch = body | {"metadata": {"resourceVersion": meta.resource_version, **metadata}}
        return self._learn(
            await self._cluster.patch(RESOURCE_CLAIM, meta.namespace, meta.name, patch, subresource)
        )

    def _learn(self, raw: bytes) -> ResourceClaim:
        claim = decode(raw, ResourceClaim, "resource claim")
        self._dra.learn(read_claim(claim))
        return claim
