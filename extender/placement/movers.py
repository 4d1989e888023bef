"""Reads what the successor of a running pod would ask for. The ledger keeps no such rules for bound pods."""

from typing import NamedTuple

import msgspec
from msgspec import field
from msgspec.structs import replace

from extender.cluster import kinds
from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import Kind
from extender.cluster.pacing import Pacer
from extender.devices.dra.claims import references
from extender.ledger.dra.claims import CLAIM_SPECS
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model.decoding import decode
from extender.model.objects import NodeSelector, Pod, PodClaim, PodSpec, Shaped
from extender.model.volumes import Claim, PersistentVolume

_CONTROLLERS = {kind.name: kind for kind in (kinds.REPLICA_SET, kinds.STATEFUL_SET, kinds.JOB)}


class _ControllerSpec(Shaped, frozen=True):
    template: Pod = field(default_factory=Pod)


class _Controller(Shaped, frozen=True):
    spec: _ControllerSpec = field(default_factory=_ControllerSpec)


class Mover(NamedTuple):
    running: PodRecord
    # The pod that its controller would make in its place: unbound, with all of its rules, and with no UID.
    successor: PodRecord
    # The node affinities of its volumes.
    ties: tuple[NodeSelector, ...]
    # What could not be checked, in words. With any, a place that is found is not a sure one.
    doubts: tuple[str, ...]
    # As the API has it now.
    manifest: Pod


class MoverReader:
    """One for each plan. It remembers the claims, volumes and controllers that it has read."""

    def __init__(self, cluster: Cluster, ledger: Ledger, pacer: Pacer) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._pacer = pacer
        self._claims: dict[str, dict[str, Claim]] = {}
        self._objects: dict[tuple[Kind, str, str], bytes | None] = {}

    async def read(self, running: PodRecord) -> Mover | None:
        """None if the pod has gone. Raises ApiError, or InvalidInputError for a pod that makes no sense."""
        await self._pacer.breathe()
        try:
            raw = await self._cluster.get(kinds.POD, running.namespace, running.name)
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        pod = decode(raw, Pod, f"pod {running.full_name}")
        return await self.of(running, pod) if pod.uid == running.uid and not pod.finished else None

    async def of(self, running: PodRecord, pod: Pod) -> Mover:
        """The same, for a caller that has read the pod already."""
        spec = replace(pod.spec, node_name=await self._pinned_to(running))
        made = self._with_new_claims(pod, spec) if spec.resource_claims else Pod(pod.metadata, spec)
        successor = replace(self._ledger.read(made), uid="", name=running.name, deleted=None)
        ties, doubts = await self.volume_ties(successor)
        if spec.resource_claims:
            doubts += ("its ResourceClaims would be allocated anew, so their devices are an estimate",)
        return Mover(running, successor, ties, doubts, pod)

    async def volume_ties(self, pod: PodRecord) -> tuple[tuple[NodeSelector, ...], tuple[str, ...]]:
        """For an unbound pod: the node affinities of its volumes, and what could not be checked."""
        ties, doubts = [], []
        for volume in pod.shape.spec.volumes:
            # An ephemeral volume is made anew for each pod.
            if volume.persistent_volume_claim is None:
                continue
            name = volume.persistent_volume_claim.claim_name
            claim, raw = (await self._claims_in(pod.namespace)).get(name), None
            if claim is not None and claim.spec.volume_name:
                raw = await self._get(kinds.VOLUME, "", claim.spec.volume_name)
            if raw is None:
                doubts.append(f"where the volume of its claim {name} can go is not known")
            elif required := decode(raw, PersistentVolume, f"volume of {name}").reach:
                ties.append(required)
        return tuple(ties), tuple(doubts)

    async def missing_claims(self, pod: PodRecord) -> list[str]:
        """For an unbound pod: the volume claims that it names, and that do not exist."""
        named = filter(None, (volume.persistent_volume_claim for volume in pod.shape.spec.volumes))
        return [
            each.claim_name for each in named if each.claim_name not in await self._claims_in(pod.namespace)
        ]

    def _with_new_claims(self, pod: Pod, spec: PodSpec) -> Pod:
        """Its present claims are tied to its node. They are freed when it goes, so only their sizes count."""
        dra, own = self._ledger.dra, references(pod)
        specs = {each.name: known for each in own if (known := dra.spec_of(pod.metadata.namespace, each))}
        notes = {CLAIM_SPECS: msgspec.json.encode(specs if dra.catalogue.devices else {}).decode()}
        claims = tuple(PodClaim(each.name, resource_claim_template_name=each.template) for each in own)
        # The ledger heeds that annotation only on a pod that has no name yet.
        metadata = replace(pod.metadata, name="", uid="", annotations=pod.metadata.annotations | notes)
        return Pod(metadata, replace(spec, resource_claims=claims))

    async def _pinned_to(self, pod: PodRecord) -> str:
        """Every bound pod names its node, so only its template can tell whether it has to."""
        if pod.controller is None or pod.controller[0] not in _CONTROLLERS:
            return ""
        kind, name = _CONTROLLERS[pod.controller[0]], pod.controller[1]
        raw = await self._get(kind, pod.namespace, name)
        # A snapshot has the Deployment, and not its ReplicaSets.
        if raw is None and kind == kinds.REPLICA_SET:
            raw = await self._get(kinds.DEPLOYMENT, pod.namespace, name.rpartition("-")[0] or name)
        return "" if raw is None else decode(raw, _Controller, name).spec.template.spec.node_name

    async def _claims_in(self, namespace: str) -> dict[str, Claim]:
        if namespace not in self._claims:
            try:
                listed = await self._cluster.list(kinds.VOLUME_CLAIM, namespace)
            except ApiError as error:
                _unless_unreadable(error)
                listed = []
            claims = [decode(raw, Claim, "a claim") async for raw in self._pacer.over(listed)]
            self._claims[namespace] = {claim.metadata.name: claim for claim in claims}
        return self._claims[namespace]

    async def _get(self, kind: Kind, namespace: str, name: str) -> bytes | None:
        key = kind, namespace, name
        if key not in self._objects:
            try:
                self._objects[key] = await self._cluster.get(*key)
            except ApiError as error:
                _unless_unreadable(error)
                self._objects[key] = None
        return self._objects[key]


def _unless_unreadable(error: ApiError) -> None:
    if error.status not in (403, 404):
        raise error
