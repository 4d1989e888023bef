"""Takes a new pod through the webhook and the scheduler, in a cluster where nothing else runs."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from extender.devices.asks import Ask
from extender.devices.sources import device_sources
from extender.ledger.ledger import Ledger
from extender.ledger.question import Question, make_offer
from extender.model.decoding import convert
from extender.model.objects import Metadata, Node, Pod
from extender.model.wording import counted
from extender.scheduling.mutation import (
    Object,
    PodRefusedError,
    check_gang,
    check_node_name,
    mutate,
    opted_out,
    routed_schedulers,
    skipped_namespaces,
)
from extender.scheduling.tolerations import with_resource_tolerations
from extender.scheduling.webhook import check_quota
from extender.settings import Settings

NEVER_FITS = "NeverFits"


class DryRun:
    def __init__(self, settings: Settings) -> None:
        self.ledger = Ledger(settings.gpu)
        self.ledger.dra.profile = settings.dra_profile
        self._settings = settings
        self._sources = device_sources(settings.gpu)
        self._namespaces: dict[str, Metadata] = {}
        # The count resources of the cards that some node shares.
        self._shared: set[str] = set()

    def add_namespace(self, namespace: Metadata) -> None:
        self._namespaces[namespace.name] = namespace

    def add_nodes(self, nodes: Iterable[Node], dra_nodes: Collection[str]) -> None:
        self.ledger.dra_nodes.update(dra_nodes)
        self.ledger.dra.start_counting()
        for node in nodes:
            self.ledger.apply_node(node)
        records = self.ledger.nodes.values()
        self._shared = {card.resource for node in records for card in node.cards if card.shared_by_plugin}

    def create(self, manifest: Object, namespace: str, template: bool = False) -> None:
        """Raise the InvalidInputError that the pod would meet."""
        holder = self._namespaces.get(namespace) or Metadata(name=namespace)
        pod = convert(manifest, Pod, "pod")
        asks = self._sources.read_asks(pod.spec, 0, pod.metadata.annotations)
        # The admission policy refuses this even where the webhook does not look.
        check_node_name(pod, asks, self._shared & self._sources.locking_resources)
        if namespace in skipped_namespaces(self._settings):
            self._check_unrouted(pod, asks, f"the webhook skips namespace {namespace}")
        elif opted_out(pod.metadata, holder):
            self._check_unrouted(pod, asks, "a label turns the webhook off for it")
        else:
            dra = self.ledger.dra
            by_claim = bool(dra.profile and dra.are_for_cards(pod, namespace))
            serves = bool(dra.serving_class())
            mutation = mutate(manifest, holder, self._settings, by_claim=by_claim, class_serves=serves)
            if not template:
                check_gang(mutation.pod, self._settings)
            check_quota(self.ledger, mutation.asks, namespace)
            manifest, pod = mutation.pod, convert(mutation.pod, Pod, "pod")
        if self._settings.scheduling.extended_resource_toleration:
            pod = convert(with_resource_tolerations(manifest, pod), Pod, "pod")
        if pod.spec.scheduler_name in self._settings.scheduler_names:
            self._place(replace(pod, metadata=replace(pod.metadata, namespace=namespace)))

    def _check_unrouted(self, pod: Pod, asks: Sequence[Ask], why: str) -> None:
        """A pod that the webhook leaves alone must say for itself what the webhook would have added."""
        scheduler = pod.spec.scheduler_name or "default-scheduler"
        if scheduler not in routed_schedulers(self._settings):
            return
        for ask in asks:
            if ask.shareable and not ask.counted:
                raise PodRefusedError(
                    "NotRouted", f"{why}, so it gets no card; add a limit of {ask.resource}"
                )
            if ask.resource in self._shared and scheduler not in self._settings.scheduler_names:
                fix = f"set schedulerName: {self._settings.scheduler_name}"
                raise PodRefusedError("NotRouted", f"{why}, so {scheduler} would give it no card; {fix}")

    def _place(self, pod: Pod) -> None:
        record = self.ledger.read(pod)
        refused = record.shape.claims and record.shape.claims.refusal
        if not ((record.shape.asks or refused) and self.ledger.nodes):
            return
        question = Question(self.ledger, record)
        verdicts = question.scan(make_offer(self.ledger))
        if not verdicts.fitting:
            counts = question.reasons(verdicts).most_common()
            reasons = "; ".join(f"{reason.text} ({counted(count, 'node')})" for reason, count in counts)
            raise PodRefusedError(NEVER_FITS, f"no node could take it even when empty: {reasons}")
