"""The App custom resource, and which pods are an app's."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain

from msgspec import field

from extender.apps.messages import INSTANCE_LABEL, AppRequirement, SharedServer
from extender.cluster.pacing import Pacer
from extender.devices.cards import Assignment, WrittenAssignment, assignment_of
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model.labels import selects
from extender.model.objects import LabelSelector, Metadata, NodeSelector, Pod, Shaped

# The kind of the one pod that stands for a bare requirement.
REQUIREMENT = "Requirement"

JOB_LABEL = "job-name"
# These own their pods directly.
_CONTROLLERS = ("ReplicaSet", "StatefulSet", "DaemonSet", "Job", "ReplicationController")
_UNOPERATED = ("Pod", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", REQUIREMENT, "Server")
# The API server cuts a `generateName` to this length, and adds five of these characters.
_LONGEST_STEM = 58
_SUFFIX = re.compile("[bcdfghjklmnpqrstvwxz2456789]{5}")
# In the value of a member's label: a suffix that an operator generates. No real label can hold it.
GENERATED = "*"
# Five random characters, which KubeRay has put after "raycluster-", or the minute of a CronJob's run.
_GENERATED_SUFFIX = f"(?:(?:raycluster-)?{_SUFFIX.pattern}|[0-9]{{8,10}})"
# Namespace and name.
Key = tuple[str, str]


class Member(Shaped, frozen=True):
    """One of an app's workloads."""

    kind: str
    namespace: str
    # For one of several sets of pods that an operator makes of an object: "object/set".
    name: str
    selector: LabelSelector = field(default_factory=LabelSelector)
    # Those of its pod template.
    labels: dict[str, str] = field(default_factory=dict)
    replicas: int = 0

    @property
    def title(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def key(self) -> tuple[str, str, str]:
        return self.kind, self.namespace, self.name

    @property
    def operated(self) -> bool:
        """Whether it is of a described kind, which fastfit neither watches nor scales."""
        return self.kind not in _UNOPERATED

    @property
    def object_name(self) -> str:
        return self.name.partition("/")[0]

    def has(self, pod: PodRecord) -> bool:
        if self.kind == "Pod" and not self._is_named(pod.name):
            return False
        return self._selects(pod.namespace, pod.labels) and (
            pod.controller is None or self._may_be(pod.controller)
        )

    def may_have(self, namespace: str, labels: Mapping[str, str]) -> bool:
        """For a pod whose name is not known yet."""
        if self.kind == "Pod" and labels and not self.labels:
            return False
        return self._selects(namespace, labels)

    def _selects(self, namespace: str, labels: Mapping[str, str]) -> bool:
        if self.kind == "Job" and not self._is_named(labels.get(JOB_LABEL, self.name)):
            return False
        if namespace != self.namespace or not selects(self.selector, labels):
            return False
        return not self.operated or all(
            _is_generated_from(pattern, labels.get(key, ""))
            for key, pattern in self.labels.items()
            if GENERATED in pattern
        )

    def _may_be(self, controller: tuple[str, str]) -> bool:
        """A chart's common labels are also on the pods of its other controllers, such as a backup job's."""
        kind, name = controller
        if self.kind == "Deployment":
            return kind == "ReplicaSet" and self.name in (name, name.rpartition("-")[0])
        return self.kind not in _CONTROLLERS or (kind == self.kind and self._is_named(name))

    def _is_named(self, name: str) -> bool:
        """Whether that is its name, or one that the API server made from its `generateName`."""
        stem = self.name[:_LONGEST_STEM]
        if not name.startswith(stem):
            return False
        return name == self.name or self.name.endswith("-") or bool(_SUFFIX.fullmatch(name, len(stem)))


def _is_generated_from(pattern: str, value: str) -> bool:
    # The pattern itself is on the pod that stands for them in a trial.
    parts = map(re.escape, pattern.split(GENERATED))
    return value == pattern or bool(re.fullmatch(_GENERATED_SUFFIX.join(parts), value))


class StoredSlot(Shaped, frozen=True):
    node: str
    # Read them through `cards`.
    written: WrittenAssignment = field(default=(), name="cards")
    # Set when only the pod of this name can use it.
    pod: str = ""
    taken: bool = False
    # For a pod with volumes: their node affinities. Without this field, such a slot stays on its node.
    ties: tuple[NodeSelector, ...] | None = None

    def __post_init__(self) -> None:
        assignment_of(self.written)

    @property
    def cards(self) -> Assignment:
        return assignment_of(self.written)


class SlotGroup(Shaped, frozen=True):
    workload: Member
    # As much of the pod as placing it depends on.
    template: Pod
    slots: tuple[StoredSlot, ...] = ()


class StoredReservation(Shaped, frozen=True):
    id: str
    expires: datetime
    # Of the request that made it.
    digest: str = ""
    groups: tuple[SlotGroup, ...] = ()
    # The UIDs of the app's pods that were bound before it was made, and so take no slot.
    present: tuple[str, ...] = ()
    # Those among them whose room the slots count on.
    replaces: tuple[str, ...] = ()
    # The UIDs of the pods that took the slots marked as taken.
    arrived: tuple[str, ...] = ()
    # Bytes.
    disk: int = 0
    usage_source: str = "requests"


class Wait(Shaped, frozen=True):
    """One or more reservations in a row, of which none was used up."""

    since: datetime
    until: datetime


class Stop(Shaped, frozen=True):
    reason: str = ""
    message: str = ""
    # Each with the replicas that it had.
    saved: tuple[Member, ...] = ()


class AppSpec(Shaped, frozen=True):
    requirement: AppRequirement | None = None
    # With none, the app's pods are those with its instance label.
    workloads: tuple[Member, ...] = ()
    shared_server: SharedServer | None = None
    stop_when_unschedulable: bool = False
    # Of the request that was last admitted.
    digest: str = ""
    reservation: StoredReservation | None = None
    wait: Wait | None = None
    stopped: Stop | None = None


class App(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: AppSpec = field(default_factory=AppSpec)

    @property
    def key(self) -> Key:
        return self.metadata.namespace, self.metadata.name

    @property
    def members(self) -> tuple[Member, ...]:
        return self.spec.workloads or (by_instance(self.key),)

    @property
    def server(self) -> Member | None:
        if (server := self.spec.shared_server) is None:
            return None
        return Member("Server", server.namespace, server.name, LabelSelector(server.labels))

    @property
    def members_and_server(self) -> tuple[Member, ...]:
        return (*self.members, self.server) if self.server else self.members


def by_instance(key: Key) -> Member:
    labels = {INSTANCE_LABEL: key[1]}
    return Member(REQUIREMENT, *key, LabelSelector(labels), labels, 1)


class Members:
    """Finds a pod's workload among thousands. Each is filed under one thing that all of its pods have."""

    def __init__(self, members: Iterable[Member]) -> None:
        self._members = list(members)
        uses = Counter(label for each in self._members for label in each.selector.match_labels.items())
        # By namespace and the rarest label of the selector, if it has any.
        self._by_label: dict[tuple[str, tuple[str, str] | None], list[int]] = {}
        # Bare pods, which often share their labels, by namespace and how their names begin.
        self._by_stem: dict[Key, list[int]] = {}
        for at, member in enumerate(self._members):
            if member.kind == "Pod":
                self._by_stem.setdefault((member.namespace, member.name[:_LONGEST_STEM]), []).append(at)
            else:
                label = min(member.selector.match_labels.items(), key=uses.__getitem__, default=None)
                self._by_label.setdefault((member.namespace, label), []).append(at)
        self._stem_lengths = {len(stem) for _, stem in self._by_stem}

    def index_of(self, pod: PodRecord) -> int | None:
        """Where the pod's workload is among those given."""
        near = self._labelled(pod.namespace, pod.labels)
        for length in self._stem_lengths:
            near += self._by_stem.get((pod.namespace, pod.name[:length]), ())
        having = [at for at in sorted(near) if self._members[at].has(pod)]
        return max(having, key=lambda at: _closeness(self._members[at], pod), default=None)

    def owner_of(self, pod: PodRecord) -> Member | None:
        at = self.index_of(pod)
        return None if at is None else self._members[at]

    def may_have(self, namespace: str, labels: Mapping[str, str]) -> bool:
        near = chain(self._labelled(namespace, labels), *self._by_stem.values())
        return any(self._members[at].may_have(namespace, labels) for at in near)

    def _labelled(self, namespace: str, labels: Mapping[str, str]) -> list[int]:
        return [at for label in (None, *labels.items()) for at in self._by_label.get((namespace, label), ())]


async def pods_of(ledger: Ledger, members: Sequence[Member]) -> list[tuple[Member, PodRecord]]:
    """As they were at the call."""
    namespaces = dict.fromkeys(member.namespace for member in members)
    pods = [pod for namespace in namespaces for pod in ledger.pods_in(namespace).values()]
    index = Members(members)
    return [(owner, pod) async for pod in Pacer().over(pods) if (owner := index.owner_of(pod))]


def _closeness(member: Member, pod: PodRecord) -> tuple[int, ...]:
    """Charts often give one workload a selector that also covers another's pods, so the closest wins."""
    return (
        member.kind == "Pod",
        member.labels.items() <= pod.labels.items(),
        len(member.name) if pod.name.startswith(f"{member.name}-") else 0,
        len(member.labels),
    )


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
