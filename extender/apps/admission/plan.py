"""Turns workloads into the pods that they would make, and finds the pods that those would replace."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec

from extender.apps.admission.creation import Creation, Mutate, create, read_pod
from extender.apps.admission.devices import claim_notes, unchecked_claims
from extender.apps.admission.lister import Lister
from extender.apps.admission.quota import claim_cost
from extender.apps.admission.requirement import requirement_workload, with_injected_card
from extender.apps.manifests.reader import MAX_PODS
from extender.apps.manifests.workloads import GPU_INJECT, Workload
from extender.apps.messages import AdmitApp, AppRequirement, Failure
from extender.apps.resource import REQUIREMENT, Key, Member
from extender.cluster.leftovers import free_later
from extender.cluster.pacing import Pacer
from extender.devices.misspellings import misspelt_resources
from extender.ledger.ledger import Ledger
from extender.ledger.loans import assured
from extender.ledger.records import PodRecord
from extender.model.costs import Cost, pod_cost
from extender.model.errors import InvalidInputError, TooLargeError
from extender.model.membership import Membership, read_membership
from extender.model.objects import Metadata, NodeSelector, Pod
from extender.placement.probes import nodes_allowing, nodes_matching
from extender.placement.together import common_nodes
from extender.placement.topology import hard_spreads, repelling_terms, repels_abroad
from extender.placement.trial import Demand
from extender.scheduling.routing import (
    OTHER_SCHEDULER,
    foreign_shares,
    scheduler_warnings,
    stranded_by_scheduler,
)
from extender.settings import Settings

_SPREAD_OPTIONS = ("matchLabelKeys", "nodeAffinityPolicy", "nodeTaintsPolicy")


@dataclass(slots=True)
class Group:
    """One workload's pods."""

    workload: Workload
    # With every default applied.
    pod: Pod
    record: PodRecord
    cost: Cost
    creation: Creation
    demands: list[Demand] = field(default_factory=list)
    # Its present pods: those that the operation leaves alone, and those that it ends or has yet to place.
    staying: list[PodRecord] = field(default_factory=list)
    leaving: list[PodRecord] = field(default_factory=list)
    # No old pod may go until a new one is ready.
    surges: bool = False
    # None unless fastfit will start its pods as a gang.
    gang: Membership | None = None

    @property
    def member(self) -> Member:
        return self.workload.member


@dataclass(slots=True)
class Plan:
    groups: list[Group] = field(default_factory=list)
    # By namespace and name: the claims that do not exist yet.
    claims: dict[Key, Cost] = field(default_factory=dict)
    # Likewise: those that its pods mount, and that exist.
    stored_claims: dict[Key, Cost] = field(default_factory=dict)
    # Why a pod would be refused, or never given its card.
    failures: list[Failure] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Warnings that also void a guarantee.
    doubts: list[str] = field(default_factory=list)

    @property
    def demands(self) -> list[Demand]:
        return [demand for group in self.groups for demand in group.demands]

    @property
    def leaving(self) -> list[PodRecord]:
        return [pod for group in self.groups for pod in group.leaving]

    @property
    def staying(self) -> list[PodRecord]:
        return [pod for group in self.groups for pod in group.staying]


