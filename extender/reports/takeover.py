"""What would change for a cluster's workloads if fastfit took over from HAMi's scheduler. No I/O."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from extender.cluster import kinds
from extender.cluster.kinds import Kind
from extender.devices.asks import split
from extender.devices.dra.claims import pack_spec, read_claim
from extender.devices.hami import mig, unsupported
from extender.devices.hami.links import read_links
from extender.devices.instances import instance_named
from extender.ledger.dra.nodes import DRA_LABEL, unadvertised_cards
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord, read_pod
from extender.ledger.shapes import Shapes
from extender.model.decoding import Json, convert, decode
from extender.model.dra import ClaimStatus, DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice
from extender.model.errors import InvalidInputError
from extender.model.objects import Condition, Metadata, Named, Node, Pod, ResourceQuota, Shaped, job_finished
from extender.reports.dry_run import NEVER_FITS, DryRun
from extender.scheduling.mutation import Object, PodRefusedError, routed_schedulers
from extender.settings import Settings

# What the webhook knows of a pod's namespace, and the cards and claims of DRA.
CONTEXT_KINDS = (kinds.NAMESPACE, kinds.RESOURCE_QUOTA, *kinds.DRA)
# Nodes come before pods, since a pod is judged by the cards that it runs on.
KINDS = (
    kinds.NODE,
    kinds.POD,
    kinds.DEPLOYMENT,
    kinds.STATEFUL_SET,
    kinds.DAEMON_SET,
    kinds.JOB,
    kinds.CRON_JOB,
    *CONTEXT_KINDS,
)


class Finding(Struct, frozen=True, order=True):
    # Such as "Deployment team-a/chat" or "Node n1".
    subject: str
    reason: str
    message: str
    # True where fastfit cannot serve it; false where it will, but differently.
    blocking: bool


class _NextPod(NamedTuple):
    """A GPU pod, or a member of a gang, that will be created after the takeover."""

    subject: str
    manifest: Object
    namespace: str
    # That of its workload, or Pod.
    kind: Kind = kinds.POD


class _JobSpec(Shaped, frozen=True):
    template: Object | None = None


class _JobTemplate(Shaped, frozen=True):
    spec: _JobSpec = _JobSpec()


class _WorkloadSpec(_JobSpec, frozen=True):
    job_template: _JobTemplate = _JobTemplate()


class _WorkloadStatus(Shaped, frozen=True):
    conditions: tuple[Condition, ...] = ()


class _Workload(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _WorkloadSpec = _WorkloadSpec()
    status: _WorkloadStatus = _WorkloadStatus()


def check_takeover(objects: Iterable[tuple[Kind, Json]], settings: Settings) -> list[Finding]:
    """Give the objects in the order of KINDS. Replicas are reported once, under their workload."""
    survey = _Survey(settings)
    findings: set[Finding] = set()
    for kind, raw in objects:
        try:
            findings.update(survey.read(kind, raw))
        except InvalidInputError as error:
            findings.add(Finding(_name_of(kind, raw), "Unreadable", str(error), True))
    findings.update(survey.overbooked(), survey.unadvertised(), survey.refused())
    # Any other reason says more than that no node fits.
    explained = {each.subject for each in findings if each.blocking and each.reason != NEVER_FITS}
    findings = {each for each in findings if each.reason != NEVER_FITS or each.subject not in explained}
    return sorted(findings, key=lambda each: (not each.blocking, each))


class _Survey:
    def __init__(self, settings: Settings) -> None:
        self._ledger = Ledger(settings.gpu)
        self._shapes = Shapes(settings.gpu)
        self._sources = self._shapes.sources
        self._routed = routed_schedulers(settings)
        self._allocates = settings.dra.allocate
        self._dry_run = DryRun(settings)
        self._nodes: list[Node] = []
        self._next_pods: list[_NextPod] = []

    def read(self, kind: Kind, raw: Json) -> Iterator[Finding]:
        if kind == kinds.NAMESPACE:
            self._dry_run.add_namespace(decode(raw, Named, "namespace").metadata)
        elif kind == kinds.RESOURCE_QUOTA:
            self._dry_run.ledger.apply_quota(decode(raw, ResourceQuota, "quota"))
        elif kind == kinds.DEVICE_CLASS:
            read = decode(raw, DeviceClass, "device class")
            self._dry_run.ledger.dra.apply_class(read.metadata.name, read)
        elif kind == kinds.RESOURCE_SLICE:
            offered = decode(raw, ResourceSlice, "slice")
            self._dry_run.ledger.dra.apply_slice(offered.metadata.name, offered.readable_spec)
        elif kind == kinds.CLAIM_TEMPLATE:
            stencil = decode(raw, ResourceClaimTemplate, "claim template")
            key = stencil.metadata.namespace or "default", stencil.metadata.name
            self._dry_run.ledger.dra.apply_template(key, pack_spec(stencil.spec.spec))
        elif kind == kinds.RESOURCE_CLAIM:
            claim = read_claim(replace(decode(raw, ResourceClaim, "resource claim"), status=ClaimStatus()))
            self._dry_run.ledger.dra.apply_claim(claim.key, claim)
        elif kind == kinds.NODE:
            yield from self._node(decode(raw, Node, "node"))
        elif kind == kinds.POD:
            pod = decode(raw, Pod, "pod")
            if not pod.finished:
                yield from self._pod(_owner_of(pod), pod, raw)
        else:
            workload = decode(raw, _Workload, kind.name)
            template = workload.spec.template or workload.spec.job_template.spec.template
            if template is not None and not job_finished(workload.status.conditions):
                yield from self._template(kind, workload.metadata, template)

    def refused(self) -> Iterator[Finding]:
        """Ask last, since the running pods tell which nodes DRA serves."""
        self._dry_run.add_nodes(self._nodes, self._ledger.dra_nodes)
        for subject, manifest, namespace, kind in self._next_pods:
            try:
                self._dry_run.create(manifest, namespace, template=kind != kinds.POD)
            except PodRefusedError as error:
                # A DaemonSet wants pods only on the nodes that suit it, which may be none.
                if error.reason != NEVER_FITS or kind != kinds.DAEMON_SET:
                    yield Finding(subject, error.reason, str(error), True)
            except InvalidInputError as error:
                yield Finding(subject, "InvalidRequest", str(error), True)

    def overbooked(self) -> Iterator[Finding]:
        for name, node in self._ledger.nodes.items():
            tally = self._ledger.tally(name)
            for card in node.cards:
                if not card.whole and (used := tally.use(card).memory) > card.memory:
                    message = (
                        f"{card.id} has {card.memory} MiB and is charged {used}; "
                        "its pods keep running, and it takes no more"
                    )
                    yield Finding(f"Node {name}", "CardOverbooked", message, False)

    def unadvertised(self) -> Iterator[Finding]:
        """Nodes whose cards come from a DeviceClass, and those whose cards may."""
        ledger, resource = self._ledger, self._ledger.settings.resources.count
        label = f"label it {DRA_LABEL}=true"
        for name, node in ledger.nodes.items():
            subject = f"Node {name}"
            if name in self._dry_run.ledger.dra.catalogue.nodes:
                continue
            if name not in ledger.dra_nodes:
                if ledger.dra_nodes and unadvertised_cards(node, ledger.settings):
                    message = f"it has cards but advertises no {resource}; if DRA serves them, {label}"
                    yield Finding(subject, "DRA", message, True)
            elif not node.allocatable.get(resource):
                message = f"DRA serves its {resource}, and no label says how many cards it has"
                yield Finding(subject, "DRA", message, True)
            elif node.labels.get(DRA_LABEL) != "true":
                message = f"DRA serves its {resource}, which fastfit knows only from its pods; {label}"
                yield Finding(subject, "CardsFromDRA", message, False)

    def _node(self, node: Node) -> Iterator[Finding]:
        self._ledger.apply_node(node)
        self._nodes.append(node)
        record, subject = self._ledger.nodes[node.metadata.name], f"Node {node.metadata.name}"
        if record.problem:
            yield Finding(subject, "CardsUnreadable", f"it will take no GPU pods: {record.problem}", True)
        if count := [card.state for card in record.cards].count("partitioned"):
            message = f"{count} of its cards are in MIG mode under a plugin before 2.10, and will be left out"
            yield Finding(subject, "MIG", message, True)
        try:
            read_links(node.metadata.annotations, [card.id for card in record.cards])
        except InvalidInputError as error:
            yield Finding(subject, "LinksUnreadable", f"its cards will count as unconnected: {error}", False)
        for resource, source in self._sources.sharing.items():
            whole = any(card.whole and card.resource == resource for card in record.cards)
            if whole and source.registration in node.metadata.annotations:
                message = (
                    f"it no longer advertises the shares in {source.registration}, so its cards go whole"
                )
                yield Finding(subject, "StaleRegistration", message, False)
        known = [source.registration for source in self._sources.sharing.values()]
        for key in node.metadata.annotations:
            if key not in known and unsupported.REGISTRATION.fullmatch(key):
                yield Finding(subject, "OtherVendor", f"the devices in {key} will not be shared", True)
            elif key in unsupported.NODE_SCORES:
                yield Finding(subject, "UnsupportedPolicy", f"nodes are not ranked by {key}", False)
        for vendor in self._sources.vendors.values():
            try:
                cards = [] if record.problem else vendor.cards(node.metadata, record.allocatable, 0)
            except InvalidInputError as error:
                message = f"it will take no pods that ask for {vendor.resource}: {error}"
                yield Finding(subject, "CardsUnreadable", message, True)
                continue
            if limit := vendor.unserved(cards):
                yield Finding(subject, "OtherVendor", limit, True)

    def _pod(self, subject: str, pod: Pod, raw: Json) -> Iterator[Finding]:
        self._ledger.apply_pod(pod)
        record = self._ledger.pods[pod.uid]
        yield from self._asking(subject, pod, record)
        if self._is_judged(pod, record) and not record.static:
            # It is judged as the pod that will replace it, which has no node yet.
            manifest = decode(raw, Object, "pod")
            spec = (manifest.get("spec") or {}) | {"nodeName": ""}
            self._next_pods.append(
                _NextPod(subject, {"metadata": manifest["metadata"], "spec": spec}, pod.namespace)
            )
        if not (record.shape.asks and (node := self._ledger.nodes.get(record.node))):
            return
        given = {share.card for shares in record.cards for share in shares}
        usable = [card for card in node.cards if card.id in given] or node.cards
        if usable and all(card.state == "partitioned" for card in usable):
            message = (
                "it runs on an older plugin's MIG cards, and its next pods will go to other cards or wait"
            )
            yield Finding(subject, "MIG", message, True)
            return
        divided = {card.id for card in node.cards if card.placements}
        if any(s.card in divided and not instance_named(s.instance) for own in record.cards for s in own):
            message = (
                f"{mig.ALLOCATIONS} does not say which instances it has, so it closes cards on {node.name}"
            )
            yield Finding(subject, "CardUnknown", message, False)
        shared = {card.resource for card in node.cards if not (card.whole or card.choice_optional)}
        for resource, _, cards in split(record.shape.asks, record.cards):
            if resource in shared and not cards:
                key = self._sources.sharing[resource].allocated
                message = f"{key} does not say which card it has, so all on {node.name} are charged"
                yield Finding(subject, "CardUnknown", message, False)

    def _template(self, kind: Kind, owner: Metadata, manifest: Object) -> Iterator[Finding]:
        subject, template = _subject(kind.name, owner), convert(manifest, Pod, kind.name)
        record = read_pod(template, self._shapes, placing=True)
        yield from self._asking(subject, template, record)
        if self._is_judged(template, record):
            namespace = owner.namespace or "default"
            self._next_pods.append(_NextPod(subject, manifest, namespace, kind))

    def _asking(self, subject: str, pod: Pod, record: PodRecord) -> Iterator[Finding]:
        shape = record.shape
        known = (*self._sources.count_resources, *self._sources.share_resources)
        for resource, amount in shape.requests.items():
            if amount and resource not in known and unsupported.SHARED_RESOURCE.match(resource):
                message = f"it asks for {resource}, which fastfit does not share"
                yield Finding(subject, "OtherVendor", message, True)
        if pod.spec.resource_claims and not self._allocates:
            message = "it has resourceClaims, and fastfit reserves their devices only with dra.allocate"
            yield Finding(subject, "DRA", message, True)
        if not shape.asks:
            return
        for warning in shape.selection.warnings:
            yield Finding(subject, "UnsupportedPolicy", warning, False)
        if record.scheduler not in self._routed:
            message = (
                f"scheduler {record.scheduler} places it, so it gets no card from fastfit and ignores holds"
            )
            yield Finding(subject, "OtherScheduler", message, False)

    def _is_judged(self, pod: Pod, record: PodRecord) -> bool:
        by_claim = self._allocates and pod.spec.resource_claims
        return bool(record.shape.asks or record.shape.problem or record.gang or by_claim)


def _owner_of(pod: Pod) -> str:
    meta = pod.metadata
    owner = meta.controller
    if owner is None:
        return _subject("Pod", meta)
    suffix = f"-{meta.labels.get('pod-template-hash')}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return f"Deployment {pod.namespace}/{owner.name.removesuffix(suffix)}"
    return f"{owner.kind} {pod.namespace}/{owner.name}"


def _subject(kind: str, meta: Metadata) -> str:
    if kind in ("Node", "Namespace"):
        return f"{kind} {meta.name}"
    return f"{kind} {meta.namespace or 'default'}/{meta.name}"


def _name_of(kind: Kind, raw: Json) -> str:
    try:
        return _subject(kind.name, decode(raw, Named, kind.name).metadata)
    except InvalidInputError:
        return kind.name
