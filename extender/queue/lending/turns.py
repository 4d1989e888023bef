"""The order in which the waiting work of teams that share is offered room."""

from collections import deque
from collections.abc import Hashable, Iterable

from extender.ledger.loans import Loans
from extender.queue.line.work import Work


class Turns:
    """First all work within its team's claim, and then the team that borrows least for its weight."""

    def __init__(self, loans: Loans) -> None:
        self._loans = loans
        self._unsorted: deque[Work] = deque()
        # By namespace, the work that would have to borrow.
        self._borrowers: dict[str, deque[Work]] = {}
        # These hold for one serial number of the loans. Each kind keeps its work, and so its shapes.
        self._serial = -1
        self._within: dict[Hashable, tuple[Work, bool]] = {}
        self._teams: list[str] | None = None

    def __bool__(self) -> bool:
        return bool(self._unsorted or self._borrowers)

    def add(self, works: Iterable[Work]) -> None:
        """Each team's own work is served in the order given."""
        self._unsorted.extend(works)

    def clear(self) -> None:
        self._unsorted.clear()
        self._borrowers.clear()
        self._teams = None

    def first(self) -> Work | None:
        while self._unsorted and not self.is_within_claim(self._unsorted[0]):
            work = self._unsorted.popleft()
            self._borrowers.setdefault(work.namespace, deque()).append(work)
            self._teams = None
        if self._unsorted:
            return self._unsorted[0]
        self._refresh()
        if self._teams is None:
            self._teams = sorted(self._borrowers, key=self._turn, reverse=True)
        return self._borrowers[self._teams[-1]][0] if self._teams else None

    def remove_first(self) -> None:
        """Call this right after `first`."""
        if self._unsorted:
            self._unsorted.popleft()
        elif self._teams:
            line = self._borrowers[self._teams[-1]]
            line.popleft()
            if not line:
                del self._borrowers[self._teams.pop()]

    def is_within_claim(self, work: Work) -> bool:
        self._refresh()
        if work.likeness not in self._within:
            self._within[work.likeness] = work, bool(self._loans.own_kinds(work.demands))
        return self._within[work.likeness][1]

    def _turn(self, namespace: str) -> tuple[float, float, str]:
        return self._loans.turn(namespace), self._borrowers[namespace][0].since, namespace

    def _refresh(self) -> None:
        self._loans.refresh()
        if self._serial != self._loans.serial:
            self._serial, self._teams = self._loans.serial, None
            self._within.clear()
