"""The App objects: as the watch shows them, and as this replica has just written them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import msgspec

from extender.apps.reservations import AppReservations
from extender.apps.resource import App, AppSpec, Key
from extender.cluster.interface import ApiError, Cluster, ignore_not_found
from extender.cluster.kinds import APP
from extender.cluster.pacing import aside
from extender.model.decoding import decode
from extender.model.errors import TooLargeError, UnavailableError
from extender.model.quantity import MIB

_ATTEMPTS = 4
# etcd takes 1.5 MiB unless it is told otherwise, and an App's metadata and status need some of that.
_SURELY_STORED_BYTES = 1500 << 10
# No API server takes a larger body.
_NEVER_STORED_BYTES = 3 * MIB


class AppStore:
    """`check` raises unless this replica may write. `apps` are those that exist already."""

    def __init__(
        self, cluster: Cluster, reservations: AppReservations, check: Callable[[], None], apps: Iterable[App]
    ) -> None:
        self.apps: dict[Key, App] = {app.key: app for app in apps}
        self._cluster = cluster
        self._reservations = reservations
        self._check = check
        # The UIDs of Apps that are known to be deleted, until the watch says so too.
        self._gone: set[str] = set()
        for app in self.apps.values():
            reservations.sync(app.key, app.spec.reservation)

    def observe(self, old: App | None, new: App | None) -> None:
        """The watch lags behind this replica's own writes, so an older state is ignored."""
        subject = new or old
        assert subject is not None
        if old is not None and (new is None or new.metadata.uid != old.metadata.uid):
            self._gone.discard(old.metadata.uid)
        if subject.metadata.uid in self._gone:
            return
        known = self.apps.get(subject.key)
        same = known is not None and known.metadata.uid == subject.metadata.uid
        if new is None:
            if same:
                del self.apps[subject.key]
                self._reservations.sync(subject.key, None)
        elif known is None or not same or new.metadata.generation >= known.metadata.generation:
            self.apps[new.key] = new
            self._reservations.sync(new.key, new.spec.reservation, self._granting())

    async def update(self, key: Key, change: Callable[[AppSpec], AppSpec], create: bool = True) -> None:
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                return await self._write(key, change, create)
            except ApiError as error:
                if error.status != 409 or attempt == _ATTEMPTS:
                    raise
        return None

    async def delete(self, app: App) -> None:
        self._check()
        with ignore_not_found():
            await self._cluster.delete(APP, *app.key, app.metadata.uid)
        self._bury(app)

    def _bury(self, app: App) -> None:
        """The API server no longer has it, whatever the watch has yet to say."""
        if (known := self.apps.get(app.key)) and known.metadata.uid == app.metadata.uid:
            self.observe(app, None)
            self._gone.add(app.metadata.uid)

    def _granting(self) -> bool:
        try:
            self._check()
        except UnavailableError:
            return False
        return True

    async def _write(self, key: Key, change: Callable[[AppSpec], AppSpec], create: bool) -> None:
        (namespace, name), known = key, self.apps.get(key)
        try:
            raw = await self._cluster.get(APP, namespace, name)
        except ApiError as error:
            if error.status != 404:
                raise
            if known is not None:
                self._bury(known)
            if not create:
                return
            metadata = {"name": name, "namespace": namespace}
            body = {"apiVersion": APP.api_version, "kind": APP.name, "metadata": metadata}
            spec = _encoded(change(AppSpec()))
            self._check()
            with _naming_size(spec):
                raw = await self._cluster.create(APP, namespace, body | {"spec": spec})
        else:
            before = (await _decoded(raw)).spec
            if (after := change(before)) != before:
                spec = _encoded(after)
                whole = decode(raw, dict[str, msgspec.Raw], "App") | {"spec": spec}
                self._check()
                with _naming_size(spec):
                    raw = await self._cluster.replace(APP, namespace, name, whole)
        self.observe(None, decode(raw, App, "App"))


async def _decoded(raw: bytes) -> App:
    return await aside(raw, lambda: decode(raw, App, "App"))


def _encoded(spec: AppSpec) -> msgspec.Raw:
    encoded = msgspec.Raw(msgspec.json.encode(spec))
    if len(encoded) > _NEVER_STORED_BYTES:
        raise _too_large(encoded)
    return encoded


@contextmanager
def _naming_size(spec: msgspec.Raw) -> Iterator[None]:
    """The API server passes etcd's refusal on as a 500 with no reason, so the size has to tell."""
    try:
        yield
    except ApiError as error:
        if error.status == 413 or (error.status == 500 and len(spec) > _SURELY_STORED_BYTES):
            raise _too_large(spec) from None
        raise


def _too_large(spec: msgspec.Raw) -> TooLargeError:
    return TooLargeError(
        f"the app's record takes {len(spec) / MIB:.1f} MiB, which is more than the cluster stores in one "
        "object (usually 1.5 MiB); split it into apps of fewer workloads"
    )
