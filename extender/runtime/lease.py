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
from extender.cluster.kinds import LEASE

URL = "fastfit.dev/url"
PODS_VERSION = "fastfit.dev/pods-version"
# A holder stops this far into the lease. Others wait for all of it, counted from a later moment.
_SAFE_SHARE = 2 / 3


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
        self._free_at = self._safe_until = -math.inf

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
            await self._release(pods_version)

    async def _step(self, url: str) -> None:
        await self._look()
        if self.holder not in ("", self.identity) and self._clock() < self._free_at:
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
        if await self._write(spec, {URL: url}):
            if not self.ours:
                self.handed_version, self.tenure = handed, self.tenure + 1
            self.ours, self._safe_until = True, sent + self._seconds * _SAFE_SHARE

    async def _release(self, pods_version: str) -> None:
        unbroken, self.ours = self.ours, False
        while True:
            await self._look()
            if self.holder != self.identity:
                return
            spec = self._seen.get("spec", {}) | {"holderIdentity": ""}
            if await self._write(spec, {PODS_VERSION: pods_version if unbroken else ""}):
                return

    async def _look(self) -> None:
        try:
            self._note(await self._cluster.get(LEASE, *self._place))
        except ApiError as error:
            if error.status != 404:
                raise
            # A holder that has not noticed the deletion still grants, so its time must run out.
            if self._seen:
                self._seen, self.ours, self._free_at = {}, False, self._clock() + self._seconds

    def _note(self, raw: bytes) -> None:
        lease = msgspec.json.decode(raw)
        spec = lease.setdefault("spec", {})
        if spec != self._seen.get("spec"):
            self._free_at = self._clock() + (spec.get("leaseDurationSeconds") or self._seconds)
        self._seen, self.holder = lease, spec.get("holderIdentity") or ""
        self.holder_url = _annotations(lease).get(URL, "") if self.holder else ""
        self.ours &= self.holder == self.identity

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
