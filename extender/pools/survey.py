"""Gathers a live pool's claims and consumption, and orders them. Writes nothing."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from extender.model.errors import InvalidInputError
from extender.model.lending import Balance, is_model
from extender.model.objects import ResourceQuota
from extender.pools import amounts, usage
from extender.pools.amounts import Amounts, add_to, beyond
from extender.pools.balances import lasting_use, team_balances
from extender.pools.enforcement import unenforced
from extender.pools.objects import Claim, Pool
from extender.pools.ordering import Ordering, order
from extender.pools.sharing import lent_keys, unlent_keys
from extender.pools.steps import Steps
from extender.pools.store import Store
from extender.pools.terms import check_live, queue_key, read_terms, read_wants

# For namespaces and grants. etcd takes 1.5 MiB by default; the rest is for the spec and `retained`.
STATUS_BYTES = 1280 * 1024


@dataclass
class Survey:
    pool: Pool
    ordering: Ordering
    # Sorted.
    selected: list[str]
    # Claims from namespaces that the pool does not select.
    outsiders: list[Claim]
    quotas: dict[str, list[ResourceQuota]]
    used: dict[str, Amounts]
    # By namespace that has left, when the last pod that still counts was created.
    pods_until: dict[str, str]
    # The keys that cap nobody, each with its fix.
    unenforced: dict[str, str]
    # For a pool that shares: the keys that it lends, and the balance of each namespace.
    lent: frozenset[str]
    balances: dict[str, Balance]

    def quota(self, namespace: str) -> Amounts:
        """A ResourceQuota counts waiting pods, and a share as a whole card, so it has no key that is lent."""
        return {key: size for key, size in self.ordering.quota(namespace).items() if key not in self.lent}

    def freeing(self, namespace: str) -> bool:
        """Whether the namespace is still charged for something that it neither claims nor uses."""
        need = beyond(self.used.get(namespace, {}), self.ordering.terms.defaults)
        unclaimed = beyond(need, self.ordering.claimed.get(namespace, {}))
        return bool(beyond(self.ordering.retained.get(namespace, {}), unclaimed))


def survey(
    store: Store, pool: Pool, unsettled: Collection[str] = (), newcomers: Iterable[Claim] = ()
) -> Steps[Survey]:
    """`unsettled` are the namespaces with a write to their quota that the store does not show yet."""
    name, terms = pool.metadata.name, read_terms(pool)
    check_live(pool)
    claims = [*store.claims.get(name, {}).values(), *newcomers]
    quotas: dict[str, list[ResourceQuota]] = {}
    for quota in list(store.quotas.get(name, {}).values()):
        quotas.setdefault(quota.metadata.namespace, []).append(quota)
        yield
    lent = frozenset(lent_keys(pool, store.ledger.settings))
    candidates = store.candidates(pool)
    if not store.live:
        candidates |= {each.namespace for each in claims}
    selected: set[str] = set()
    for namespace in candidates:
        if store.selects(pool, namespace):
            selected.add(namespace)
        yield
    used: dict[str, Amounts] = {}
    lingering: dict[str, Amounts] = {}
    pods_until: dict[str, str] = {}
    for namespace in selected | pool.status.claims.keys() | pool.status.retained.keys():
        before, own = (yield from charged(pool, namespace)), quotas.get(namespace, [])
        if namespace in selected:
            steps = usage.measure(store, terms, namespace, own, before, namespace in unsettled)
            used[namespace], lingering[namespace] = yield from steps
            if lent:
                used[namespace] |= dict.fromkeys(lent, 0) | lasting_use(store.ledger, name, namespace)
                lingering[namespace] |= dict.fromkeys(lent, 0)
        else:
            until = retained.pods_until if (retained := pool.status.retained.get(namespace)) else None
            left = usage.left_behind(store.ledger, terms, namespace, own, before, until)
            lingering[namespace], pods_until[namespace] = yield from left
        yield
    members: list[Claim] = []
    outsiders: list[Claim] = []
    for claim in claims:
        (members if claim.namespace in selected else outsiders).append(claim)
        yield
    space = STATUS_BYTES - sum(2 * len(each) + len('"","":[],') for each in selected)
    ordering = yield from order(pool, members, used, lingering, space)
    return Survey(
        pool,
        ordering,
        sorted(selected),
        outsiders,
        quotas,
        used,
        pods_until,
        unenforced(unlent_keys(pool, store.ledger), store.ledger),
        lent,
        team_balances(store.ledger, name),
    )


def charged(pool: Pool, namespace: str) -> Steps[Amounts]:
    """What the pool's status has down for a namespace."""
    retained = pool.status.retained.get(namespace)
    total = amounts.read(retained.amounts, "pool status.retained") if retained else {}
    for grant in pool.status.claims.get(namespace, ()):
        add_to(total, amounts.read(grant.claims, "pool status.claims"))
        yield
    return total


