"""Fetches what an admission needs and the ledger does not keep. Nothing here is watched or written."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from extender.apps.admission.defaults import LimitRange, RuntimeClass
from extender.apps.manifests.workloads import WORKLOAD_KINDS, Claim, Object, Workload, read_workload
from extender.apps.resource import Member
from extender.cluster import kinds
from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import Kind
from extender.cluster.pacing import Pacer
from extender.model.costs import Cost, pod_cost
from extender.model.decoding import convert, decode
from extender.model.errors import InvalidInputError
from extender.model.objects import Metadata, Named, NodeSelector, Pod, ResourceQuota, Shaped
from extender.model.visibility import Sees

T = TypeVar("T", LimitRange, ResourceQuota, Claim, RuntimeClass)

_MUTATING_WEBHOOKS = Kind(
    "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", False
)


class _VolumeAffinity(Shaped, frozen=True):
    required: NodeSelector | None = None


class _VolumeSpec(Shaped, frozen=True):
    node_affinity: _VolumeAffinity = _VolumeAffinity()


class _Volume(Shaped, frozen=True):
    spec: _VolumeSpec = _VolumeSpec()


class Lister:
    """One for each admission. `own` holds the objects that come with the app, which outrank stored ones."""

    def __init__(
        self, cluster: Cluster, own: Mapping[str, Sequence[Object]], pacer: Pacer, sees: Sees
    ) -> None:
        self._cluster = cluster
        self._own = own
        self._pacer = pacer
        self._sees = sees
        self._lists: dict[tuple[Kind, str], dict[str, bytes]] = {}
        self._read: dict[tuple[Kind, str], dict[str, Any]] = {}
        self.warnings: list[str] = []

    async def limit_ranges(self, namespace: str) -> list[LimitRange]:
        return list((await self._merged(kinds.LIMIT_RANGE, namespace, LimitRange)).values())

    async def quotas(self, namespace: str) -> list[ResourceQuota]:
        return list((await self._merged(kinds.RESOURCE_QUOTA, namespace, ResourceQuota)).values())

    async def runtime_class(self, name: str) -> RuntimeClass | None:
        return (await self._merged(kinds.RUNTIME_CLASS, "", RuntimeClass)).get(name)

    async def stored_claim(self, namespace: str, name: str) -> Claim | None:
        raw = (await self._stored(kinds.VOLUME_CLAIM, namespace)).get(name)
        return None if raw is None else decode(raw, Claim, f"claim {name}")

    async def stored_claims(self, namespace: str) -> list[Claim]:
        stored = await self._stored(kinds.VOLUME_CLAIM, namespace)
        return [decode(raw, Claim, f"claim {name}") for name, raw in stored.items()]

    def own_claims(self, namespace: str) -> dict[str, Claim]:
        return self._given(kinds.VOLUME_CLAIM, namespace, Claim)

    async def volume_nodes(self, name: str) -> NodeSelector | None:
        """Where a PersistentVolume can be reached; None is everywhere."""
        await self._pacer.breathe()
        try:
            raw = await self._cluster.get(kinds.VOLUME, "", name)
        except ApiError as error:
            self._unless_fatal(error, f"the node of volume {name} was not checked")
            return None
        return decode(raw, _Volume, f"volume {name}").spec.node_affinity.required

    async def live(self, member: Member) -> Workload | None:
        """The workload of that kind and name, as the cluster has it now."""
        raw = (await self._stored(WORKLOAD_KINDS[member.kind], member.namespace)).get(member.name)
        if raw is None:
            return None
        try:
            return read_workload(
                member.kind, decode(raw, Object, member.title), member.namespace, member.title
            )
        except InvalidInputError:
            # A snapshot may hold a mere sketch of it, which is enough to show that it exists.
            return Workload(member, {"metadata": {}, "spec": {}})

    async def pod_costs(self, namespace: str) -> dict[str, Cost]:
        """By UID."""
        costs = {}
        for raw in (await self._stored(kinds.POD, namespace)).values():
            await self._pacer.breathe()
            pod = decode(raw, Pod, "pod")
            if not pod.finished:
                costs[pod.uid] = pod_cost(pod)
        return costs

    async def webhook_installed(self) -> bool:
        if not self._cluster.live:
            return True
        return any(b"/webhooks/pods" in raw for raw in (await self._stored(_MUTATING_WEBHOOKS, "")).values())

    async def _merged(self, kind: Kind, namespace: str, into: type[T]) -> dict[str, T]:
        if (kind, namespace) not in self._read:
            stored = await self._stored(kind, namespace)
            hidden, read = kind.namespaced and not self._sees(namespace), {}
            for name, raw in stored.items():
                read[name] = decode(raw, into, f"a {kind.name}" if hidden else f"{kind.name} {name}")
                if hidden:
                    # Without its name, no message can give that away.
                    read[name] = replace(read[name], metadata=Metadata())
            self._read[kind, namespace] = read | self._given(kind, namespace, into)
        return self._read[kind, namespace]

    def _given(self, kind: Kind, namespace: str, into: type[T]) -> dict[str, T]:
        return {
            obj["metadata"]["name"]: convert(obj, into, f"manifests: {kind.name}/{obj['metadata']['name']}")
            for obj in self._own.get(kind.name, ())
            if not kind.namespaced or obj["metadata"]["namespace"] == namespace
        }

    async def _stored(self, kind: Kind, namespace: str) -> dict[str, bytes]:
        if (kind, namespace) not in self._lists:
            found = self._lists[kind, namespace] = {}
            try:
                for raw in await self._cluster.list(kind, namespace):
                    await self._pacer.breathe()
                    found[decode(raw, Named, kind.name).metadata.name] = raw
            except ApiError as error:
                self._unless_fatal(error, f"{kind.plural} were not checked")
        return self._lists[kind, namespace]

    def _unless_fatal(self, error: ApiError, loss: str) -> None:
        if error.status not in (403, 404):
            raise error
        self.warnings.append(f"{loss}: {error}")
