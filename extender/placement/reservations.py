"""The one keeper of reserved room: it charges slots, gives them to their pods, and ends them."""

import dataclasses
import math
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from itertools import count, islice

from msgspec import structs

from extender.ledger.holds import Hold
from extender.ledger.ledger import Ledger
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.model.costs import Cost
from extender.placement.neighbours import Neighbourhood
from extender.placement.probes import without_quota
from extender.placement.slots import Ending, Owner, Reservation, Slot
from extender.placement.statement import ChargeKey, Statement
from extender.placement.topology import repelling_keys, repelling_terms

# How long room stays held for a waiting pod once it is free. The pod's retry comes within seconds.
PATIENCE_SECONDS = 60
_CARD_GONE = Reason("CardUnavailable", "its card has failed, or was taken")


class Reservations:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.neighbourhood = Neighbourhood(ledger)
        # The slots that have no room at present.
        self.lost: dict[Slot, Reservation] = {}
        # Called with the nodes of slots that were charged without a check.
        self.on_unchecked: list[Callable[[set[str]], None]] = []
        # Each lets earlier promises take what is free, and returns whether some have yet to try.
        self.before_grant: list[Callable[[], bool]] = []
        # Each reservation that has not ended, with the namespaces that it has slots in.
        self._active: dict[Reservation, set[str]] = {}
        self._by_namespace: dict[str, list[Reservation]] = {}
        # Those that have an owner, each with whether its pods have required anti-affinity.
        self._owned: dict[Reservation, bool] = {}
        self._by_hold: dict[Hold, tuple[Reservation, Slot]] = {}
        # Bound pods not yet matched to slots. A ledger's listener may only take notes.
        self._arrivals: list[PodRecord] = []
        self._serial = count()
        ledger.on_pod.append(self._note_pod)

    def commit(
        self,
        statement: Statement,
        owner: Owner | None = None,
        seconds: float | None = None,
        slots: list[Slot] | None = None,
    ) -> Reservation | None:
        """Check the statement again and, in the same step, keep what it placed. None if that no longer fits.

        The room of what it evicted is held twice until those pods have gone, so nobody else is given it.
        Without `seconds`, the reservation lasts until then, and a little longer. `slots` are those for the
        placed pods, where they have groups or ties.
        """
        # A single pod need not wait for earlier promises, since it has mostly made its room itself.
        if (self.serve_earlier() and owner is not None) or not statement.still_fits():
            return None
        patience = PATIENCE_SECONDS if seconds is None else None
        expires = self.ledger.clock() + (PATIENCE_SECONDS if seconds is None else seconds)
        replaces = frozenset(uid for uid, _ in statement.evicted)
        slots = [Slot(pod) for pod in statement.placed] if slots is None else slots
        reservation = Reservation(slots, owner, expires, replaces, patience)
        self.add(reservation, checked=True)
        return reservation

    def serve_earlier(self) -> bool:
        """Call this before promising room. Return whether earlier promises are still waiting their turn."""
        return any(serve() for serve in self.before_grant)

    def add(self, reservation: Reservation, checked: bool = False) -> None:
        """Charge the slots. Those that were not `checked`, as of a stored reservation, are soon."""
        ledger = self.ledger
        self._active[reservation] = {slot.pod.namespace for slot in reservation.slots}
        for namespace in self._active[reservation]:
            self._by_namespace.setdefault(namespace, []).append(reservation)
        if reservation.owner is not None:
            self._owned[reservation] = any(map(repelling_terms, reservation.templates.values()))
        if reservation.expires <= ledger.clock() or not reservation.slots:
            self.end(reservation, "expired" if reservation.slots else "taken")
        for slot in reservation.slots:
            self._charge(reservation, slot)
        if not checked:
            for listener in self.on_unchecked:
                listener({slot.pod.node for slot in reservation.slots})

    def recount(self, reservation: Reservation) -> None:
        """Look for the owner's pods among those that were bound before the reservation was added."""
        for namespace in self._active.get(reservation, ()):
            self._arrivals += [pod for pod in self.ledger.pods_in(namespace).values() if pod.node]

    def lose(self, reservation: Reservation, slot: Slot, why: Reason) -> None:
        """Give up a slot's room, and its share of the GPU quota, until it has a new place."""
        self._release(slot)
        slot.lost, self.lost[slot] = why, reservation

    def move(self, reservation: Reservation, slot: Slot, placed: PodRecord) -> None:
        """The caller has checked that it fits there, with no await since."""
        self._release(slot)
        slot.pod = placed
        self._charge(reservation, slot)
        if reservation.owner is not None:
            reservation.owner.record(reservation)

    def close(self, reservation: Reservation, slot: Slot) -> None:
        """End a slot that is not needed any more."""
        reservation.slots.remove(slot)
        self._release(slot)
        if not reservation.slots:
            self.end(reservation, "taken")
        elif reservation.owner is not None:
            reservation.owner.record(reservation)

    def end(self, reservation: Reservation, why: Ending = "released") -> None:
        if reservation.ended:
            return
        reservation.ended = why
        for slot in reservation.slots:
            self._release(slot)
        reservation.slots = []
        self._owned.pop(reservation, None)
        for namespace in self._active.pop(reservation):
            self._by_namespace[namespace].remove(reservation)
            if not self._by_namespace[namespace]:
                del self._by_namespace[namespace]
        if reservation.owner is not None:
            reservation.owner.record(reservation)

    def active(self, namespace: str | None = None) -> list[Reservation]:
        self.settle(namespace)
        return self._in(namespace)

    def holding(self, owner: str) -> Reservation | None:
        """The reservation behind the charge of that owner, if there is one."""
        hold = self.ledger.holds.get(owner)
        return self._by_hold[hold][0] if hold in self._by_hold else None

    def slot_of(self, hold: Hold) -> tuple[Reservation, Slot] | None:
        return self._by_hold.get(hold)

    def owned(self) -> Collection[Reservation]:
        """Those for pods that do not exist yet."""
        return self._owned.keys()

    def slots_for(self, pod: PodRecord) -> list[Hold]:
        """The slots that the pod may take: the one that it was given before, and then the free ones."""
        return list(self.each_slot_for(pod))

    def each_slot_for(self, pod: PodRecord) -> Iterator[Hold]:
        """The same, for a caller that may need only the first of thousands."""
        if self._arrivals:
            self._match_arrivals()
        own = self.ledger.holds.get(pod.uid)
        if own and own.slot:
            yield own.slot
        for reservation in self._by_namespace.get(pod.namespace, ()):
            for slot in reservation.each_slot_for(pod) or ():
                if slot.hold and not slot.hold.lent_to and self._is_charged(slot):
                    yield slot.hold

    def freeing(self, slot: Hold) -> Statement:
        """The cluster as a pod that takes this slot sees it."""
        freed, reservation = [slot], self.holding(slot.owner)
        # Slots that overlap the pods they replace must not crowd each other out while those remain.
        if reservation is not None and self._awaits_room(reservation):
            freed = reservation.holds()
        return Statement(self.ledger, [(hold.owner, hold.pod.node) for hold in freed])

    def replaced(self, reservation: Reservation) -> list[ChargeKey]:
        """The pods whose room the slots count on, and that can still be expected to leave."""
        return list(self._leaving(reservation.replaces))

    def fault_of(self, reservation: Reservation, slot: Slot) -> Reason | None:
        """Why a slot that is charged could not take its pod."""
        assert slot.hold is not None
        node = slot.pod.node
        going = self._leaving(reservation.replaces.intersection(self.ledger.charges(node)))
        statement = Statement(self.ledger, going)
        statement.evict(slot.hold.lent_to or slot.hold.owner, node)
        if slot.pod.uid:
            placed = statement.assign(slot.pod, node)
            return placed if isinstance(placed, Reason) else None
        placed = statement.assign(without_quota(slot.pod), node, slot.pod.cards)
        if isinstance(placed, Reason):
            return placed
        return None if placed.cards == slot.pod.cards else _CARD_GONE

    def repelling(self, pod: PodRecord) -> Iterator[tuple[Reservation, Slot, str, str]]:
        """Yield each slot whose pod may not run near this one, with the label that says what is near."""
        ruled = bool(repelling_terms(pod))
        for reservation, repels in self._owned.items():
            if not (ruled or repels):
                continue
            keys = {group: repelling_keys(other, pod) for group, other in reservation.templates.items()}
            if not any(keys.values()):
                continue
            own = set(reservation.slots_for(pod) or ())
            for slot in reservation.slots:
                node = self.ledger.nodes.get(slot.pod.node)
                if node is not None and slot.hold is not None and slot not in own:
                    for key in keys[slot.group] & node.labels.keys():
                        yield reservation, slot, key, node.labels[key]

    def kept_apart(self, pod: PodRecord) -> PodRecord:
        """The pod, barred from where anti-affinity would have it keep a slot's pod out."""
        if not (self._owned or pod.shape.avoided):
            return pod
        avoided = frozenset((key, value) for _, _, key, value in self.repelling(pod))
        if avoided == pod.shape.avoided:
            return pod
        return structs.replace(pod, shape=dataclasses.replace(pod.shape, avoided=avoided))

    def promised(self, namespace: str, but: Container[Reservation] = ()) -> list[Cost]:
        """What the pods that have a slot, and do not exist yet, will count for under a ResourceQuota."""
        return [
            slot.cost
            for reservation in self.active(namespace)
            if reservation not in but
            for slot in reservation.unborn(namespace, self.ledger.pods_in(namespace).values())
            if slot.cost is not None
        ]

    def awaits(self, pod: PodRecord) -> bool:
        """Whether a pod that is being created is one of those."""
        pods = self.ledger.pods_in(pod.namespace).values()
        for reservation in self.active(pod.namespace):
            if slots := reservation.slots_for(pod):
                unborn = reservation.unborn(pod.namespace, pods)
                if reservation.replaces or any(slot.group == slots[0].group for slot in unborn):
                    return True
        return False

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
            if slot.lost or self._is_charged(slot):
                yield not (slot.lost or self.fault_of(reservation, slot))

    def settle(self, namespace: str | None = None) -> None:
        """End a slot for each pod that has been bound, and end the reservations that have expired."""
        self._match_arrivals()
        now = self.ledger.clock()
        for reservation in self._in(namespace):
            if reservation.patience and self._awaits_room(reservation):
                reservation.expires = now + reservation.patience
            if reservation.expires <= now:
                self.end(reservation, "expired")

    def keep(self) -> None:
        """One round. A waiting pod's slot ends when the pod has moved on, or its node or card has failed."""
        for reservation in [each for each in self._active if each.owner is None]:
            for slot in list(reservation.slots):
                if not self._is_charged(slot):
                    self.close(reservation, slot)
                elif self.fault_of(reservation, slot):
                    self.end(reservation, "failed")
                    break
        self.settle()

    def _in(self, namespace: str | None) -> list[Reservation]:
        return list(self._active if namespace is None else self._by_namespace.get(namespace, ()))

    def _is_charged(self, slot: Slot) -> bool:
        return slot.hold is not None and self.ledger.holds.get(slot.hold.owner) is slot.hold

    def _awaits_room(self, reservation: Reservation) -> bool:
        return any(self._leaving(reservation.replaces))

    def _leaving(self, uids: Iterable[str]) -> Iterator[ChargeKey]:
        pods, now = filter(None, map(self.ledger.occupant, uids)), self.ledger.clock()
        return ((pod.uid, pod.node) for pod in pods if not pod.stuck(now))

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

        def likeness(slot: Slot) -> tuple[bool, ...]:
            here = slot.pod.node == pod.node
            # The ledger has already ended a slot that was lent to this pod.
            spent = here and not (slot.lost or self._is_charged(slot))
            lent = slot.hold is not None and bool(slot.hold.lent_to)
            return spent, not lent, here and slot.pod.cards == pod.cards, slot.lost is not None, here

        # Of thousands of slots on other nodes, only the first that is not lent can be the best.
        near = [slot for slot in slots if slot.pod.node == pod.node or slot.lost]
        near += islice((slot for slot in slots if not (slot.hold and slot.hold.lent_to)), 1)
        best = max(near or slots, key=likeness, default=None)
        if exact and (best is None or not (likeness(best)[0] or likeness(best)[2])):
            return
        reservation.counted.add(pod.uid)
        if best is not None:
            self.close(reservation, best)

    def _charge(self, reservation: Reservation, slot: Slot) -> None:
        seconds = math.inf if reservation.patience else reservation.expires - self.ledger.clock()
        key = slot.pod.uid or f"slot {next(self._serial)}"
        slot.hold = self.ledger.holds.put(key, slot.pod, "reserved", seconds)
        self._by_hold[slot.hold] = reservation, slot

    def _release(self, slot: Slot) -> None:
        slot.lost = None
        self.lost.pop(slot, None)
        if slot.hold is not None:
            if self._is_charged(slot):
                self.ledger.holds.release(slot.hold.owner)
            del self._by_hold[slot.hold]
            slot.hold = None
