"""Moves the slots whose room has failed or been taken, and those that stand in a pod's way."""

import heapq
from collections.abc import Iterable

from extender.cluster.pacing import Pacer, run_now
from extender.ledger.holds import Hold
from extender.ledger.question import Offer, make_offer
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.placement.probes import nodes_matching
from extender.placement.reservations import Reservations
from extender.placement.slots import Reservation, Slot
from extender.placement.statement import Statement
from extender.placement.topology import REPELLED, repelling_keys
from extender.placement.trial import Demand, FitError, Trial
from extender.placement.victims import reserve_after

# A pod that has waited this long takes room that is kept for pods of lower priority.
PRECEDENCE_SECONDS = 30
OUTRANKED = Reason("Outranked", "a pod of higher priority took the room")
OVER_QUOTA = Reason("OverQuota", "the namespace's GPU quota no longer covers it")
MOVING = Reason("ReservationsMoving", "ReservationsMoving: reserved room is being moved, and comes first")
# The nodes checked, and the slots moved, in one call. A verb waits for it.
_STEPS = 8


class Repairs:
    """Only a replica that may grant calls these. Others take notes, and so are ready when they lead."""

    def __init__(self, keeper: Reservations) -> None:
        self._keeper = keeper
        self._ledger = keeper.ledger
        # Nodes whose slots must be checked, and those where that waits for a slot that is lent.
        self._suspect: set[str] = set()
        self._deferred: set[str] = set()
        # Bound pods for which fastfit held no room.
        self._unplanned: dict[str, PodRecord] = {}
        # Nodes that have gained room since the lost slots were last tried. "" stands for all.
        self._freed: set[str] = set()
        self._due: dict[Slot, Reservation] = {}
        # Lost slots that had room, but that other pods kept out. Those may leave from any node of a zone.
        self._barred: set[Slot] = set()
        # A GPU quota may no longer cover the slots under it.
        self._quota_in_doubt = False
        # Slots are giving their room to a pod, and must not take it back.
        self._yielding = False
        keeper.before_grant.append(self.mend)
        keeper.on_unchecked.append(self._note_unchecked)
        self._ledger.on_less_room.append(self._note_less_room)
        self._ledger.on_room.append(self._note_room)

    def mend(self) -> bool:
        """Call this before a grant, so that slots come first. Return whether work is left."""
        noted = self._suspect or self._unplanned or self._freed or self._due or self._quota_in_doubt
        if not noted or self._yielding:
            return False
        self._keeper.settle()
        while self._unplanned:
            self._give_way(self._unplanned.popitem()[1])
        if len(self._suspect) > _STEPS:
            self._suspect &= {slot.pod.node for each in self._keeper.owned() for slot in each.slots}
        for _ in range(min(len(self._suspect), _STEPS)):
            self._check(self._suspect.pop())
        if self._quota_in_doubt:
            self._check_quotas()
        self._retry_lost()
        for slot in heapq.nsmallest(_STEPS, self._due, key=lambda slot: -slot.pod.priority):
            if slot in self._due:
                self._move(self._due.pop(slot), slot)
        return self.behind

    @property
    def behind(self) -> bool:
        """Some slots have yet to be checked or moved."""
        return bool(self._suspect or self._due)

    def make_room(self, pod: PodRecord, offer: Offer) -> bool:
        """For a pod that fits on none of the offered nodes. Return whether it now does."""
        return pod.uid in self._ledger.pending and (self.bring_slot(pod, offer) or self._outrank(pod, offer))

    def outranked_by(self, pod: PodRecord) -> list[Hold]:
        """The slots that must give way to this pod if it fits nowhere else."""
        if pod.shape.spec.preemption_policy == "Never" or not self.has_precedence(pod):
            return []
        return [
            slot.hold
            for reservation in self._keeper.owned()
            if reservation.slots_for(pod) is None
            for slot in reservation.slots
            if slot.hold and not slot.hold.lent_to and _ranks_below(slot.pod, pod)
        ]

    def has_precedence(self, pod: PodRecord) -> bool:
        return pod.age(self._ledger.clock()) >= PRECEDENCE_SECONDS

    def _note_unchecked(self, nodes: set[str]) -> None:
        self._suspect |= nodes
        self._quota_in_doubt = True

    def _note_less_room(self, node: str, pod: PodRecord | None) -> None:
        if self._keeper.owned():
            self._suspect.add(node)
            if pod is not None and self._ledger.under_quota(pod):
                self._quota_in_doubt = True
            if pod is not None and any(self._keeper.repelling(pod)):
                self._unplanned[pod.uid] = pod

    def _note_room(self, node: str) -> None:
        if self._keeper.lost:
            self._freed.add(node)
        if not node and self._keeper.owned():
            self._quota_in_doubt = True
        if node in self._deferred:
            self._deferred.remove(node)
            self._suspect.add(node)

    def _give_way(self, pod: PodRecord) -> None:
        """Another scheduler has put a pod where it would keep a slot's pod out, perhaps from a whole zone."""
        nodes = self._ledger.nodes
        if pod.uid not in self._ledger.pods or pod.node not in nodes:
            return
        for reservation, slot, key, value in list(self._keeper.repelling(pod)):
            if slot.hold and not slot.hold.lent_to and nodes[pod.node].labels.get(key) == value:
                self._lose(reservation, slot, REPELLED)

    def _check(self, node: str) -> None:
        holds = list(filter(None, map(self._ledger.holds.get, self._ledger.charges(node))))
        borrowers = [hold for hold in holds if hold.slot]
        if borrowers:
            self._deferred.add(node)
        # On a node that is overrun, the least important slots go first, and of those the newest.
        # Last come those whose pods are on the way to them, unless the Binding has been accepted.
        lent = [hold.slot for hold in borrowers if hold.slot and not hold.confirmed]
        for hold in [*sorted(holds, key=_least_first), *lent]:
            if (found := self._keeper.slot_of(hold)) is None or found[0].owner is None:
                continue
            reservation, slot = found
            if slot.pinned and node not in self._ledger.nodes:
                self._keeper.close(reservation, slot)
            elif reason := self._keeper.fault_of(reservation, slot) or self._repelled(reservation, slot):
                self._lose(reservation, slot, reason)

    def _check_quotas(self) -> None:
        """Slots that are over their quota together would each keep the pods of the others out."""
        self._quota_in_doubt = False
        keeper, ledger = self._keeper, self._ledger
        namespaces = {pod.namespace for each in keeper.owned() for pod in each.templates.values()}
        for namespace in sorted(namespaces):
            if not ledger.quotas.limits(namespace):
                continue
            active = keeper.active(namespace)
            statement = Statement(ledger, [key for each in active for key in keeper.replaced(each)])
            if not statement.over_quota(namespace):
                continue
            holds = [hold for each in active if each.owner is not None for hold in each.holds()]
            for hold in sorted(holds, key=_least_first):
                if hold.lent_to or hold.pod.namespace != namespace:
                    continue
                found = keeper.slot_of(hold)
                if found and statement.over_quota(namespace, ledger.limits_on(hold.pod)):
                    self._lose(*found, OVER_QUOTA)

    def _repelled(self, reservation: Reservation, slot: Slot) -> Reason | None:
        labels = self._ledger.nodes[slot.pod.node].labels
        for owner, other in self._ledger.charged(slot.pod.node):
            own = slot.hold is not None and owner == slot.hold.lent_to
            stays = other.uid and not own and owner not in reservation.replaces
            if stays and not labels.keys().isdisjoint(repelling_keys(slot.pod, other)):
                return REPELLED
        return None

    def _lose(self, reservation: Reservation, slot: Slot, reason: Reason) -> None:
        borrower = self._ledger.holds.get(slot.hold.lent_to) if slot.hold else None
        # Its bind would be refused there, and meanwhile it would use the quota that the slot needs to move.
        if borrower is not None and borrower.kind == "provisional":
            self._ledger.holds.release(borrower.owner)
        self._keeper.lose(reservation, slot, reason)
        self._due[slot] = reservation

    def _retry_lost(self) -> None:
        freed, self._freed = self._freed, set()
        if not freed:
            return
        # One scan serves all of a group's slots.
        worth_trying: dict[tuple[Reservation, int], bool] = {}
        self._barred.intersection_update(self._keeper.lost)
        for slot, reservation in self._keeper.lost.items():
            if (reservation, slot.group) not in worth_trying:
                anywhere = "" in freed or slot in self._barred or self._ledger.under_quota(slot.pod)
                nodes = None if anywhere else freed
                statement = Statement(self._ledger, self._keeper.replaced(reservation))
                worth_trying[reservation, slot.group] = statement.scan(slot.pod, nodes).fitting > 0
            if worth_trying[reservation, slot.group]:
                self._due[slot] = reservation

    def _move(self, reservation: Reservation, slot: Slot) -> None:
        if slot not in self._keeper.lost:
            return
        kinds, gone = [slot.pod.placed("", ())], self._keeper.replaced(reservation)
        neighbours = self._keeper.neighbourhood.around(kinds, {owner for owner, _ in gone})
        trial = Trial(self._ledger, kinds, gone, neighbours, Pacer(active=False))
        found = run_now(trial.place([Demand(0, self._reach(slot))], thorough=False))
        if not isinstance(found, FitError):
            self._keeper.move(reservation, slot, found[0])
            return
        # Its likes would fail too, and while they are due no other pod is placed.
        likes = [each for each in self._due if self._due[each] is reservation and _is_like(each, slot)]
        for each in likes:
            del self._due[each]
        if Statement(self._ledger, gone).scan(slot.pod).fitting:
            self._barred.update([slot, *likes])

    def _reach(self, slot: Slot) -> frozenset[str] | None:
        if slot.ties is None:
            return frozenset([slot.pod.node])
        return nodes_matching(self._ledger, slot.pod, slot.ties)

    def bring_slot(self, pod: PodRecord, offer: Offer) -> bool:
        """Move a slot of the pod's to an offered node, since the slot's own is ruled out or stuck."""
        hold = next(self._keeper.each_slot_for(pod), None)
        if hold is None or (found := self._keeper.slot_of(hold)) is None:
            return False
        reservation, slot = found
        if slot.pinned:
            return False
        statement = self._keeper.freeing(hold)
        nodes = set(statement.question(pod).scan(offer).passed())
        if slot.ties:
            nodes.intersection_update(self._reach(slot) or ())
        elif slot.ties is None and (going := self._keeper.replaced(reservation)):
            # It must also fit beside its owner's other slots, which the statement has set aside.
            statement = Statement(self._ledger, [*going, (hold.owner, hold.pod.node)])
        question, reached = statement.question(pod), make_offer(self._ledger, nodes)
        node = question.scan(reached, scored=True, last_resorts=self._ledger.stuck).best()
        if node is None or self._ledger.is_guest(node):
            return False
        if (placed := statement.fits_on(hold.pod, node)) is None:
            return False
        self._keeper.move(reservation, slot, placed)
        return True

    def _outrank(self, pod: PodRecord, offer: Offer) -> bool:
        if self._ledger.holds.get(pod.uid) or not (slots := self.outranked_by(pod)):
            return False
        node = self._without(slots).question(pod).scan(offer, scored=True).best()
        if node is None or self._ledger.is_guest(node):
            return False
        # Elsewhere, only a slot under the same quota can be in its way.
        capped = pod.namespace if self._ledger.under_quota(pod) else None
        slots = [slot for slot in slots if slot.pod.node == node or slot.pod.namespace == capped]
        statement, victims = self._without(slots), []
        for slot in sorted(slots, key=lambda slot: -slot.pod.priority):
            checkpoint = statement.checkpoint()
            statement.place(slot.owner, slot.pod)
            if statement.fits_on(pod, node) is None:
                statement.rollback(checkpoint)
                victims.append(slot)
        for found in filter(None, map(self._keeper.slot_of, victims)):
            self._lose(*found, OUTRANKED)
        self._yielding = True
        try:
            return reserve_after(self._keeper, pod, node, ()) is not None
        finally:
            self._yielding = False

    def _without(self, slots: Iterable[Hold]) -> Statement:
        return Statement(self._ledger, [(slot.owner, slot.pod.node) for slot in slots])


def _least_first(hold: Hold) -> tuple[int, int]:
    return hold.pod.priority, -hold.checked


def _is_like(one: Slot, other: Slot) -> bool:
    same_reach = one.ties == other.ties and (one.ties is not None or one.pod.node == other.pod.node)
    return one.group == other.group and same_reach


def _ranks_below(template: PodRecord, pod: PodRecord) -> bool:
    """A template whose class was never looked up is given the benefit of the doubt."""
    spec = template.shape.spec
    return template.priority < pod.priority and (spec.priority is not None or not spec.priority_class_name)
