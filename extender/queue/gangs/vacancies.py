"""Keeps the place of a running gang's member that has left, until its replacement comes."""

import dataclasses

from msgspec import structs

from extender.ledger.records import PodRecord, PodState
from extender.model.objects import Toleration
from extender.placement.probes import TROUBLE_TAINTS
from extender.placement.reservations import Reservations
from extender.placement.slots import Reservation, Slot
from extender.queue.gangs.gang import Gang, key_of
from extender.queue.gangs.planning import is_tied, required_value, ties_to

# It covers a grace period of 30 seconds, and the first of a Job's back-offs.
VACANCY_SECONDS = 120


class Vacancies:
    """The owner of one gang's vacant places."""

    def __init__(self, keeper: Reservations, gang: Gang) -> None:
        self._keeper = keeper
        self._gang = gang
        self._kinds: list[PodRecord] = []
        self._reservations: list[Reservation] = []
        # Shared by all of them, so that one replacement ends one slot.
        self._counted: set[str] = set()

    def __len__(self) -> int:
        return sum(len(each.slots) for each in self._reservations)

    def group_of(self, pod: PodRecord) -> int | None:
        return self._kind_of(pod) if key_of(pod) == self._gang.key else None

    def record(self, reservation: Reservation) -> None:
        """Nothing is stored, so a new leader keeps a place only for a replacement that exists."""

    def keep(self, departed: list[PodRecord]) -> None:
        """Their room is held twice until they have gone."""
        gang, ledger, slots = self._gang, self._keeper.ledger, []
        departed = departed[: max(gang.missing - len(self), 0)]
        ties = ties_to(gang.terms.required_topology, required_value(ledger, gang))
        for pod in departed:
            if (kind := self._kind_of(pod)) is None:
                kind = len(self._kinds)
                self._kinds.append(pod)
            slots.append(Slot(self._stand_in(pod), kind, ties=ties if is_tied(gang, pod) else ()))
        if slots:
            replaces = frozenset(pod.uid for pod in departed)
            expires = ledger.clock() + VACANCY_SECONDS
            reservation = Reservation(slots, self, expires, replaces, counted=self._counted)
            self._reservations = [each for each in self._reservations if not each.ended] + [reservation]
            self._keeper.add(reservation)

    def trim(self, most: int) -> None:
        """Give up the oldest places beyond that many, and first those of members that have succeeded."""
        for reservation in sorted(
            self._reservations, key=lambda each: each.replaces.isdisjoint(self._gang.succeeded)
        ):
            while reservation.slots and len(self) > most:
                self._keeper.close(reservation, reservation.slots[0])

    def _kind_of(self, pod: PodRecord) -> int | None:
        return next((index for index, kind in enumerate(self._kinds) if kind.shape == pod.shape), None)

    def _stand_in(self, pod: PodRecord) -> PodRecord:
        """A bound pod's tolerations are not kept, but it must have had those that its node asks for."""
        node = self._keeper.ledger.nodes.get(pod.node)
        keys = [each.key for each in node.taints if not each.key.startswith(TROUBLE_TAINTS)] if node else []
        spec = structs.replace(pod.shape.spec, tolerations=tuple(Toleration(key, "Exists") for key in keys))
        shape = dataclasses.replace(pod.shape, spec=spec)
        return structs.replace(
            pod, uid="", name=self._gang.title, shape=shape, deleted=None, state=PodState()
        )
