"""Keeps room for a gang while the pods that are in it leave."""

import dataclasses
from collections.abc import Mapping

from extender.cluster.pacing import Pacer, run_now
from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.placement.reservations import Reservations
from extender.placement.slots import Reservation, Slot
from extender.placement.statement import ChargeKey, Statement
from extender.queue.gangs.gang import Gang
from extender.queue.gangs.gangs import Gangs


class Clearing:
    """The owner of its slots. No member takes one, for it would wait at bind for the slowest victim."""

    def __init__(self, keeper: Reservations, gangs: Gangs, gang: Gang) -> None:
        self.reservation: Reservation | None = None
        self._keeper = keeper
        self._gangs = gangs
        self._gang = gang
        self._members = len(gang.needs.pods)

    def group_of(self, pod: PodRecord) -> int | None:
        return None

    def record(self, reservation: Reservation) -> None:
        """Nothing is stored. A label on one member tells a new leader to look for the room again."""

    def begin(self, statement: Statement) -> bool:
        """Return False if what the statement placed fits no more."""
        groups: dict[int, int] = {}
        # A slot stays on its node, which kube-scheduler has vouched for.
        slots = [
            Slot(pod, groups.setdefault(id(pod.shape), len(groups)), ties=None) for pod in statement.placed
        ]
        self.reservation = self._keeper.commit(statement, self, slots=slots)
        if self.reservation is None:
            return False
        nodes = {slot.pod.node for slot in slots}
        needed = in_the_way(self._keeper.ledger, self._gang.needs.pods[0], statement.evicted, nodes)
        self.reservation.replaces = frozenset(uid for uid, _ in needed)
        self._set_clearing(True)
        return True

    @property
    def failed(self) -> bool:
        """A member has gone, a slot has lost its room, or a victim is stuck."""
        reservation, gang, ledger = self.reservation, self._gang, self._keeper.ledger
        if reservation is None or reservation.ended or any(slot.lost for slot in reservation.slots):
            return True
        if gang not in self._gangs.waiting or len(gang.waiting) < self._members:
            return True
        victims = filter(None, map(ledger.pods.get, reservation.replaces))
        return any(pod.stuck(ledger.clock()) for pod in victims)

    @property
    def done(self) -> bool:
        return self.reservation is not None and not self._keeper.replaced(self.reservation)

    def hand_over(self) -> None:
        """Start the gang in this room. There is no await, so no other pod sees the room free."""
        assert self.reservation is not None
        nodes: dict[int, frozenset[str]] = {}
        for slot in self.reservation.slots:
            nodes[id(slot.pod.shape)] = nodes.get(id(slot.pod.shape), frozenset()) | {slot.pod.node}
        self.end()
        start_in(self._gangs, self._gang, nodes)

    def end(self) -> None:
        if self.reservation is not None:
            self._keeper.end(self.reservation)
        self._set_clearing(False)

    def _set_clearing(self, clearing: bool) -> None:
        self._gang.clearing = clearing
        self._gangs.review(self._gang)
        if clearing:
            self._gang.reason, self._gang.message = self._gang.needs.reason, self._gang.needs.message


def start_in(gangs: Gangs, gang: Gang, nodes: Mapping[int, frozenset[str]]) -> None:
    """Reserve room for the gang on these nodes, given by the identity of a member's shape, with no await."""
    offers = gang.offers
    gang.offers = confined(gang, nodes).offers
    run_now(gangs.try_start(gang, Pacer(active=False)))
    gang.offers = offers
    gang.changed()


def confined(gang: Gang, nodes: Mapping[int, frozenset[str]]) -> Gang:
    """A copy whose members are planned only on these nodes, given by the identity of their shape."""
    return dataclasses.replace(gang, offers={shape: (names, 0) for shape, names in nodes.items()})


def in_the_way(ledger: Ledger, member: PodRecord, gone: list[ChargeKey], nodes: set[str]) -> list[ChargeKey]:
    """Those of `gone` that bear on a gang on these nodes: by being there, or by sharing its quota."""
    rivals = ledger.pods_in(member.namespace).values() if ledger.under_quota(member) else ()
    sharing = {pod.uid for pod in rivals if pod.shape.asks}
    return [(uid, node) for uid, node in gone if node in nodes or uid in sharing]
