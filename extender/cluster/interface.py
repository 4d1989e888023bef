"""One list, watch, get and write interface, for a live cluster and for one in memory.

Objects cross it as JSON bytes, so each caller decodes only the fields that it needs.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from extender.cluster.kinds import Kind
from extender.model.decoding import Json


class ApiError(Exception):
    """A call failed. `status` is the HTTP status, or 0 when no reply came."""

    def __init__(
        self, status: int, message: str, retry_after: float = 0.0, fields: Sequence[str] = ()
    ) -> None:
        super().__init__(message)
        self.status = status
        # Seconds for which the server asked to be left alone.
        self.retry_after = retry_after
        # Those that it found invalid, such as metadata.uid.
        self.fields = fields

    @property
    def outcome_unknown(self) -> bool:
        """Whether a write may have happened, or may yet."""
        return self.status in (0, 408) or self.status >= 500


@contextmanager
def ignore_not_found() -> Iterator[None]:
    """A 404 ends the block quietly."""
    try:
        yield
    except ApiError as error:
        if error.status != 404:
            raise


def is_at_least(version: str, other: str) -> bool:
    """For two resourceVersions of one kind. False if either is not a number."""
    return version.isdecimal() and other.isdecimal() and int(version) >= int(other)


class Handler(Protocol):
    """Receives one kind's objects. No method may wait, and none sees a half-read object."""

    def begin_list(self) -> None:
        """A full list starts, perhaps over again. It shows every write made before this call."""

    def apply(self, raw: Json) -> None:
        """An object was listed, added or changed. May raise InvalidInputError."""

    def remove(self, raw: Json) -> None:
        """An object was deleted, or left the field selector."""

    def end_list(self) -> None:
        """The list is complete: whatever was not applied since `begin_list` is gone."""


class Informer(Protocol):
    """The state of one list-and-watch."""

    # The API server does not serve this kind. The informer then counts as synced and empty.
    absent: bool
    # This account may not list or watch this kind.
    forbidden: bool
    # What is wrong right now, in words and with the fix; empty when nothing is.
    problem: str
    # Objects that later lists showed to differ from the handler, if the handler counts them.
    drift: int

    @property
    def version(self) -> str:
        """The resourceVersion up to which all has been delivered, or empty."""

    @property
    def synced(self) -> bool:
        """A full list has been delivered, and the informer has not been out of touch for long since."""

    @property
    def lag(self) -> float:
        """Seconds since the informer was last known to be current."""

    async def run(self) -> None:
        """Deliver until cancelled, retrying whatever fails."""

    async def relist(self) -> None:
        """Return once a list that began after this call has been delivered. Needs `run` running."""

    async def catch_up(self) -> None:
        """Return once every write made before this call has been delivered, by a list or otherwise."""


class Cluster(Protocol):
    """Every call raises ApiError on failure. `namespace` is empty for cluster-wide kinds."""

    # False in memory, where no call ever suspends and no kubelet or device plugin acts.
    live: bool

    @property
    def writing(self) -> bool:
        """Some write has been sent and not answered."""

    def follow(self, kind: Kind, handler: Handler, field_selector: str = "") -> Informer:
        """In memory the list is delivered at once, and each later write before that write returns."""

    async def get(self, kind: Kind, namespace: str, name: str) -> bytes: ...

    async def list(self, kind: Kind, namespace: str = "", label_selector: str = "") -> list[bytes]:
        """An empty namespace lists all of them."""

    async def create(self, kind: Kind, namespace: str, body: object) -> bytes: ...

    async def post(self, kind: Kind, namespace: str, name: str, subresource: str, body: object) -> bytes:
        """Create a subresource, such as a pod's `binding` or `eviction`."""

    async def replace(
        self, kind: Kind, namespace: str, name: str, body: object, subresource: str = ""
    ) -> bytes: ...

    async def patch(
        self, kind: Kind, namespace: str, name: str, body: object, subresource: str = ""
    ) -> bytes:
        """A JSON merge patch. `metadata.resourceVersion` and `metadata.uid` in it are preconditions."""

    async def delete(self, kind: Kind, namespace: str, name: str, uid: str = "") -> None: ...

    async def close(self) -> None: ...
