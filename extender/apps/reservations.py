"""Has the keeper hold what Apps store, and says what they should store as their pods arrive."""

import logging
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from extender.apps.resource import (
    REQUIREMENT,
    Key,
    Member,
    Members,
    SlotGroup,
    StoredReservation,
    StoredSlot,
)
from extender.cluster.pacing import Pacer, run_now
from extender.ledger.holds import Hold
from extender.ledger.ledger import Ledger
from extender.ledger.loans import assured
from extender.ledger.records import PodRecord
from extender.model.costs import pod_cost
from extender.model.errors import InvalidInputError
from extender.model.objects import NodeSelector
from extender.placement.reservations import Reservations
from extender.placement.slots import Reservation, Slot

log = logging.getLogger(__name__)
_SIZES = ("cpu", "memory")


@dataclass(slots=True, eq=False)
class Held:
    """An app as the owner of one reservation."""

    app: Key
    stored: StoredReservation
    # Its App does not show it yet.
    unwritten: bool = False
    # Slots have been taken or moved since it was last stored.
    changed: bool = False
    # Since when its namespaces' quotas have had no room for its pods.
    short_since: float | None = None
    # By their group and their place in it, as stored.
    slots: dict[tuple[int, int], Slot] = field(default_factory=dict)
    reservation: Reservation = field(init=False)
    members: Members = field(init=False)

    def __post_init__(self) -> None:
        self.members = Members(group.workload for group in self.stored.groups)

    def group_of(self, pod: PodRecord) -> int | None:
        if (index := self.members.index_of(pod)) is None:
            return None
        member = self.stored.groups[index].workload
        template = self.reservation.templates.get(index)
        upgrading = bool(self.stored.present)
        return index if template is None or _is_of_kind(pod, template, member, upgrading) else None

    def record(self, reservation: Reservation) -> None:
        self.changed = True

    def restate(self, stored: StoredReservation) -> None:
        """Before it is charged: the same slots, some of them elsewhere."""
        self.stored = stored
        for (index, at), slot in self.slots.items():
            now = stored.groups[index].slots[at]
            slot.pod = slot.pod.placed(now.node, now.cards)

    def end_at(self, expires: datetime) -> None:
        """Before it is charged."""
        self.stored = replace(self.stored, expires=expires)
        self.reservation.expires = expires.timestamp()

    def size(self, resource: str, namespaces: Container[str] | None = None) -> int:
        """What it was granted, in those namespaces or in all."""
        return sum(
            pod.shape.requests.get(resource, 0) * len(self.stored.groups[index].slots)
            for index, pod in self.reservation.templates.items()
            if namespaces is None or pod.namespace in namespaces
        )

    def holds(self) -> list[Hold]:
        return self.reservation.holds()

    def open_groups(self) -> list[tuple[SlotGroup, list[Slot]]]:
        """Each group, with its slots that no pod has taken."""
        groups: list[tuple[SlotGroup, list[Slot]]] = [(group, []) for group in self.stored.groups]
        for slot in self.reservation.slots:
            groups[slot.group][1].append(slot)
        return groups

    def is_behind(self, stored: StoredReservation) -> bool:
        """Whether the leader has moved a slot, or seen a pod that this replica's watch has not shown."""
        for (index, at), slot in self.slots.items():
            now = stored.groups[index].slots[at]
            if not now.taken and (now.node, now.cards) != (slot.pod.node, slot.pod.cards):
                return True
        return not self.reservation.counted.issuperset(stored.arrived)

    def progress(self) -> StoredReservation | None:
        """The reservation as it should now be stored; None when nothing is left of it."""
        if self.reservation.ended:
            return None
        left, groups = set(self.reservation.slots), []
        for index, group in enumerate(self.stored.groups):
            slots = []
            for at, stored in enumerate(group.slots):
                if (slot := self.slots.get((index, at))) in left:
                    slots.append(replace(stored, node=slot.pod.node, written=slot.pod.cards))
                else:
                    slots.append(replace(stored, taken=True))
            groups.append(replace(group, slots=tuple(slots)))
        arrived = tuple(sorted(self.reservation.counted.difference(self.stored.present)))
        return replace(self.stored, groups=tuple(groups), arrived=arrived)