class Planner:
    """Call `add` for each workload, and then `finish`."""

    def __init__(
        self, ledger: Ledger, settings: Settings, lister: Lister, mutate: Mutate, request: AdmitApp
    ) -> None:
        self.plan = Plan()
        self._ledger = ledger
        self._settings = settings
        self._lister = lister
        self._mutate = mutate
        self._request = request
        self._pacer = Pacer()
        self._pods = 0

    async def add(self, workload: Workload, present: Sequence[PodRecord], rolls: bool) -> None:
        """`present` are the pods that it gets credit for. Unless it `rolls`, they stay as they are."""
        try:
            group = await self._group(workload)
        except InvalidInputError as error:
            # Reworded in place, because some kinds of error take more than a message.
            error.args, error.manifest = (f"{workload.title}: {error}",), workload.manifest
            raise
        wanted = await self._demands(group, len(self.plan.groups))
        self._pods += len(wanted)
        if self._pods > MAX_PODS:
            raise TooLargeError(
                f"manifests: with {workload.title} the app has {self._pods} pods, and at most {MAX_PODS} "
                "are tried; a DaemonSet has one on each of its nodes"
            )
        self.plan.groups.append(group)
        alive = [pod for pod in present if pod.node and not pod.terminating]
        if rolls:
            group.surges = bool(alive and wanted) and workload.needs_surge(len(wanted))
            # A Deployment that shrinks drops old pods first, which makes the room.
            group.surges &= workload.member.kind == "DaemonSet" or len(alive) <= len(wanted)
        elif workload.member.kind == "DaemonSet":
            served = {pod.node for pod in alive}
            group.staying, wanted = alive, [each for each in wanted if served.isdisjoint(each.nodes or ())]
        else:
            group.staying = [pod async for pod in self._pacer.over(alive) if _strike(wanted, pod)]
        kept = {pod.uid for pod in group.staying}
        group.leaving = [pod for pod in present if pod.uid not in kept]
        group.demands = wanted
        if wanted and workload.member.kind != REQUIREMENT:
            await self._review(group)

    async def finish(self, counting: bool) -> Plan:
        """When `counting` copies, each needs the requirement's card, whether or not a pod asks for it."""
        request, plan = self._request, self.plan
        cardless = not any(
            group.record.shape.asks or group.member.kind == REQUIREMENT for group in plan.groups
        )
        if cardless and request.requirement and request.requirement.amounts()["gpu"]:
            plan.doubts.append(
                "requirement.gpu was checked, but no pod of the manifests asks for a card, so none is held; "
                f"give a container a GPU limit, or its workload Olares's annotation {GPU_INJECT}"
            )
            if counting:
                card = AppRequirement(gpu=request.requirement.gpu, gpu_type=request.requirement.gpu_type)
                key = request.namespace, request.name
                await self.add(requirement_workload(key, card, self._settings.gpu), (), rolls=True)
        self._review_gangs()
        self._review_borrowing()
        plan.doubts += self._lister.doubts
        free_later(plan.groups)
        return plan

    def _review_borrowing(self) -> None:
        loans, teams = self._ledger.loans, dict[str, list[PodRecord]]()
        for group in self.plan.groups:
            if group.record.shape.asks and loans.covers(group.member.namespace) and not self._request.reserve:
                added = max(len(group.demands) - len(group.leaving), 0)
                teams.setdefault(group.member.namespace, []).extend([group.record] * added)
        self.plan.warnings += (
            f"namespace {namespace} would go beyond its claim, and pods that borrow may be evicted"
            for namespace, pods in teams.items()
            if pods and not loans.own_kinds(pods)
        )

    def _review_gangs(self) -> None:
        """A gang that is short of members never starts, however much room there is."""
        members: Counter[tuple[str, str]] = Counter()
        for group in self.plan.groups:
            if gang := group.gang:
                members[_gang_key(group, gang)] += len(group.demands) + len(group.staying)
        for group in self.plan.groups:
            if not (gang := group.gang) or not group.demands:
                continue
            title, count = group.member.title, members[_gang_key(group, gang)]
            if gang.required_topology:
                self.plan.doubts.append(
                    f"{title}: that its gang must share one {gang.required_topology} was not checked"
                )
            if count >= gang.size:
                continue
            text = f"its gang starts only with {gang.size} members, and the manifests make {count} at once"
            # Members of a named gang may come from elsewhere, and those that have succeeded count too.
            if gang.format != "controller" or group.staying or group.leaving:
                self.plan.doubts.append(f"{title}: {text}")
            else:
                self.plan.failures.append(Failure("pod", "GangIncomplete", f"in {title}, {text}"))

    async def _group(self, workload: Workload) -> Group:
        member, request = workload.member, self._request
        if request.requirement:
            workload = with_injected_card(workload, request.requirement, self._settings.gpu)
        creation = await create(
            self._lister,
            self._mutate,
            self._settings,
            workload.template,
            member.namespace,
            member.kind,
            request.reserve,
        )
        free_later(creation.template)
        read = await read_pod(creation.template)
        keys = self._ledger.sources.pod_keys
        notes = {key: text for key, text in read.metadata.annotations.items() if key in keys}
        notes |= claim_notes(self._ledger, self._lister, read, member.namespace)
        pod = Pod(Metadata(namespace=member.namespace, labels=member.labels, annotations=notes), read.spec)
        cost = pod_cost(pod)
        if member.kind == REQUIREMENT:
            cost = cost._replace(unnamed=frozenset())
        record, nodes = self._ledger.read(pod), self._ledger.nodes.values()
        if request.reserve or record.scheduler not in self._settings.scheduler_names:
            record = assured(record)
        for mistake in misspelt_resources(record.shape.requests, self._ledger.settings, nodes):
            self.plan.warnings.append(f"{member.title}: {mistake}")
        gang = read_membership(read.metadata) if record.scheduler in self._settings.scheduler_names else None
        return Group(workload, pod, record, cost, creation, gang=gang)

    async def _demands(self, group: Group, kind: int) -> list[Demand]:
        member, spec = group.member, group.record.shape.spec
        shared: tuple[NodeSelector, ...] = ()
        for volume in spec.volumes:
            await self._pacer.breathe()
            if volume.persistent_volume_claim:
                shared += await self._ties(group, volume.persistent_volume_claim.claim_name)
        reach = nodes_matching(self._ledger, group.record, shared)
        if member.kind == "DaemonSet":
            nodes = nodes_allowing(self._ledger, group.record, spec)
            return [Demand(kind, common_nodes(reach, frozenset([node]))) for node in nodes]
        if not group.workload.spec.volume_claim_templates:
            return [Demand(kind, reach, "", shared)] * member.replicas
        demands, start = [], group.workload.spec.ordinals.start
        for name in (f"{member.name}-{ordinal}" for ordinal in range(start, start + member.replicas)):
            own: tuple[NodeSelector, ...] = ()
            for template in group.workload.spec.volume_claim_templates:
                await self._pacer.breathe()
                claim = f"{template.metadata.name}-{name}"
                if await self._lister.stored_claim(member.namespace, claim):
                    own += await self._ties(group, claim)
                else:
                    self.plan.claims[member.namespace, claim] = claim_cost(template)
                    self._unbound(group, template.metadata.name)
            nodes_for_it = common_nodes(reach, nodes_matching(self._ledger, group.record, own))
            demands.append(Demand(kind, nodes_for_it, name if own else "", shared + own))
        return demands

    async def _ties(self, group: Group, name: str) -> tuple[NodeSelector, ...]:
        """The node affinity of a claim's volume, if it has one that is known."""
        namespace = group.member.namespace
        claim = await self._lister.stored_claim(namespace, name)
        if claim is not None:
            self.plan.stored_claims[namespace, name] = claim_cost(claim)
        elif claim := self._lister.own_claims(namespace).get(name):
            self.plan.claims[namespace, name] = claim_cost(claim)
        if claim is None:
            self.plan.doubts.append(
                f"{group.member.title}: claim {name} does not exist, so its pods will wait"
            )
        elif not claim.spec.volume_name:
            self._unbound(group, name)
        elif selector := await self._lister.volume_nodes(claim.spec.volume_name):
            return (selector,)
        return ()

    def _unbound(self, group: Group, claim: str) -> None:
        text = f"{group.member.title}: claim {claim} is not bound, so where its volume can go was not checked"
        self.plan.warnings.append(text)

    async def _review(self, group: Group) -> None:
        title, spec = group.member.title, group.pod.spec
        # A resume reads the stored workloads, and a snapshot of one keeps no security context.
        sketch = not (self._lister.live_cluster or self._request.manifests) and self._request.op == "resume"
        for failure in group.creation.failures:
            if sketch and failure.reason == "PodSecurityViolated":
                continue
            self.plan.failures.append(
                Failure(failure.resource, failure.reason, f"in {title}, {failure.message}")
            )
        self.plan.doubts += [f"{title}: {text}" for text in group.creation.doubts]
        self._review_cards(group)
        for each in () if spec.resources else spec.init_containers + spec.containers:
            if missing := [name for name in ("cpu", "memory") if name not in each.resources.requests]:
                self.plan.warnings.append(
                    f"{title}: container {each.name} has no requests for {' or '.join(missing)}, "
                    "so none was counted"
                )
        if any(volume.ephemeral for volume in spec.volumes):
            self.plan.warnings.append(f"{title}: where its ephemeral volumes can go was not checked")
        unchecked = list(_unchecked(group))
        if group.record.shape.devices_chosen:
            unchecked += unchecked_claims(self._ledger, group.record)
        self.plan.doubts += [f"{title}: {what} was not checked" for what in unchecked]

    def _review_cards(self, group: Group) -> None:
        """Whether fastfit sees all that the pods want of cards, and will be the one to assign them."""
        title, pod, settings = group.member.title, group.record, self._settings
        doubts = list(foreign_shares(group.workload.template["metadata"].get("annotations", {}), settings))
        if group.workload.gpu_inject and not pod.shape.asks and self._request.requirement is None:
            doubts.append("Olares adds its GPU later, so none was counted; send the app's requirement too")
        if stranded := stranded_by_scheduler(self._ledger, pod, settings):
            # Other pods that miss fastfit have opted out of its webhook, which is the author's choice.
            if self._request.reserve or pod.scheduler == "default-scheduler":
                doubts.append(stranded)
            else:
                self.plan.failures.append(Failure("gpu", OTHER_SCHEDULER, f"in {title}, {stranded}"))
        warnings = [*pod.shape.selection.warnings, *scheduler_warnings(self._ledger, pod, settings)]
        self.plan.warnings += [f"{title}: {text}" for text in warnings]
        self.plan.doubts += [f"{title}: {text}" for text in doubts]


