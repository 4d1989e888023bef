"""Which nodes have gained room lately, and whether that is worth another plan for a gang."""

import math
from itertools import takewhile

from extender.ledger.records import PodRecord
from extender.placement.reservations import Reservations
from extender.placement.statement import Statement
from extender.placement.topology import hard_spreads, repelling_terms
from extender.queue.gangs.gang import Gang
from extender.queue.gangs.gangs import Gangs
from extender.queue.gangs.planning import members_by_kind


class Freed:
    def __init__(self, keeper: Reservations, gangs: Gangs) -> None:
        self._keeper = keeper
        self._gangs = gangs
        # The serial number of each node's latest room, oldest first. "" stands for all nodes.
        self._rooms: dict[str, int] = {}
        keeper.ledger.on_room.append(self._note_room)
        keeper.ledger.on_pod.append(self._note_pod)

    def may_help(self, gang: Gang) -> bool:
        """False only if no member fits on any node that has gained room since the gang's last plan."""
        if gang.tried == -math.inf or not gang.needs.pods or gang.key in self._gangs.late_rooms:
            return True
        ledger = self._keeper.ledger
        nodes = list(takewhile(lambda node: self._rooms[node] > gang.tried, reversed(self._rooms)))
        if "" in nodes:
            return True
        for pod, _ in members_by_kind(self._keeper, gang):
            # By these rules, a pod that leaves one node makes room on others.
            if ledger.under_quota(pod) or repelling_terms(pod) or hard_spreads(pod):
                return True
            if Statement(ledger).scan(pod, nodes).fitting:
                return True
        return False

    def _note_room(self, node: str) -> None:
        if not self._gangs.waiting:
            # A gang that begins to wait is planned on all nodes.
            self._rooms.clear()
            return
        self._rooms.pop(node, None)
        self._rooms[node] = self._gangs.room

    def _note_pod(self, old: PodRecord | None, new: PodRecord | None) -> None:
        if old is not None and new is None and old.node and repelling_terms(old):
            self._note_room("")
