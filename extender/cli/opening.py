"""Turns a Source into something that can be asked."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager

from extender.cli import terminal
from extender.cli.client import Client, in_process, remote
from extender.cli.options import Source
from extender.cluster import kinds
from extender.cluster.export import ESSENTIAL, resource_name
from extender.cluster.interface import ApiError, Cluster, Handler, Informer
from extender.cluster.kinds import Kind
from extender.cluster.memory import MemoryCluster
from extender.cluster.pacing import until
from extender.cluster.snapshot import read_files, snapshot_objects
from extender.core.core import Core
from extender.files.configuration import load_settings
from extender.model.errors import InvalidInputError, naming
from extender.runtime.runtime import Runtime
from extender.runtime.sources import DEMO
from extender.server.app import make_app
from extender.settings import Settings

# An account that may not list one of these still gets an answer, and is told what that leaves out.
_DISPENSABLE = {
    kinds.RESOURCE_QUOTA: "GPU quotas are not counted",
    kinds.NAMESPACE: "namespaces' labels and default shares are not known",
    kinds.APP: "reservations, if there are any, are not counted",
}
_FOR_THE_QUEUE = {kinds.JOB: "the queue does not know their deadlines"}
_NO_OBJECT = "fastfit.dev/matches-nothing"
_REDRAW_SECONDS = 0.1


@asynccontextmanager
async def asking(
    source: Source,
    needs: Collection[Kind] = (),
    scaling: bool = False,
    wants: Mapping[Kind, str] | None = None,
) -> AsyncIterator[Client]:
    """`needs` are kinds beside nodes and pods that the answer is useless without. It can do without
    those in `wants`, each of which comes with what is lost then.

    Only with `scaling` can a live cluster be written to, and the caller must then reserve nothing.
    """
    if source.server:
        if source.config:
            raise InvalidInputError("--config has no effect with --server, which has its own settings")
        async with remote(source) as client:
            yield client
        return
    settings = load_settings(source.config)
    async with opened(source, scaling) as cluster:
        if not cluster.live:
            with terminal.progress("Adding up the snapshot"), naming(source.snapshot):
                runtime = Runtime(cluster, settings)
            if not runtime.core.ledger.nodes and not needs:
                terminal.note(f"{source.snapshot} has no nodes; `fastfit snapshot` saves all that is needed")
            yield in_process(make_app(runtime))
            return
        runtime = Runtime(await _narrowed(cluster, needs, wants or {}, settings), settings)
        if scaling:
            # Scaling promises no room, so it need not wait to be the leader, and a server stays the only one.
            runtime.core.gate.granting_when.clear()
        async with _following(runtime.core):
            absent = [kind for kind, informer in runtime.core.informers if informer.absent]
            if scaling and kinds.APP in absent:
                raise InvalidInputError(
                    "the cluster has no App resource, in which a stopped app's replicas are kept; "
                    "install it with `kubectl apply -f manifests/crds/apps.yaml`"
                )
            yield in_process(make_app(runtime))


@asynccontextmanager
async def asking_without_cluster(source: Source) -> AsyncIterator[Client]:
    """For a question that only files and settings bear on."""
    if source.server:
        async with asking(source) as client:
            yield client
    else:
        yield in_process(make_app(Runtime(MemoryCluster(), load_settings(source.config))))


@asynccontextmanager
async def opened(source: Source, writable: bool = False) -> AsyncIterator[Cluster]:
    """For any source but a server."""
    if source.in_memory:
        memory = MemoryCluster()
        with terminal.progress("Reading the snapshot"):
            for name, data in read_files(source.snapshot or DEMO):
                objects = snapshot_objects(data, name)
                with naming(name):
                    for each in objects:
                        memory.put(each)
        yield memory
        return
    # Its imports take a second, which a snapshot can do without.
    from extender.cluster.live import ReadOnlyCluster, connect

    cluster = await connect(source.kubeconfig, source.context)
    try:
        yield cluster if writable else ReadOnlyCluster(cluster)
    except ApiError as error:
        hint = {401: "; log in again or renew the token", 403: "; this account needs `list` on them"}
        raise InvalidInputError(f"cannot read the cluster: {error}{hint.get(error.status, '')}") from None
    finally:
        await cluster.close()


async def _narrowed(
    cluster: Cluster, needs: Collection[Kind], wants: Mapping[Kind, str], settings: Settings
) -> Cluster:
    """RBAC refuses a kind before the API server would say that it has no such CRD, so ask first."""
    dispensable = _DISPENSABLE if settings.queue.patience_seconds is None else _DISPENSABLE | _FOR_THE_QUEUE
    dispensable = {**dispensable, **wants}
    with terminal.progress("Connecting"):
        refused = [kind for kind in dict.fromkeys((*needs, *dispensable)) if await _refused(cluster, kind)]
    if missing := ", ".join(resource_name(kind) for kind in refused if kind in needs):
        raise InvalidInputError(
            f"this account may not list {missing}; grant it get and list on them in a ClusterRole, "
            "or ask a running fastfit with --server"
        )
    for kind in refused:
        terminal.note(f"this account may not list {resource_name(kind)}, so {dispensable[kind]}", "warning")
    followed = {*ESSENTIAL, *kinds.DRA, *needs, *dispensable} - {*refused}
    narrowed: Cluster = _Narrowed(cluster, followed)  # type: ignore[assignment]
    return narrowed


async def _refused(cluster: Cluster, kind: Kind) -> bool:
    try:
        await cluster.list(kind, label_selector=_NO_OBJECT)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return error.status == 403
    return False


class _Narrowed:
    """A cluster in which only some kinds are followed. The others seem empty."""

    def __init__(self, inner: Cluster, followed: Collection[Kind]) -> None:
        self._inner = inner
        self._followed = followed

    def follow(self, kind: Kind, handler: Handler, field_selector: str = "") -> Informer:
        cluster = self._inner if kind in self._followed else MemoryCluster()
        return cluster.follow(kind, handler, field_selector)

    def __getattr__(self, name: str) -> object:
        return getattr(self._inner, name)


class _Skipped(logging.Handler):
    """An informer's troubles become one error. Only the objects that it skips are worth a warning each."""

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "reason", "") == "Skipped":
            terminal.note(record.getMessage(), "warning")


@asynccontextmanager
async def _following(core: Core) -> AsyncIterator[None]:
    def problems() -> list[str]:
        return [each.problem for _, each in core.expected_informers() if each.problem and not each.synced]

    def settled() -> bool:
        synced = all(each.synced for _, each in core.expected_informers())
        return bool(problems()) or (synced and not core.gate.why_not_ready())

    log, handler = logging.getLogger("extender.cluster.informer"), _Skipped()
    log.addHandler(handler)
    task = asyncio.create_task(core.run(with_tasks=False))
    try:
        with terminal.progress("Reading the cluster") as show:
            while not await until(settled, _REDRAW_SECONDS):
                show(f"Reading the cluster: {len(core.ledger.nodes):,} nodes, {len(core.ledger.pods):,} pods")
        if found := problems():
            raise InvalidInputError(f"{found[0]}; or ask a running fastfit with --server")
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
        log.removeHandler(handler)
