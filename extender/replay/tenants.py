"""The sharing pool of a job replay, and the API server from which its borrowed pods are evicted."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from extender.cluster.kinds import CLAIM, NAMESPACE, POD, POOL, Kind
from extender.cluster.memory import MemoryCluster
from extender.model.objects import Pod
from extender.replay.job_trace import TraceJob

MIN_RUNTIME_SECONDS = 600
# Kubernetes' own default.
GRACE_SECONDS = 30

_POOL = "tenants"


def namespaces_of(jobs: Sequence[TraceJob]) -> dict[str, str]:
    """By tenant, whose name need not be one that a namespace can have. Empty unless there are several."""
    tenants = dict.fromkeys(job.tenant for job in jobs)
    return {name: f"tenant-{at}" for at, name in enumerate(tenants)} if len(tenants) > 1 else {}


def pool_manifests(namespaces: Sequence[str], resource: str, cards: int) -> Iterator[dict[str, Any]]:
    """Each claims an equal part. Cards that are left over belong to nobody, and are lent."""
    key = f"requests.{resource}"
    sharing = {"enabled": True, "minRuntimeSeconds": MIN_RUNTIME_SECONDS}
    spec = {"selectors": [{"matchLabels": {}}], "quota": {"hard": {key: cards}}, "sharing": sharing}
    yield _manifest(POOL, {"name": _POOL}) | {"spec": spec}
    for name in namespaces:
        yield _manifest(NAMESPACE, {"name": name})
        claim = {"pool": _POOL, "claim": {key: cards // len(namespaces)}}
        yield _manifest(CLAIM, {"name": "part", "namespace": name}) | {"spec": claim}


class PodlessCluster(MemoryCluster):
    """The replay gives its pods straight to the ledger, which is many times faster than storing them."""

    def __init__(self, find: Callable[[str], Pod], evict: Callable[[Pod], None]) -> None:
        super().__init__()
        self._find = find
        self._evict = evict

    async def get(self, kind: Kind, namespace: str, name: str) -> bytes:
        return (
            msgspec.json.encode(self._find(name)) if kind == POD else await super().get(kind, namespace, name)
        )

    async def patch(
        self, kind: Kind, namespace: str, name: str, body: object, subresource: str = ""
    ) -> bytes:
        """A pod is patched only for a later leader, and a replay has none."""
        if kind == POD:
            return await self.get(kind, namespace, name)
        return await super().patch(kind, namespace, name, body, subresource)

    async def post(self, kind: Kind, namespace: str, name: str, subresource: str, body: object) -> bytes:
        assert (kind, subresource) == (POD, "eviction"), "the replay binds its pods itself"
        self._evict(self._find(name))
        return b"{}"


def _manifest(kind: Kind, metadata: dict[str, str]) -> dict[str, Any]:
    return {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}
