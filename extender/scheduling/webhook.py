"""Applies the pod mutation with what the cluster says about the pod's namespace."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from extender.cluster.cache import Cache
from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import NAMESPACE
from extender.cluster.pacing import aside
from extender.devices.asks import Ask
from extender.devices.dra.claims import references
from extender.devices.misspellings import misspelt_resources
from extender.ledger.ledger import Ledger
from extender.ledger.quotas import GpuLimit
from extender.model.costs import pod_cost
from extender.model.decoding import convert, decode, from_parsed
from extender.model.membership import Format
from extender.model.objects import Metadata, Named, Pod, PodSpec
from extender.model.requests import effective_request
from extender.placement.reservations import Reservations
from extender.scheduling.bypass import Bypassers
from extender.scheduling.kept_quota import KeptQuota
from extender.scheduling.mutation import (
    Mutation,
    Object,
    PodRefusedError,
    check_gang,
    check_node_name,
    mutate,
)
from extender.settings import Settings

_NAME = re.compile(r"[a-z0-9][-a-z0-9]{0,62}")
_RETRYING = ("ReplicaSet", "StatefulSet", "DaemonSet", "Job")


class PodWebhook:
    def __init__(
        self, cluster: Cluster, reservations: Reservations, namespaces: Cache[Named], settings: Settings
    ) -> None:
        self._cluster = cluster
        self._ledger = reservations.ledger
        self._reservations = reservations
        self._kept_quota = KeptQuota(reservations)
        self._bypassers = Bypassers(reservations.ledger, settings.scheduler_names)
        self._namespaces = namespaces
        self._settings = settings
        # Each is given a namespace and labels, and says whether that pod must pass through fastfit.
        self.claimants: list[Callable[[str, Mapping[str, str]], bool]] = []
        # Returns the formats of gang whose groups cannot be read.
        self.unavailable: Callable[[], list[Format]] = list

    def mutated(self, pod: Object, namespace: str, claimed: bool = False) -> Object:
        """Return a copy of a pod or a template as it would be stored, or raise InvalidInputError.

        With `claimed`, the answer is as if a claimant had said yes. Quota is left to the caller.
        """
        return self._mutation(pod, self._known(namespace), claimed)().pod

    async def mutated_aside(self, pod: Object, namespace: str, claimed: bool = False) -> Object:
        """As `mutated`, for a pod that may be large."""
        return (await aside(pod, self._mutation(pod, self._known(namespace), claimed))).pod

    async def review(self, pod: Object, namespace: str, dry_run: bool = False) -> Mutation:
        """For a pod that is being created. It promises nothing, so any replica may answer."""
        mutation = await aside(pod, self._mutation(pod, await self._fetched(namespace), claimed=False))
        check_gang(mutation.pod, self._settings)
        if self._settings.dra.allocate:
            self._check_templates(pod, mutation.pod, namespace)
        if any(ask.stock for ask in mutation.asks):
            self._check_named_node(mutation)
        check_quota(self._ledger, mutation.asks, namespace)
        if self._ledger.quotas.objects(namespace) and self._reservations.active(namespace):
            await self._check_kept_quota(mutation.pod, namespace, dry_run)
        await self.check_claim(mutation.pod, namespace, dry_run)
        return mutation._replace(warnings=(*mutation.warnings, *await self._misspellings(pod)))

    def _check_templates(self, pod: Object, mutated: Object, namespace: str) -> None:
        """A pod's scheduler cannot be changed, and a network card's claim would wait for ever in the profile.

        So where a controller will try again, the pod waits until its templates tell where it belongs.
        """
        spec, profile = mutated.get("spec", {}), self._settings.dra_profile
        if not spec.get("resourceClaims") or spec.get("schedulerName") != profile:
            return
        read = from_parsed(pod, Pod, "pod")
        retried = any(each.controller and each.kind in _RETRYING for each in read.metadata.owner_references)
        dra = self._ledger.dra
        if not retried or read.spec.scheduler_name == profile or dra.are_for_cards(read, namespace):
            return
        for each in references(read):
            if each.template and dra.spec_of(namespace, each) is None:
                raise PodRefusedError(
                    "ClaimNotFound",
                    f"ResourceClaimTemplate {each.template} does not exist yet, and it decides the pod's "
                    "scheduler; the pod's controller will try again",
                )

    def _check_named_node(self, mutation: Mutation) -> None:
        """Whole cards need no scheduler, unless the node's plugin turns out to be one that shares them."""
        name = str(mutation.pod["spec"].get("nodeName", ""))
        if node := self._ledger.nodes.get(name):
            shared = {card.resource for card in node.cards if not card.whole}
            locking = shared & self._ledger.sources.locking_resources
            check_node_name(Pod(spec=PodSpec(node_name=name)), mutation.asks, locking)

    async def _misspellings(self, pod: Object) -> Iterator[str]:
        """Only a warning, because a node that has the resource may be on its way."""
        requests = await aside(pod, lambda: effective_request(from_parsed(pod, Pod, "pod")))
        return misspelt_resources(requests, self._settings.gpu, self._ledger.nodes.values())

    def _mutation(self, pod: Object, namespace: Metadata, claimed: bool) -> Callable[[], Mutation]:
        """What is returned reads nothing of the cluster."""
        if self.claimants and not claimed:
            labels = convert({"metadata": pod.get("metadata")}, Named, "pod").metadata.labels
            claimed = any(claims(namespace.name, labels) for claims in self.claimants)
        return partial(
            mutate,
            pod,
            namespace,
            self._settings,
            claimed,
            self.unavailable(),
            self._by_claim(pod, namespace),
            self._settings.dra.allocate and bool(self._ledger.dra.serving_class()),
        )

    def _by_claim(self, pod: Object, namespace: Metadata) -> bool:
        spec = pod.get("spec")
        if not (isinstance(spec, dict) and spec.get("resourceClaims")):
            return False
        read = convert({"spec": {"resourceClaims": spec["resourceClaims"]}}, Pod, "pod")
        answer = self._ledger.dra.are_for_cards(read, namespace.name)
        # A chart may create a pod before its template, and no other scheduler could give it these cards.
        return self._settings.dra.allocate if answer is None else answer

    def _known(self, namespace: str) -> Metadata:
        known = self._namespaces.get("", namespace)
        return known.metadata if known else Metadata(name=namespace)

    async def _fetched(self, namespace: str) -> Metadata:
        """A chart creates its namespace and its pods at once, so the pod may come before the watch."""
        if _NAME.fullmatch(namespace) and self._namespaces.get("", namespace) is None:
            try:
                return decode(await self._cluster.get(NAMESPACE, "", namespace), Named, "namespace").metadata
            except ApiError as error:
                if error.status != 404:
                    raise
        return self._known(namespace)

    async def check_claim(self, manifest: Object, namespace: str, dry_run: bool) -> None:
        """Raise InvalidInputError for a new pod that would bypass the scheduler and borrow."""
        if not self._ledger.loans.covers(namespace):
            return
        pod = await aside(manifest, lambda: from_parsed(manifest, Pod, "pod"))
        self._bypassers.admit(replace(pod, metadata=replace(pod.metadata, namespace=namespace)), dry_run)

    async def _check_kept_quota(self, manifest: Object, namespace: str, dry_run: bool) -> None:
        pod = await aside(manifest, lambda: from_parsed(manifest, Pod, "pod"))
        # Its name may be generated only after this webhook.
        name = pod.metadata.name or str(manifest.get("metadata", {}).get("generateName", ""))
        pod = replace(pod, metadata=replace(pod.metadata, name=name, namespace=namespace))
        record = self._ledger.read_any(pod)
        if not record.static:
            self._kept_quota.admit(record, pod_cost(pod), dry_run)


def check_quota(ledger: Ledger, asks: Sequence[Ask], namespace: str) -> None:
    """Refuse a pod that is over the quota all by itself. One that has to wait its turn may."""
    for meter, limit in ledger.quotas.limits(namespace).items():
        _check_limit([ask for ask in asks if ledger.meter_of(ask.resource) == meter], limit, namespace)


def _check_limit(asks: Sequence[Ask], limit: GpuLimit, namespace: str) -> None:
    memory = cores = 0
    for ask in asks:
        # Cores that the pod did not name depend on the card, so only a share's own figures count.
        named_cores = 0 if ask.percent == 100 else ask.cores
        needs = memory + ask.count * ask.memory, cores + ask.count * named_cores
        for need, most, unit in zip(needs, limit, ("MiB of GPU memory", "GPU cores"), strict=True):
            if most is not None and need > most:
                raise PodRefusedError(
                    "OverQuota",
                    f"the pod needs {need} {unit}, more than the ResourceQuota of namespace {namespace} "
                    "allows in all; ask for less, or raise the quota",
                )
        if ask.lasting:
            memory, cores = needs
