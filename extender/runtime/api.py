"""The Python API: a cluster in memory, with no server and no event loop."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from extender.apps.messages import AdmitApp, Admitted, Refused
from extender.cluster.interface import ApiError
from extender.cluster.kinds import POD, POD_GROUP, VOLCANO_POD_GROUP, Kind, kind_named
from extender.cluster.memory import MemoryCluster
from extender.cluster.pacing import run_blocking, run_now
from extender.cluster.snapshot import read_snapshot
from extender.ledger.question import Offer, make_offer
from extender.ledger.records import PodRecord
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError, quoted
from extender.model.objects import Pod
from extender.queue.what_if.answer import WhatIf
from extender.queue.what_if.scenario import Change
from extender.reports.explain.explanation import Explanation
from extender.reports.nodes import view_node
from extender.runtime.runtime import Runtime
from extender.scheduling.scheduler import Decision
from extender.settings import Settings

Object = Mapping[str, Any]
# A file or a folder, one object, or several.
Objects = str | PathLike[str] | Object | Iterable[Object]


@dataclass(frozen=True, slots=True)
class Result:
    # In the order in which they were offered.
    nodes: list[str]
    # Why each node that does not fit does not.
    failed: dict[str, str]


class Fastfit:
    """Objects are Kubernetes manifests as dicts. Instances share nothing, and none is thread-safe.

    Input that makes no sense raises InvalidInputError, and changes nothing.
    """

    def __init__(self, *, settings: Object | None = None, clock: Callable[[], float] = time.time) -> None:
        """`settings` has the form of the settings file. `clock` returns seconds, and times the holds."""
        self._cluster = MemoryCluster(clock)
        self._runtime = Runtime(self._cluster, convert(dict(settings or {}), Settings, "settings"), clock)
        self._core = self._runtime.core

    @classmethod
    def load(
        cls,
        source: Objects,
        *,
        settings: Object | None = None,
        clock: Callable[[], float] = time.time,
    ) -> "Fastfit":
        """Start from a snapshot file or folder, or from objects or a List of them."""
        instance = cls(settings=settings, clock=clock)
        for each in _objects(source):
            instance.apply(each)
        return instance

    def apply(self, obj: Object) -> None:
        """Create or replace an object, status included, or each of a List in turn.

        Unknown kinds are skipped.
        """
        if not (isinstance(obj, Mapping) and str(obj.get("kind")).endswith("List") and "items" in obj):
            self._cluster.put(dict(obj) if isinstance(obj, Mapping) else obj)
            return
        # The API server leaves the kind off the items of a PodList.
        implied = {"apiVersion": obj.get("apiVersion", "v1"), "kind": obj["kind"].removesuffix("List")}
        for each in convert(obj["items"] or [], list[dict[str, Any]], "items"):
            self.apply(implied | each if implied["kind"] else each)

    def delete(self, kind: str, name: str, namespace: str = "default") -> bool:
        """Return whether the object was there. Deleting a pod that is only held ends its hold."""
        known = self._kind(kind)
        dropped = self._cluster.drop(known, namespace, name)
        if known == POD_GROUP and not dropped:
            return self._cluster.drop(VOLCANO_POD_GROUP, namespace, name)
        if known != POD:
            return dropped
        filtered, _ = self._core.binder.recent.find(namespace, name, "")
        if filtered is None:
            return dropped
        self._core.binder.recent.forget(filtered)
        self._core.ledger.remove_pod(filtered.uid)
        return True

    def filter(self, pod: Object, nodes: Iterable[str] | None = None) -> Result:
        """Return every node that fits, among `nodes` or among all. Nothing is charged."""
        return _result(self._core.scheduler.filter(self._read(pod), self._offer(nodes)))

    def place(self, pod: Object, nodes: Iterable[str] | None = None) -> str | None:
        """Return the best node, or None, and hold it for 30 seconds or until `bind`."""
        return self._core.scheduler.place(self._read(pod), self._offer(nodes)).best()

    def bind(self, pod: Object, node: str) -> list[str]:
        """Check the node again and bind the pod, creating it if need be. Return the ids of its cards.

        A pod that was applied is bound as it was applied. Raises BindError if it does not fit there, or
        is bound elsewhere.
        """
        node = convert(node, str, "node")
        record = self._read(pod)
        if not record.name:
            raise InvalidInputError("a pod needs a metadata.name to be bound")
        run_now(self._core.binder.bind(record.namespace, record.name, record.uid, node))
        bound = self._core.ledger.pods.get(record.uid)
        return [share.card for shares in (bound.cards if bound else ()) for share in shares]

    def admit(
        self,
        manifests: Objects,
        *,
        name: str = "app",
        namespace: str = "default",
        skip: Iterable[str] = (),
        reserve: bool = False,
    ) -> Admitted | Refused:
        """Say whether all of an app would run, and where. Only with `reserve` is its room held."""
        request = _app(manifests, namespace, skip, name=name, reserve=reserve, dryRun=not reserve)
        return run_blocking(self._runtime.apps.admit(request))

    def copies(self, manifests: Objects, *, namespace: str = "default", skip: Iterable[str] = ()) -> int:
        """How many new copies of an app would be admitted together. Counting stops at 5,000 pods."""
        return run_blocking(self._runtime.apps.count_copies(_app(manifests, namespace, skip)))

    def explain(self, pod: Object | str) -> Explanation:
        """Say why a pod does or does not fit. A string names one that was applied, as `namespace/name`."""
        if isinstance(pod, str):
            namespace, _, name = pod.rpartition("/")
            try:
                pod = msgspec.json.decode(run_now(self._cluster.get(POD, namespace, name)), type=dict)
            except ApiError:
                raise InvalidInputError(f"there is no pod {quoted(pod, 320)}") from None
        manifest = convert(pod, dict[str, Any], "pod")
        if (kind := manifest.get("kind", POD.name)) != POD.name:
            raise InvalidInputError(f"explain takes a Pod, not {quoted(str(kind))}; `admit` judges workloads")
        return run_blocking(self._runtime.explain(manifest))

    def what_if(
        self,
        *,
        without: Iterable[str] = (),
        add: int = 0,
        like: str = "",
        manifests: Objects | None = None,
        namespace: str = "default",
        skip: Iterable[str] = (),
    ) -> WhatIf:
        """Say where pods would go without some nodes, or with `add` more that are `like` one."""
        change = Change(_names(without, "without"), convert(add, int, "add"), convert(like, str, "like"))
        app = None if manifests is None else _app(manifests, namespace, skip)
        return run_blocking(self._runtime.what_if(change, app))

    def nodes(self) -> list[dict[str, Any]]:
        """Each node and its cards, as `GET /v1/nodes` gives them."""
        ledger = self._core.ledger
        return [msgspec.to_builtins(view_node(ledger, name)) for name in sorted(ledger.nodes)]

    def _read(self, manifest: Object) -> PodRecord:
        pod = convert(manifest, Pod, "pod")
        record = self._core.ledger.read(pod)
        self._core.binder.recent.remember(record, pod)
        return record

    def _offer(self, nodes: Iterable[str] | None) -> Offer:
        return make_offer(self._core.ledger, None if nodes is None else _names(nodes, "nodes"))

    @staticmethod
    def _kind(name: str) -> Kind:
        if (kind := kind_named(name)) is None:
            raise InvalidInputError(f"unknown kind {quoted(name)}; write it like Pod or Node")
        return kind


def _objects(source: Objects) -> Iterable[Object]:
    if isinstance(source, str | PathLike):
        return read_snapshot(Path(source))
    if not isinstance(source, Iterable):
        raise InvalidInputError(f"expected a path, an object or a list of them, not {type(source).__name__}")
    return [source] if isinstance(source, Mapping) else source


def _names(given: Iterable[str], what: str) -> list[str]:
    if isinstance(given, str):
        raise InvalidInputError(f"{what}: expected a list of names, not one name")
    return convert(list(given) if isinstance(given, Iterable) else given, list[str], what)


def _app(manifests: Objects, namespace: str, skip: Iterable[str], **fields: object) -> AdmitApp:
    objects = convert(list(_objects(manifests)), list[dict[str, Any]], "manifests")
    if not objects:
        raise InvalidInputError("manifests: there are no objects")
    # As in `filter` and `place`, a pod need not say that it is one.
    objects = [each if "kind" in each else {"apiVersion": "v1", "kind": "Pod"} | each for each in objects]
    given = {"name": "app", "namespace": namespace, "skip": _names(skip, "skip")} | fields
    return msgspec.structs.replace(convert(given, AdmitApp, "the app"), manifests=objects)


def _result(decision: Decision) -> Result:
    return Result(decision.nodes(), {node: reason.text for node, reason in decision.failures().items()})