class AppReservations:
    """Every replica runs this, so a follower holds the slots already when it takes over."""

    def __init__(self, ledger: Ledger, keeper: Reservations) -> None:
        self.keeper = keeper
        self._ledger = ledger
        self._by_app: dict[Key, dict[str, Held]] = {}
        self._watchers: dict[object, list[Held]] = {}

    def of(self, app: Key) -> list[Held]:
        """Those that still hold something."""
        self.keeper.settle()
        return [held for held in self._by_app.get(app, {}).values() if not held.reservation.ended]

    def known(self, app: Key, stored: StoredReservation) -> Held | None:
        return self._by_app.get(app, {}).get(stored.id)

    def active(self, namespace: str | None = None) -> list[Held]:
        return [each.owner for each in self.keeper.active(namespace) if isinstance(each.owner, Held)]

    def owner_of_slot(self, owner: str) -> Key | None:
        reservation = self.keeper.holding(owner)
        return reservation.owner.app if reservation and isinstance(reservation.owner, Held) else None

    def claims(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return any(held.members.may_have(namespace, labels) for held in self.active(namespace))

    @contextmanager
    def watching(self) -> Iterator[list[Held]]:
        """The list gains each reservation that is charged meanwhile."""
        token = object()
        try:
            yield self._watchers.setdefault(token, [])
        finally:
            del self._watchers[token]

    def hold(self, held: Held) -> None:
        """Charge the slots. Whoever made the reservation has checked that they fit."""
        self._by_app.setdefault(held.app, {})[held.stored.id] = held
        self.keeper.add(held.reservation, checked=held.unwritten)
        self.keeper.recount(held.reservation)
        for newer in self._watchers.values():
            newer.append(held)

    async def read(self, app: Key, stored: StoredReservation, pacer: Pacer, unwritten: bool = False) -> Held:
        """Make the slots, and charge nothing yet."""
        held = Held(app, stored, unwritten)
        async for index, group in pacer.over(enumerate(stored.groups)):
            try:
                record = replace(assured(self._ledger.read(group.template)), name=app[1])
            except InvalidInputError as error:
                log.warning("app %s/%s: no room is held for %s: %s", *app, group.workload.title, error)
                continue
            pinned, cost = group.workload.kind == "DaemonSet", pod_cost(group.template)
            for at, slot in enumerate(group.slots):
                if not slot.taken:
                    pod = record.placed(slot.node, slot.cards)
                    held.slots[index, at] = Slot(pod, index, slot.pod, pinned, _ties(group, slot), cost)
        held.reservation = Reservation(
            list(held.slots.values()),
            held,
            stored.expires.timestamp(),
            frozenset(stored.replaces),
            counted={*stored.present, *stored.arrived},
            names=frozenset((at, slot.pod) for at, group in enumerate(stored.groups) for slot in group.slots),
            anywhere=True,
        )
        return held

    def sync(self, app: Key, stored: StoredReservation | None, granting: bool = False) -> None:
        """Hold what the App now stores, and nothing else but what is about to be written.

        A replica that is `granting` learns of a reservation only when a write lands late. By then it may
        have promised that room again, and the newer promise stands.
        """
        for held in list(self._by_app.get(app, {}).values()):
            if stored is None or held.stored.id != stored.id:
                if not held.unwritten:
                    self.drop(held)
                continue
            held.unwritten = False
            self.keeper.settle()
            if not granting and held.is_behind(stored):
                self.drop(held)
        if stored is not None and self.known(app, stored) is None:
            held = run_now(self.read(app, stored, Pacer(active=False)))
            self.hold(held)
            reservation = held.reservation
            self.keeper.settle()
            if granting and not all(self.keeper.usable(reservation)):
                log.warning("app %s/%s: its reservation was stored late, and the room has gone", *app)
                self.keeper.end(reservation, "failed")

    def drop(self, held: Held) -> None:
        self.keeper.end(held.reservation)
        known = self._by_app.get(held.app, {})
        known.pop(held.stored.id, None)
        if not known:
            self._by_app.pop(held.app, None)


def _ties(group: SlotGroup, slot: StoredSlot) -> tuple[NodeSelector, ...] | None:
    if group.workload.kind == "DaemonSet":
        return None
    has_volumes = slot.pod or any(each.persistent_volume_claim for each in group.template.spec.volumes)
    return slot.ties if has_volumes else ()


def _is_of_kind(pod: PodRecord, template: PodRecord, member: Member, upgrading: bool) -> bool:
    """Whether it is the pod that a slot was kept for, and not a smaller one with the same labels."""
    if template.shape.asks and not pod.shape.asks:
        return False
    # Other webhooks may change a pod, so one that its name or controller vouches for need not match.
    vouched_for = member.kind == "Pod" or pod.controller is not None
    if member.kind == REQUIREMENT or (vouched_for and not upgrading):
        return True
    if _cards_asked(pod) != _cards_asked(template):
        return False
    wanted = template.shape.requests
    return vouched_for or all(pod.shape.requests.get(name, 0) >= wanted.get(name, 0) for name in _SIZES)


def _cards_asked(pod: PodRecord) -> list[tuple[str, int, int, int]]:
    return sorted((ask.resource, ask.count, ask.memory, ask.percent) for ask in pod.shape.asks)
