"""The fields of Kubernetes objects that fastfit reads. Decoding skips all others."""

from collections.abc import Iterable

from msgspec import Struct, field

from extender.model.quantity import Quantity


class Shaped(Struct, rename="camel", frozen=True, gc=False, omit_defaults=True):
    """Base of everything decoded from the API: camelCase on the wire, and never part of a cycle."""


class OwnerReference(Shaped, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Shaped, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Named(Shaped, frozen=True):
    """Any object, read for its identity alone."""

    api_version: str = ""
    kind: str = ""
    metadata: Metadata = field(default_factory=Metadata)


class Requirement(Shaped, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(Shaped, frozen=True):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()


class NodeTerm(Shaped, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Shaped, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class PreferredNodeTerm(Shaped, frozen=True):
    preference: NodeTerm = NodeTerm()
    weight: int = 1


class NodeAffinity(Shaped, frozen=True):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: tuple[PreferredNodeTerm, ...] = field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class PodTerm(Shaped, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PreferredPodTerm(Shaped, frozen=True):
    pod_affinity_term: PodTerm = PodTerm()


class PodAffinity(Shaped, frozen=True):
    required: tuple[PodTerm, ...] = field(default=(), name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: tuple[PreferredPodTerm, ...] = field(
        default=(), name="preferredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Shaped, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Spread(Shaped, frozen=True):
    topology_key: str = ""
    when_unsatisfiable: str = "DoNotSchedule"
    max_skew: int = 1
    min_domains: int = 1
    label_selector: LabelSelector | None = None


class Toleration(Shaped, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class Taint(Shaped, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class Resources(Shaped, frozen=True):
    requests: dict[str, Quantity] = field(default_factory=dict)
    limits: dict[str, Quantity] = field(default_factory=dict)


class Port(Shaped, frozen=True):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class Container(Shaped, frozen=True):
    name: str = ""
    resources: Resources = field(default_factory=Resources)
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""

    @property
    def is_sidecar(self) -> bool:
        """Only meaningful for an init container."""
        return self.restart_policy == "Always"


class VolumeClaim(Shaped, frozen=True):
    claim_name: str = ""


class Present(Shaped, frozen=True):
    """A block that matters only by being there, or by its name."""

    name: str = ""


class EmptyDir(Shaped, frozen=True):
    medium: str = ""


class PodClaim(Shaped, frozen=True):
    """In a pod's spec it has a claim or a template. In its status, the claim made from the template."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class Volume(Shaped, frozen=True):
    persistent_volume_claim: VolumeClaim | None = None
    ephemeral: Present | None = None
    name: str = ""
    empty_dir: EmptyDir | None = None
    host_path: Present | None = None


class SchedulingGroup(Shaped, frozen=True):
    pod_group_name: str = ""


class PodSpec(Shaped, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] = field(default_factory=dict)
    node_name: str = ""
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    host_network: bool = False
    active_deadline_seconds: int | None = None
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    scheduler_name: str = ""
    scheduling_gates: tuple[Present, ...] = ()
    scheduling_group: SchedulingGroup = SchedulingGroup()
    resource_claims: tuple[PodClaim, ...] = ()
    volumes: tuple[Volume, ...] = ()


class Condition(Shaped, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


def job_finished(conditions: Iterable[Condition]) -> bool:
    return any(each.type in ("Complete", "Failed") and each.status == "True" for each in conditions)


class Termination(Shaped, frozen=True):
    exit_code: int = 0


class ContainerState(Shaped, frozen=True):
    terminated: Termination | None = None


class ContainerStatus(Shaped, frozen=True):
    name: str = ""
    state: ContainerState = ContainerState()
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = field(default_factory=dict)


class RequestMapping(Shaped, frozen=True):
    resource_name: str = ""


class ExtendedResourceClaim(Shaped, frozen=True):
    request_mappings: tuple[RequestMapping, ...] = ()
    resource_claim_name: str = ""


class PodStatus(Shaped, frozen=True):
    phase: str = ""
    reason: str = ""
    start_time: str | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    nominated_node_name: str = ""
    extended_resource_claim_status: ExtendedResourceClaim | None = None
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    # What the kubelet has applied to the whole pod, and what it has admitted.
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = field(default_factory=dict)


class Pod(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = PodStatus()

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or "default"

    @property
    def uid(self) -> str:
        """A manifest has no UID yet, so its name stands in. Empty for a pod with neither."""
        meta = self.metadata
        return meta.uid or (f"{self.namespace}/{meta.name}" if meta.name else "")

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")


class NodeSpec(Shaped, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Shaped, frozen=True):
    allocatable: dict[str, Quantity] | None = None
    capacity: dict[str, Quantity] = field(default_factory=dict)


class Node(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = field(default_factory=NodeStatus)


class QuotaScope(Shaped, frozen=True):
    scope_name: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class ScopeSelector(Shaped, frozen=True):
    match_expressions: tuple[QuotaScope, ...] = ()


class QuotaSpec(Shaped, frozen=True):
    hard: dict[str, Quantity] = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()

    @property
    def all_scopes(self) -> tuple[QuotaScope, ...]:
        return (*map(QuotaScope, self.scopes), *self.scope_selector.match_expressions)


class QuotaStatus(Shaped, frozen=True):
    hard: dict[str, Quantity] = field(default_factory=dict)
    used: dict[str, Quantity] = field(default_factory=dict)


class ResourceQuota(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)

    @property
    def title(self) -> str:
        return f"ResourceQuota {self.metadata.name}" if self.metadata.name else "a ResourceQuota"