def _gang_key(group: Group, gang: Membership) -> tuple[str, str]:
    return group.member.namespace, group.member.title if gang.format == "controller" else gang.name


def _unchecked(group: Group) -> Iterator[str]:
    spec, written = group.pod.spec, group.workload.template["spec"]
    if spec.affinity.pod_affinity.required:
        yield "required pod affinity (podAffinity)"
    terms = repelling_terms(group.record)
    if repels_abroad(group.record):
        yield "anti-affinity to the pods of other namespaces"
    rules = [written.get("topologySpreadConstraints") if hard_spreads(group.record) else None]
    rules.append(written["affinity"].get("podAntiAffinity") if terms else None)
    text = msgspec.json.encode(rules).decode()
    yield from (option for option in (*_SPREAD_OPTIONS, "mismatchLabelKeys") if f'"{option}"' in text)
    if group.record.shape.claims_left_to_kube_scheduler:
        yield "resourceClaims"
    if spec.scheduling_gates:
        yield "what lifts its schedulingGates"
    if group.record.in_group:
        yield "the rest of its pod group"


def _strike(wanted: list[Demand], pod: PodRecord) -> bool:
    """Remove the demand that a present pod already meets."""
    fitting = (
        at
        for at, demand in enumerate(wanted)
        if demand.name in ("", pod.name) and (demand.nodes is None or pod.node in demand.nodes)
    )
    if (at := next(fitting, None)) is not None:
        del wanted[at]
    return at is not None
