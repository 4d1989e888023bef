"""One gang: its members, and whether enough of them exist to start."""

import math
import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.model.membership import Format, Membership

# The text of each is fixed, since kube-scheduler retries at once when it changes.
INCOMPLETE = Reason("GangIncomplete", "GangIncomplete: waiting for the other members of the pod's gang")
NO_ROOM = Reason("GangDoesNotFit", "GangDoesNotFit: there is no room for the whole of the pod's gang")
MEMBER_AWAY = Reason("GangMemberRefused", "GangMemberRefused: kube-scheduler has not offered another member")
STARTING = Reason("GangStarting", "GangStarting: waiting for the minimum of the pod's gang to start")
CLEARING = Reason("GangPreempting", "GangPreempting: waiting for the victims of the pod's gang to leave")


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
    # By the identity of a member's shape: the nodes that kube-scheduler offers it, and since when.
    offers: dict[int, tuple[frozenset[str], float]] = field(default_factory=dict)
    # Why it waits: in fixed words, and with numbers.
    reason: Reason = INCOMPLETE
    message: str = ""
    # The serial number of the last room that was of no use to it.
    tried: float = -math.inf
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
    def terms(self) -> Terms:
        """Where members differ, the largest size counts."""
        return Terms(
            max((each.size for each in self._said), default=0),
            max((each.required_topology for each in self._said), default=""),
            max((each.preferred_topology for each in self._said), default=""),
            any(each.binds_all for each in self._said),
        )

    @property
    def missing(self) -> int:
        """How many more must be bound for it to be at its minimum."""
        return max(self.terms.size - len(self.bound) - len(self.succeeded), 0)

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
    rank: tuple[int, str] = (0, "")
    # Equal for gangs that ask for the same.
    likeness: Hashable = None


def key_of(pod: PodRecord) -> GangKey | None:
    if pod.gang is None:
        return None
    # A pod with neither a label nor a controller is a gang of its own.
    return GangKey(pod.namespace, pod.gang.format, pod.gang.name or f"Pod/{pod.name}")


def _needs(gang: Gang) -> Needs:
    if gang.clearing:
        return Needs([], CLEARING, "room is reserved, and the pods that are in it have yet to leave")
    size, missing = gang.terms.size, gang.missing
    if not size:
        return Needs([], INCOMPLETE, "no member says how large the gang is; annotate them with its size")
    if len(gang.waiting) < missing:
        return Needs([], INCOMPLETE, f"{size - missing + len(gang.waiting)} of its {size} members exist")
    usable = [pod for pod in gang.waiting.values() if not (pod.shape.spec.scheduling_gates or _problem(pod))]
    if len(usable) < missing:
        unusable = len(gang.waiting) - len(usable)
        return Needs([], INCOMPLETE, f"{unusable} of its members have scheduling gates, or are not valid")
    offered = [pod for pod in usable if pod.uid not in gang.away]
    if len(offered) < missing:
        name = min(pod.name for pod in usable if pod.uid in gang.away)
        return Needs([], MEMBER_AWAY, f"kube-scheduler has yet to offer any node to its member {name}")
    pods = sorted(offered, key=seniority)[:missing]
    rank = -max((pod.priority for pod in pods), default=0), min((pod.created for pod in pods), default="")
    shapes = tuple(id(pod.shape) for pod in pods)
    plain = not (gang.bound or gang.offers)
    return Needs(pods, rank=rank, likeness=(gang.key.namespace, gang.terms, shapes) if plain else gang)


def _problem(pod: PodRecord) -> str:
    return pod.shape.problem or (pod.gang.problem if pod.gang else "")


def seniority(pod: PodRecord) -> tuple[int, str, str]:
    """Names are ordered by the numbers in them, so a leader or rank 0 is part of the minimum."""
    return -pod.priority, re.sub("[0-9]+", lambda number: number[0].zfill(6), pod.name), pod.uid
