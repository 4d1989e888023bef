"""Which changes to pools and claims are refused. Each check raises InvalidInputError, or returns warnings."""

from extender.model.errors import InvalidInputError, quoted
from extender.model.quantity import parse
from extender.pools import amounts, enforcement, lint, usage
from extender.pools.amounts import Amounts, add_to, beyond
from extender.pools.balances import lasting_use
from extender.pools.cover import cover
from extender.pools.objects import Claim, Pool
from extender.pools.sharing import lent_keys, unlent_keys
from extender.pools.steps import Steps
from extender.pools.store import Store
from extender.pools.survey import charged, has_model
from extender.pools.terms import check_live, read_terms, read_wants

_SCOPES = (
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "PriorityClass",
    "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
)


def check_pool(store: Store, old: Pool | None, new: Pool) -> Steps[list[str]]:
    # A pool that got in while the webhook was down must still be able to lose its finalizer.
    if old is not None and old.spec == new.spec:
        return []
    hard = read_terms(new).hard
    check_live(new)
    _check_scopes(new)
    claimed: Amounts = {}
    for grants in (old or Pool()).status.claims.values():
        for grant in grants:
            add_to(claimed, amounts.read(grant.claims, "pool status.claims"))
            yield
    over = {name: claimed[name] for name in beyond(claimed, hard)}
    # One that was shrunk while the webhook was down may stay so, or grow back in steps.
    if old is not None and any(hard.get(name, 0) < parse(old.quota.hard.get(name, 0)) for name in over):
        raise InvalidInputError(
            f"pool {new.metadata.name} cannot shrink below what is claimed: {amounts.listed(over)}; "
            "shrink or delete claims first"
        )
    return _warnings(store, new, hard)


def check_claim(store: Store, old: Claim | None, new: Claim | None) -> Steps[list[str]]:
    """`old` is None for a creation, and `new` for a deletion."""
    changed = new is not None and (old is None or old.spec != new.spec)
    warnings = _check_spec(store, old, new) if new is not None and changed else []
    if old is None or (pool := store.pools.get(old.pool)) is None or pool.metadata.deletion_timestamp:
        return warnings
    if new is None:
        action = "deleted"
    elif new.asks_release and not old.asks_release:
        action = "released"
    elif new.spec.pool not in ("", old.pool):
        action = "moved to another pool"
    elif changed:
        action = "shrunk"
    else:
        return warnings
    held = yield from _held_in_use(store, pool, old)
    if not held or (new is not None and action == "shrunk" and not _shrinks(old, new, held)):
        return warnings
    raise InvalidInputError(
        f"claim {old.full_name} cannot be {action}: its {amounts.listed(held)} is in use by "
        f"{usage.users(store.ledger, old.namespace, held)}"
    )


def _check_scopes(pool: Pool) -> None:
    """The API server would refuse every quota of the pool, and a new namespace would have no limit."""
    for scope in (each.scope_name for each in pool.quota.all_scopes):
        if scope not in _SCOPES:
            raise InvalidInputError(
                f"pool {pool.metadata.name}: {quoted(scope)} is not a quota scope; use {', '.join(_SCOPES)}"
            )


def _shrinks(old: Claim, new: Claim, held: Amounts) -> bool:
    """Taking back a request to grow gives up nothing that is held."""
    return old.spec.claim != new.spec.claim and bool(beyond(held, read_wants(new)))


def _check_spec(store: Store, old: Claim | None, new: Claim) -> list[str]:
    wants = read_wants(new)
    keys = store.ledger.sources.quota_keys
    warnings = [*lint.of_amounts(new.spec.claim or {}, keys), *lint.left_by_capsule(new.metadata)]
    pool = store.pools.get(new.spec.pool)
    lent = lent_keys(pool, store.ledger.settings) if pool else {}
    warnings += enforcement.unenforced([key for key in wants if key not in lent], store.ledger).values()
    if pool is None:
        return [*warnings, f"there is no pool {new.spec.pool} yet"] if new.spec.pool else warnings
    # Warnings, since the pool may be changed to suit by the same `kubectl apply`.
    name = pool.metadata.name
    warnings += [f"pool {name} has no {each}" for each in sorted(wants.keys() - pool.quota.hard.keys())]
    if old is None and not store.selects(pool, new.namespace):
        warnings.append(f"pool {name} does not select namespace {new.namespace}")
    return warnings + _lending_warnings(pool, set(lent), new)


def _lending_warnings(pool: Pool, lent: set[str], claim: Claim) -> list[str]:
    name, spec = pool.metadata.name, claim.spec
    limited = spec.borrowing_limit.keys() | spec.lending_limit.keys()
    if not lent:
        set_any = limited or spec.card_model or spec.weight != 1
        return (
            [f"pool {name} lends nothing, so weight, cardModel and the limits are ignored"] if set_any else []
        )
    warnings = [f"pool {name} does not lend {key}, so its limit is ignored" for key in sorted(limited - lent)]
    if not has_model(pool, claim):
        warnings.append(f"pool {name} counts only cards of model {quoted(pool.spec.sharing.card_model)}")
    unclaimed = sorted(lent - (spec.claim or {}).keys())
    if unclaimed and len(unclaimed) < len(lent):
        warnings.append(f"work that uses {', '.join(unclaimed)} is borrowed unless a claim names that too")
    return warnings


def _held_in_use(store: Store, pool: Pool, claim: Claim) -> Steps[Amounts]:
    """Worked out now, because the Bound condition may be a moment old."""
    name, namespace = pool.metadata.name, claim.namespace
    try:
        terms = read_terms(pool)
    except InvalidInputError:
        return {}
    # Anyone can send a review. Only one that knows the claim's UID is told the namespace's pods.
    if not store.selects(pool, namespace) or (store.live and not claim.metadata.uid):
        return {}
    quotas, claims = store.quotas_in(name, namespace), store.claims.get(name, {})
    used, _ = yield from usage.measure(
        store, terms, namespace, quotas, (yield from charged(pool, namespace)), False
    )
    used |= lasting_use(store.ledger, name, namespace)
    holdings: list[Amounts] = []
    own = None
    for grant in pool.status.claims.get(namespace, ()):
        holder = claims.get((namespace, grant.name))
        if grant.name == claim.metadata.name and grant.is_for(claim.metadata):
            own = len(holdings)
        if own == len(holdings) or (holder and grant.is_for(holder.metadata)):
            holdings.append(amounts.read(grant.claims, "pool status.claims"))
        yield
    picked = yield from cover(beyond(used, terms.defaults), holdings)
    return holdings[own] if own is not None and own in picked else {}


def _warnings(store: Store, pool: Pool, hard: Amounts) -> list[str]:
    keys = store.ledger.sources.quota_keys
    warnings = [*lint.of_amounts(pool.quota.hard, keys), *lint.of_amounts(pool.spec.defaults, keys)]
    warnings += lint.left_by_capsule(pool.metadata)
    warnings += enforcement.unenforced(unlent_keys(pool, store.ledger), store.ledger).values()
    if pool.spec.sharing.enabled and not lent_keys(pool, store.ledger.settings):
        warnings.append(
            "sharing lends only cards, GPU memory and cores, and spec.quota.hard has none of them"
        )
    if not keys.keys().isdisjoint(hard) and pool.quota.all_scopes:
        warnings.append("scopes do not narrow GPU memory and cores: every pod of a namespace counts")
    return warnings
