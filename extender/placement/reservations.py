"""The one keeper of reserved room: it charges slots, gives them to their pods, and ends them."""

import math
from collections.abc import Iterator
from itertools import count

from extender.ledger.holds import Hold
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.placement.probes import without_quota
from extender.placement.slots import Ending, Owner, Reservation, Slot
from extender.placement.statement import Statement

# How long room stays held for a waiting pod once it is free. The pod's retry comes within seconds.
PATIENCE_SECONDS = 60


class Reservations:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        # Each reservation that has not ended, with the namespaces that it has slots in.
        self._kept: dict[Reservation, set[str]] = {}
        self._by_namespace: dict[str, list[Reservation]] = {}
        self._by_hold: dict[Hold, Reservation] = {}
        # Bound pods not yet matched to slots. A ledger's listener may only take notes.
        self._arrivals: list[PodRecord] = []
        self._serial = count()
        ledger.on_pod.append(self._note_pod)

    def commit(
        self, statement: Statement, owner: Owner | None = None, seconds: float | None = None
    ) -> Reservation | None:
        """Check the statement again and, in the same step, keep what it placed. None if that no longer fits.

        The room of what it evicted is held twice until those pods have gone, so nobody else is given it.
        Without `seconds`, the reservation lasts until then, and a little longer.
        """
        if not statement.still_fits():
            return None
        patience = PATIENCE_SECONDS if seconds is None else None
        expires = self.ledger.clock() + (PATIENCE_SECONDS if seconds is None else seconds)
        replaces = [uid for uid, _ in statement.evicted]
        reservation = Reservation([Slot(pod) for pod in statement.placed], owner, expires, replaces, patience)
        self.add(reservation)
        return reservation

    def add(self, reservation: Reservation) -> None:
        """Charge the slots with no check, as for a reservation that was stored."""
        ledger = self.ledger
        seconds = math.inf if reservation.patience else reservation.expires - ledger.clock()
        self._kept[reservation] = {slot.pod.namespace for slot in reservation.slots}
        for namespace in self._kept[reservation]:
            self._by_namespace.setdefault(namespace, []).append(reservation)
            if reservation.owner is not None:
                self._arrivals += [pod for pod in ledger.pods_in(namespace).values() if pod.node]
        if seconds <= 0 or not reservation.slots:
            self.end(reservation, "expired")
        for slot in reservation.slots:
            key = slot.pod.uid or f"slot {next(self._serial)}"
            slot.hold = ledger.holds.put(key, slot.pod, "reserved", seconds)
            self._by_hold[slot.hold] = reservation

    def end(self, reservation: Reservation, why: Ending = "released") -> None:
        if reservation.ended:
            return
        reservation.ended = why
        for slot in reservation.slots:
            self._release(slot)
        reservation.slots = []
        for namespace in self._kept.pop(reservation):
            self._by_namespace[namespace].remove(reservation)
            if not self._by_namespace[namespace]:
                del self._by_namespace[namespace]
        if reservation.owner is not None:
            reservation.owner.record(reservation)

    def active(self, namespace: str | None = None) -> list[Reservation]:
        self.settle()
        return list(self._kept if namespace is None else self._by_namespace.get(namespace, ()))

    def holding(self, owner: str) -> Reservation | None:
        """The reservation behind the charge of that owner, if there is one."""
        hold = self.ledger.holds.get(owner)
        return None if hold is None else self._by_hold.get(hold)

    def slots_for(self, pod: PodRecord) -> list[Hold]:
        """The slots that the pod may take: the one that it was given before, and then the free ones."""
        if self._arrivals:
            self._match_arrivals()
        own = self.ledger.holds.get(pod.uid)
        found = [own.slot] if own and own.slot else []
        for reservation in self._by_namespace.get(pod.namespace, ()):
            for slot in reservation.slots_for(pod) or ():
                if slot.hold and not slot.hold.lent_to and self._is_charged(slot):
                    found.append(slot.hold)
        return found

    def freeing(self, slot: Hold) -> Statement:
        """The cluster as a pod that takes this slot sees it."""
        freed, reservation = [slot], self._by_hold.get(slot)
        # Slots that overlap the pods they replace must not crowd each other out while those remain.
        if reservation is not None and self._awaits_room(reservation):
            freed = reservation.holds()
        return Statement(self.ledger, [(hold.owner, hold.pod.node) for hold in freed])

    def own_room(self, pod: PodRecord) -> PodRecord | None:
        """Return the pod as placed in its own hold or in a slot, if it could go there now."""
        if own := self.ledger.holds.get(pod.uid):
            return Statement(self.ledger).fits_on(pod, own.pod.node, own.pod.cards)
        for slot in self.slots_for(pod):
            if placed := self.freeing(slot).fits_on(pod, slot.pod.node, slot.pod.cards):
                return placed
        return None

    def usable(self, reservation: Reservation) -> Iterator[bool]:
        """For each slot, whether it could still take its pod. The caller may pause between two."""
        for slot in list(reservation.slots):
            self.ledger.refresh()
            if self._is_charged(slot):
                yield self._is_usable(reservation, slot)

    def settle(self) -> None:
        """End a slot for each pod that has been bound, and end the reservations that have expired."""
        self._match_arrivals()
        now = self.ledger.clock()
        for reservation in list(self._kept):
            if reservation.patience and self._awaits_room(reservation):
                reservation.expires = now + reservation.patience
            if reservation.expires <= now:
                self.end(reservation, "expired")

    def keep(self) -> None:
        """One round. A waiting pod's slot ends when the pod has moved on, or its node or card has failed."""
        for reservation in list(self._kept):
            for slot in [slot for slot in reservation.slots if slot.pod.uid]:
                if not self._is_charged(slot):
                    self._close(reservation, slot)
                elif not self._is_usable(reservation, slot):
                    self.end(reservation, "failed")
                    break
        self.settle()

    def _is_charged(self, slot: Slot) -> bool:
        return slot.hold is not None and self.ledger.holds.get(slot.hold.owner) is slot.hold

    def _awaits_room(self, reservation: Reservation) -> bool:
        return any(uid in self.ledger.pods for uid in reservation.replaces)

    def _is_usable(self, reservation: Reservation, slot: Slot) -> bool:
        assert slot.hold is not None
        node, gone = slot.pod.node, (slot.hold.lent_to or slot.hold.owner, *reservation.replaces)
        statement = Statement(self.ledger, [(owner, node) for owner in gone])
        if slot.pod.uid:
            return statement.fits_on(slot.pod, node) is not None
        placed = statement.fits_on(without_quota(slot.pod), node, slot.pod.cards)
        return placed is not None and placed.cards == slot.pod.cards

    def _note_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if new is not None and new.namespace in self._by_namespace and new.node and not (old and old.node):
            self._arrivals.append(new)

    def _match_arrivals(self) -> None:
        arrivals, self._arrivals = self._arrivals, []
        # Those that sit in a slot go first, so that a stray does not end the slot of another pod.
        for exact in (True, False):
            for pod in arrivals:
                for reservation in list(self._by_namespace.get(pod.namespace, ())):
                    if pod.uid not in reservation.counted:
                        self._arrive(reservation, pod, exact)

    def _arrive(self, reservation: Reservation, pod: PodRecord, exact: bool) -> None:
        if (slots := reservation.slots_for(pod)) is None:
            return

        def likeness(slot: Slot) -> tuple[bool, bool, bool, bool]:
            here = slot.pod.node == pod.node
            # The ledger has already ended a slot that was lent to this pod.
            spent = here and not self._is_charged(slot)
            return spent, not (slot.hold and slot.hold.lent_to), here and slot.pod.cards == pod.cards, here

        best = max(slots, key=likeness, default=None)
        if exact and (best is None or not (likeness(best)[0] or likeness(best)[2])):
            return
        reservation.counted.add(pod.uid)
        if best is not None:
            self._close(reservation, best)

    def _close(self, reservation: Reservation, slot: Slot) -> None:
        reservation.slots.remove(slot)
        self._release(slot)
        if not reservation.slots:
            self.end(reservation, "taken")
        elif reservation.owner is not None:
            reservation.owner.record(reservation)

    def _release(self, slot: Slot) -> None:
        if slot.hold is not None:
            if self._is_charged(slot):
                self.ledger.holds.release(slot.hold.owner)
            del self._by_hold[slot.hold]
            slot.hold = None
