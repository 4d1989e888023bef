"""Decides which writes a pool needs. An object that is already right gets none."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from extender.cluster.kinds import CLAIM, POOL
from extender.model.errors import InvalidInputError
from extender.pools import statuses, usage
from extender.pools.amounts import Amounts
from extender.pools.balances import sharing_status
from extender.pools.objects import FINALIZER, RELEASE_KEYS, Claim, ClaimStatus, Condition, Pool, PoolStatus
from extender.pools.ordering import Ticket
from extender.pools.quotas import quota_writes, removal
from extender.pools.report import NO_EXHAUSTIONS, RELEASED
from extender.pools.steps import Steps
from extender.pools.store import Store
from extender.pools.survey import Survey, choose_pools, of_missing_pools, survey
from extender.pools.uninstall import NO_FINALIZER_UNTIL
from extender.pools.writer import Lanes, Note, Plan, Write


def plan_pool(
    store: Store,
    pool: Pool,
    capacity: Amounts,
    unsettled: Collection[str],
    errors: Mapping[str, str],
    now: str,
) -> Steps[Plan]:
    meta = pool.metadata
    if meta.deletion_timestamp:
        return (yield from _plan_deletion(store, pool, unsettled))
    if FINALIZER not in meta.finalizers and meta.annotations.get(NO_FINALIZER_UNTIL, "") < now:
        return Plan(
            Write("patch", POOL, meta, {"metadata": {"finalizers": [*meta.finalizers, FINALIZER]}}), {}
        )
    try:
        found = yield from survey(store, pool, unsettled)
    except InvalidInputError as error:
        return (yield from _plan_broken(store, pool, str(error), now))
    lanes: Lanes = {}
    # Quotas go first in each lane, so a claim reads as allocated only after its quota was written.
    for namespace in found.selected:
        hard, existing = found.quota(namespace), found.quotas.get(namespace, [])
        _add(lanes, quota_writes(pool, namespace, hard, existing, store.live, bool(found.lent)))
        yield
    for namespace in found.quotas.keys() - found.selected:
        _add(lanes, map(removal, found.quotas[namespace]))
        yield
    users: dict[tuple[str, ...], str] = {}
    for ticket in found.ordering.tickets:
        namespace, problem = ticket.claim.namespace, ""
        if ticket.held and ticket.kept_back:
            if (key := (namespace, *ticket.held)) not in users:
                users[key] = usage.users(store.ledger, namespace, ticket.held)
            problem = f"the claim keeps what it holds for as long as it is in use by {users[key]}"
        elif namespace in errors:
            problem = f"the namespace's quota cannot be written: {errors[namespace]}"
        _add(lanes, _ticket_writes(store, found, ticket, problem, now))
        yield
    for claim in found.outsiders:
        problem = statuses.not_selected(meta.name, claim)
        _add(lanes, _claim_writes(claim, statuses.stray_status(claim, problem, now)))
        yield
    status = yield from statuses.pool_status(found, capacity, errors, now)
    if found.lent:
        status = replace(status, sharing=sharing_status(store.ledger, meta.name, found.balances))
    # Freeing thousands of tickets at once would be the longest step of the pass.
    while found.ordering.tickets:
        del found.ordering.tickets[-100:]
        yield
    return Plan(_pool_write(pool, status), lanes)


def plan_strays(store: Store, now: str) -> Steps[Plan]:
    """For claims that name no pool, or one that does not exist."""
    lanes: Lanes = {}
    for claim, pool, problem in (yield from choose_pools(store)):
        if pool:
            note = Note("PoolChosen", f"the claim names no pool, and now claims from {pool}")
            _add(lanes, [Write("patch", CLAIM, claim.metadata, {"spec": {"pool": pool}}, (note,))])
        else:
            _add(lanes, _claim_writes(claim, statuses.stray_status(claim, problem, now)))
        yield
    for claim, problem in of_missing_pools(store):
        _add(lanes, _claim_writes(claim, statuses.stray_status(claim, problem, now)))
        yield
    return Plan(None, lanes)


def _plan_broken(store: Store, pool: Pool, problem: str, now: str) -> Steps[Plan]:
    """Nothing is taken away. Claims that the pool has never served are told why."""
    lanes: Lanes = {}
    for claim in list(store.claims.get(pool.metadata.name, {}).values()):
        if not claim.status.pool.name:
            _add(lanes, _claim_writes(claim, statuses.stray_status(claim, problem, now)))
        yield
    return Plan(_pool_write(pool, statuses.broken_pool_status(pool.status, problem, now)), lanes)


def _plan_deletion(store: Store, pool: Pool, unsettled: Collection[str]) -> Steps[Plan]:
    meta = pool.metadata
    lanes: Lanes = {}
    for quota in list(store.quotas.get(meta.name, {}).values()):
        _add(lanes, [removal(quota)])
        yield
    claims = store.claims.get(meta.name, {})
    if pool.spec.config.delete_bound_resources:
        for namespace, grants in pool.status.claims.items():
            for grant in grants:
                claim = claims.get((namespace, grant.name))
                if claim and grant.is_for(claim.metadata) and not claim.metadata.deletion_timestamp:
                    _add(lanes, [Write("delete", CLAIM, claim.metadata)])
                yield
    if lanes or unsettled or FINALIZER not in meta.finalizers:
        return Plan(None, lanes)
    rest = [each for each in meta.finalizers if each != FINALIZER]
    return Plan(Write("patch", POOL, meta, {"metadata": {"finalizers": rest}}), {})


def _ticket_writes(store: Store, found: Survey, ticket: Ticket, problem: str, now: str) -> list[Write]:
    claim = ticket.claim
    if not claim.spec.pool:
        return [Write("patch", CLAIM, claim.metadata, {"spec": {"pool": claim.pool}})]
    # It queues again only once others have had their chance at what it gave back.
    if claim.asks_release and ticket.held is None and not found.freeing(claim.namespace):
        body: dict[str, object] = {"metadata": {"annotations": dict.fromkeys(RELEASE_KEYS)}}
        return [Write("patch", CLAIM, claim.metadata, body, (Note("Requeued", "released and queued again"),))]
    lending = statuses.lending_conditions(store.ledger.loans, claim.namespace) if found.lent else []
    return _claim_writes(claim, statuses.claim_status(found, ticket, problem, now, lending))


def _claim_writes(claim: Claim, status: ClaimStatus) -> list[Write]:
    if status == claim.status:
        return []
    notes = _notes([each for each in status.conditions if each.type != "Bound"], claim.status.conditions)
    return [Write("status", CLAIM, claim.metadata, {"status": status}, notes)]


def _pool_write(pool: Pool, status: PoolStatus) -> Write | None:
    if status == pool.status:
        return None
    notes = _notes(status.conditions, pool.status.conditions)
    notes = tuple(each for each in notes if each.warning)
    return Write("status", POOL, pool.metadata, {"status": status}, notes)


def _notes(conditions: Iterable[Condition], before: Iterable[Condition]) -> tuple[Note, ...]:
    """An event for each condition with a new reason, apart from becoming ready."""
    known = {(each.type, each.reason) for each in before}
    return tuple(
        Note("Allocated" if each.reason == NO_EXHAUSTIONS else each.reason, each.message, _is_bad_news(each))
        for each in conditions
        if (each.type, each.reason) not in known and each.reason != "Succeeded" and each.status != "Unknown"
    )


def _is_bad_news(condition: Condition) -> bool:
    if condition.type in ("Ready", "Enforced"):
        return condition.status != "True"
    return condition.status == "True" and condition.reason != RELEASED


def _add(lanes: Lanes, writes: Iterable[Write]) -> None:
    for write in writes:
        lanes.setdefault(write.seen.namespace, deque()).append(write)
