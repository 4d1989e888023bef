"""The objects that pools are worked out from, indexed by pool."""

from collections.abc import Callable, Mapping

from extender.cluster.cache import Key
from extender.cluster.kinds import CLAIM, POOL, RESOURCE_QUOTA, Kind
from extender.model.objects import Named, ResourceQuota
from extender.placement.reservations import Reservations
from extender.pools.objects import Claim, Pool

# The kind, namespace and name of an object.
Address = tuple[Kind, str, str]

QUOTA_PREFIX = "fastfit-pool-"
# Stands in while a quota is made again with other scopes.
SWAP_PREFIX = "fastfit-swap-"


def pool_of_quota(name: str) -> str:
    """By name, which no edit can change. Empty for a quota that is no pool's."""
    return name[len(QUOTA_PREFIX) :] if name.startswith((QUOTA_PREFIX, SWAP_PREFIX)) else ""


class Store:
    def __init__(self, reservations: Reservations, namespaces: Mapping[Key, Named], live: bool) -> None:
        self.reservations = reservations
        self.ledger = reservations.ledger
        self.namespaces = namespaces
        self.live = live
        self.pools: dict[str, Pool] = {}
        # By the pool that they name, which is "" for none, then by namespace and name.
        self.claims: dict[str, dict[Key, Claim]] = {}
        self.quotas: dict[str, dict[Key, ResourceQuota]] = {}
        # Called with an object that changed, and the pools that it bears on.
        self.on_change: list[Callable[[Address, set[str]], None]] = []

    def pool_changed(self, old: Pool | None, new: Pool | None) -> None:
        if old is not None:
            name = old.metadata.name
            del self.pools[name]
        if new is not None:
            name = new.metadata.name
            self.pools[name] = new
        self._announce(POOL, ("", name), {name, ""})

    def claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        if old is not None:
            key = old.namespace, old.metadata.name
            del self.claims[old.pool][key]
            if not self.claims[old.pool]:
                del self.claims[old.pool]
        if new is not None:
            key = new.namespace, new.metadata.name
            self.claims.setdefault(new.pool, {})[key] = new
        self._announce(CLAIM, key, {each.pool for each in (old, new) if each})

    def quota_changed(self, old: ResourceQuota | None, new: ResourceQuota | None) -> None:
        meta = (new or old or ResourceQuota()).metadata
        if not (pool := pool_of_quota(meta.name)):
            return
        key, quotas = (meta.namespace, meta.name), self.quotas.setdefault(pool, {})
        if new is not None:
            quotas[key] = new
        else:
            del quotas[key]
            if not quotas:
                del self.quotas[pool]
        self._announce(RESOURCE_QUOTA, key, {pool})

    def candidates(self, pool: Pool) -> set[str]:
        """The namespaces that the pool may select."""
        found = {namespace for _, namespace in self.namespaces}
        if not self.live:
            found |= {*pool.status.namespaces, *(each for each, _ in self.claims.get(pool.metadata.name, ()))}
        return found

    def selects(self, pool: Pool, namespace: str) -> bool:
        known = self.namespaces.get(("", namespace))
        if known is None and (self.live or namespace in pool.status.namespaces):
            # A snapshot need not hold the namespaces.
            return not self.live
        meta = (known or Named()).metadata
        labels = {"kubernetes.io/metadata.name": namespace} | meta.labels
        return not meta.deletion_timestamp and any(each.selects(labels) for each in pool.spec.selectors)

    def quotas_in(self, pool: str, namespace: str) -> list[ResourceQuota]:
        quotas = self.quotas.get(pool, {})
        keys = (namespace, QUOTA_PREFIX + pool), (namespace, SWAP_PREFIX + pool)
        return [quotas[key] for key in keys if key in quotas]

    def _announce(self, kind: Kind, key: Key, pools: set[str]) -> None:
        for listener in self.on_change:
            listener((kind, *key), pools)
