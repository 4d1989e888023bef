"""The App objects: as the watch shows them, and as this replica has just written them."""

from collections.abc import Callable

import msgspec

from extender.apps.reservations import Reservations
from extender.apps.resource import App, AppSpec, Key
from extender.apps.workloads import Object
from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import APP
from extender.model.decoding import decode

_ATTEMPTS = 4


class AppStore:
    """`check` raises unless this replica may write."""

    def __init__(self, cluster: Cluster, reservations: Reservations, check: Callable[[], None]) -> None:
        self.apps: dict[Key, App] = {}
        self._cluster = cluster
        self._reservations = reservations
        self._check = check

    def observe(self, old: App | None, new: App | None) -> None:
        """The watch lags behind this replica's own writes, so an older state is ignored."""
        subject = new or old
        assert subject is not None
        known = self.apps.get(subject.key)
        same = known is not None and known.metadata.uid == subject.metadata.uid
        if new is None:
            if same:
                del self.apps[subject.key]
                self._reservations.sync(subject.key, None)
        elif known is None or not same or new.metadata.generation >= known.metadata.generation:
            self.apps[new.key] = new
            self._reservations.sync(new.key, new.spec.reservation)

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
        try:
            await self._cluster.delete(APP, *app.key, app.metadata.uid)
        except ApiError as error:
            if error.status != 404:
                raise
        self.observe(app, None)

    async def _write(self, key: Key, change: Callable[[AppSpec], AppSpec], create: bool) -> None:
        namespace, name = key
        try:
            raw = await self._cluster.get(APP, namespace, name)
        except ApiError as error:
            if error.status != 404:
                raise
            if not create:
                return
            metadata = {"name": name, "namespace": namespace}
            body = {"apiVersion": APP.api_version, "kind": APP.name, "metadata": metadata}
            self._check()
            raw = await self._cluster.create(APP, namespace, body | {"spec": _plain(change(AppSpec()))})
        else:
            before = decode(raw, App, "App").spec
            if (after := change(before)) != before:
                self._check()
                whole = decode(raw, Object, "App") | {"spec": _plain(after)}
                raw = await self._cluster.replace(APP, namespace, name, whole)
        self.observe(None, decode(raw, App, "App"))


def _plain(spec: AppSpec) -> object:
    return msgspec.json.decode(msgspec.json.encode(spec))
