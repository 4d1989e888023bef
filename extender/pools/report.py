"""An ordering in words, and in the form that the API answers with."""

from collections.abc import Iterable

from msgspec import UNSET, Struct, UnsetType, field

from extender.ledger.ledger import Ledger
from extender.model.balance import WrittenBalance
from extender.model.errors import InvalidInputError
from extender.model.visibility import Sees, sees_all
from extender.model.wording import some
from extender.pools import amounts, lint
from extender.pools.amounts import Amounts, Written, pair, spell
from extender.pools.enforcement import unenforced
from extender.pools.objects import Allocation, Claim, Condition, Exhaustion, Pool
from extender.pools.ordering import Ordering, Ticket, order
from extender.pools.sharing import unlent_keys
from extender.pools.steps import Steps

POOL_EXHAUSTED, QUEUE_EXHAUSTED, NO_EXHAUSTIONS = "PoolExhausted", "QueueExhausted", "NoExhaustions"
FAILED, RELEASED = "Failed", "Released"
_NAMED = 5


class ClaimList(Struct):
    """As `kubectl get -o json` writes them."""

    items: list[Claim]


class OrderRequest(Struct, forbid_unknown_fields=True):
    pool: Pool
    claims: list[Claim] | ClaimList = field(default_factory=list)
    # Each namespace's consumption.
    used: dict[str, Written] = field(default_factory=dict)


class ClaimReport(Struct, rename="camel", gc=False):
    namespace: str
    name: str
    allocated: bool = False
    in_use: bool = False
    reason: str = FAILED
    message: str = ""
    # Less than it asks for while it waits to grow.
    holds: Written = field(default_factory=dict)
    # From 1; null unless it waits for something that the pool could give.
    position: int | None = None
    too_large: bool = False
    # The claims that it is queued behind, as namespace/name.
    behind: tuple[str, ...] = ()


class PoolReport(Struct, rename="camel"):
    name: str
    claims: list[ClaimReport] = field(default_factory=list)
    allocation: Allocation = field(default_factory=Allocation)
    exhaustions: dict[str, Exhaustion] = field(default_factory=dict)
    quotas: dict[str, Written] = field(default_factory=dict)
    # What each namespace is charged beyond its claims. It is part of `allocation.used`.
    retained: dict[str, Written] = field(default_factory=dict)
    # Only a live pool has any.
    conditions: tuple[Condition, ...] = ()
    # Likely mistakes in objects that were given, not read from a cluster.
    warnings: list[str] = field(default_factory=list)
    # Only a live pool that shares has these: the sums over all teams, and the balance of each by namespace.
    sharing: WrittenBalance | UnsetType = UNSET
    teams: dict[str, WrittenBalance] | UnsetType = UNSET

    @property
    def troubles(self) -> list[Condition]:
        """That a pool is exhausted is plain from its queue."""
        bad = ("Ready", "False"), ("Overcommitted", "True"), ("Enforced", "False")
        return [each for each in self.conditions if (each.type, each.status) in bad]


def order_claims(request: OrderRequest, ledger: Ledger | None = None) -> Steps[PoolReport]:
    """Order objects from files. Run it with `in_slices`. The ledger only says what GPUs are called."""
    name = request.pool.metadata.name
    own: list[Claim] = []
    others: list[ClaimReport] = []
    names: set[str] = set()
    given = request.claims.items if isinstance(request.claims, ClaimList) else request.claims
    for index, claim in enumerate(given):
        if not claim.metadata.name:
            raise InvalidInputError(f"claims[{index}] has no metadata.name")
        if claim.full_name in names:
            raise InvalidInputError(f"claims[{index}]: {claim.full_name} is a duplicate of an earlier claim")
        names.add(claim.full_name)
        if name and claim.pool and claim.pool != name:
            message = f"it claims from pool {claim.pool}, not from {name}"
            others.append(ClaimReport(claim.namespace, claim.metadata.name, message=message))
        else:
            own.append(claim)
        yield
    used: dict[str, Amounts] = {}
    for namespace, written in request.used.items():
        used[namespace] = amounts.read(written, f"used[{namespace}]")
        yield
    ordering = yield from order(request.pool, own, used)
    namespaces = {*used, *request.pool.status.namespaces}
    for ticket in ordering.tickets:
        if ticket.problem:
            raise InvalidInputError(ticket.problem)
        namespaces.add(ticket.claim.namespace)
        yield
    result = yield from report(name, ordering, namespaces)
    result.claims += sorted(others, key=lambda each: (each.name, each.namespace))
    result.warnings = yield from _warnings(request.pool, own, ledger)
    return result


