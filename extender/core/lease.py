"""One Lease, and this replica's claim on it. Expiry is timed locally, so clocks need not agree."""

import asyncio
import math
import secrets
import socket
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import LEASE, Kind

URL = "fastfit.dev/url"
PODS_VERSION = "fastfit.dev/pods-version"
# A holder stops this far into the lease. Others wait for all of it, counted from a later moment.
_SAFE_SHARE = 2 / 3
# A holder has this much of a lease to put a deleted one back, which spares a failover.
_GRACE_SHARE = 1 / 4
# The marker is of another kind, so that it outlasts `kubectl delete leases --all`.
_MARKER = Kind("v1", "ConfigMap", "configmaps")
_MARKER_TEXT = "fastfit has run here. If its Lease is missing, a replica may still be granting."


class Lease:
    def __init__(
        self,
        cluster: Cluster,
        namespace: str,
        name: str,
        seconds: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.holder = ""
        self.holder_url = ""
        # Nobody else has held it since this replica last wrote it.
        self.ours = False
        # Counts the times that it became ours.
        self.tenure = 0
        # What the last holder left, if it gave the lease up with no bind unsettled.
        self.handed_version = ""
        self._cluster = cluster
        self._place = namespace, name
        self._seconds = seconds
        self._clock = clock
        # A step that overlapped a release would take the lease straight back.
        self._turn = asyncio.Lock()
        self._seen: dict[str, Any] = {}
        self._marked = self._missing = False
        # When another's claim runs out.
        self._free_at = -math.inf
        # No other replica starts to grant before this.
        self._safe_until = -math.inf
        # The holder of a deleted Lease has stopped by then, even if it has not noticed.
        self._clear_at = -math.inf

    @property
    def safe(self) -> bool:
        """No other replica can have started to grant."""
        return self.ours and self._clock() < self._safe_until

    async def step(self, url: str) -> None:
        """Look, and then renew or take it if that is allowed. Raises ApiError."""
        async with self._turn:
            await self._step(url)

    async def release(self, pods_version: str) -> None:
        """The caller has stopped granting. Raises ApiError."""
        async with self._turn:
            unbroken, self.ours, self._safe_until = self.ours, False, -math.inf
            while True:
                await self._look()
                # The next holder would start at once, so a wait that is not over cannot be handed on.
                if self.holder != self.identity or self._clock() < self._clear_at:
                    return
                spec = self._seen.get("spec", {}) | {"holderIdentity": ""}
                if await self._write(spec, {PODS_VERSION: pods_version if unbroken else ""}):
                    return

    async def _step(self, url: str) -> None:
        await self._look()
        if not self._marked:
            await self._mark()
        if not self._may_write():
            return
        spec = dict(self._seen.get("spec", {}))
        handed = "" if self.holder else _annotations(self._seen).get(PODS_VERSION, "")
        if self.holder != self.identity:
            spec |= {"acquireTime": _stamp(), "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec |= {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self._seconds,
            "renewTime": _stamp(),
        }
        sent = self._clock()
        if await self._write(spec, {URL: url}) and sent >= self._clear_at:
            if not self.ours:
                self.handed_version, self.tenure = handed, self.tenure + 1
            self.ours, self._safe_until = True, sent + self._seconds * _SAFE_SHARE

    def _may_write(self) -> bool:
        if self._clock() >= self._free_at or self.holder == self.identity:
            return True
        if self._missing:
            return self._clock() < self._safe_until
        # Only a release leaves this key. Whoever else empties the Lease has not stopped its holder.
        return not self.holder and PODS_VERSION in _annotations(self._seen)

    async def _mark(self) -> None:
        """Tells a first install from a deleted Lease. Nobody writes the Lease before the marker exists."""
        namespace, name = self._place
        marker = {"metadata": {"name": f"{name}-marker"}, "data": {"purpose": _MARKER_TEXT}}
        sent = self._clock()
        try:
            await self._cluster.create(_MARKER, namespace, marker)
            if self._missing:
                self._safe_until = sent + self._seconds * _SAFE_SHARE
        except ApiError as error:
            if error.status != 409:
                raise
        self._marked = True

    async def _look(self) -> None:
        try:
            self._note(await self._cluster.get(LEASE, *self._place))
        except ApiError as error:
            if error.status != 404:
                raise
            if not self._missing:
                self._free_at = self._clock() + self._seconds * _GRACE_SHARE
            self._seen, self.holder, self.ours, self._missing = {}, "", False, True

    def _note(self, raw: bytes) -> None:
        lease = msgspec.json.decode(raw)
        spec = lease.setdefault("spec", {})
        if spec != self._seen.get("spec"):
            self._free_at = self._clock() + (spec.get("leaseDurationSeconds") or self._seconds)
        self._seen, self.holder = lease, spec.get("holderIdentity") or ""
        self.holder_url = _annotations(lease).get(URL, "") if self.holder else ""
        self.ours &= self.holder == self.identity
        # This replica made it anew, and cannot rule out that another held the one before.
        if self._missing and self.holder == self.identity and self._clock() >= self._safe_until:
            self._clear_at = self._clock() + self._seconds
        self._missing = False

    async def _write(self, spec: dict[str, Any], annotations: dict[str, str]) -> bool:
        namespace, name = self._place
        kept = {key: text for key, text in _annotations(self._seen).items() if key not in (URL, PODS_VERSION)}
        metadata = self._seen.get("metadata", {"name": name}) | {"annotations": kept | annotations}
        body = {"apiVersion": LEASE.api_version, "kind": LEASE.name, "metadata": metadata, "spec": spec}
        try:
            if self._seen:
                self._note(await self._cluster.replace(LEASE, namespace, name, body))
            else:
                self._note(await self._cluster.create(LEASE, namespace, body))
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True


def _annotations(lease: dict[str, Any]) -> dict[str, str]:
    return lease.get("metadata", {}).get("annotations") or {}


def _stamp() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
