"""Finds the borrowed work that keeps a pool above its size. It writes nothing.

An owner never waits while a card is free. Where the cluster has more cards than the pool, borrowers give way
afterwards.
"""

from collections.abc import Mapping

from extender.ledger.ledger import Ledger
from extender.model.lending import SharedPool, Use, added
from extender.placement.victims import Victim
from extender.queue.gangs.gang import key_of
from extender.queue.lending.borrowed import Borrower, Job
from extender.queue.preemption.planner import Planner


def excess_of(pool: SharedPool, used: Mapping[str, Use]) -> dict[str, int]:
    """By key, where the teams use more than the pool's size. The defaults cost it nothing."""
    totals = dict.fromkeys(pool.sizes, 0)
    for namespace in used.keys() & pool.teams.keys():
        for stake in pool.teams[namespace].stakes:
            totals[stake.meter.key] += max(stake.used(used[namespace]) - stake.default, 0)
    return {key: total - pool.sizes[key] for key, total in totals.items() if total > pool.sizes[key]}


def next_to_go(
    ledger: Ledger, pool: SharedPool, borrowers: Mapping[str, Borrower], planner: Planner
) -> list[Victim]:
    """One job: the smallest that is enough, or else the largest. Of equals, the least important."""
    excess, now = excess_of(pool, _staying_use(ledger, pool, planner)), ledger.clock()

    def cures(job: Job) -> float:
        """The part of the excess that would go with it."""
        sizes = [
            size / excess[meter.key]
            for meter, size in job.use.items()
            if meter.pool == pool.name and meter.key in excess
        ]
        return max(sizes, default=0)

    jobs = []
    for team in borrowers.values():
        for job in _whole(team.borrowed):
            victims = list(map(Victim, job.pods))
            free = planner.budgets.allow(victims) and not any(planner.spares(pod) for pod in job.pods)
            if cures(job) and free and team.matures[job.pods[0].uid] <= now:
                jobs.append(job)

    def order(job: Job) -> tuple[float, ...]:
        return -min(cures(job), 1), cures(job), max(pod.priority for pod in job.pods), -job.pods[0].started

    return list(map(Victim, min(jobs, key=order).pods)) if jobs else []


def _whole(jobs: list[Job]) -> list[Job]:
    """A gang's members above its minimum go before the minimum does, so only its last job counts."""
    return list({key_of(job.pods[0]) or job.pods[0].uid: job for job in jobs}.values())


def _staying_use(ledger: Ledger, pool: SharedPool, planner: Planner) -> dict[str, Use]:
    holdings = ledger.loans.holdings
    used: dict[str, Use] = {}
    for namespace in holdings.used.keys() & pool.teams.keys():
        for pod in ledger.pods_in(namespace).values():
            if pod.node and not (pod.terminating or planner.is_leaving(pod)):
                used[namespace] = added(used.get(namespace, {}), holdings.of(pod.uid, pod.node))
    return used
