"""Has the keeper hold what Apps store, and says what they should store as their pods arrive."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from extender.apps.resource import REQUIREMENT, Key, SlotGroup, StoredReservation, owner_of
from extender.ledger.holds import Hold
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model.errors import InvalidInputError
from extender.placement.reservations import Reservations
from extender.placement.slots import Reservation, Slot

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Held:
    """An app as the owner of one reservation."""

    app: Key
    stored: StoredReservation
    # Its App does not show it yet.
    unwritten: bool = False
    # Slots have been taken since it was read.
    changed: bool = False
    # By their group and their place in it, as stored.
    slots: dict[tuple[int, int], Slot] = field(default_factory=dict)
    reservation: Reservation = field(init=False)

    def group_of(self, pod: PodRecord) -> int | None:
        members = [group.workload for group in self.stored.groups]
        if (member := owner_of(pod, members)) is None:
            return None
        index = members.index(member)
        # A helper that comes first must not use up the slot that holds the card.
        if member.kind == REQUIREMENT and not pod.shape.asks and self.reservation.slots[0].pod.shape.asks:
            return None
        return index

    def record(self, reservation: Reservation) -> None:
        self.changed = True

    def holds(self) -> list[Hold]:
        return self.reservation.holds()

    def open_groups(self) -> list[tuple[SlotGroup, list[Slot]]]:
        """Each group, with its slots that no pod has taken."""
        groups: list[tuple[SlotGroup, list[Slot]]] = [(group, []) for group in self.stored.groups]
        for slot in self.reservation.slots:
            groups[slot.group][1].append(slot)
        return groups

    def progress(self) -> StoredReservation | None:
        """The reservation as it should now be stored; None when nothing is left of it."""
        if self.reservation.ended:
            return None
        left, groups = set(self.reservation.slots), []
        for index, group in enumerate(self.stored.groups):
            slots = [
                replace(slot, taken=self.slots.get((index, at)) not in left)
                for at, slot in enumerate(group.slots)
            ]
            groups.append(replace(group, slots=tuple(slots)))
        arrived = tuple(sorted(self.reservation.counted.difference(self.stored.present)))
        return replace(self.stored, groups=tuple(groups), arrived=arrived)


class AppReservations:
    """Every replica runs this, so a follower holds the slots already when it takes over."""

    def __init__(self, ledger: Ledger, keeper: Reservations) -> None:
        self.keeper = keeper
        self._ledger = ledger
        self._by_app: dict[Key, dict[str, Held]] = {}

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
        groups = (group for held in self.active(namespace) for group in held.stored.groups)
        return any(group.workload.may_have(namespace, labels) for group in groups)

    def hold(self, app: Key, stored: StoredReservation, unwritten: bool = False) -> Held:
        """Charge the slots. Whoever made the reservation has checked that they fit."""
        held = self._by_app.setdefault(app, {})[stored.id] = Held(app, stored, unwritten)
        for index, group in enumerate(stored.groups):
            try:
                record = replace(self._ledger.read(group.template), name=app[1])
            except InvalidInputError as error:
                log.warning("app %s/%s: no room is held for %s: %s", *app, group.workload.title, error)
                continue
            pinned = group.workload.kind == "DaemonSet"
            for at, slot in enumerate(group.slots):
                if not slot.taken:
                    held.slots[index, at] = Slot(
                        record.placed(slot.node, slot.cards), index, slot.pod, pinned
                    )
        held.reservation = Reservation(
            list(held.slots.values()),
            held,
            stored.expires.timestamp(),
            stored.replaces,
            counted={*stored.present, *stored.arrived},
            names=frozenset(slot.pod for group in stored.groups for slot in group.slots),
        )
        self.keeper.add(held.reservation)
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
            # The leader saw a pod that this replica's watch has missed, or has yet to show.
            if not granting and not held.reservation.counted.issuperset(stored.arrived):
                self.drop(held)
        if stored is not None and self.known(app, stored) is None:
            reservation = self.hold(app, stored).reservation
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
