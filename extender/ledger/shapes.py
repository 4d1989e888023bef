"""A shape is all that placing or charging a pod depends on. Pods that are alike share one."""

from dataclasses import dataclass, field

import msgspec

from extender.devices import selection
from extender.devices.asks import Ask
from extender.devices.dra.wants import Claims
from extender.devices.selection import Selection
from extender.devices.sources import device_sources
from extender.devices.vendors.choosing import pod_selection
from extender.devices.vendors.plain import PlainVendor
from extender.model.errors import InvalidInputError, TooLargeError
from extender.model.objects import Affinity, Pod, PodAffinity, PodSpec
from extender.model.requests import HostPort, effective_request, host_ports, qos_class
from extender.model.width import check_width
from extender.settings.gpu import GpuSettings

_KEPT = 4096
# A pod with a fingerprint this short is quickly judged, whatever it holds.
_NARROW_BYTES = 4096
_fingerprint = msgspec.msgpack.Encoder().encode


@dataclass(frozen=True, slots=True)
class Shape:
    # Millicores and whole units, with 1 under "pods".
    requests: dict[str, int]
    ports: tuple[HostPort, ...]
    asks: tuple[Ask, ...]
    qos: int
    # Equal shapes are those that are charged alike, so the rest is left out of comparisons.
    containers: int = field(compare=False)
    selection: Selection = field(compare=False)
    # The constraints on where it goes. It has no containers, and only claimed volumes.
    # A bound pod keeps only its required anti-affinity, which still bears on others.
    spec: PodSpec = field(compare=False)
    # Why it can never be placed; empty for a sound pod.
    problem: str = field(compare=False)
    # Node labels, as key and value, that mark where it would keep a reserved pod out.
    avoided: frozenset[tuple[str, str]] = field(default=frozenset(), compare=False)
    # Those besides NVIDIA that it asks of.
    vendors: tuple[PlainVendor, ...] = field(default=(), compare=False)
    # For a pod with `resourceClaims`, in a cluster that has devices.
    claims: Claims | None = field(default=None, compare=False)

    @property
    def asks_by_claim(self) -> bool:
        return self.claims is not None and bool(self.claims.wants)

    @property
    def tells_cards_apart(self) -> bool:
        """Whether it may take one card and not another of the same model and size."""
        wants = self.claims.wants if self.claims else ()
        by_selector = any(want.filter.selectors for want in wants)
        return by_selector or bool(self.selection.use_ids or self.selection.avoid_ids)

    @property
    def devices_chosen(self) -> bool:
        """Whether fastfit is to allocate its claims."""
        return self.claims is not None and self.claims.chosen

    @property
    def claimed_at_bind(self) -> bool:
        """Whether its request is plain, and fastfit makes it a claim for any cards of a DeviceClass."""
        return self.devices_chosen and bool(self.asks) and not self.spec.resource_claims

    @property
    def claims_left_to_kube_scheduler(self) -> bool:
        return bool(self.spec.resource_claims) and not self.devices_chosen


class Shapes:
    """Reads shapes, and remembers the most recent ones."""

    def __init__(self, settings: GpuSettings) -> None:
        self.sources = device_sources(settings)
        self._settings = settings
        self._known: dict[bytes, Shape] = {}

    def of(self, pod: Pod, placing: bool) -> Shape:
        """Raise InvalidInputError for a bad quantity. Without `placing`, most constraints are dropped."""
        spec, status, annotations = pod.spec, pod.status, pod.metadata.annotations
        constraints = _constraints(spec) if placing else _lasting_constraints(spec)
        resizing: list[object] = [
            (each.name, each.resources, each.allocated_resources)
            for each in status.container_statuses + status.init_container_statuses
            if each.resources and spec.node_name
        ]
        if spec.node_name and (status.resources or status.allocated_resources):
            resizing.append(("", status.resources, status.allocated_resources))
        key = _fingerprint(
            (
                (spec.containers, spec.init_containers, spec.resources, spec.overhead, spec.host_network),
                constraints,
                resizing
                and (resizing, [c.reason for c in status.conditions if c.type == "PodResizePending"]),
                annotations and [annotations.get(key) for key in selection.KEYS],
            )
        )
        shape = self._shape(key, pod, constraints)
        if shape.vendors:
            # Only now is it known which other annotations count, so other pods never look for them.
            own = [annotations.get(name) for vendor in shape.vendors for name in vendor.read_keys]
            return self._shape(key + _fingerprint(own), pod, constraints)
        return shape

    def _shape(self, key: bytes, pod: Pod, constraints: PodSpec) -> Shape:
        shape = self._known.pop(key, None) or self._read(pod, constraints, len(key) > _NARROW_BYTES)
        if len(self._known) >= _KEPT:
            del self._known[next(iter(self._known))]
        self._known[key] = shape
        return shape

    def _read(self, pod: Pod, constraints: PodSpec, may_be_wide: bool) -> Shape:
        spec, annotations = pod.spec, pod.metadata.annotations
        requests = effective_request(pod) | {"pods": 1}
        problems = list(self.sources.impossible_asks(spec, annotations))
        try:
            minimum = selection.minimum_card_memory(annotations)
        except InvalidInputError as error:
            minimum = 0
            problems.append(str(error))
        try:
            if may_be_wide:
                # Only what is in the fingerprint may count, since other pods share the shape.
                check_width(constraints, spec.containers + spec.init_containers)
        except TooLargeError as error:
            problems.append(str(error))
        if not spec.containers:
            problems.append("the pod has no containers in spec.containers")
        asks = self.sources.read_asks(spec, minimum, annotations)
        return Shape(
            requests=requests,
            ports=host_ports(spec),
            asks=asks,
            qos=qos_class(spec),
            containers=len(spec.init_containers) + len(spec.containers),
            selection=pod_selection(spec, asks, annotations, self._settings),
            spec=constraints,
            problem="; ".join(problems),
            vendors=self.sources.vendors_of(asks),
        )


_NO_CONSTRAINTS = PodSpec()


def _lasting_constraints(spec: PodSpec) -> PodSpec:
    terms = spec.affinity.pod_anti_affinity.required
    return PodSpec(affinity=Affinity(pod_anti_affinity=PodAffinity(terms))) if terms else _NO_CONSTRAINTS


def _constraints(spec: PodSpec) -> PodSpec:
    volumes = tuple(each for each in spec.volumes if each.persistent_volume_claim or each.ephemeral)
    return msgspec.structs.replace(spec, containers=(), init_containers=(), volumes=volumes)
