"""Decides when this process may grant capacity, and hands that right on when it stops."""

import asyncio
import logging
import time
from contextlib import suppress

from extender.cluster.interface import ApiError
from extender.cluster.pacing import until
from extender.core.core import Core
from extender.core.lease import Lease

log = logging.getLogger(__name__)

_STOPPING = "fastfit is shutting down"
_SETTLING = "fastfit is not ready: settling the binds of an earlier process"
_RIGHTS = "grant this account get, create and update on leases, and create on configmaps, in a Role"
_LOOK_SECONDS = 0.5
_RENEWALS_PER_LEASE = 8
# Together these keep a handover under five seconds.
_DRAIN_SECONDS = 2.0
_QUIET_SECONDS = 0.5
_RELEASE_SECONDS = 2.0


class Leadership:
    def __init__(self, core: Core) -> None:
        settings = core.settings.leadership
        self.lease = (
            Lease(core.cluster, core.settings.server.namespace, settings.lease, settings.lease_seconds)
            if settings.lease and core.cluster.live
            else None
        )
        # Where other replicas reach this one. Set before `run`.
        self.url = ""
        # Where to forward calls; empty while this replica leads, or nobody does.
        self.leader_url = ""
        # New calls are refused, while those under way may still be granted.
        self.draining = False
        self.terms = 0
        self._core = core
        self._caught_up = not core.cluster.live
        self._stopped = False
        self._tenure = 0
        core.gate.granting_when.append(self._why_not)
        core.tasks.append(self._take_over if self.lease is None else self._campaign)

    @property
    def leading(self) -> bool:
        return not self._core.gate.why_not_granting()

    def why_not_serving(self) -> str:
        """A follower serves too, by forwarding. So does a leader's webhook while it catches up."""
        gate = self._core.gate
        if self.draining:
            return _STOPPING
        return gate.why_not_granting() if self.lease is None else gate.why_not_ready()

    async def step_down(self) -> None:
        """Finish the binds in flight, stop granting for good, and give the lease up."""
        core, self.draining = self._core, True
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await core.binder.drain()
        was_leading, self._stopped = self.leading, True
        if self.lease is None:
            return
        # A binding hold ends when the watch shows its pod, so with none left the pods' version covers all.
        settled = was_leading and await until(
            lambda: not core.cluster.writing and all(hold.kind != "binding" for hold in core.ledger.holds),
            _QUIET_SECONDS,
        )
        try:
            async with asyncio.timeout(_RELEASE_SECONDS):
                await self.lease.release(core.pods_version if settled else "")
        except (ApiError, TimeoutError) as error:
            log.warning("could not give up the lease, which will expire: %s", str(error) or "timed out")

    async def _take_over(self) -> None:
        lease = self.lease
        await self._core.catch_up(
            relist=lease is not None, pods_version=lease.handed_version if lease else ""
        )
        for restore in self._core.before_leading:
            await restore()
        self._caught_up = True
        self.terms += 1
        if lease is not None:
            log.info("leading", extra={"identity": lease.identity})

    async def _campaign(self) -> None:
        lease, seconds = self.lease, self._core.settings.leadership.lease_seconds
        assert lease is not None
        term: asyncio.Task[None] | None = None
        complaint, ready_at = "", time.monotonic()
        try:
            # Others would wait for a leader that is still listing.
            await self._core.until_ready()
            while not self._stopped:
                if not self._core.gate.why_not_ready():
                    ready_at = time.monotonic()
                elif time.monotonic() - ready_at > seconds:
                    # Its watches are broken but its writes work. Let a replica that can see take over.
                    with suppress(ApiError):
                        await lease.release("")
                if time.monotonic() - ready_at <= seconds:
                    complaint = await self._step(lease, seconds, complaint)
                self.leader_url = "" if lease.holder_url == self.url else lease.holder_url
                if term is not None and term.done():
                    term.result()
                # One step can both lose the lease and take it again.
                if term is not None and not (lease.ours and lease.tenure == self._tenure):
                    self._end(term)
                    term = None
                if lease.ours and term is None:
                    self._tenure, term = lease.tenure, asyncio.create_task(self._take_over())
                await asyncio.sleep(seconds / _RENEWALS_PER_LEASE if lease.safe else _LOOK_SECONDS)
        finally:
            if term is not None:
                self._end(term)

    async def _step(self, lease: Lease, seconds: int, complaint: str) -> str:
        """Return what went wrong, which is logged only when it is news."""
        try:
            async with asyncio.timeout(seconds / 3):
                await lease.step(self.url)
        except (ApiError, TimeoutError) as error:
            problem = str(error) or "timed out"
            if isinstance(error, ApiError) and error.status == 403:
                problem += f"; {_RIGHTS}"
            if problem != complaint:
                log.warning("cannot keep up with the lease: %s", problem)
            return problem
        return ""

    def _end(self, term: asyncio.Task[None]) -> None:
        term.cancel()
        self._caught_up = False
        # The next leader knows nothing of these. A binding hold stays, since its Binding may yet land.
        for hold in self._core.ledger.holds:
            if hold.kind == "provisional":
                self._core.ledger.holds.release(hold.owner)
        for forget in self._core.after_leading:
            forget()
        log.info("no longer leading")

    def _why_not(self) -> str:
        if self._stopped:
            return _STOPPING
        if self.lease is not None and not self.lease.safe:
            return "this fastfit replica is not the leader, and cannot reach one"
        same_tenure = self.lease is None or self.lease.tenure == self._tenure
        return "" if self._caught_up and same_tenure else _SETTLING
