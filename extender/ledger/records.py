"""The flat record that the ledger keeps of a pod."""

from functools import lru_cache
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from extender.devices.cards import Assignment
from extender.devices.lock import BIND_PHASE
from extender.ledger.shapes import Shape, Shapes
from extender.model.disruption import NO_OBJECTION, Disruption, read_disruption
from extender.model.errors import InvalidInputError
from extender.model.membership import Membership, read_membership
from extender.model.objects import Pod
from extender.model.sharing import shared
from extender.model.timing import NO_TIMING, Timing, parse_time, read_timing

if TYPE_CHECKING:
    from extender.ledger.overlay import Overlay

_GROUP_LABELS = ("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io")
_CRITICAL_CLASSES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}
STEERED_TO = "fastfit.dev/steered-to"
_STUCK_SECONDS = 20
_PREEMPTED = ("PreemptionByScheduler", "True")
_pack = msgspec.msgpack.Encoder(order="deterministic").encode


class Steered(Struct, frozen=True, gc=False):
    """fastfit has nominated this node for a waiting pod."""

    node: str
    # False once kube-scheduler has cleared the nomination, or made another.
    standing: bool


class PodState(Struct, frozen=True, gc=False):
    """How far a pod has come. Most pods of a cluster share one of a few."""

    running: bool = False
    inits_done: bool = False
    # The device plugin has handed out all of its cards, though perhaps to another pod.
    served: bool = False
    # The kubelet has reported on it, which it does once it has its devices and before it pulls an image.
    admitted: bool = False
    # No condition is false.
    sound: bool = False
    # Its scheduler tried, and set PodScheduled to false.
    turned_away: bool = False
    # The node on which kube-scheduler is preempting for it.
    nominated: str = ""
    steered: Steered | None = None
    # It is in a gang, and kube-scheduler has chosen it as a victim.
    preempted: bool = False


class PodRecord(Struct, frozen=True, gc=False):
    """A pod that has not finished. With a node, it is a charge on that node."""

    uid: str
    namespace: str
    name: str
    # Its resourceVersion. A number takes half the memory of its digits.
    packed_version: int | str
    shape: Shape
    node: str = ""
    cards: Assignment = ()
    priority: int = 0
    scheduler: str = ""
    # Seconds since 1970, or 0 if it bears no time.
    created: float = 0
    packed_labels: bytes = _pack({})
    # The kind and name of its controller.
    controller: tuple[str, str] | None = None
    # When it should be gone by, once it is being deleted.
    deleted: str | None = None
    state: PodState = PodState()
    # Defined on the node, not through the API.
    static: bool = False
    # Starts together with others, or not at all.
    in_group: bool = False
    gang: Membership | None = None
    timing: Timing = NO_TIMING
    disruption: Disruption = NO_OBJECTION
    # While it is being placed: the room that it must leave for work that is ahead of it.
    kept_room: "Overlay | None" = None

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def version(self) -> str:
        return str(self.packed_version)

    @property
    def labels(self) -> dict[str, str]:
        """Shared between pods, so read it and do not change it."""
        return _unpack(self.packed_labels)

    @property
    def card_ids(self) -> list[str]:
        return list(dict.fromkeys(share.card for shares in self.cards for share in shares))

    @property
    def terminating(self) -> bool:
        return self.deleted is not None

    @property
    def started(self) -> float:
        """When a bound pod with cards began to run, or 0 if it bears no time."""
        return self.timing.started or self.created + self.timing.waited

    def age(self, now: float) -> float:
        return now - self.created if self.created else 0

    def stuck(self, now: float) -> bool:
        """Whether it is still there well after its grace period, so that nobody should wait for its room."""
        return self.deleted is not None and now - (parse_time(self.deleted) or now) > _STUCK_SECONDS

    def placed(self, node: str, cards: Assignment) -> "PodRecord":
        return msgspec.structs.replace(self, node=node, cards=cards, kept_room=None)

    def charges_like(self, other: "PodRecord") -> bool:
        return (self.node, self.cards, self.state.inits_done, self.namespace, self.shape) == (
            other.node,
            other.cards,
            other.state.inits_done,
            other.namespace,
            other.shape,
        )


