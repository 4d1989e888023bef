"""One gang: its members, and whether enough of them exist to start."""

import math
import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.ledger.loans import never_borrows
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.model.errors import InvalidInputError
from extender.model.membership import JOB_SET, Format, Membership
from extender.model.pod_groups import PodGroup
from extender.model.requests import counts

# The text of each is fixed, since kube-scheduler retries at once when it changes.
INCOMPLETE = Reason("GangIncomplete", "GangIncomplete: waiting for the other members of the pod's gang")
NO_ROOM = Reason("GangDoesNotFit", "GangDoesNotFit: there is no room for the whole of the pod's gang")
MEMBER_AWAY = Reason("GangMemberRefused", "GangMemberRefused: kube-scheduler has not offered another member")
STARTING = Reason("GangStarting", "GangStarting: waiting for the minimum of the pod's gang to start")
CLEARING = Reason("GangPreempting", "GangPreempting: waiting for the victims of the pod's gang to leave")

# Volcano's controller also writes a quota's names into `minResources`.
_NO_REQUESTS = ("requests.", "limits.", "count/")


class GangKey(NamedTuple):
    namespace: str
    format: Format
    name: str


class Terms(NamedTuple):
    """What a gang asks for."""

    # 0 while no member has said.
    size: int = 0
    required_topology: str = ""
    preferred_topology: str = ""
    # The topology also binds the members that name none.
    binds_all: bool = False


@dataclass(slots=True, eq=False, weakref_slot=True)
class Gang:
    key: GangKey
    # By UID. Pods that are being deleted are members no more.
    waiting: dict[str, PodRecord] = field(default_factory=dict)
    bound: dict[str, PodRecord] = field(default_factory=dict)
    # The UIDs of members that have succeeded. They still count towards its size.
    succeeded: set[str] = field(default_factory=set)
    # The UIDs of bound members that have left, for whatever reason.
    departed: set[str] = field(default_factory=set)
    # The UIDs of bound members that fastfit is evicting.
    preempted: set[str] = field(default_factory=set)
    # Room is kept for it until its victims have gone.
    clearing: bool = False
    # kube-scheduler has asked fastfit about a member, or will.
    ours: bool = False
    # It has been at its minimum, and so replacements may join one by one.
    running: bool = False
    # Members that did not come when room was kept for them. None is kept again until they have been offered.
    away: set[str] = field(default_factory=set)
    # When an attempt was given up, until those of them without cards have been excused.
    stalled: float = math.inf
    # By the identity of a member's shape: the nodes that kube-scheduler offers it, and since when.
    offers: dict[int, tuple[frozenset[str], float]] = field(default_factory=dict)
    # Why it waits: in fixed words, and with numbers.
    reason: Reason = INCOMPLETE
    message: str = ""
    # The serial number of the last room that was of no use to it.
    tried: float = -math.inf
    group: PodGroup | None = None
    # Its PodGroup cannot be read, or never came, so its members are placed as single pods.
    loose: bool = False
    # What the annotations of its PodGroup, and of its members' controller, ask for.
    group_topology: Membership | None = None
    workload_topology: Membership | None = None
    workload_read: bool = False
    awaits_workload: bool = False
    # The UIDs of the members that must run before any others are created.
    early: frozenset[str] = frozenset()
    # How many members say each thing about it.
    _said: Counter[Membership] = field(default_factory=Counter)
    _needs: "Needs | None" = None

    def changed(self) -> None:
        self.tried, self._needs = -math.inf, None

    def join(self, pod: PodRecord) -> None:
        members = self.bound if pod.node else self.waiting
        if pod.uid not in members and pod.gang is not None:
            self._said[pod.gang] += 1
        members[pod.uid] = pod

    def leave(self, pod: PodRecord) -> None:
        del (self.bound if pod.node else self.waiting)[pod.uid]
        self.away.discard(pod.uid)
        if pod.gang is not None:
            self._said -= Counter([pod.gang])

    @property
    def title(self) -> str:
        return self.key.name.rpartition("/")[2]

    @property
    def members(self) -> list[PodRecord]:
        return [*self.waiting.values(), *self.bound.values()]

    @property
    def never_borrows(self) -> bool:
        """One member that may not be evicted keeps the whole gang from it."""
        return any(map(never_borrows, self.members))

    @property
    def in_job_set(self) -> bool:
        return any(JOB_SET in pod.labels for pod in self.members[:1])

    @property
    def said(self) -> list[Membership]:
        return [*self._said, *filter(None, (self.group_topology, self.workload_topology))]

    @property
    def terms(self) -> Terms:
        """Where members differ, the largest size counts."""
        said = self.said
        return Terms(
            self.group.size if self.group else max((each.size for each in said), default=0),
            max((each.required_topology for each in said), default=""),
            max((each.preferred_topology for each in said), default=""),
            any(each.binds_all for each in said),
        )

    @property
    def missing(self) -> int:
        """How many more must be bound for it to be at its minimum."""
        return max(self.terms.size - len(self.bound) - len(self.succeeded), 0)

    @property
    def late(self) -> int:
        """How many of those will be created only once the waiting ones are bound."""
        present = len(self.waiting) + len(self.bound)
        led = present == 1 and any(each.leads for each in self._said)
        if led or (present == len(self.early) and self.early == self.waiting.keys() | self.bound.keys()):
            return max(self.missing - len(self.waiting), 0)
        return 0

    @property
    def expected(self) -> int:
        """How many members are known to come late, be they part of the minimum or not."""
        if self.group and len(self.waiting) + len(self.bound) == 1:
            return max(self.late, *(each.workers for each in self._said))
        return self.late

    def kind_of(self, pod: PodRecord) -> Hashable:
        """Equal for members that can stand in for each other."""
        return id(pod.shape), _role(pod) if self.group and self.group.spec.min_task_member else ""

    @property
    def needs(self) -> "Needs":
        if self._needs is None:
            self._needs = _needs(self)
        return self._needs


