"""The writes that bring one namespace's ResourceQuota to what its pool says."""

import msgspec

from extender.cluster.kinds import POOL, RESOURCE_QUOTA
from extender.model import quantity
from extender.model.lending import SHARING_LABEL
from extender.model.objects import Metadata, OwnerReference, QuotaSpec, ResourceQuota
from extender.pools import amounts
from extender.pools.amounts import Amounts
from extender.pools.objects import POOL_LABEL, Pool
from extender.pools.store import QUOTA_PREFIX, SWAP_PREFIX
from extender.pools.writer import Write

# None removes a label.
_Labels = dict[str, str | None]


def quota_writes(
    pool: Pool,
    namespace: str,
    hard: Amounts,
    existing: list[ResourceQuota],
    live: bool,
    sharing: bool = False,
) -> list[Write]:
    """Scopes are immutable, so a stand-in is enforced before the quota goes, and until it is back."""
    main_name, swap_name = QUOTA_PREFIX + pool.metadata.name, SWAP_PREFIX + pool.metadata.name
    labels = {POOL_LABEL: pool.metadata.name, SHARING_LABEL: "true" if sharing else None}
    by_name = {each.metadata.name: each for each in existing}
    main, swap = by_name.get(main_name), by_name.get(swap_name)

    def retire(old: ResourceQuota, successor: ResourceQuota) -> list[Write]:
        # The API server enforces a quota only once the quota controller has given it a status.
        enforced = successor.status.hard.keys() >= successor.spec.hard.keys()
        return [removal(old)] if enforced or not old.status.hard or not live else []

    if main is None:
        return [_creation(pool, namespace, main_name, hard, labels)]
    if _scopes(main.spec) == _scopes(pool.quota):
        return _repair(pool, main, hard, labels) or (retire(swap, main) if swap else [])
    if swap is None:
        # The API server may refuse the new scopes, and the quota has to follow the claims meanwhile.
        return [*_repair(pool, main, hard, labels), _creation(pool, namespace, swap_name, hard, labels)]
    if _scopes(swap.spec) != _scopes(pool.quota):
        return retire(swap, main)
    return _repair(pool, swap, hard, labels) or retire(main, swap)


def removal(quota: ResourceQuota) -> Write:
    return Write("delete", RESOURCE_QUOTA, quota.metadata)


def _scopes(spec: QuotaSpec) -> object:
    return set(spec.scopes), spec.scope_selector


def _owner(pool: Pool) -> OwnerReference:
    return OwnerReference(POOL.api_version, POOL.name, pool.metadata.name, pool.metadata.uid, controller=True)


def _creation(pool: Pool, namespace: str, name: str, hard: Amounts, labels: _Labels) -> Write:
    metadata = {
        "labels": {key: text for key, text in labels.items() if text},
        "ownerReferences": [_owner(pool)],
    }
    spec = msgspec.structs.replace(pool.quota, hard=amounts.write(hard))
    return Write("create", RESOURCE_QUOTA, Metadata(name, namespace), {"metadata": metadata, "spec": spec})


def _repair(pool: Pool, quota: ResourceQuota, hard: Amounts, labels: _Labels) -> list[Write]:
    meta, owner = quota.metadata, _owner(pool)
    if (
        {name: quantity.parse(size) for name, size in quota.spec.hard.items()} == hard
        and all(meta.labels.get(key) == text for key, text in labels.items())
        and meta.owner_references == (owner,)
    ):
        return []
    body: dict[str, object] = {
        "metadata": {"labels": labels, "ownerReferences": [owner]},
        "spec": {"hard": dict.fromkeys(quota.spec.hard) | amounts.write(hard)},
    }
    return [Write("patch", RESOURCE_QUOTA, meta, body)]
