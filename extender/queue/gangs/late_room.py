"""Keeps room for the members of a gang that are created only once the others run."""

from extender.cluster.pacing import Pacer, run_now
from extender.ledger.records import PodRecord
from extender.model.errors import InvalidInputError
from extender.placement.reservations import Reservations
from extender.placement.slots import Reservation, Slot
from extender.placement.statement import ChargeKey, Statement
from extender.placement.victims import reserve_after
from extender.queue.gangs.gang import Gang, needs_of_late
from extender.queue.gangs.planning import plan_gang

# Between one Job of a JobSet and the next, the gang has no pods.
BETWEEN_JOBS_SECONDS = 15


class LateRoom:
    """The owner of the slots of stand-ins. Their shapes are guesses, so they make way and are not taken."""

    def __init__(self, keeper: Reservations, gang: Gang, slots: list[Slot], seconds: float) -> None:
        self._keeper = keeper
        self._counted = {pod.uid for pod in (*gang.needs.pods, *gang.bound.values())}
        shape = slots[0].pod.shape
        # The resource in which arrivals are counted against the slots.
        self._unit = "pods"
        if shape.asks:
            self._unit = shape.asks[0].resource
        elif not gang.expected:
            self._unit = min(shape.requests, key=lambda name: (name == "pods", name != "cpu"))
        self._size = shape.requests.get(self._unit, 1)
        self._expected = self._size * len(slots)
        self._grace = BETWEEN_JOBS_SECONDS if gang.in_job_set else 0
        self._last_seen = keeper.ledger.clock()
        self.reservation = Reservation(slots, self, self._last_seen + seconds)
        keeper.add(self.reservation, checked=True)

    def group_of(self, pod: PodRecord) -> int | None:
        return None

    def record(self, reservation: Reservation) -> None:
        """Nothing is stored."""

    def charges(self) -> list[ChargeKey]:
        return [(hold.owner, hold.pod.node) for hold in self.reservation.holds()]

    def end(self) -> None:
        self._keeper.end(self.reservation)

    def tend(self, gang: Gang | None) -> None:
        """Count the members that were bound without asking, and end when the gang has no pods."""
        now = self._keeper.ledger.clock()
        if gang is None:
            if now - self._last_seen >= self._grace:
                self.end()
            return
        self._last_seen = now
        for uid in gang.bound.keys() - self._counted:
            self._count(gang.bound[uid])

    def make_way(self, pod: PodRecord) -> None:
        """Turn as much of the room as a member beyond the minimum needs into a hold of its own."""
        keeper, slots = self._keeper, self.reservation.slots
        if pod.uid in self._counted or keeper.ledger.holds.get(pod.uid) or keeper.slots_for(pod):
            return
        freed = Statement(keeper.ledger, self.charges())
        # A member without cards is not what room on cards is kept for.
        if not slots or not pod.shape.requests.get(self._unit):
            return
        if (placed := freed.best(pod, {slot.pod.node for slot in slots}) or freed.best(pod)) is None:
            return
        slots.sort(key=lambda slot: slot.pod.node != placed.node)
        self._count(pod)
        while slots and Statement(keeper.ledger).fits_on(pod, placed.node) is None:
            keeper.close(self.reservation, slots[0])
        reserve_after(keeper, pod, placed.node, ())

    def _count(self, pod: PodRecord) -> None:
        self._counted.add(pod.uid)
        self._expected -= pod.shape.requests.get(self._unit, 0)
        slots = self.reservation.slots
        while self.reservation.slots and (len(slots) - 1) * self._size >= self._expected:
            self._keeper.close(self.reservation, slots[0])


def recover_late_room(keeper: Reservations, gang: Gang, seconds: float) -> LateRoom | None:
    """For a new leader. The time is counted from the creation of the gang's first member."""
    left = seconds - max(pod.age(keeper.ledger.clock()) for pod in gang.bound.values())
    if left <= 0:
        return None
    try:
        needs = needs_of_late(gang)
    except InvalidInputError:
        return None
    if not (needs.late or needs.rest):
        return None
    plan = run_now(plan_gang(keeper, gang, Pacer(active=False), needs=needs))
    return None if isinstance(plan, str) else LateRoom(keeper, gang, plan.late, min(left, seconds))