class Needs(NamedTuple):
    """The members that must start now. With none, `reason` says why the gang cannot."""

    pods: list[PodRecord]
    reason: Reason = NO_ROOM
    message: str = ""
    # Gangs are served in this order: the highest priority first, and then the oldest.
    rank: tuple[int, float] = (0, 0)
    # Equal for gangs that ask for the same.
    likeness: Hashable = None
    # Room is also kept for this many late members, and for what `minResources` asks beyond those that exist.
    late: int = 0
    rest: tuple[tuple[str, int], ...] = ()


def key_of(pod: PodRecord) -> GangKey | None:
    if pod.gang is None:
        return None
    # A pod with neither a label nor a controller is a gang of its own.
    return GangKey(pod.namespace, pod.gang.format, pod.gang.name or f"Pod/{pod.name}")


def _needs(gang: Gang) -> Needs:
    if gang.clearing:
        return Needs([], CLEARING, "room is reserved, and the pods that are in it have yet to leave")
    size, late = gang.terms.size, gang.late
    missing = gang.missing - late
    if not size and gang.key.format in ("scheduler-plugins", "volcano"):
        return Needs([], INCOMPLETE, f"its PodGroup {gang.key.name} does not exist yet")
    if not size:
        return Needs([], INCOMPLETE, "no member says how large the gang is; annotate them with its size")
    if len(gang.waiting) < missing:
        return Needs([], INCOMPLETE, f"{size - missing + len(gang.waiting)} of its {size} members exist")
    usable = [
        pod for pod in gang.waiting.values() if not (pod.shape.spec.scheduling_gates or problem_of(pod))
    ]
    if len(usable) < missing:
        unusable = len(gang.waiting) - len(usable)
        return Needs([], INCOMPLETE, f"{unusable} of its members have scheduling gates, or are not valid")
    offered = [pod for pod in usable if pod.uid not in gang.away]
    if len(offered) < missing:
        name = min(pod.name for pod in usable if pod.uid in gang.away)
        return Needs([], MEMBER_AWAY, f"kube-scheduler has yet to offer any node to its member {name}")
    if gang.awaits_workload:
        return Needs([], INCOMPLETE, "its workload has yet to be read")
    try:
        pods = _minimum(gang, sorted(offered, key=seniority), missing)
        rest = _rest(gang, pods)
    except InvalidInputError as error:
        return Needs([], INCOMPLETE, str(error))
    rank = -max((pod.priority for pod in pods), default=0), min((pod.created for pod in pods), default=0)
    shapes = tuple(id(pod.shape) for pod in pods)
    likeness: Hashable = gang
    if not (gang.bound or gang.offers):
        likeness = gang.key.namespace, gang.terms, shapes, gang.expected, rest, gang.never_borrows
    return Needs(pods, rank=rank, likeness=likeness, late=gang.expected, rest=rest)


def needs_of_late(gang: Gang) -> Needs:
    """For a gang whose members are all bound: what it still lacks. Raises InvalidInputError."""
    return Needs([], late=gang.expected, rest=_rest(gang, []))


def _minimum(gang: Gang, offered: list[PodRecord], missing: int) -> list[PodRecord]:
    """The least number of each role, and then the most senior."""
    for each in (gang.group_topology, gang.workload_topology):
        if each and each.problem:
            raise InvalidInputError(f"its workload's {each.problem}")
    # The roles of members that have succeeded, or are yet to come, are not known.
    roles = Counter(gang.group.roles if gang.group and not (gang.succeeded or gang.late) else {})
    roles -= Counter(map(_role, gang.bound.values()))
    first, others = [], []
    for pod in offered:
        if roles[_role(pod)] > 0:
            roles[_role(pod)] -= 1
            first.append(pod)
        else:
            others.append(pod)
    if short := +roles:
        raise InvalidInputError(f"it lacks {short[min(short)]} of the members of its task {min(short)}")
    return (first + others)[:missing]


def _rest(gang: Gang, pods: list[PodRecord]) -> tuple[tuple[str, int], ...]:
    # What the members that have succeeded asked for is not known, and may be all of the rest.
    if gang.group is None or (gang.succeeded and not gang.late):
        return ()
    named = gang.group.spec.min_resources
    wanted = {name: named[name] for name in named if name != "pods" and not name.startswith(_NO_REQUESTS)}
    rest = counts(wanted, "its PodGroup's minResources")
    for pod in (*pods, *gang.bound.values()):
        for name in rest:
            rest[name] -= pod.shape.requests.get(name, 0)
    return tuple(sorted((name, size) for name, size in rest.items() if size > 0))


def _role(pod: PodRecord) -> str:
    return pod.gang.role if pod.gang else ""


def problem_of(pod: PodRecord) -> str:
    """Why it is not valid, as a pod or as a member."""
    return pod.shape.problem or (pod.gang.problem if pod.gang else "")


def seniority(pod: PodRecord) -> tuple[int, str, str]:
    """Names are ordered by the numbers in them, so a leader or rank 0 is part of the minimum."""
    return -pod.priority, re.sub("[0-9]+", lambda number: number[0].zfill(6), pod.name), pod.uid