def _warnings(pool: Pool, claims: list[Claim], ledger: Ledger | None) -> Steps[list[str]]:
    warnings = [
        f"pool: {mistake}"
        for each in (pool.quota.hard, pool.spec.defaults)
        for mistake in lint.of_amounts(each)
    ]
    warnings += (f"pool: {fix}" for fix in unenforced(unlent_keys(pool, ledger), ledger).values())
    given: dict[str, Claim] = {}
    for claim in claims:
        given[claim.full_name] = claim
        warnings += (
            f"claim {claim.full_name}: {mistake}" for mistake in lint.of_amounts(claim.spec.claim or {})
        )
        own = [key for key in claim.spec.claim or {} if key not in pool.quota.hard]
        warnings += (f"claim {claim.full_name}: {fix}" for fix in unenforced(own, ledger).values())
        yield
    gone = []
    for namespace, grants in pool.status.claims.items():
        for grant in grants:
            holder = given.get(name := f"{namespace}/{grant.name}")
            if holder is None or not grant.is_for(holder.metadata):
                gone.append(name)
            yield
    if gone:
        names = some(gone, _NAMED)
        warnings.append(
            f"the pool's status holds claims that were not given, so they count as deleted: {names}"
        )
    return warnings


def report(
    name: str, ordering: Ordering, namespaces: Iterable[str], sees: Sees = sees_all
) -> Steps[PoolReport]:
    result = PoolReport(name, allocation=allocation_of(ordering), exhaustions=exhaustions_of(ordering))
    for ticket in ordering.tickets:
        if sees(ticket.claim.namespace):
            ahead = [each.claim for each in (ticket.behind or {}).values() if sees(each.claim.namespace)]
            result.claims.append(
                ClaimReport(
                    ticket.claim.namespace,
                    ticket.claim.metadata.name,
                    ticket.held is not None,
                    ticket.in_use,
                    *explain(ticket, ordering),
                    holds=amounts.write(ticket.held or {}),
                    position=ticket.position or None,
                    too_large=ticket.too_large,
                    behind=tuple(sorted({each.full_name for each in ahead})),
                )
            )
        yield
    for namespace in filter(sees, sorted(namespaces)):
        result.quotas[namespace] = amounts.write(ordering.quota(namespace))
        yield
    for namespace in filter(sees, sorted(ordering.retained)):
        result.retained[namespace] = amounts.write(ordering.retained[namespace])
        yield
    return result


def allocation_of(ordering: Ordering) -> Allocation:
    hard, available = ordering.hard, ordering.available
    used = {name: size - available[name] for name, size in hard.items()}
    return Allocation(amounts.write(hard), amounts.write(used), amounts.write(available))


def exhaustions_of(ordering: Ordering) -> dict[str, Exhaustion]:
    return {
        name: Exhaustion(spell(name, ordering.available[name]), spell(name, size))
        for name, size in sorted(ordering.exhaustions.items())
    }


def explain(ticket: Ticket, ordering: Ordering, with_position: bool = True) -> tuple[str, str]:
    """The reason and the message."""
    if ticket.problem:
        return FAILED, ticket.problem
    if ticket.leaving and ticket.held is None:
        return RELEASED, "it has given back what it held"
    if not ticket.waiting:
        kept = "; it is in use, so it gives nothing back yet" if ticket.kept_back else ""
        return NO_EXHAUSTIONS, f"holds {amounts.listed(ticket.held or {}) or 'nothing'}{kept}"
    lacks, short, behind = ticket.lacks, ticket.short or {}, ticket.behind or {}
    parts = []
    for name in sorted(lacks):
        asked = f"requested: {pair(name, lacks[name])}"
        if name in behind:
            queued = ordering.exhaustions[name]
            parts.append(f"{asked}, queued: {pair(name, queued)}")
        elif name in short and not ticket.too_large:
            parts.append(f"{asked}, available: {pair(name, short[name])}")
        elif name in short and ticket.wants[name] > ordering.terms.hard.get(name, 0):
            parts.append(f"{asked}, available: {pair(name, short[name])}; {_never(name, ordering)}")
    if not parts:
        parts.append("the pool's status has no space to record another claim; merge claims or split the pool")
    if ticket.position and with_position:
        parts.append(f"position {ticket.position} in the queue")
    if ticket.held:
        parts.append(f"it keeps {amounts.listed(ticket.held)} meanwhile")
    return QUEUE_EXHAUSTED if behind else POOL_EXHAUSTED, "; ".join(parts)


def _never(resource: str, ordering: Ordering) -> str:
    hard = ordering.terms.hard
    if resource in hard:
        return f"the claim is larger than the whole pool, which has {pair(resource, hard[resource])}"
    return f"{resource} is unknown to this pool, which has {', '.join(sorted(hard)[:20]) or 'nothing'}"
