"""The writes that bring one namespace's ResourceQuota to what its pool says."""

import msgspec

from extender.cluster.kinds import POOL, RESOURCE_QUOTA
from extender.model import quantity
from extender.model.objects import Metadata, OwnerReference, QuotaSpec, ResourceQuota
from extender.pools import amounts
from extender.pools.amounts import Amounts
from extender.pools.objects import POOL_LABEL, Pool
from extender.pools.store import QUOTA_PREFIX, SWAP_PREFIX
from extender.pools.writer import Write


def quota_writes(
    pool: Pool, namespace: str, hard: Amounts, existing: list[ResourceQuota], live: bool
) -> list[Write]:
    """Scopes are immutable, so a stand-in is enforced before the quota goes, and until it is back."""
    main_name, swap_name = QUOTA_PREFIX + pool.metadata.name, SWAP_PREFIX + pool.metadata.name
    by_name = {each.metadata.name: each for each in existing}
    main, swap = by_name.get(main_name), by_name.get(swap_name)

    def retire(old: ResourceQuota, successor: ResourceQuota) -> list[Write]:
        # The API server enforces a quota only once the quota controller has given it a status.
        enforced = successor.status.hard.keys() >= successor.spec.hard.keys()
        return [removal(old)] if enforced or not old.status.hard or not live else []

    if main is None:
        return [_creation(pool, namespace, main_name, hard)]
    if _scopes(main.spec) == _scopes(pool.quota):
        return _repair(pool, main, hard) or (retire(swap, main) if swap else [])
    if swap is None:
        # The API server may refuse the new scopes, and the quota has to follow the claims meanwhile.
        return [*_repair(pool, main, hard), _creation(pool, namespace, swap_name, hard)]
    if _scopes(swap.spec) != _scopes(pool.quota):
        return retire(swap, main)
    return _repair(pool, swap, hard) or retire(main, swap)


def removal(quota: ResourceQuota) -> Write:
    return Write("delete", RESOURCE_QUOTA, quota.metadata)


def _scopes(spec: QuotaSpec) -> object:
    return set(spec.scopes), spec.scope_selector


def _owner(pool: Pool) -> OwnerReference:
    return OwnerReference(POOL.api_version, POOL.name, pool.metadata.name, pool.metadata.uid, controller=True)


def _creation(pool: Pool, namespace: str, name: str, hard: Amounts) -> Write:
    metadata = {"labels": {POOL_LABEL: pool.metadata.name}, "ownerReferences": [_owner(pool)]}
    spec = msgspec.structs.replace(pool.quota, hard=amounts.write(hard))
    return Write("create", RESOURCE_QUOTA, Metadata(name, namespace), {"metadata": metadata, "spec": spec})


def _repair(pool: Pool, quota: ResourceQuota, hard: Amounts) -> list[Write]:
    meta, owner = quota.metadata, _owner(pool)
    if (
        {name: quantity.parse(size) for name, size in quota.spec.hard.items()} == hard
        and meta.labels.get(POOL_LABEL) == pool.metadata.name
        and meta.owner_references == (owner,)
    ):
        return []
    body: dict[str, object] = {
        "metadata": {"labels": {POOL_LABEL: pool.metadata.name}, "ownerReferences": [owner]},
        "spec": {"hard": dict.fromkeys(quota.spec.hard) | amounts.write(hard)},
    }
    return [Write("patch", RESOURCE_QUOTA, meta, body)]
