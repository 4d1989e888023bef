"""Capsule's pool and claim metrics, read from the objects at each scrape so that they go with them."""

from collections.abc import AsyncIterator, Iterator, Mapping
from itertools import chain

from extender.model import quantity
from extender.model.errors import InvalidInputError
from extender.model.exposition import gauge_chunks, label
from extender.model.quantity import Quantity
from extender.pools.balances import team_balances
from extender.pools.objects import Claim, Pool
from extender.pools.steps import Steps, in_slices
from extender.pools.store import Store

_POOL = ("pool", "resource")
_NAMESPACE = ("pool", "target_namespace", "resource")
_CLAIM = ("name", "target_namespace")
_FAMILIES = {
    "pool_resource": ("1 for each resource that a pool has", _POOL),
    "pool_limit": ("The size of a pool", _POOL),
    "pool_usage": ("What is claimed or still consumed", _POOL),
    "pool_available": ("What is left to claim", _POOL),
    "pool_usage_percentage": ("Usage as a percentage of the limit", _POOL),
    "pool_exhaustion": ("What the claims that are short of a resource ask for", _POOL),
    "pool_exhaustion_percentage": ("By how much that exceeds what is available, when any is", _POOL),
    "pool_namespace_usage": ("What a namespace claims or still consumes", _NAMESPACE),
    "pool_namespace_usage_percentage": ("A namespace's usage as a percentage of the limit", _NAMESPACE),
    "pool_owned": ("What a namespace is sure of in a sharing pool", _NAMESPACE),
    "pool_used": ("What its pods hold, with four quarters of a card as one card", _NAMESPACE),
    "pool_borrowed": ("What it holds beyond its claims", _NAMESPACE),
    "pool_lent": ("What others hold of its claims", _NAMESPACE),
    "pool_condition": ("1 while a pool's condition is true", ("pool", "condition")),
    "claim_pool": ("1 for the pool that serves a claim", (*_CLAIM, "pool")),
    "claim_condition": ("1 while a claim's condition is true", (*_CLAIM, "condition")),
    "claim_resource": ("What a claim asks for", (*_CLAIM, "resource")),
}

Sample = tuple[str, tuple[str, ...], float]


class PoolMetrics:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def chunks(self) -> AsyncIterator[bytes]:
        for name, lines in (await in_slices(self._lines())).items():
            for chunk in gauge_chunks(f"fastfit_{name}", _FAMILIES[name][0], lines):
                yield chunk

    def _lines(self) -> Steps[dict[str, list[bytes]]]:
        lines: dict[str, list[bytes]] = {name: [] for name in _FAMILIES}
        pools = list(self._store.pools.values())
        claims = [claim for each in self._store.claims.values() for claim in each.values()]
        teams = map(self._of_teams, pools)
        for sample in chain.from_iterable(chain(map(_of_pool, pools), teams, map(_of_claim, claims))):
            if sample is not None:
                name, values, number = sample
                labels = ",".join(map(label, _FAMILIES[name][1], values))
                lines[name].append(f"fastfit_{name}{{{labels}}} {float(number)}\n".encode(errors="replace"))
            yield
        return lines

    def _of_teams(self, pool: Pool) -> Iterator[Sample]:
        name = pool.metadata.name
        for namespace, balance in team_balances(self._store.ledger, name).items():
            for figure, sizes in balance._asdict().items():
                for resource, size in sizes.items():
                    yield f"pool_{figure}", (name, namespace, resource), size / quantity.UNIT


def _of_pool(pool: Pool) -> Iterator[Sample | None]:
    """None is only a chance to pause."""
    name, status = pool.metadata.name, pool.status
    hard, used = _numbers(status.allocation.hard), _numbers(status.allocation.used)
    available = _numbers(status.allocation.available)
    asked = _numbers({resource: each.requesting for resource, each in status.exhaustions.items()})
    for resource, limit in hard.items():
        labels, left = (name, resource), available.get(resource, 0)
        yield "pool_resource", labels, 1
        yield "pool_limit", labels, limit
        yield "pool_usage", labels, used.get(resource, 0)
        yield "pool_available", labels, left
        yield "pool_usage_percentage", labels, _percent(used.get(resource, 0), limit)
        if resource in asked:
            yield "pool_exhaustion", labels, asked[resource]
            if left:
                yield "pool_exhaustion_percentage", labels, _percent(asked[resource] - left, left)
    for namespace in status.claims.keys() | status.retained.keys():
        totals = _numbers(status.retained[namespace].amounts) if namespace in status.retained else {}
        for grant in status.claims.get(namespace, ()):
            for resource, size in _numbers(grant.claims).items():
                totals[resource] = totals.get(resource, 0) + size
            yield None
        for resource, size in totals.items():
            where = name, namespace, resource
            yield "pool_namespace_usage", where, size
            yield "pool_namespace_usage_percentage", where, _percent(size, hard.get(resource, 0))
    for each in status.conditions:
        yield "pool_condition", (name, each.type), each.status == "True"


def _of_claim(claim: Claim) -> Iterator[Sample]:
    labels = claim.metadata.name, claim.namespace
    if claim.status.pool.name:
        yield "claim_pool", (*labels, claim.status.pool.name), 1
    for each in claim.status.conditions:
        yield "claim_condition", (*labels, each.type), each.status == "True"
    for resource, size in _numbers(claim.spec.claim or {}).items():
        yield "claim_resource", (*labels, resource), size


def _numbers(written: Mapping[str, Quantity]) -> dict[str, float]:
    try:
        return {name: quantity.parse(size) / quantity.UNIT for name, size in written.items()}
    except InvalidInputError:
        return {}


def _percent(part: float, whole: float) -> float:
    return 100 * part / whole if whole else 0
