"""A real cluster, and a view of any cluster that cannot change it."""

from __future__ import annotations

import builtins
from pathlib import Path
from typing import Any, NoReturn

from extender.cluster.credentials import Credentials, load_credentials
from extender.cluster.informer import LiveInformer, Tuning
from extender.cluster.interface import ApiError, Cluster, Handler, Informer
from extender.cluster.kinds import LEASE, Kind
from extender.cluster.transport import Transport, collection_path, object_path
from extender.model.decoding import decode

_LIST_RESTARTS = 2


async def connect(
    kubeconfig: Path | None, context: str | None = None, *, tuning: Tuning | None = None
) -> LiveCluster:
    """Load credentials, or raise InvalidInputError. The server is not contacted until a call needs it."""
    return LiveCluster(await load_credentials(kubeconfig, context), tuning or Tuning())


class LiveCluster:
    live = True

    def __init__(self, credentials: Credentials, tuning: Tuning) -> None:
        self._tuning = tuning
        self._transport = Transport(credentials, tuning.call, tuning.first_backoff)
        self._writes = 0

    @property
    def writing(self) -> bool:
        return self._writes > 0

    def follow(self, kind: Kind, handler: Handler, field_selector: str = "") -> Informer:
        return LiveInformer(self._transport, kind, handler, field_selector, self._tuning)

    async def version(self) -> str:
        answer = await self._transport.call("GET", "/version")
        return str(decode(answer, dict[str, object], "the API server's version").get("gitVersion"))

    async def get(self, kind: Kind, namespace: str, name: str) -> bytes:
        return await self._call("GET", kind, object_path(kind, namespace, name))

    async def list(self, kind: Kind, namespace: str = "", label_selector: str = "") -> builtins.list[bytes]:
        path = collection_path(kind, namespace)
        for _ in range(_LIST_RESTARTS):
            try:
                return await self._pages(path, label_selector)
            except ApiError as error:
                if error.status != 410:  # the continue token expired
                    raise
        return await self._pages(path, label_selector)

    async def create(self, kind: Kind, namespace: str, body: object) -> bytes:
        return await self._call("POST", kind, collection_path(kind, namespace), body)

    async def post(self, kind: Kind, namespace: str, name: str, subresource: str, body: object) -> bytes:
        return await self._call("POST", kind, object_path(kind, namespace, name, subresource), body)

    async def replace(
        self, kind: Kind, namespace: str, name: str, body: object, subresource: str = ""
    ) -> bytes:
        return await self._call("PUT", kind, object_path(kind, namespace, name, subresource), body)

    async def patch(
        self, kind: Kind, namespace: str, name: str, body: object, subresource: str = ""
    ) -> bytes:
        try:
            return await self._call("PATCH", kind, object_path(kind, namespace, name, subresource), body)
        except ApiError as error:
            # In a patch the server takes another UID for an attempt to change it.
            if error.status == 422 and "metadata.uid" in error.fields:
                raise ApiError(409, f"{name} has been replaced by another object of that name") from None
            raise

    async def delete(self, kind: Kind, namespace: str, name: str, uid: str = "") -> None:
        # Left to its default, deleting a Job would leave its pods running.
        options: dict[str, object] = {"propagationPolicy": "Background"}
        if uid:
            options["preconditions"] = {"uid": uid}
        await self._call("DELETE", kind, object_path(kind, namespace, name), options)

    async def close(self) -> None:
        await self._transport.close()

    async def _call(self, method: str, kind: Kind, path: str, body: object = None) -> bytes:
        writes = 0 if method == "GET" else 1
        self._writes += writes
        try:
            # A lease that waited behind a burst of binds would be lost.
            return await self._transport.call(method, path, body=body, urgent=kind == LEASE)
        except ApiError as error:
            if error.status == 403 and " cannot " in str(error) and "in API group" in str(error):
                raise ApiError(403, f"{error}; add that verb and resource to this account's role") from None
            raise
        finally:
            self._writes -= writes

    async def _pages(self, path: str, label_selector: str) -> builtins.list[bytes]:
        query = {"limit": str(self._tuning.page_size), "labelSelector": label_selector}
        items: builtins.list[bytes] = []
        while True:
            page = await self._transport.page(path, query)
            items += map(bytes, page.items or ())
            if not page.metadata.next_page:
                return items
            query["continue"] = page.metadata.next_page


class ReadOnlyCluster:
    """Every write raises ApiError with status 403 and reaches nothing."""

    writing = False

    def __init__(self, inner: Cluster) -> None:
        self.live, self.follow, self.close = inner.live, inner.follow, inner.close
        self.get, self.list = inner.get, inner.list

    async def _refuse(self, kind: Kind, *args: Any, **kwargs: Any) -> NoReturn:
        raise ApiError(403, f"cannot change {kind.plural}: fastfit is read-only here")

    create = post = replace = patch = delete = _refuse
