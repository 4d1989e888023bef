"""Fetches what an admission needs and the ledger does not keep. Nothing here is watched or written."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from msgspec import to_builtins
from msgspec.structs import replace

from extender.apps.admission.defaults import LimitRange, PriorityClass, RuntimeClass
from extender.apps.manifests.workloads import WORKLOAD_KINDS, Object, Workload, read_workload
from extender.apps.resource import Member
from extender.cluster import kinds
from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import Kind
from extender.cluster.pacing import Pacer
from extender.devices.dra.claims import Reference
from extender.model import quantity
from extender.model.costs import Cost, pod_cost
from extender.model.decoding import convert, decode
from extender.model.dra import ClaimSpec, ResourceClaim, ResourceClaimTemplate
from extender.model.errors import InvalidInputError
from extender.model.objects import Metadata, Named, NodeSelector, Pod, ResourceQuota, Shaped
from extender.model.visibility import Sees
from extender.model.volumes import Claim, PersistentVolume

T = TypeVar(
    "T", LimitRange, ResourceQuota, Claim, RuntimeClass, PriorityClass, ResourceClaim, ResourceClaimTemplate
)

_MUTATING_WEBHOOKS = Kind(
    "admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", False
)


class _Service(Shaped, frozen=True):
    path: str = ""


class _ClientConfig(Shaped, frozen=True):
    url: str = ""
    service: _Service = _Service()


class _Webhook(Shaped, frozen=True):
    name: str = ""
    client_config: _ClientConfig = _ClientConfig()

    @property
    def routes_pods(self) -> bool:
        address = self.client_config.url or self.client_config.service.path
        return self.name.endswith(".fastfit.dev") and address.endswith("/webhooks/pods")


class _WebhookConfiguration(Shaped, frozen=True):
    webhooks: tuple[_Webhook, ...] = ()


class Namespace(NamedTuple):
    # As it is stored, and as the manifests have it.
    versions: list[Metadata]
    # Why its pods might not be created.
    problem: str = ""


class Lister:
    """One for each admission. `own` holds the objects that come with the app.

    Those never lift what is stored under the same name, because whoever asks may have no right to apply them.
    """

    def __init__(
        self, cluster: Cluster, own: Mapping[str, Sequence[Object]], pacer: Pacer, sees: Sees
    ) -> None:
        self.live_cluster = cluster.live
        self._cluster = cluster
        self._own = own
        self._pacer = pacer
        self._sees = sees
        self._lists: dict[tuple[Kind, str], dict[str, bytes]] = {}
        self._read: dict[tuple[Kind, str], tuple[dict[str, Any], dict[str, Any]]] = {}
        self._own_namespaces = {each["metadata"]["name"]: each for each in own.get(kinds.NAMESPACE.name, ())}
        self._namespaces: dict[str, Namespace] = {}
        self._unlisted: set[Kind] = set()
        self.warnings: list[str] = []
        # Warnings that also void a guarantee.
        self.doubts: list[str] = []

    async def limit_ranges(self, namespace: str) -> list[LimitRange]:
        stored, given = await self._both(kinds.LIMIT_RANGE, namespace, LimitRange)
        return [*stored.values(), *given.values()]

    async def quotas(self, namespace: str) -> list[ResourceQuota]:
        stored, given = await self._both(kinds.RESOURCE_QUOTA, namespace, ResourceQuota)
        return [*stored.values(), *given.values()]

    async def runtime_class(self, name: str) -> RuntimeClass | None:
        stored, given = await self._both(kinds.RUNTIME_CLASS, "", RuntimeClass)
        return stored.get(name) or given.get(name)

    async def priority_classes(self) -> dict[str, PriorityClass]:
        stored, given = await self._both(kinds.PRIORITY_CLASS, "", PriorityClass)
        return given | stored

    async def default_priority_class(self) -> PriorityClass | None:
        stored, given = await self._both(kinds.PRIORITY_CLASS, "", PriorityClass)
        for classes in (stored, given | stored):
            if defaults := [each for each in classes.values() if each.global_default]:
                return min(defaults, key=lambda each: each.value)
        return None

    async def knows(self, kind: Kind) -> bool:
        """Whether what is not listed does not exist. A snapshot with none of a kind may have left it out."""
        listed = await self._stored(kind, "")
        return kind not in self._unlisted and (self._cluster.live or bool(listed))

    async def namespace(self, name: str) -> Namespace:
        """Read afresh: an installer makes and labels its namespace faster than the watch shows it."""
        if name not in self._namespaces:
            own = self._own_namespaces.get(name)
            versions, problem = [convert(own, Named, "namespace").metadata] if own else [], ""
            try:
                raw = await self._cluster.get(kinds.NAMESPACE, "", name)
                versions.append(decode(raw, Named, "namespace").metadata)
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                if error.status == 403:
                    problem = f"namespace {name} may not be read, so its Pod Security was not checked"
                elif not versions and (self._cluster.live or await self.knows(kinds.NAMESPACE)):
                    problem = f"namespace {name} does not exist; create it first, or add it to the manifests"
            self._namespaces[name] = Namespace(versions, problem)
        return self._namespaces[name]

    async def stored_claim(self, namespace: str, name: str) -> Claim | None:
        raw = (await self._stored(kinds.VOLUME_CLAIM, namespace)).get(name)
        return None if raw is None else decode(raw, Claim, f"claim {name}")

    async def stored_claims(self, namespace: str) -> list[Claim]:
        stored = await self._stored(kinds.VOLUME_CLAIM, namespace)
        return [decode(raw, Claim, f"claim {name}") for name, raw in stored.items()]

    def own_claims(self, namespace: str) -> dict[str, Claim]:
        return self._given(kinds.VOLUME_CLAIM, namespace, Claim)

    def own_claim_spec(self, namespace: str, reference: Reference) -> ClaimSpec | None:
        if reference.template:
            template = self._given(kinds.CLAIM_TEMPLATE, namespace, ResourceClaimTemplate).get(
                reference.template
            )
            return template.spec.spec if template else None
        claim = self._given(kinds.RESOURCE_CLAIM, namespace, ResourceClaim).get(reference.claim)
        return claim.spec if claim else None

    async def volume_nodes(self, name: str) -> NodeSelector | None:
        """Where a PersistentVolume can be reached; None is everywhere."""
        await self._pacer.breathe()
        try:
            raw = await self._cluster.get(kinds.VOLUME, "", name)
        except ApiError as error:
            self._unless_fatal(error, f"the node of volume {name} was not checked")
            return None
        return decode(raw, PersistentVolume, f"volume {name}").reach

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
        stored = await self._stored(_MUTATING_WEBHOOKS, "")
        configurations = (decode(raw, _WebhookConfiguration, name) for name, raw in stored.items())
        return any(each.routes_pods for found in configurations for each in found.webhooks)

    async def _both(self, kind: Kind, namespace: str, into: type[T]) -> tuple[dict[str, T], dict[str, T]]:
        """Those that are stored, and those that the manifests would add or change."""
        if (kind, namespace) not in self._read:
            stored = await self._stored(kind, namespace)
            hidden, read = kind.namespaced and not self._sees(namespace), {}
            for name, raw in stored.items():
                read[name] = decode(raw, into, f"a {kind.name}" if hidden else f"{kind.name} {name}")
                if hidden:
                    # Without its name, no message can give that away.
                    read[name] = replace(read[name], metadata=Metadata())
            given = self._given(kind, namespace, into)
            for name in sorted(given.keys() & read.keys()):
                if _terms(given[name]) == _terms(read[name]):
                    del given[name]
                    continue
                # Pods that fit both quotas fit either, but the other kinds decide what the pods are.
                notes = self.warnings if kind == kinds.RESOURCE_QUOTA else self.doubts
                notes.append(
                    f"{kind.name} {name} differs from the stored one, which holds until it is changed"
                )
            self._read[kind, namespace] = read, given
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
                self._unlisted.add(kind)
        return self._lists[kind, namespace]

    def _unless_fatal(self, error: ApiError, loss: str) -> None:
        if error.status not in (403, 404):
            raise error
        self.warnings.append(f"{loss}: {error}")


def _terms(obj: Shaped) -> object:
    """What an object lays down, however its amounts are spelt."""

    def exact(value: Any) -> object:
        if isinstance(value, dict):
            return {key: exact(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [exact(each) for each in value]
        with suppress(InvalidInputError):
            return quantity.parse(str(value))
        return value

    return exact(to_builtins(obj) | {"metadata": None, "status": None})
