"""Pools, each with its queue first."""

from typing import NamedTuple

from extender.cluster.pacing import Pacer
from extender.model import quantity
from extender.model.balance import WrittenBalance
from extender.model.errors import UnavailableError
from extender.pools.objects import Condition
from extender.pools.report import NO_EXHAUSTIONS, ClaimReport, PoolReport
from extender.pools.service import Pools
from extender.server.page.view import Paged, View

_POOLS_PER_PAGE = 5
_CLAIMS_PER_PAGE = 10


class Amount(NamedTuple):
    resource: str
    used: str
    hard: str
    percent: float


class PoolRow(NamedTuple):
    name: str
    amounts: list[Amount]
    troubles: list[Condition]
    claims: Paged[ClaimReport]
    # For a pool that shares, each namespace with its balance.
    teams: Paged[tuple[str, WrittenBalance]]


class Queues(NamedTuple):
    pools: Paged[PoolRow]
    unserved: Paged[ClaimReport]
    # The claims in a queue that the caller may see, whatever the search.
    waiting: int
    # Why pools cannot be shown.
    problem: str


async def list_queues(pools: Pools, view: View, pacer: Pacer) -> Queues:
    rows, waiting, problem = [], 0, ""
    try:
        reports, strays = await pools.all(view.sees), await pools.unserved(view.sees)
    except UnavailableError as error:
        reports, strays, problem = [], [], str(error)
    for report in reports:
        whole = view.needle in report.name.lower()
        found = []
        for claim in report.claims:
            if claim.position:
                waiting += 1
            if whole or _matches(claim, view):
                found.append(claim)
            await pacer.breathe()
        teams = [each for each in (report.teams or {}).items() if whole or view.needle in each[0].lower()]
        if found or teams or whole:
            # Those in the queue, then those that are stuck, then those that are served.
            claims = sorted(found, key=lambda each: (not each.position, each.reason == NO_EXHAUSTIONS))
            shown = view.page(claims, f"pool.{report.name}", _CLAIMS_PER_PAGE)
            balances = view.page(teams, f"teams.{report.name}", _CLAIMS_PER_PAGE)
            rows.append(PoolRow(report.name, _amounts(report), report.troubles, shown, balances))
        await pacer.breathe()
    strays = [each for each in strays if _matches(each, view)]
    unserved = view.page(strays, "unserved", _CLAIMS_PER_PAGE)
    return Queues(view.page(rows, "pools", _POOLS_PER_PAGE), unserved, waiting, problem)


def _matches(claim: ClaimReport, view: View) -> bool:
    return view.needle in f"{claim.namespace}/{claim.name}".lower()


def _amounts(report: PoolReport) -> list[Amount]:
    amounts = []
    for resource, hard in report.allocation.hard.items():
        used, size = report.allocation.used.get(resource, 0), quantity.parse(hard)
        percent = round(100 * quantity.parse(used) / size, 2) if size else 0
        amounts.append(Amount(resource, str(used), str(hard), percent))
    return amounts
