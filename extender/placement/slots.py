"""A reservation, its slots, and which pod may take which."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, Protocol

from extender.ledger.holds import Hold
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.model.costs import Cost
from extender.model.objects import NodeSelector

Ending = Literal["taken", "expired", "failed", "released"]


class Owner(Protocol):
    """Whoever room is kept for, if its pods do not exist yet."""

    def group_of(self, pod: PodRecord) -> int | None:
        """Which of the owner's groups of slots the pod belongs to, or None for a stranger."""

    def record(self, reservation: "Reservation") -> None:
        """The reservation has changed, and should be stored again. Only take a note."""


@dataclass(slots=True, eq=False)
class Slot:
    """Room for one pod."""

    # With its node and cards. If it has a UID, the slot is that very pod's hold.
    pod: PodRecord
    group: int = 0
    # Set when only the pod of this name can use it.
    name: str = ""
    # Only a pod on this node makes it needless, as with a DaemonSet's.
    pinned: bool = False
    # Where it may move to: the nodes that match all of these. With None, only to other cards of its node.
    ties: tuple[NodeSelector, ...] | None = ()
    # What its pod will count for under a ResourceQuota, once that is created.
    cost: Cost | None = None
    hold: Hold | None = None
    # Why it has no room at present.
    lost: Reason | None = None


@dataclass(slots=True, eq=False)
class Reservation:
    """Room that is kept for an owner. An owner may change `replaces`; the rest is the keeper's."""

    # Those that no pod has taken.
    slots: list[Slot]
    owner: Owner | None = None
    expires: float = math.inf
    # The UIDs of the pods whose room the slots count on.
    replaces: frozenset[str] = frozenset()
    # If set, it expires this many seconds after the last of those pods has gone.
    patience: float | None = None
    # The UIDs of the owner's bound pods that have been accounted for, and so take no slot.
    counted: set[str] = field(default_factory=set)
    # The groups and names of the pods that have, or had, a slot of their own.
    names: frozenset[tuple[int, str]] = frozenset()
    ended: Ending | None = None
    # Any node that fits serves a slot as well as the one that was planned.
    anywhere: bool = False
    # One pod of each group.
    templates: dict[int, PodRecord] = field(init=False)

    def __post_init__(self) -> None:
        self.templates = {slot.group: slot.pod for slot in self.slots}

    def holds(self) -> list[Hold]:
        return [slot.hold for slot in self.slots if slot.hold is not None]

    def slots_for(self, pod: PodRecord) -> list[Slot] | None:
        """The slots that the pod may take, or None if it is not the owner's."""
        found = self.each_slot_for(pod)
        return None if found is None else list(found)

    def each_slot_for(self, pod: PodRecord) -> Iterator[Slot] | None:
        """The same, for a caller that may need only the first of thousands."""
        group = None if self.owner is None else self.owner.group_of(pod)
        if group is None:
            return None
        name = pod.name if (group, pod.name) in self.names else ""
        return (
            slot for slot in self.slots if slot.group == group and slot.name == name and _suits(slot, pod)
        )

    def unborn(self, namespace: str, pods: Iterable[PodRecord]) -> list[Slot]:
        """The slots there that none of the namespace's `pods` stands for, by waiting or being replaced."""
        if self.owner is None:
            return []
        present = Counter(
            self.owner.group_of(pod) for pod in pods if not pod.node or pod.uid in self.replaces
        )
        found = []
        for slot in self.slots:
            present[slot.group] -= 1
            if present[slot.group] < 0 and slot.pod.namespace == namespace:
                found.append(slot)
        return found


def _suits(slot: Slot, pod: PodRecord) -> bool:
    return not (slot.pinned and pod.node and pod.node != slot.pod.node)