def choose_pools(store: Store) -> Steps[list[tuple[Claim, str, str]]]:
    """For each claim that names no pool: the pool to use, or else why there is none.

    Of the pools that select its namespace and have its resources: the last by name with room, or else the
    first that is large enough, or else the first.
    """
    pools = [pool for _, pool in sorted(store.pools.items()) if not pool.metadata.deletion_timestamp]
    hard = dict(_sizes(pools, less_used=False))
    sizes = dict(_sizes(pools, less_used=True))
    choices: list[tuple[Claim, str, str]] = []
    queue: list[tuple[str, Claim, Amounts]] = []
    for claim in list(store.claims.get("", {}).values()):
        try:
            queue.append((queue_key(claim), claim, read_wants(claim)))
        except InvalidInputError as error:
            choices.append((claim, "", str(error)))
        yield
    for _, claim, wants in sorted(queue, key=lambda each: each[0]):
        able = [
            pool.metadata.name
            for pool in pools
            if pool.metadata.name in sizes
            and wants.keys() <= pool.quota.hard.keys()
            and store.selects(pool, claim.namespace)
            and has_model(pool, claim)
        ]
        if roomy := [name for name in able if not beyond(wants, sizes[name])]:
            sizes[roomy[-1]] = beyond(sizes[roomy[-1]], wants)
            choices.append((claim, roomy[-1], ""))
        elif able:
            large = (name for name in able if not beyond(wants, hard[name]))
            choices.append((claim, next(large, able[0]), ""))
        else:
            wanted = ", ".join(sorted(wants)) or "room"
            choices.append((claim, "", f"no pool selects namespace {claim.namespace} and has {wanted}"))
        yield
    return choices


def has_model(pool: Pool, claim: Claim) -> bool:
    """Whether the pool can have cards of the model that the claim names, if it names one."""
    wanted, sharing = claim.spec.card_model, pool.spec.sharing
    if not wanted:
        return True
    return sharing.enabled and (is_model(sharing.card_model, wanted) or is_model(wanted, sharing.card_model))


def strays(store: Store) -> Steps[list[tuple[Claim, str]]]:
    """Each claim that has no pool and can be given none, and why."""
    found = [(claim, problem) for claim, pool, problem in (yield from choose_pools(store)) if not pool]
    for stray in of_missing_pools(store):
        found.append(stray)
        yield
    return found


def of_missing_pools(store: Store) -> Iterator[tuple[Claim, str]]:
    for name in store.claims.keys() - store.pools.keys() - {""}:
        for claim in list(store.claims.get(name, {}).values()):
            yield claim, f"there is no pool {name}"


def _sizes(pools: list[Pool], less_used: bool) -> Iterator[tuple[str, Amounts]]:
    """Of each sound pool."""
    for pool in pools:
        try:
            check_live(pool)
            taken = amounts.read(pool.status.allocation.used, "pool status") if less_used else {}
            yield pool.metadata.name, beyond(read_terms(pool).hard, taken)
        except InvalidInputError:
            continue
