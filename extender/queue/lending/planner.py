"""The rules by which the search for victims takes back what was lent. It writes nothing."""

from collections.abc import Mapping, Sequence
from enum import IntEnum

from extender.cluster.pacing import Pacer
from extender.ledger.ledger import Ledger
from extender.ledger.loans import Loans, never_borrows
from extender.ledger.records import PodRecord
from extender.model.lending import Use, added
from extender.placement.victims import Cost, Victim, cost
from extender.queue.gangs.gangs import Gangs
from extender.queue.lending.borrowed import Borrower
from extender.queue.preemption.budgets import Budgets
from extender.queue.preemption.planner import Planner


class Heeding(IntEnum):
    """What a search respects, beyond evicting only borrowed work. Each level includes those below it."""

    NOTHING = 0
    BUDGETS = 1
    MIN_RUNTIME = 2


async def find_borrowers(ledger: Ledger, gangs: Gangs, planner: Planner, pacer: Pacer) -> dict[str, Borrower]:
    """By namespace."""
    loans, found = ledger.loans, {}
    kept: dict[str, Use] = {}
    # Reserved room, and the claims that several pods share.
    charges = {hold.owner: hold.pod for hold in ledger.holds} | dict(ledger.dra.claim_books.apart())
    for owner, pod in charges.items():
        if never_borrows(pod):
            kept[pod.namespace] = added(kept.get(pod.namespace, {}), loans.holdings.of(owner, pod.node))
    async for namespace, use in pacer.over(list(loans.holdings.used.items())):
        if any(stake.borrowed(use) for stake in loans.stakes(namespace)):
            bound = [pod for pod in ledger.pods_in(namespace).values() if pod.node]
            staying = [pod for pod in bound if not (pod.terminating or planner.is_leaving(pod))]
            borrower = Borrower(ledger, gangs, namespace, staying, kept.get(namespace, {}))
            if borrower.borrowed:
                found[namespace] = borrower
    return found


def part_taken(loans: Loans, victims: Sequence[Victim]) -> float:
    """How much of their pool they hold."""
    return round(sum(_part_of_pool(loans, each.pod) for each in victims), 9)


def _part_of_pool(loans: Loans, pod: PodRecord) -> float:
    use = loans.holdings.of(pod.uid, pod.node)
    return max(
        (size / max(loans.pools[meter.pool].sizes[meter.key], 1) for meter, size in use.items()), default=0
    )


class _Allowance(Budgets):
    """To the search, what a team can spare is one more disruption budget."""

    def __init__(self, borrowers: Mapping[str, Borrower], budgets: Budgets) -> None:
        self._borrowers = borrowers
        self._budgets = budgets

    def covers(self, pod: PodRecord) -> bool:
        return True

    def allow(self, victims: Sequence[Victim]) -> bool:
        by_team: dict[str, set[str]] = {}
        for pod, *_ in victims:
            by_team.setdefault(pod.namespace, set()).add(pod.uid)
        spared = (self._borrowers[team].can_spare(frozenset(uids)) for team, uids in by_team.items())
        return all(spared) and self._budgets.allow(victims)


class ReclaimPlanner(Planner):
    """Priority gives a borrower no protection. `usual` is the planner of preemption."""

    def __init__(
        self, ledger: Ledger, usual: Planner, borrowers: Mapping[str, Borrower], heeding: Heeding
    ) -> None:
        self._heeded = usual if heeding >= Heeding.BUDGETS else Planner(ledger, Budgets(()))
        super().__init__(ledger, _Allowance(borrowers, self._heeded.budgets))
        self._usual = usual
        self._borrowers = borrowers
        self._heeding = heeding
        self._now = ledger.clock()
        self._weights: dict[str, tuple[float, float]] = {}

    def is_leaving(self, pod: PodRecord) -> bool:
        return self._usual.is_leaving(pod)

    def outranks(self, preemptor: PodRecord, victim: Victim) -> bool:
        pod = victim.pod
        if pod.namespace == preemptor.namespace or pod.namespace not in self._borrowers:
            return False
        matures = self._borrowers[pod.namespace].matures.get(pod.uid)
        if matures is None or (self._heeding >= Heeding.MIN_RUNTIME and matures > self._now):
            return False
        return self._heeded.could_go(preemptor, victim)

    def cost(self, victims: Sequence[Victim]) -> Cost:
        """After the most important victim come the cards that are taken, and the work that is lost."""
        weights = [self._weight(each.pod) for each in victims]
        lost = sum(size * age for size, age in weights)
        return cost(victims)[0], round(sum(size for size, _ in weights), 9), lost, len(victims)

    def _weight(self, pod: PodRecord) -> tuple[float, float]:
        """Its part of its pool, and how long it has run."""
        if pod.uid not in self._weights:
            self._weights[pod.uid] = _part_of_pool(self._ledger.loans, pod), self._now - pod.started
        return self._weights[pod.uid]
