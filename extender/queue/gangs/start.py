"""One attempt to start a gang: its reservation, and the barrier at which its binds wait for each other."""

import asyncio

from extender.ledger.records import PodRecord
from extender.placement.slots import Reservation
from extender.queue.gangs.gang import Gang, key_of


class Start:
    """The owner of the gang's slots."""

    def __init__(self, gang: Gang, kinds: list[PodRecord], now: float) -> None:
        self.gang = gang
        self.reservation: Reservation | None = None
        # When a member last came for a slot, and when the others were last woken.
        self.progressed = now
        self.woken = 0.0
        # Enough members have reached bind, and they may all go on.
        self.open = False
        # The members that it does not wait for.
        self._late = gang.late
        self._by_kind = {gang.kind_of(pod): index for index, pod in enumerate(kinds)}
        # A pod's shape changes once it is bound.
        self._by_uid: dict[str, int | None] = {}
        self._arrived: set[str] = set()
        self._decided = asyncio.Event()
        for pod in gang.waiting.values():
            self.group_of(pod)

    @property
    def missing(self) -> int:
        return max(self.gang.missing - self._late, 0)

    def group_of(self, pod: PodRecord) -> int | None:
        if pod.uid not in self._by_uid and not pod.node and key_of(pod) == self.gang.key:
            self._by_uid[pod.uid] = self._by_kind.get(self.gang.kind_of(pod))
        return self._by_uid.get(pod.uid)

    def record(self, reservation: Reservation) -> None:
        """Nothing is stored. After a failover, the members that are bound show what is left to do."""

    def review(self) -> None:
        """Open the barrier if enough members are at it, or have been bound by another scheduler."""
        # A gang whose PodGroup has been deleted has no size, and so would lack nobody.
        if self._decided.is_set() or not self.gang.terms.size or len(self._arrived) < self.missing:
            return
        if len(self._arrived & self.gang.waiting.keys()) >= self.missing:
            self.open = True
            self._decided.set()

    async def wait(self, pod: PodRecord) -> bool:
        """Return whether the pod may be bound."""
        self._arrived.add(pod.uid)
        self.review()
        try:
            await self._decided.wait()
        finally:
            if not self.open:
                self._arrived.discard(pod.uid)
        return self.open

    def abort(self) -> None:
        self._decided.set()