def preempting_on(pod: Pod) -> str:
    """The node that is nominated for a waiting pod, unless fastfit has only sent it there."""
    node = pod.status.nominated_node_name
    return "" if pod.spec.node_name or node == pod.metadata.annotations.get(STEERED_TO) else node


def _steered(pod: Pod) -> Steered | None:
    node = pod.metadata.annotations.get(STEERED_TO)
    return Steered(node, node == pod.status.nominated_node_name) if node else None


def read_pod(pod: Pod, shapes: Shapes, placing: bool = False) -> PodRecord:
    """With `placing`, the pod is read as unbound even if it names a node: that name is then a constraint."""
    meta, spec = pod.metadata, pod.spec
    node = "" if placing else shared(spec.node_name)
    try:
        shape = shapes.of(pod, placing=not node)
    except (InvalidInputError, OverflowError, UnicodeEncodeError) as error:
        raise InvalidInputError(f"pod {pod.namespace}/{meta.name}: {error}") from None
    gang = read_membership(meta)
    has_cards = bool(node and shape.asks)
    return PodRecord(
        uid=pod.uid,
        namespace=shared(pod.namespace),
        name=meta.name,
        packed_version=_packed(meta.resource_version),
        shape=shape,
        node=node,
        cards=shapes.sources.read_assignment(shape.asks, meta.annotations, node) if has_cards else (),
        priority=_CRITICAL_CLASSES.get(spec.priority_class_name, 0)
        if spec.priority is None
        else spec.priority,
        scheduler=shared(spec.scheduler_name or "default-scheduler"),
        created=parse_time(meta.creation_timestamp) or 0,
        packed_labels=shared(_pack(meta.labels)),
        controller=shared((owner.kind, owner.name)) if (owner := meta.controller) else None,
        deleted=meta.deletion_timestamp,
        state=_read_state(pod, has_cards, gang is not None),
        static="kubernetes.io/config.mirror" in meta.annotations
        or meta.annotations.get("kubernetes.io/config.source", "api") != "api",
        timing=read_timing(pod, has_cards),
        disruption=read_disruption(pod),
        gang=gang,
        in_group=bool(gang or spec.scheduling_group.pod_group_name)
        or not meta.labels.keys().isdisjoint(_GROUP_LABELS),
    )


def _read_state(pod: Pod, has_cards: bool, in_gang: bool) -> PodState:
    status, waits = pod.status, not pod.spec.node_name
    running = status.phase == "Running"
    false = [each.type for each in status.conditions if each.status == "False"]
    return shared(
        PodState(
            running=running,
            inits_done=has_cards and bool(pod.spec.init_containers) and _inits_done(pod),
            served=pod.metadata.annotations.get(BIND_PHASE) == "success",
            admitted=running or bool(status.start_time),
            sound=not false,
            turned_away="PodScheduled" in false,
            nominated=preempting_on(pod) if waits else "",
            steered=_steered(pod) if waits else None,
            preempted=in_gang and any((each.reason, each.status) == _PREEMPTED for each in status.conditions),
        )
    )


def _packed(version: str) -> int | str:
    """The API calls versions opaque, so any that would not come back the same stays text."""
    is_plain = len(version) < 20 and version.isascii() and version.isdecimal() and version[0] != "0"
    return int(version) if is_plain else version


@lru_cache(maxsize=4096)
def _unpack(labels: bytes) -> dict[str, str]:
    return msgspec.msgpack.decode(labels, type=dict[str, str])


def _inits_done(pod: Pod) -> bool:
    inits = {each.name for each in pod.spec.init_containers if not each.is_sidecar}
    succeeded = {
        each.name
        for each in pod.status.init_container_statuses
        if each.state.terminated and each.state.terminated.exit_code == 0
    }
    return bool(inits) and inits <= succeeded
