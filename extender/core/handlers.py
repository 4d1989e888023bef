"""Carry listed and watched objects into the ledger. A relist works in place, and frees what vanished."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from extender.ledger.holds import Hold
from extender.ledger.ledger import Ledger
from extender.model.decoding import Json, decode
from extender.model.objects import Metadata, Named, Node, Pod, ResourceQuota

Key = TypeVar("Key", bound=Hashable)

# Rows recomputed with each event. More than one, so that a backlog shrinks.
_ROWS_PER_EVENT = 2


class LedgerHandler(ABC, Generic[Key]):
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # A dict, because a set of 150,000 keys is twice as large.
        self._unseen: dict[Key, None] | None = None
        self._listed_before = False
        # Objects that a later list showed to differ from the ledger.
        self.drift = 0

    def begin_list(self) -> None:
        self._unseen = dict.fromkeys(self._keys())

    def apply(self, raw: Json) -> None:
        key, changed = self._apply(raw)
        if self._unseen is not None:
            self._unseen.pop(key, None)
            if changed and self._listed_before:
                self.drift += 1
        # The first list touches each node many times, so its rows are recomputed once, at the end.
        if self._listed_before:
            self._ledger.settle(_ROWS_PER_EVENT)

    def remove(self, raw: Json) -> None:
        self._remove(self._key(decode(raw, Named, "deleted object").metadata))
        self._ledger.settle(_ROWS_PER_EVENT)

    def end_list(self) -> None:
        for key in self._unseen or ():
            if self._remove(key):
                self.drift += 1
        self._unseen, self._listed_before = None, True

    @abstractmethod
    def _keys(self) -> Iterable[Key]: ...

    @abstractmethod
    def _key(self, meta: Metadata) -> Key: ...

    @abstractmethod
    def _apply(self, raw: Json) -> tuple[Key, bool]: ...

    @abstractmethod
    def _remove(self, key: Key) -> bool: ...


class NodeHandler(LedgerHandler[str]):
    def _keys(self) -> Iterable[str]:
        return self._ledger.nodes

    def _key(self, meta: Metadata) -> str:
        return meta.name

    def _apply(self, raw: Json) -> tuple[str, bool]:
        node = decode(raw, Node, "node")
        return node.metadata.name, self._ledger.apply_node(node)

    def _remove(self, key: str) -> bool:
        return self._ledger.remove_node(key)


class PodHandler(LedgerHandler[str]):
    _landed: Iterable[Hold] = ()

    def begin_list(self) -> None:
        super().begin_list()
        # These pods are bound, so this list shows them, unless they have also gone while nobody watched.
        self._landed = [hold for hold in self._ledger.holds if hold.confirmed]

    def end_list(self) -> None:
        super().end_list()
        for hold in self._landed:
            if self._ledger.holds.get(hold.owner) is hold:
                self._ledger.holds.release(hold.owner)
        self._landed = ()

    def _keys(self) -> Iterable[str]:
        return self._ledger.pods

    def _key(self, meta: Metadata) -> str:
        return meta.uid

    def _apply(self, raw: Json) -> tuple[str, bool]:
        pod = decode(raw, Pod, "pod")
        return pod.uid, self._ledger.apply_pod(pod)

    def _remove(self, key: str) -> bool:
        return self._ledger.remove_pod(key)


class QuotaHandler(LedgerHandler[tuple[str, str]]):
    def _keys(self) -> Iterable[tuple[str, str]]:
        return self._ledger.quotas.keys()

    def _key(self, meta: Metadata) -> tuple[str, str]:
        return meta.namespace, meta.name

    def _apply(self, raw: Json) -> tuple[tuple[str, str], bool]:
        quota = decode(raw, ResourceQuota, "quota")
        return self._key(quota.metadata), self._ledger.apply_quota(quota)

    def _remove(self, key: tuple[str, str]) -> bool:
        return self._ledger.remove_quota(*key)
