"""Reads the terms on which a pool lends its cards, and keeps the ledger told of them."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress

from extender.devices.sources import device_sources
from extender.devices.static_mig import is_instance
from extender.ledger.ledger import Ledger
from extender.model.errors import InvalidInputError
from extender.model.lending import ALL_CARDS, Measure, Meter, SharedPool, Stake, Team, model_words
from extender.model.objects import Named
from extender.pools import amounts
from extender.pools.amounts import Amounts
from extender.pools.objects import Claim, Pool
from extender.pools.ordering import order
from extender.pools.steps import at_once
from extender.pools.store import Store
from extender.pools.terms import LendingTerms, Terms, check_live, read_lending, read_terms
from extender.settings.gpu import GpuSettings

# What a claim holds, and the claim.
_Grant = tuple[Amounts, Claim]


def lent_keys(pool: Pool, settings: GpuSettings) -> dict[str, Measure]:
    """The keys that the ledger counts and enforces, in place of the ResourceQuota."""
    if not pool.spec.sharing.enabled:
        return {}
    sources = device_sources(settings)
    known = {f"requests.{ALL_CARDS}": Measure("cards", None)}
    for resource in sources.count_resources:
        # The replicas of a card may go by a second name.
        names = sources.nvidia_resources if resource == settings.resources.count else (resource,)
        known[f"requests.{resource}"] = Measure("cards", names)
    for resource, vendor in sources.vendors.items():
        # Where each core of a device is a card, pods may still ask for devices.
        if resource != vendor.row.count:
            known[f"requests.{vendor.row.count}"] = Measure("cards", (resource,), len(vendor.card_ids("")))
    for name, counted in sources.quota_keys.items():
        names = tuple(resource for resource, meter in sources.meter_of.items() if meter == counted.meter)
        known[name] = Measure("memory" if counted.is_memory else "cores", names, counted.unit)
    for key in pool.quota.hard:
        kind, _, resource = key.partition(".")
        if kind == "requests" and is_instance(resource):
            known[key] = Measure("instances", (resource, f"{resource}.shared"))
    return {key: known[key] for key in pool.quota.hard if key in known}


def unlent_keys(pool: Pool, ledger: Ledger | None) -> list[str]:
    """Those that only a ResourceQuota could enforce."""
    lent = lent_keys(pool, ledger.settings if ledger else GpuSettings())
    return [key for key in pool.keys if key not in lent]


class Sharing:
    """Every replica works the terms out from what the API shows."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._loans = store.ledger.loans
        self._loans.read_pools = self._read_all
        self._sharing: set[str] = set()
        # By pool, its last terms that made sense. A pool that cannot be read takes nothing away.
        self._known: dict[str, SharedPool] = {}

    def pool_changed(self, old: Pool | None, new: Pool | None) -> None:
        if old is not None and old.spec.sharing.enabled:
            self._sharing.discard(old.metadata.name)
        elif new is None or not new.spec.sharing.enabled:
            return
        if new is not None and new.spec.sharing.enabled:
            self._sharing.add(new.metadata.name)
            self._inherit_recent_use(new)
        if old is None or new is None or _bearing(old) != _bearing(new):
            self._loans.invalidate()

    def claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        if self._sharing and (old is None or new is None or old.spec != new.spec):
            self._loans.invalidate()

    def namespace_changed(self, old: Named | None, new: Named | None) -> None:
        if self._sharing:
            self._loans.invalidate()

    def _inherit_recent_use(self, pool: Pool) -> None:
        """The ledger keeps it up to date from here on, but knows nothing of the time before it began."""
        name, stored = pool.metadata.name, pool.status.sharing
        if stored is not None and name not in self._known:
            self._loans.recent[name] = dict(stored.recent_use)

    def _read_all(self) -> list[SharedPool]:
        self._known = {name: known for name, known in self._known.items() if name in self._sharing}
        for name in self._sharing:
            with suppress(InvalidInputError):
                self._known[name] = self._read(self._store.pools[name])
        return [pool for _, pool in sorted(self._known.items()) if pool.measures]

    def _read(self, pool: Pool) -> SharedPool:
        store, terms, name = self._store, read_terms(pool), pool.metadata.name
        check_live(pool)
        measures = {} if pool.metadata.deletion_timestamp else lent_keys(pool, store.ledger.settings)
        selected = {each for each in store.candidates(pool) if store.selects(pool, each)}
        grants: dict[str, list[_Grant]] = {}
        for held, claim in self._grants(pool, selected):
            grants.setdefault(claim.namespace, []).append((held, claim))
        sizes = {key: terms.hard[key] for key in measures}
        # A namespace that has left the pool is in no team, yet its pods may still run.
        for namespace in pool.status.retained.keys() - selected:
            left = amounts.read(pool.status.retained[namespace].amounts, "pool status.retained")
            sizes = {key: max(size - left.get(key, 0), 0) for key, size in sizes.items()}
        unclaimed = _team(name, measures, terms, [])
        teams = {
            each: _team(name, measures, terms, grants[each]) if each in grants else unclaimed
            for each in sorted(selected)
        }
        sharing = pool.spec.sharing
        return SharedPool(name, measures, sizes, teams, sharing.card_model, sharing.min_runtime_seconds)

    def _grants(self, pool: Pool, selected: set[str]) -> Iterable[_Grant]:
        claims = self._store.claims.get(pool.metadata.name, {})
        if not self._store.live:
            # No controller may have run on a snapshot.
            members = [claim for claim in claims.values() if claim.namespace in selected]
            tickets = at_once(order(pool, members, {})).tickets
            return [(each.held, each.claim) for each in tickets if each.held is not None]
        return [
            (amounts.read(grant.claims, "pool status.claims"), claim)
            for namespace in selected & pool.status.claims.keys()
            for grant in pool.status.claims[namespace]
            if (claim := claims.get((namespace, grant.name))) and grant.is_for(claim.metadata)
        ]


def _bearing(pool: Pool) -> tuple[object, ...]:
    """The status also has figures of use, which change all the time and bear on no terms."""
    return pool.spec, pool.metadata.deletion_timestamp, pool.status.claims, pool.status.retained


def _team(pool: str, measures: Mapping[str, Measure], terms: Terms, grants: list[_Grant]) -> Team:
    read = [(held, _lending(claim)) for held, claim in grants]
    models = sorted({each.model for _, each in read} - {""}, key=lambda each: (-len(model_words(each)), each))
    stakes = []
    for key in measures:
        default = terms.defaults.get(key, 0)
        owned, kept, limits = dict.fromkeys(models, 0) | {"": default}, default, []
        for held, lending in read:
            size = held.get(key, 0)
            owned[lending.model] += size
            kept += max(size - lending.lending_limit.get(key, size), 0)
            if key in lending.borrowing_limit:
                limits.append(lending.borrowing_limit[key])
        by_model = tuple((Meter(pool, key, model), owned[model]) for model in models)
        limit = sum(limits) if limits else math.inf
        stakes.append(Stake(Meter(pool, key), owned[""], by_model, kept, default, limit))
    # The largest, so that a team gains nothing by splitting its claim.
    weight = max((each.weight for _, each in read), default=1)
    return Team(tuple(stakes), weight, tuple(models))


def _lending(claim: Claim) -> LendingTerms:
    """A claim that cannot be read keeps what it has, and its status says what is wrong."""
    try:
        return read_lending(claim)
    except InvalidInputError:
        return LendingTerms(1, "", {}, {})
