"""Carries out the controller's writes, taking namespaces in turn so that none holds up another."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec import Struct

from extender.cluster.events import Events, Subject
from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import POOL, RESOURCE_QUOTA, Kind
from extender.cluster.pacing import Pacer
from extender.model.objects import Metadata
from extender.pools.store import Address

log = logging.getLogger(__name__)

_ECHO_SECONDS = 5.0
_FIRST_RETRY_SECONDS = 0.25
_LAST_RETRY_SECONDS = 30.0
# By then an informer has either shown a write or stopped counting as synced.
_FORGET_SECONDS = 60.0


class Note(NamedTuple):
    reason: str
    message: str
    warning: bool = False


class Write(Struct, frozen=True, gc=False):
    """Conditional on `seen`, the object as it was read, so a stale write fails instead of doing harm."""

    verb: Literal["create", "patch", "status", "delete"]
    kind: Kind
    seen: Metadata
    body: dict[str, object] | None = None
    # Events to record once it has landed.
    notes: tuple[Note, ...] = ()

    @property
    def address(self) -> Address:
        return self.kind, self.seen.namespace, self.seen.name


# By namespace.
Lanes = dict[str, deque[Write]]


class Plan(NamedTuple):
    """The write to the pool is the commit. The lanes follow from it, and start only once it has landed."""

    commit: Write | None
    lanes: Lanes


@dataclass(slots=True)
class _Attempt:
    until: float = math.inf
    failures: int = 0
    error: str = ""
    may_have_landed: bool = True
    # Its owner has been told that the wait is over.
    due: bool = False


class Writer:
    """Work belongs to an owner, which is a pool's name. An owner's newest plan replaces its older ones."""

    def __init__(
        self,
        cluster: Cluster,
        events: Events,
        version_of: Callable[[Address], str],
        may_write: Callable[[], bool],
        look_again: Callable[[str], None],
    ) -> None:
        self._cluster = cluster
        self._events = events
        self._version_of = version_of
        self._may_write = may_write
        self._look_again = look_again
        self._plans: dict[str, Plan] = {}
        self._lanes: dict[str, Lanes] = {}
        self._turns: deque[tuple[str, str]] = deque()
        # Lanes that wait for their turn or have it.
        self._taken: set[tuple[str, str]] = set()
        # Writes that the store does not show: under way, not echoed yet, or failed.
        self._attempts: dict[str, dict[Address, _Attempt]] = {}
        self._work = asyncio.Event()

    def submit(self, owner: str, plan: Plan) -> None:
        if plan.commit is None:
            self._open(owner, plan.lanes)
        else:
            self._plans[owner] = plan
            self._enqueue(owner, "")

    def clear(self) -> None:
        self._plans.clear()
        self._lanes.clear()

    def seen(self, address: Address, owners: set[str]) -> None:
        """The store has a new version of this object."""
        for owner in (*owners, ""):
            self._attempts.get(owner, {}).pop(address, None)

    def committing(self, owner: str) -> bool:
        attempt = self._attempts.get(owner, {}).get((POOL, "", owner))
        return owner in self._plans or (attempt is not None and time.monotonic() < attempt.until)

    def unsettled(self, owner: str) -> set[str]:
        """The namespaces whose quota may differ from what the store shows, now or soon."""
        lanes, attempts = self._lanes.get(owner, {}), self._attempts.get(owner, {})
        return {name for name, lane in lanes.items() if lane and lane[0].kind == RESOURCE_QUOTA} | {
            name
            for (kind, name, _), each in attempts.items()
            if kind == RESOURCE_QUOTA and each.may_have_landed
        }

    def errors(self, owner: str) -> dict[str, str]:
        """By namespace, why its quota could not be written."""
        attempts = self._attempts.get(owner, {}).items()
        return {
            name: each.error for (kind, name, _), each in attempts if kind == RESOURCE_QUOTA and each.error
        }

    def sweep(self) -> None:
        """Have owners look again at writes that are due for another try."""
        now = time.monotonic()
        for owner, attempts in list(self._attempts.items()):
            for address, attempt in list(attempts.items()):
                if attempt.until + _FORGET_SECONDS < now:
                    del attempts[address]
                    self._look_again(owner)
                elif attempt.until <= now and not attempt.due:
                    attempt.due = True
                    self._look_again(owner)
            if not attempts:
                del self._attempts[owner]

    async def run(self) -> None:
        """Run several of these at once."""
        while True:
            await self._work.wait()
            self._work.clear()
            await self.drain()

    async def drain(self) -> None:
        pacer = Pacer()
        while self._turns:
            owner, namespace = turn = self._turns.popleft()
            try:
                await (self._advance(owner, namespace) if namespace else self._commit(owner))
            finally:
                self._taken.discard(turn)
                if self._lanes.get(owner, {}).get(namespace) or (not namespace and owner in self._plans):
                    self._enqueue(owner, namespace)
            await pacer.breathe()

    def _open(self, owner: str, lanes: Lanes) -> None:
        self._lanes[owner] = lanes
        attempts = self._attempts.get(owner, {})
        for address in [key for key, each in attempts.items() if not each.may_have_landed]:
            if all(write.address != address for write in lanes.get(address[1], ())):
                del attempts[address]
                self._look_again(owner)
        for namespace in lanes:
            self._enqueue(owner, namespace)
        if not lanes:
            del self._lanes[owner]

    def _enqueue(self, owner: str, namespace: str) -> None:
        if (owner, namespace) not in self._taken:
            self._taken.add((owner, namespace))
            self._turns.append((owner, namespace))
            self._work.set()

    async def _commit(self, owner: str) -> None:
        plan = self._plans.get(owner)
        try:
            landed = plan and plan.commit and await self._try(owner, plan.commit)
            if plan and landed and self._plans.get(owner) is plan:
                self._open(owner, plan.lanes)
        finally:
            if self._plans.get(owner) is plan:
                self._plans.pop(owner, None)

    async def _advance(self, owner: str, namespace: str) -> None:
        if lane := self._lanes.get(owner, {}).get(namespace):
            await self._try(owner, lane.popleft())

    async def _try(self, owner: str, write: Write) -> bool:
        address, attempts = write.address, self._attempts.setdefault(owner, {})
        attempt = attempts.get(address)
        if attempt is not None and time.monotonic() < attempt.until:
            return False
        if self._version_of(address) != write.seen.resource_version or not self._may_write():
            return False
        attempt = attempts[address] = attempt or _Attempt()
        attempt.until, attempt.may_have_landed, pause = math.inf, True, _ECHO_SECONDS
        try:
            await self._send(write)
        except ApiError as error:
            # A conflict only says that the store is behind, and its next event brings another pass.
            if error.status != 409 and (error.status != 404 or write.verb == "create"):
                pause = min(_FIRST_RETRY_SECONDS * 2 ** min(attempt.failures, 10), _LAST_RETRY_SECONDS)
                if str(error) != attempt.error:
                    log.warning("cannot write %s %s: %s", write.kind.name, "/".join(address[1:]), error)
                attempt.failures += 1
                attempt.error, attempt.may_have_landed = str(error), error.outcome_unknown
                self._look_again(owner)
            return False
        finally:
            attempt.until, attempt.due = time.monotonic() + pause, False
        for note in write.notes:
            self._events.record(Subject(*address, write.seen.uid), *note)
        return True

    async def _send(self, write: Write) -> None:
        kind, namespace, name = write.address
        if write.verb == "delete":
            return await self._cluster.delete(kind, namespace, name, write.seen.uid)
        body = dict(write.body or {})
        given = body.get("metadata")
        metadata = {"name": name, "namespace": namespace, "resourceVersion": write.seen.resource_version}
        metadata = {key: value for key, value in metadata.items() if value}
        body["metadata"] = metadata | (given if isinstance(given, dict) else {})
        if write.verb == "patch":
            await self._cluster.patch(kind, namespace, name, body)
            return None
        body |= {"apiVersion": kind.api_version, "kind": kind.name}
        if write.verb == "create":
            await self._cluster.create(kind, namespace, body)
        else:
            await self._cluster.replace(kind, namespace, name, body, "status")
        return None
