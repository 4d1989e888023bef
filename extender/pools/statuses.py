"""What the status of a pool and of a claim should say."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from extender.ledger.loans import Loans
from extender.ledger.reasons import BORROWING_BARRED
from extender.model.balance import RECLAIM_BLOCKED, write_balance
from extender.pools import amounts, usage
from extender.pools.amounts import Amounts, beyond, pair
from extender.pools.objects import Claim, ClaimStatus, Condition, Grant, PoolReference, PoolStatus, Retained
from extender.pools.ordering import Ordering, Ticket
from extender.pools.report import (
    FAILED,
    NO_EXHAUSTIONS,
    POOL_EXHAUSTED,
    allocation_of,
    exhaustions_of,
    explain,
)
from extender.pools.steps import Steps
from extender.pools.survey import Survey

# Further back a status has no live numbers, or each grant would rewrite the whole queue.
EXACT_POSITIONS = 100
_ERRORS_SHOWN = 3
_MAX_MESSAGE = 2000
_MAX_NAMESPACE_BYTES = 512 * 1024


def condition(kind: str, true: bool, reason: str, message: str) -> Condition:
    return Condition(kind, str(true), reason, message[:_MAX_MESSAGE])


def ready(problem: str) -> Condition:
    return condition("Ready", not problem, FAILED if problem else "Succeeded", problem or "reconciled")


def dated(conditions: Iterable[Condition], before: Iterable[Condition], now: str) -> tuple[Condition, ...]:
    since = {(each.type, each.status): each.last_transition_time for each in before}
    return tuple(
        replace(each, last_transition_time=since.get((each.type, each.status)) or now) for each in conditions
    )


def pool_status(found: Survey, capacity: Amounts, errors: Mapping[str, str], now: str) -> Steps[PoolStatus]:
    ordering = found.ordering
    grants: dict[str, list[Grant]] = {}
    for ticket in ordering.tickets:
        if ticket.held is not None:
            meta = ticket.claim.metadata
            grant = Grant(meta.name, meta.uid, amounts.write(ticket.held))
            grants.setdefault(ticket.claim.namespace, []).append(grant)
        yield
    claims: dict[str, tuple[Grant, ...]] = {}
    while grants:
        namespace, entries = grants.popitem()
        # With the old tuple where nothing changed, comparing the whole status is one short step.
        new, old = tuple(entries), found.pool.status.claims.get(namespace, ())
        claims[namespace] = old if old == new else new
        yield
    retained: dict[str, Retained] = {}
    for namespace, extra in ordering.retained.items():
        retained[namespace] = Retained(amounts.write(extra), found.pods_until.get(namespace))
        yield
    return PoolStatus(
        observed_generation=found.pool.metadata.generation,
        namespace_count=len(found.selected),
        claim_count=sum(map(len, claims.values())),
        waiting_count=ordering.waiting,
        namespaces=tuple(found.selected) if sum(map(len, found.selected)) < _MAX_NAMESPACE_BYTES else (),
        claims=claims,
        retained=retained,
        allocation=allocation_of(ordering),
        exhaustions=exhaustions_of(ordering),
        conditions=pool_conditions(found, capacity, errors, now),
    )


def pool_conditions(
    found: Survey, capacity: Amounts, errors: Mapping[str, str], now: str
) -> tuple[Condition, ...]:
    conditions = (
        ready(_problems(found.ordering, errors)),
        _exhausted(found.ordering),
        _overcommitted(found.ordering, len(found.selected), capacity),
        *_unenforced(found, found.unenforced),
    )
    return dated(conditions, found.pool.status.conditions, now)


def broken_pool_status(before: PoolStatus, problem: str, now: str) -> PoolStatus:
    """A pool that cannot be read takes nothing away."""
    conditions = [ready(problem), *(each for each in before.conditions if each.type != "Ready")]
    return replace(before, conditions=dated(conditions, before.conditions, now))


def claim_status(
    found: Survey, ticket: Ticket, problem: str, now: str, lending: Iterable[Condition] = ()
) -> ClaimStatus:
    far_back = ticket.position > EXACT_POSITIONS
    reason, message = explain(ticket, found.ordering, with_position=not far_back)
    if far_back and (ticket.short or ticket.behind):
        message = f"requested: {amounts.listed(ticket.lacks)}; at least {EXACT_POSITIONS} claims are ahead"
    if ticket.too_large:
        hard = found.ordering.terms.hard
        over = {name: ticket.wants[name] for name in ticket.lacks if ticket.wants[name] > hard.get(name, 0)}
        unknown = ", ".join(sorted(over.keys() - hard.keys()))
        cause = f"{amounts.listed(over)} is larger than the whole pool"
        if unknown:
            cause = f"the pool has no {unknown}"
        problem = f"{cause}, so the claim holds up no other"
    if ticket.held is None:
        bound = condition("Bound", False, FAILED, "the claim is not allocated")
    elif ticket.in_use:
        bound = condition("Bound", True, "InUse", "the claim is in use")
    else:
        bound = condition("Bound", False, "Unused", "the claim is not in use")
    # As in Capsule, Exhausted is false only for a claim that has what it asked for.
    exhausted = condition("Exhausted", reason != NO_EXHAUSTIONS, reason, message)
    conditions = (
        ready(ticket.problem or problem),
        exhausted,
        bound,
        *_unenforced(found, ticket.wants),
        *lending,
    )
    balance = found.balances.get(ticket.claim.namespace)
    claim, pool = ticket.claim, found.pool.metadata
    return ClaimStatus(
        observed_generation=claim.metadata.generation,
        pool=PoolReference(pool.name, pool.uid),
        allocated=amounts.write(ticket.held or {}),
        position=0 if far_back else ticket.position,
        conditions=dated(conditions, claim.status.conditions, now),
        sharing=write_balance(balance) if balance else None,
    )


def lending_conditions(loans: Loans, namespace: str) -> list[Condition]:
    """A claim has these only while they are true."""
    found = []
    if namespace in loans.obstructed:
        message = (
            "work within the claim waits, because a disruption budget protects the pods that borrowed it"
        )
        found.append(condition(RECLAIM_BLOCKED, True, "DisruptionBudget", message))
    if namespace in loans.barred:
        message = "the namespace borrows no more while its disruption budgets keep an owner from its cards"
        found.append(condition(BORROWING_BARRED.name, True, "DisruptionBudget", message))
    return found


def stray_status(claim: Claim, problem: str, now: str) -> ClaimStatus:
    """For a claim that no pool serves."""
    # `kubectl get` shows this condition's message.
    exhausted = Condition("Exhausted", "Unknown", FAILED, problem[:_MAX_MESSAGE])
    conditions = ready(problem), exhausted, condition("Bound", False, FAILED, "the claim is not allocated")
    return ClaimStatus(claim.metadata.generation, conditions=dated(conditions, claim.status.conditions, now))


def not_selected(pool: str, claim: Claim) -> str:
    return f"pool {pool} does not select namespace {claim.namespace}"


def _problems(ordering: Ordering, errors: Mapping[str, str]) -> str:
    problems = [f"namespace {name}: {errors[name]}" for name in sorted(errors)[:_ERRORS_SHOWN]]
    if len(errors) > _ERRORS_SHOWN:
        problems.append(f"{len(errors) - _ERRORS_SHOWN} more namespaces fail")
    if over := beyond(ordering.total_claimed, ordering.terms.hard):
        claimed = amounts.listed({name: ordering.total_claimed[name] for name in over})
        problems.insert(0, f"spec.quota.hard is below what is claimed ({claimed}), which stays allocated")
    return "; ".join(problems)


def _unenforced(found: Survey, keys: Iterable[str]) -> list[Condition]:
    """A sound pool or claim has no such condition."""
    fixes = [found.unenforced[key] for key in sorted(keys) if key in found.unenforced]
    return [condition("Enforced", False, "UnenforcedKey", ". ".join(fixes))] if fixes else []


def _exhausted(ordering: Ordering) -> Condition:
    if not ordering.waiting:
        return condition("Exhausted", False, NO_EXHAUSTIONS, "no claim waits")
    short = ", ".join(sorted(ordering.exhaustions))
    message = f"claims wait for {short}" if short else "claims wait for unknown resources or for status space"
    return condition("Exhausted", True, POOL_EXHAUSTED, message)


def _overcommitted(ordering: Ordering, namespaces: int, capacity: Amounts) -> Condition:
    excess = []
    for name, size in sorted(ordering.terms.hard.items()):
        promised = size + namespaces * ordering.terms.defaults.get(name, 0)
        if (there := usage.capacity_for(name, capacity)) is not None and promised > there:
            excess.append(f"promised: {pair(name, promised)}, the cluster has: {pair(name, there)}")
    if excess:
        return condition("Overcommitted", True, "ExceedsCluster", "; ".join(excess))
    return condition("Overcommitted", False, "WithinCluster", "the cluster has all that the pool promises")
