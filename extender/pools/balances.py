"""What the teams of a sharing pool own, use, borrow and lend, as statuses and reports give it."""

import heapq
from collections.abc import Iterable

from extender.ledger.ledger import Ledger
from extender.ledger.loans import never_borrows
from extender.model.balance import WrittenBalance, write_balance
from extender.model.lending import Balance, RecentUse, Use, added, balances
from extender.pools.amounts import Amounts, add_to
from extender.pools.objects import SharingStatus

# Teams whose recent use is stored, and the part of a pool below which it is forgotten.
_TEAMS_STORED = 1000
_NEGLIGIBLE = 1e-6


def team_balances(ledger: Ledger, pool: str) -> dict[str, Balance]:
    """By namespace. Empty for a pool that lends nothing."""
    shared = ledger.loans.pools.get(pool)
    return balances(shared, ledger.loans.holdings.used) if shared else {}


def total_balance(teams: Iterable[Balance]) -> WrittenBalance:
    total = Balance({}, {}, {}, {})
    for team in teams:
        for sums, more in zip(total, team, strict=True):
            add_to(sums, more)
    return write_balance(total)


def sharing_status(ledger: Ledger, pool: str, teams: dict[str, Balance]) -> SharingStatus | None:
    if pool not in ledger.loans.pools:
        return None
    now = ledger.clock()

    def size(each: tuple[str, RecentUse]) -> float:
        return each[1].borrowed + each[1].at(now)

    recent = [each for each in ledger.loans.recent[pool].items() if size(each) > _NEGLIGIBLE]
    total = total_balance(teams.values())
    stored = dict(heapq.nlargest(_TEAMS_STORED, recent, key=size))
    return SharingStatus(total.owned, total.used, total.borrowed, total.lent, stored)


def lasting_use(ledger: Ledger, pool: str, namespace: str) -> Amounts:
    """What a team holds, by key, less what could be taken back. Only this keeps others from claiming."""
    shared, holdings = ledger.loans.pools.get(pool), ledger.loans.holdings
    if shared is None or namespace not in shared.teams or namespace not in holdings.used:
        return {}
    use, stakes = holdings.used[namespace], shared.teams[namespace].stakes
    firm: Use = {}
    if any(stake.borrowed(use) for stake in stakes):
        for pod in filter(never_borrows, ledger.pods_in(namespace).values()):
            firm = added(firm, holdings.of(pod.uid, pod.node))
    return {stake.meter.key: max(stake.covered(use), stake.used(firm)) for stake in stakes}
