"""A plain copy of one kind's objects, for kinds that are few and not the ledger's."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from extender.model.decoding import Json, decode
from extender.model.objects import Metadata, Named

Key = tuple[str, str]


class HasMetadata(Protocol):
    @property
    def metadata(self) -> Metadata: ...


T = TypeVar("T", bound=HasMetadata)


class Cache(Generic[T]):
    """A handler. `objects` is keyed by namespace and name; the namespace is "" for a cluster-wide kind."""

    def __init__(self, into: type[T]) -> None:
        self.objects: dict[Key, T] = {}
        # Called with the old and the new object; one is None when it came or went.
        self.on_change: list[Callable[[T | None, T | None], None]] = []
        self._into = into
        self._unseen: set[Key] = set()

    def get(self, namespace: str, name: str) -> T | None:
        return self.objects.get((namespace, name))

    def begin_list(self) -> None:
        self._unseen = set(self.objects)

    def apply(self, raw: Json) -> None:
        new = decode(raw, self._into, self._into.__name__)
        key = new.metadata.namespace, new.metadata.name
        self._unseen.discard(key)
        old, self.objects[key] = self.objects.get(key), new
        if old != new:
            self._announce(old, new)

    def remove(self, raw: Json) -> None:
        meta = decode(raw, Named, "deleted object").metadata
        self._drop((meta.namespace, meta.name))

    def end_list(self) -> None:
        while self._unseen:
            self._drop(self._unseen.pop())

    def _drop(self, key: Key) -> None:
        if (old := self.objects.pop(key, None)) is not None:
            self._announce(old, None)

    def _announce(self, old: T | None, new: T | None) -> None:
        for listener in self.on_change:
            listener(old, new)
