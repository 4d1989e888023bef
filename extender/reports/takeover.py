"""What would change for a cluster's workloads if fastfit took over from HAMi's scheduler. No I/O."""

from collections.abc import Iterable, Iterator

from msgspec import Struct, field

from extender.cluster import kinds
from extender.cluster.kinds import Kind
from extender.devices.asks import split
from extender.devices.hami import unsupported
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord, read_pod
from extender.ledger.shapes import Shapes
from extender.model.decoding import Json, decode
from extender.model.errors import InvalidInputError
from extender.model.objects import Condition, Metadata, Named, Node, Pod, Shaped
from extender.scheduling.mutation import routed_schedulers
from extender.settings import Settings

# Nodes come first, since a pod is judged by the cards that it runs on.
KINDS = (
    kinds.NODE,
    kinds.POD,
    kinds.DEPLOYMENT,
    kinds.STATEFUL_SET,
    kinds.DAEMON_SET,
    kinds.JOB,
    kinds.CRON_JOB,
)


class Finding(Struct, frozen=True, order=True):
    # Such as "Deployment team-a/chat" or "Node n1".
    subject: str
    reason: str
    message: str
    # True where fastfit cannot serve it; false where it will, but differently.
    blocking: bool


class _JobSpec(Shaped, frozen=True):
    template: Pod | None = None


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
    findings.update(survey.overbooked())
    return sorted(findings, key=lambda each: (not each.blocking, each))


class _Survey:
    def __init__(self, settings: Settings) -> None:
        self._ledger = Ledger(settings.gpu)
        self._shapes = Shapes(settings.gpu)
        self._sources = self._shapes.sources
        self._routed = routed_schedulers(settings)

    def read(self, kind: Kind, raw: Json) -> Iterator[Finding]:
        if kind == kinds.NODE:
            yield from self._node(decode(raw, Node, "node"))
        elif kind == kinds.POD:
            pod = decode(raw, Pod, "pod")
            if not pod.finished:
                yield from self._pod(_owner_of(pod), pod)
        else:
            workload = decode(raw, _Workload, kind.name)
            template = workload.spec.template or workload.spec.job_template.spec.template
            ended = any(
                c.type in ("Complete", "Failed") and c.status == "True" for c in workload.status.conditions
            )
            if template is not None and not ended:
                yield from self._template(_subject(kind.name, workload.metadata), template)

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

    def _node(self, node: Node) -> Iterator[Finding]:
        self._ledger.apply_node(node)
        record, subject = self._ledger.nodes[node.metadata.name], f"Node {node.metadata.name}"
        if record.problem:
            yield Finding(subject, "CardsUnreadable", f"it will take no GPU pods: {record.problem}", True)
        if count := [card.state for card in record.cards].count("partitioned"):
            yield Finding(subject, "MIG", f"{count} of its cards are in MIG mode, and will be left out", True)
        known = [source.registration for source in self._sources.sharing.values()]
        for key in node.metadata.annotations:
            if key not in known and unsupported.REGISTRATION.fullmatch(key):
                yield Finding(subject, "OtherVendor", f"the devices in {key} will not be shared", True)

    def _pod(self, subject: str, pod: Pod) -> Iterator[Finding]:
        self._ledger.apply_pod(pod)
        record = self._ledger.pods[pod.uid]
        yield from self._asking(subject, pod, record)
        if not (record.shape.asks and (node := self._ledger.nodes.get(record.node))):
            return
        given = {share.card for shares in record.cards for share in shares}
        usable = [card for card in node.cards if card.id in given] or node.cards
        if usable and all(card.state == "partitioned" for card in usable):
            message = "it runs on MIG cards, and its next pods will go to other cards or wait"
            yield Finding(subject, "MIG", message, True)
            return
        shared = {card.resource for card in node.cards if not card.whole}
        for resource, _, cards in split(record.shape.asks, record.cards):
            if resource in shared and not cards:
                key = self._sources.sharing[resource].allocated
                message = f"{key} does not say which card it has, so all on {node.name} are charged"
                yield Finding(subject, "CardUnknown", message, False)

    def _template(self, subject: str, template: Pod) -> Iterator[Finding]:
        record = read_pod(template, self._shapes, placing=True)
        yield from self._asking(subject, template, record)
        if template.spec.node_name and any(ask.shareable for ask in record.shape.asks):
            message = "a GPU pod that sets nodeName is refused; use a nodeSelector on kubernetes.io/hostname"
            yield Finding(subject, "NodeName", message, True)

    def _asking(self, subject: str, pod: Pod, record: PodRecord) -> Iterator[Finding]:
        shape = record.shape
        known = (*self._sources.count_resources, *self._sources.share_resources)
        for resource, amount in shape.requests.items():
            if amount and unsupported.MIG_RESOURCE.match(resource):
                message = f"it asks for {resource}, and fastfit assigns no MIG devices"
                yield Finding(subject, "MIG", message, True)
            elif amount and resource not in known and unsupported.SHARED_RESOURCE.match(resource):
                message = f"it asks for {resource}, which fastfit does not share"
                yield Finding(subject, "OtherVendor", message, True)
        if pod.spec.resource_claims:
            message = "it has resourceClaims, and fastfit neither counts nor reserves the devices behind them"
            yield Finding(subject, "DRA", message, True)
        if not shape.asks:
            return
        if shape.problem:
            yield Finding(subject, "InvalidRequest", shape.problem, True)
        if set(shape.selection.modes) == {"mig"}:
            yield Finding(subject, "MIG", "it accepts only cards in MIG mode, so it will stay Pending", True)
        for warning in shape.selection.warnings:
            yield Finding(subject, "UnsupportedPolicy", warning, False)
        if record.scheduler not in self._routed:
            message = (
                f"scheduler {record.scheduler} places it, so it gets no card from fastfit and ignores holds"
            )
            yield Finding(subject, "OtherScheduler", message, False)


def _owner_of(pod: Pod) -> str:
    meta = pod.metadata
    owner = next((each for each in meta.owner_references if each.controller), None)
    if owner is None:
        return _subject("Pod", meta)
    suffix = f"-{meta.labels.get('pod-template-hash')}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return f"Deployment {pod.namespace}/{owner.name.removesuffix(suffix)}"
    return f"{owner.kind} {pod.namespace}/{owner.name}"


def _subject(kind: str, meta: Metadata) -> str:
    return f"Node {meta.name}" if kind == "Node" else f"{kind} {meta.namespace or 'default'}/{meta.name}"


def _name_of(kind: Kind, raw: Json) -> str:
    try:
        return _subject(kind.name, decode(raw, Named, kind.name).metadata)
    except InvalidInputError:
        return kind.name
