"""Capacity that is promised but not yet visible in the cluster."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from extender.ledger.books import Books
from extender.ledger.records import PodRecord

HoldKind = Literal["provisional", "binding", "reserved"]


@dataclass(slots=True, eq=False)
class Hold:
    # A pod's UID, or the key of a reservation's slot.
    owner: str
    # The whole charge, with its node and cards.
    pod: PodRecord
    kind: HoldKind
    expires: float
    # The slot whose room this pod's hold uses.
    slot: "Hold | None" = None
    # For a slot: the UID that uses it. Meanwhile the slot itself is not charged.
    lent_to: str = ""
    # For a binding hold: the API server accepted the Binding, and only the watch is behind.
    confirmed: bool = False
    # The version of its node's account when it was made, and so known to fit.
    checked: int = 0


class Holds:
    def __init__(self, books: Books, clock: Callable[[], float], freed: Callable[[str], None]) -> None:
        self._books = books
        self._clock = clock
        self._freed = freed
        self._holds: dict[str, Hold] = {}
        self._next_expiry = math.inf
        # Called with the owner of a hold that came or went, in a cluster that has claims.
        self.on_change: Callable[[str], None] | None = None

    def __iter__(self) -> Iterator[Hold]:
        return iter(list(self._holds.values()))

    def __len__(self) -> int:
        return len(self._holds)

    def get(self, owner: str) -> Hold | None:
        return self._holds.get(owner)

    def still_fits(self, hold: Hold) -> bool:
        """Whether nothing on its node has changed since it was checked."""
        return hold.checked == self._books.accounts[hold.pod.node].version

    def put(
        self, owner: str, pod: PodRecord, kind: HoldKind, seconds: float = math.inf, slot: Hold | None = None
    ) -> Hold:
        """Replace the owner's hold. The caller has checked that it fits, with no await since."""
        old = self._end(owner, keep_slot=True, replaced_on=pod.node)
        hold = self._holds[owner] = Hold(owner, pod, kind, self._clock() + seconds, slot)
        self._next_expiry = min(self._next_expiry, hold.expires)
        if slot is not None:
            slot.lent_to = owner
            self._books.refund(slot.owner, slot.pod.node)
        self._books.charge(owner, pod)
        if self.on_change:
            self.on_change(owner)
        hold.checked = self._books.accounts[pod.node].version
        if old is not None and not old.pod.charges_like(pod):
            self._freed(old.pod.node)
        return hold

    def release(self, owner: str) -> None:
        """End a hold whose pod was not bound. A slot that it used is held again."""
        if hold := self._end(owner, keep_slot=True):
            self._freed(hold.pod.node)
            if self.on_change:
                self.on_change(owner)

    def redeem(self, pod: PodRecord) -> None:
        """End the hold of a pod that is now charged as bound, and the slot that it used."""
        hold = self._end(pod.uid, keep_slot=False, replaced_on=pod.node)
        if hold is not None and hold.pod.node != pod.node:
            self._freed(hold.pod.node)

    def expire(self) -> None:
        now = self._clock()
        if now < self._next_expiry:
            return
        for hold in self:
            if hold.expires <= now:
                self.release(hold.owner)
        self._next_expiry = min((hold.expires for hold in self._holds.values()), default=math.inf)

    def _end(self, owner: str, keep_slot: bool, replaced_on: str = "") -> Hold | None:
        """On the node `replaced_on`, the caller is about to overwrite the charge, so it is left there."""
        hold = self._holds.pop(owner, None)
        if hold is None:
            return None
        if hold.lent_to:
            self._holds[hold.lent_to].slot = None
        elif hold.pod.node != replaced_on:
            self._books.refund(owner, hold.pod.node)
        if hold.slot is not None:
            hold.slot.lent_to = ""
            if keep_slot:
                self._books.charge(hold.slot.owner, hold.slot.pod)
            else:
                del self._holds[hold.slot.owner]
        return hold
