"""A cluster in memory, whose writes come back as versioned events. No coroutine of it suspends."""

from __future__ import annotations

import asyncio
import builtins
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec

from extender.cluster import kinds, semantics
from extender.cluster.interface import ApiError, Handler, Informer
from extender.cluster.kinds import Kind, find_kind, kind_named
from extender.cluster.semantics import Object
from extender.model.decoding import convert, decode
from extender.model.errors import InvalidInputError, quoted
from extender.model.labels import selects
from extender.model.objects import LabelSelector, Named
from extender.model.wording import timestamp


class MemoryCluster:
    """Field selectors are ignored. With no kubelet to wait for, a deleted pod goes at once."""

    live = False
    writing = False

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._version = 0
        self._stored: defaultdict[Kind, dict[tuple[str, str], bytes]] = defaultdict(dict)
        self._handlers: defaultdict[Kind, list[Handler]] = defaultdict(list)

    def put(self, obj: Object) -> None:
        """Create or overwrite an object as given, status included. Unknown kinds are skipped."""
        kind = _kind_of(obj)
        if kind is None:
            return
        new = _identified(kind, obj, "")
        new["metadata"]["uid"] = str(new["metadata"].get("uid") or _path(_key_of(new)))
        self._write(kind, new)

    def drop(self, kind: Kind, namespace: str, name: str) -> bool:
        """Remove an object whatever its finalizers say. Return whether it was there."""
        raw = self._stored[kind].pop(_key(kind, namespace, name), None)
        if raw is None:
            return False
        last = self._versioned(msgspec.json.decode(raw))
        for handler in self._handlers[kind]:
            handler.remove(last)
        return True

    def objects(self, kind: Kind) -> builtins.list[bytes]:
        """In order of first arrival."""
        return list(self._stored[kind].values())

    def follow(self, kind: Kind, handler: Handler, field_selector: str = "") -> Informer:
        """Raises InvalidInputError, naming the object, if the handler refuses one that is stored."""
        self._deliver_list(kind, handler)
        self._handlers[kind].append(handler)
        return _MemoryInformer(lambda: self._deliver_list(kind, handler))

    async def get(self, kind: Kind, namespace: str, name: str) -> bytes:
        return self._raw(kind, namespace, name)

    async def list(self, kind: Kind, namespace: str = "", label_selector: str = "") -> builtins.list[bytes]:
        selector = semantics.parse_selector(label_selector)
        return [
            raw
            for (where, _), raw in sorted(self._stored[kind].items())
            if (not namespace or not kind.namespaced or where == namespace)
            and (not label_selector or selects(selector, decode(raw, Named, kind.name).metadata.labels))
        ]

    async def create(self, kind: Kind, namespace: str, body: object) -> bytes:
        new = _as_object(body)
        metadata = new.get("metadata") or {}
        if metadata.get("generateName") and not metadata.get("name"):
            new["metadata"] = metadata | {"name": f"{metadata['generateName']}{self._version + 1:05x}"}
        try:
            new = _identified(kind, new, namespace)
        except InvalidInputError as error:
            raise ApiError(422, str(error)) from None
        key = _key_of(new)
        if kind.namespaced and namespace and key[0] != namespace:
            raise ApiError(400, "the namespace of the object does not match that of the request")
        if key in self._stored[kind]:
            raise ApiError(409, f'{kind.plural} "{key[1]}" already exists')
        # The version tells this object from an earlier one of the same name.
        uid = f"{_path(key)}@{self._version + 1}"
        return self._accept(kind, semantics.created(kind, new, uid, timestamp(self._clock())))

    async def post(self, kind: Kind, namespace: str, name: str, subresource: str, body: object) -> bytes:
        stored, request = self._load(kind, namespace, name), _as_object(body)
        if kind == kinds.POD and subresource == "binding":
            self._accept(kind, semantics.bound(stored, request, timestamp(self._clock())))
        elif kind == kinds.POD and subresource == "eviction":
            options = request.get("deleteOptions") or {}
            semantics.check_preconditions(stored, options.get("preconditions") or {})
            self._check_budgets(stored)
            self._delete(kind, stored)
        else:
            raise ApiError(404, f"{kind.plural} have no subresource {quoted(subresource)} in memory")
        return b'{"kind":"Status","apiVersion":"v1","status":"Success","code":201}'

    async def replace(
        self, kind: Kind, namespace: str, name: str, body: object, subresource: str = ""
    ) -> bytes:
        return self._update(kind, self._load(kind, namespace, name), _as_object(body), subresource)

    async def patch(
        self, kind: Kind, namespace: str, name: str, body: object, subresource: str = ""
    ) -> bytes:
        stored = self._load(kind, namespace, name)
        return self._update(kind, stored, semantics.merge_patch(stored, _as_object(body)), subresource)

    async def delete(self, kind: Kind, namespace: str, name: str, uid: str = "") -> None:
        stored = self._load(kind, namespace, name)
        semantics.check_preconditions(stored, {"uid": uid})
        self._delete(kind, stored)

    async def close(self) -> None:
        self._handlers.clear()

    def _raw(self, kind: Kind, namespace: str, name: str) -> bytes:
        raw = self._stored[kind].get(_key(kind, namespace, name))
        if raw is None:
            raise ApiError(404, f'{kind.plural} "{name}" not found')
        return raw

    def _load(self, kind: Kind, namespace: str, name: str) -> Object:
        return _as_object(self._raw(kind, namespace, name))

    def _update(self, kind: Kind, stored: Object, wanted: Object, subresource: str) -> bytes:
        new = semantics.updated(kind, stored, wanted, subresource)
        if new == stored:
            return self._raw(kind, *_key_of(stored))
        if new["metadata"].get("deletionTimestamp") and (
            stored["metadata"].get("finalizers") and not new["metadata"].get("finalizers")
        ):
            self.drop(kind, *_key_of(stored))
            return msgspec.json.encode(new)
        return self._accept(kind, new)

    def _delete(self, kind: Kind, stored: Object) -> None:
        metadata = stored["metadata"]
        if not metadata.get("finalizers"):
            self.drop(kind, *_key_of(stored))
        elif not metadata.get("deletionTimestamp"):
            marks = {
                "deletionTimestamp": timestamp(self._clock()),
                "generation": int(metadata.get("generation") or 1) + 1,
            }
            self._accept(kind, stored | {"metadata": metadata | marks})

    def _check_budgets(self, pod: Object) -> None:
        """No controller keeps a budget's status here, so only one that says "none" refuses."""
        if (pod.get("status") or {}).get("phase") in ("Pending", "Succeeded", "Failed"):
            return
        metadata = convert(pod, Named, "pod").metadata
        for (namespace, name), raw in self._stored[kinds.DISRUPTION_BUDGET].items():
            budget = _as_object(raw)
            selector = (budget.get("spec") or {}).get("selector")
            if (
                namespace == metadata.namespace
                and selector is not None
                and (budget.get("status") or {}).get("disruptionsAllowed") in (0, "0")
                and selects(convert(selector, LabelSelector, name), metadata.labels)
            ):
                raise ApiError(429, "Cannot evict pod as it would violate the pod's disruption budget.")

    def _accept(self, kind: Kind, new: Object) -> bytes:
        try:
            return self._write(kind, new)
        except InvalidInputError as error:
            raise ApiError(422, str(error)) from None

    def _write(self, kind: Kind, new: Object) -> bytes:
        key, raw, handlers = _key_of(new), self._versioned(new), self._handlers[kind]
        for index, handler in enumerate(handlers):
            try:
                handler.apply(raw)
            except InvalidInputError as error:
                self._take_back(handlers[:index], raw, self._stored[kind].get(key))
                raise _naming(kind, key, error) from None
        self._stored[kind][key] = raw
        return raw

    @staticmethod
    def _take_back(handlers: builtins.list[Handler], refused: bytes, before: bytes | None) -> None:
        for handler in handlers:
            if before is None:
                handler.remove(refused)
            else:
                handler.apply(before)

    def _versioned(self, obj: Object) -> bytes:
        self._version += 1
        metadata = obj["metadata"] | {"resourceVersion": str(self._version)}
        try:
            return msgspec.json.encode(obj | {"metadata": metadata})
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInputError(f"{obj['kind']} {metadata['name']} is not JSON data: {error}") from None

    def _deliver_list(self, kind: Kind, handler: Handler) -> None:
        handler.begin_list()
        for key, raw in list(self._stored[kind].items()):
            try:
                handler.apply(raw)
            except InvalidInputError as error:
                raise _naming(kind, key, error) from None
        handler.end_list()


