"""Follows slices, classes, templates and claims. A cluster without devices is asked only for its slices."""

import asyncio
from collections.abc import Callable, Iterable

from extender.cluster.interface import Cluster, Informer
from extender.cluster.kinds import CLAIM_TEMPLATE, DEVICE_CLASS, RESOURCE_CLAIM, RESOURCE_SLICE, Kind
from extender.core.handlers import LedgerHandler
from extender.devices.dra.claims import Key, pack_spec, read_claim
from extender.ledger.ledger import Ledger
from extender.model.decoding import Json, decode
from extender.model.dra import DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice
from extender.model.objects import Metadata


class SliceHandler(LedgerHandler[str]):
    def __init__(self, ledger: Ledger, found_devices: Callable[[], None]) -> None:
        super().__init__(ledger)
        self._found_devices = found_devices

    def _keys(self) -> Iterable[str]:
        return self._ledger.dra.catalogue.slices

    def _key(self, meta: Metadata) -> str:
        return meta.name

    def _apply(self, raw: Json) -> tuple[str, bool]:
        read = decode(raw, ResourceSlice, "slice")
        changed = self._ledger.dra.apply_slice(read.metadata.name, read.readable_spec)
        if changed:
            self._found_devices()
        return read.metadata.name, changed

    def _remove(self, key: str) -> bool:
        return self._ledger.dra.apply_slice(key, None)


class ClassHandler(LedgerHandler[str]):
    def _keys(self) -> Iterable[str]:
        return self._ledger.dra.catalogue.classes

    def _key(self, meta: Metadata) -> str:
        return meta.name

    def _apply(self, raw: Json) -> tuple[str, bool]:
        read = decode(raw, DeviceClass, "device class")
        return read.metadata.name, self._ledger.dra.apply_class(read.metadata.name, read)

    def _remove(self, key: str) -> bool:
        return self._ledger.dra.apply_class(key, None)


class TemplateHandler(LedgerHandler[Key]):
    def _keys(self) -> Iterable[Key]:
        return self._ledger.dra.templates

    def _key(self, meta: Metadata) -> Key:
        return meta.namespace, meta.name

    def _apply(self, raw: Json) -> tuple[Key, bool]:
        read = decode(raw, ResourceClaimTemplate, "claim template")
        key = self._key(read.metadata)
        return key, self._ledger.dra.apply_template(key, pack_spec(read.spec.spec))

    def _remove(self, key: Key) -> bool:
        return self._ledger.dra.apply_template(key, None)


class ClaimHandler(LedgerHandler[Key]):
    def end_list(self) -> None:
        super().end_list()
        self._ledger.dra.start_counting()

    def _keys(self) -> Iterable[Key]:
        return self._ledger.dra.claim_books.claims

    def _key(self, meta: Metadata) -> Key:
        return meta.namespace, meta.name

    def _apply(self, raw: Json) -> tuple[Key, bool]:
        claim = read_claim(decode(raw, ResourceClaim, "resource claim"))
        return claim.key, self._ledger.dra.apply_claim(claim.key, claim)

    def _remove(self, key: Key) -> bool:
        return self._ledger.dra.apply_claim(key, None)


class DraInformers:
    """With `allocating`, all four kinds are needed. Otherwise fastfit does without any it cannot read."""

    def __init__(self, cluster: Cluster, ledger: Ledger, allocating: bool) -> None:
        self._allocating = allocating
        self._wanted = asyncio.Event()
        self._was_whole = False
        self.all: dict[Kind, Informer] = {
            DEVICE_CLASS: cluster.follow(DEVICE_CLASS, ClassHandler(ledger)),
            CLAIM_TEMPLATE: cluster.follow(CLAIM_TEMPLATE, TemplateHandler(ledger)),
            RESOURCE_CLAIM: cluster.follow(RESOURCE_CLAIM, ClaimHandler(ledger)),
            RESOURCE_SLICE: cluster.follow(RESOURCE_SLICE, SliceHandler(ledger, self._wanted.set)),
        }
        if allocating:
            self._wanted.set()

    def is_dormant(self, kind: Kind) -> bool:
        return kind in self.all and kind != RESOURCE_SLICE and not self._wanted.is_set()

    async def until_wanted(self, kind: Kind) -> None:
        if self.is_dormant(kind):
            await self._wanted.wait()

    def why_not_listed(self) -> str:
        """Only the first lists are waited for, and not one that fails."""
        if self._was_whole or self._allocating:
            return ""
        for kind, informer in self.all.items():
            if not (self.is_dormant(kind) or informer.synced or informer.problem):
                return f"fastfit is not ready: still listing {kind.plural}"
        self._was_whole = True
        return ""
