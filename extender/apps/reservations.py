"""Keeps the ledger's slots in step with the reservations that Apps store, and with the pods that arrive."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from extender.apps.resource import REQUIREMENT, Key, Member, Reservation, Slot, owner_of
from extender.ledger.holds import Hold
from extender.ledger.ledger import Ledger
from extender.ledger.question import Question
from extender.ledger.records import PodRecord
from extender.model.errors import InvalidInputError

log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Held:
    """One reservation, as this replica holds it."""

    app: Key
    stored: Reservation
    # The slots that no pod has taken: by group, then by place in the group.
    open: list[dict[int, Hold]] = field(default_factory=list)
    # The UIDs of bound pods that have been accounted for.
    counted: set[str] = field(default_factory=set)
    # Its App does not show it yet.
    unwritten: bool = False

    def slots(self) -> Iterator[Hold]:
        return (hold for group in self.open for hold in group.values())

    def progress(self) -> Reservation | None:
        """The reservation as it should now be stored; None when nothing is left of it."""
        groups = tuple(
            msgspec.structs.replace(
                group,
                slots=tuple(
                    msgspec.structs.replace(slot, taken=at not in left) for at, slot in enumerate(group.slots)
                ),
            )
            for group, left in zip(self.stored.groups, self.open, strict=True)
        )
        arrived = tuple(sorted(self.counted.difference(self.stored.present)))
        return (
            msgspec.structs.replace(self.stored, groups=groups, arrived=arrived) if any(self.open) else None
        )


class Reservations:
    """Every replica runs this, so a follower holds the slots already when it takes over."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._by_app: dict[Key, dict[str, Held]] = {}
        # Only those with open slots, under each namespace that they have slots in.
        self._active: dict[str, list[Held]] = {}
        self._by_slot: dict[str, Held] = {}
        # Bound pods not yet matched to slots. A ledger's listener may only take notes.
        self._arrivals: list[PodRecord] = []
        ledger.on_pod.append(self._notice)

    def of(self, app: Key) -> list[Held]:
        """Those that still hold something."""
        self.settle()
        return [held for held in self._by_app.get(app, {}).values() if any(held.open)]

    def known(self, app: Key, reservation: Reservation) -> Held | None:
        self.settle()
        return self._by_app.get(app, {}).get(reservation.id)

    def active(self, namespace: str | None = None) -> list[Held]:
        self.settle()
        lists = self._active.values() if namespace is None else [self._active.get(namespace, [])]
        return list({id(held): held for each in lists for held in each}.values())

    def owner_of_slot(self, owner: str) -> Key | None:
        return held.app if (held := self._by_slot.get(owner)) else None

    def hold(self, app: Key, reservation: Reservation, unwritten: bool = False) -> Held:
        """Charge the slots. Whoever made the reservation has checked that they fit."""
        held = Held(
            app, reservation, counted={*reservation.present, *reservation.arrived}, unwritten=unwritten
        )
        self._by_app.setdefault(app, {})[reservation.id] = held
        seconds = reservation.expires.timestamp() - self._ledger.clock()
        for index, group in enumerate(reservation.groups):
            held.open.append({})
            try:
                record = self._ledger.read(group.template)
            except InvalidInputError as error:
                log.warning("app %s/%s: no room is held for %s: %s", *app, group.workload.title, error)
                continue
            for at, slot in enumerate(group.slots):
                if not slot.taken and seconds > 0:
                    owner = f"slot {app[0]}/{app[1]} {reservation.id} {index} {at}"
                    pod = msgspec.structs.replace(record, name=app[1], node=slot.node, cards=slot.cards)
                    held.open[index][at] = self._ledger.holds.put(owner, pod, "reserved", seconds)
                    self._by_slot[owner] = held
        for namespace in {hold.pod.namespace for hold in held.slots()}:
            self._active.setdefault(namespace, []).append(held)
            self._arrivals += [pod for pod in self._ledger.pods_in(namespace).values() if pod.node]
        return held

    def usable(self, held: Held) -> Iterator[bool]:
        """For each open slot, whether it could still take its pod. The caller may pause between two."""
        ledger = self._ledger
        going: dict[str, list[str]] = {}
        for pod in filter(None, map(ledger.pods.get, held.stored.replaces)):
            going.setdefault(pod.node, []).append(pod.uid)
        for slot in list(held.slots()):
            ledger.refresh()
            node, overlay = slot.pod.node, ledger.overlay()
            if ledger.holds.get(slot.owner) is not slot:
                continue
            if node not in ledger.nodes:
                yield False
                continue
            for owner in (slot.lent_to or slot.owner, *going.get(node, ())):
                overlay.remove(owner, node)
            # In no namespace, since quota is not a matter of one node.
            probe = msgspec.structs.replace(slot.pod, namespace="", node="", cards=())
            placed = Question(ledger, probe, overlay).assign(node, slot.pod.cards)
            yield isinstance(placed, PodRecord) and placed.cards == slot.pod.cards

    def sync(self, app: Key, reservation: Reservation | None, granting: bool = False) -> None:
        """Hold what the App now stores, and nothing else but what is about to be written.

        A replica that is `granting` learns of a reservation only when a write lands late. By then it may
        have promised that room again, and the newer promise stands.
        """
        for held in list(self._by_app.get(app, {}).values()):
            if reservation is None or held.stored.id != reservation.id:
                if not held.unwritten:
                    self.drop(held)
                continue
            held.unwritten = False
            self.match_arrivals()
            # The leader saw a pod that this replica's watch has missed, or has yet to show.
            if not granting and not held.counted.issuperset(reservation.arrived):
                self.drop(held)
        if reservation is not None and reservation.id not in self._by_app.get(app, {}):
            held = self.hold(app, reservation)
            self.match_arrivals()
            if granting and not all(self.usable(held)):
                log.warning("app %s/%s: its reservation was stored late, and the room has gone", *app)
                self._close_all(held)

    def drop(self, held: Held) -> None:
        self._close_all(held)
        known = self._by_app.get(held.app, {})
        known.pop(held.stored.id, None)
        if not known:
            self._by_app.pop(held.app, None)

    def settle(self) -> None:
        """End a slot for each pod that has been bound, and end the reservations that have expired."""
        self.match_arrivals()
        now = self._ledger.clock()
        for held in [held for each in self._active.values() for held in each]:
            if held.stored.expires.timestamp() <= now:
                self._close_all(held)

    def match_arrivals(self) -> None:
        arrivals, self._arrivals = self._arrivals, []
        # Those that sit in a slot go first, so that a stray does not end the slot of another pod.
        for exact in (True, False):
            for pod in arrivals:
                for held in list(self._active.get(pod.namespace, ())):
                    if pod.uid not in held.counted:
                        self._arrive(held, pod, exact)

    def slots_for(self, pod: PodRecord) -> Iterable[Hold]:
        if self._arrivals:
            self.match_arrivals()
        if pod.namespace not in self._active:
            return ()
        return [
            hold
            for held in self._active[pod.namespace]
            if (index := _group_of(held, pod)) is not None
            for _, _, hold in _usable(held, index, pod)
            if self._ledger.holds.get(hold.owner) is hold
        ]

    def set_aside(self, slot: Hold) -> Iterable[Hold]:
        """Slots that overlap the pods they replace must not crowd each other out while those remain."""
        held = self._by_slot.get(slot.owner)
        if held is None or not any(uid in self._ledger.pods for uid in held.stored.replaces):
            return ()
        return [other for other in held.slots() if other is not slot]

    def claims(self, namespace: str, labels: Mapping[str, str]) -> bool:
        now = self._ledger.clock()
        return any(
            group.workload.may_have(namespace, labels)
            for held in self._active.get(namespace, ())
            if held.stored.expires.timestamp() > now
            for group in held.stored.groups
        )

    def _notice(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if new is not None and new.namespace in self._active and new.node and not (old and old.node):
            self._arrivals.append(new)

    def _arrive(self, held: Held, pod: PodRecord, exact: bool) -> None:
        if (index := _group_of(held, pod)) is None:
            return
        holds = self._ledger.holds

        def likeness(entry: tuple[int, Slot, Hold]) -> tuple[bool, ...]:
            _, slot, hold = entry
            here = slot.node == pod.node
            # The ledger has already ended a slot that was lent to this pod.
            spent = here and holds.get(hold.owner) is not hold
            return spent, not hold.lent_to, here and slot.cards == pod.cards, here

        best = max(_usable(held, index, pod), key=likeness, default=None)
        if exact and (best is None or not (likeness(best)[0] or likeness(best)[2])):
            return
        held.counted.add(pod.uid)
        if best is not None:
            self._close(held, index, best[0])

    def _close_all(self, held: Held) -> None:
        for index, group in enumerate(held.open):
            for at in list(group):
                self._close(held, index, at)

    def _close(self, held: Held, index: int, at: int) -> None:
        hold = held.open[index].pop(at)
        self._ledger.holds.release(hold.owner)
        del self._by_slot[hold.owner]
        if not any(held.open):
            for namespace in {group.template.namespace for group in held.stored.groups}:
                if rest := [other for other in self._active.pop(namespace, ()) if other is not held]:
                    self._active[namespace] = rest


def _group_of(held: Held, pod: PodRecord) -> int | None:
    members: list[Member] = [group.workload for group in held.stored.groups]
    owner = owner_of(pod, members)
    return None if owner is None else members.index(owner)


def _usable(held: Held, index: int, pod: PodRecord) -> list[tuple[int, Slot, Hold]]:
    group = held.stored.groups[index]
    entries = [(at, group.slots[at], hold) for at, hold in held.open[index].items()]
    if group.workload.kind == REQUIREMENT:
        # A helper that comes first must not use up the slot that holds the card.
        return [entry for entry in entries if pod.shape.asks or not entry[2].pod.shape.asks]
    if group.workload.kind == "DaemonSet" and pod.node:
        return [entry for entry in entries if entry[1].node == pod.node]
    own = any(slot.pod == pod.name for slot in group.slots)
    return [entry for entry in entries if entry[1].pod == (pod.name if own else "")]
