"""A plan that is being carried out: the room that is held for it, and how far it has come. It does no I/O."""

from msgspec import structs

from extender.ledger.records import PodRecord
from extender.model.objects import Pod
from extender.placement.reservations import Reservations
from extender.placement.slots import Reservation, Slot
from extender.placement.statement import ChargeKey, Statement
from extender.queue.moves.store import Step, StoredPlan

# The longest that one move may take, from the eviction until the replacement is ready.
MOVE_SECONDS = 900
# The group of the slots that are kept for the waiting work. Every other is the index of a step.
_WORK = -1


class Underway:
    """The owner of the slots. The work's own are handed over at the end, and no pod takes them before."""

    def __init__(self, keeper: Reservations, plan: StoredPlan) -> None:
        self.plan = plan
        self.reservation: Reservation | None = None
        # What the API has is out of date.
        self.changed = False
        # When the move before the present one ended.
        self.progressed = keeper.ledger.clock()
        # This process has had its answer to the present move's eviction.
        self.asked = False
        self.handed_over = False
        self._keeper = keeper
        self._ledger = keeper.ledger

    @property
    def left(self) -> list[Step]:
        return [step for step in self.plan.steps if not step.done]

    @property
    def present(self) -> Step | None:
        return next(iter(self.left), None)

    @property
    def expires(self) -> float:
        return self.plan.made + MOVE_SECONDS * (len(self.plan.steps) + 1)

    def group_of(self, pod: PodRecord) -> int | None:
        for index, step in enumerate(self.plan.steps):
            if not step.done:
                return index if _replaces(pod, step) else None
        return None

    def record(self, reservation: Reservation) -> None:
        """A slot may have been mended."""
        for slot in reservation.slots:
            if slot.group != _WORK:
                step = self.plan.steps[slot.group]
                self.changed |= (step.node, step.cards) != (slot.pod.node, slot.pod.cards)
                step.node, step.written = slot.pod.node, slot.pod.cards

    def gone(self) -> list[ChargeKey]:
        """The pods whose room the plan counts on."""
        return [(step.uid, step.source) for step in self.left]

    def destinations(self) -> list[Slot]:
        """For the replacements that have no node yet. Raises InvalidInputError."""
        slots = []
        for index, step in enumerate(self.plan.steps):
            wanted = step.began is not None or not self.plan.stopped
            if wanted and not step.done and self.replacement(step) is None:
                template = structs.replace(self._ledger.read(step.manifest), uid="")
                slots.append(Slot(template.placed(step.node, step.cards), index, ties=None))
        return slots

    def begin(self, room: list[PodRecord]) -> bool:
        """Hold every destination, and the work's room. Return False if any of that fits no more."""
        slots, statement = [*self.destinations(), *_work_slots(room)], Statement(self._ledger, self.gone())
        for index, slot in enumerate(slots):
            if statement.fits_on(slot.pod, slot.pod.node, slot.pod.cards) != slot.pod:
                return False
            statement.place(f"slot of a plan {index}", slot.pod)
        self.reservation = self._keeper.commit(statement, self, self.expires - self._ledger.clock(), slots)
        return self.reservation is not None

    def resume(self, room: list[PodRecord]) -> None:
        """For an earlier leader's plan. The keeper checks the slots soon."""
        going = [step for step in self.left if step.began is not None or not self.plan.stopped]
        slots = [*self.destinations(), *_work_slots(room)]
        self.reservation = Reservation(slots, self, self.expires, frozenset(step.uid for step in going))
        self._keeper.add(self.reservation)

    def room(self) -> list[PodRecord]:
        return [slot.pod for slot in self._slots() if slot.group == _WORK]

    def holds(self) -> list[ChargeKey]:
        return [(slot.hold.owner, slot.pod.node) for slot in self._slots() if slot.hold is not None]

    def fault(self) -> str:
        """Why the room that is held would not serve, or ""."""
        if self.reservation is None or self.reservation.ended or self._ledger.clock() >= self.expires:
            return "the room that was held for it has been given up"
        for slot in self._slots():
            if slot.lost is not None:
                return f"the room on {slot.pod.node} was lost: {slot.lost.text}"
        return ""

    def recheck(self) -> str:
        """The same, with each slot tried again."""
        usable = self.reservation is not None and all(self._keeper.usable(self.reservation))
        return self.fault() or ("" if usable else "some of the room that was held for it has been taken")

    def open(self, step: Step) -> None:
        """From now on, the next pod of the step's controller takes its slot."""
        self._keeper.settle()
        own = self._siblings(step)
        step.newest = max((pod.created for pod in own), default=0)
        step.known = sorted(pod.uid for pod in own if pod.created == step.newest)
        step.began, self.asked, self.changed = self._ledger.clock(), False, True

    def replacement(self, step: Step) -> PodRecord | None:
        """Once it has a node."""
        pods = self._siblings(step) if step.began is not None else []
        return next((pod for pod in pods if pod.node and not pod.terminating and _replaces(pod, step)), None)

    def replacement_waits(self, step: Step) -> bool:
        return any(not pod.node and _replaces(pod, step) for pod in self._siblings(step))

    def finish(self, step: Step) -> None:
        self._keeper.settle()
        self._close(
            [slot for slot in self._slots() if slot.group != _WORK and self.plan.steps[slot.group] is step]
        )
        step.done, self.progressed, self.changed = True, self._ledger.clock(), True

    def stop(self, why: str) -> None:
        """Give up all room but the destination of a pod that has been evicted already."""
        if self.plan.stopped:
            return
        self.plan.stopped, self.changed = why, True
        going = {index: step.uid for index, step in enumerate(self.plan.steps) if step.began is not None}
        self._close([slot for slot in self._slots() if slot.group not in going])
        if self.reservation is not None:
            self.reservation.replaces &= frozenset(going.values())

    def release(self) -> None:
        if self.reservation is not None:
            self._keeper.end(self.reservation)

    def _slots(self) -> list[Slot]:
        return list(self.reservation.slots) if self.reservation else []

    def _close(self, slots: list[Slot]) -> None:
        for slot in slots:
            assert self.reservation is not None
            self._keeper.close(self.reservation, slot)

    def _siblings(self, step: Step) -> list[PodRecord]:
        pods = self._ledger.pods_in(step.manifest.namespace).values()
        return [pod for pod in pods if pod.controller == step.controller]


def _work_slots(room: list[PodRecord]) -> list[Slot]:
    return [Slot(pod, _WORK, ties=None) for pod in room]


def _replaces(pod: PodRecord, step: Step) -> bool:
    """It goes by the API server's times alone, so that no two clocks have to agree."""
    manifest: Pod = step.manifest
    if step.began is None or (pod.namespace, pod.controller) != (manifest.namespace, step.controller):
        return False
    if step.controller[0] == "StatefulSet":
        return pod.name == manifest.metadata.name and pod.uid != step.uid
    return pod.created >= step.newest and pod.uid not in step.known
