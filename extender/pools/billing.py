"""Which pool a namespace's cards are counted under."""

from extender.cluster.kinds import POOL
from extender.model.lending import is_model
from extender.pools.objects import Pool
from extender.pools.store import Address, Store


class Billing:
    def __init__(self, store: Store) -> None:
        self._store = store
        # By namespace. It is worked out when next needed after a pool has changed.
        self._listed: dict[str, list[Pool]] | None = None
        # Those with too many namespaces for a status to list them.
        self._vast: list[Pool] = []
        store.on_change.append(self._note_change)

    def pool_of(self, namespace: str, model: str, resource: str) -> str:
        """Of its pools that limit such cards, one in which it has a claim comes first, and then by name."""
        limiting = [pool for pool in self._pools_of(namespace) if _limits(pool, model, resource)]
        ranked = ((namespace not in pool.status.claims, pool.metadata.name) for pool in limiting)
        return min(ranked, default=(False, ""))[1]

    def _pools_of(self, namespace: str) -> list[Pool]:
        store = self._store
        # In a snapshot, no controller need have written a status.
        if not store.live:
            return [pool for pool in store.pools.values() if store.selects(pool, namespace)]
        if self._listed is None:
            self._listed = {}
            for pool in store.pools.values():
                for name in {*pool.status.namespaces, *pool.status.retained}:
                    self._listed.setdefault(name, []).append(pool)
            self._vast = [
                pool
                for pool in store.pools.values()
                if pool.status.namespace_count and not pool.status.namespaces
            ]
        return [
            *self._listed.get(namespace, ()),
            *(each for each in self._vast if store.selects(each, namespace)),
        ]

    def _note_change(self, address: Address, pools: set[str]) -> None:
        if address[0] == POOL:
            self._listed = None


def _limits(pool: Pool, model: str, resource: str) -> bool:
    """Any of the vendor's keys will do, since a pool may limit only the cards' memory."""
    sharing = pool.spec.sharing
    if sharing.enabled and sharing.card_model and not is_model(sharing.card_model, model):
        return False
    vendor = resource.partition("/")[0]
    return any(key.partition("/")[0].endswith(vendor) for key in pool.keys)