class _MemoryInformer:
    synced = True
    absent = False
    forbidden = False
    problem = ""
    lag = 0.0
    version = ""
    drift = 0

    def __init__(self, deliver_list: Callable[[], None]) -> None:
        self._deliver_list = deliver_list

    async def run(self) -> None:
        await asyncio.Event().wait()

    async def relist(self) -> None:
        self._deliver_list()

    catch_up = relist


def _kind_of(obj: Any) -> Kind | None:
    name = obj.get("kind") if isinstance(obj, dict) else None
    if not name or not isinstance(name, str):
        raise InvalidInputError(f"an object has no `kind`: {quoted(obj)}")
    meant = kind_named(name.strip())
    if meant is None:
        return None
    api_version = str(obj.get("apiVersion") or meant.api_version)
    kind = find_kind(api_version, name)
    # No other project defines kinds in these groups, so skipping would hide a mistake.
    if kind is None and api_version.rpartition("/")[0] in ("", meant.group):
        raise InvalidInputError(
            f"there is no kind {quoted(name)} in {quoted(api_version)}; "
            f"write `apiVersion: {meant.api_version}` and `kind: {meant.name}`"
        )
    return kind


def _identified(kind: Kind, obj: Object, namespace: str) -> Object:
    """Copy an object, with its type, name and namespace spelled out as text."""
    given = obj.get("metadata")
    metadata = dict(given) if isinstance(given, dict) else {}
    name, own_namespace = metadata.get("name"), metadata.pop("namespace", None)
    if name in (None, "") or isinstance(name, dict | list):
        raise InvalidInputError(f"a {kind.name} has no `metadata.name`: {quoted(given)}")
    metadata["name"] = str(name)
    if kind.namespaced:
        metadata["namespace"] = str(own_namespace or namespace or "default")
    api_version = obj.get("apiVersion") or kind.api_version
    return obj | {"apiVersion": api_version, "kind": kind.name, "metadata": metadata}


def _as_object(body: object) -> Object:
    raw = body if isinstance(body, bytes) else msgspec.json.encode(body)
    try:
        return msgspec.json.decode(raw, type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise ApiError(400, f"the body is not a JSON object: {error}") from None


def _key(kind: Kind, namespace: str, name: str) -> tuple[str, str]:
    return (namespace or "default") if kind.namespaced else "", name


def _key_of(obj: Object) -> tuple[str, str]:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def _path(key: tuple[str, str]) -> str:
    return "/".join(filter(None, key))


def _naming(kind: Kind, key: tuple[str, str], error: InvalidInputError) -> InvalidInputError:
    title = f"{kind.name} {_path(key)}"
    return error if title.lower() in str(error).lower() else type(error)(f"{title}: {error}")
