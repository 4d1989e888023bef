"""Reads what pools and claims ask for. Whatever makes no sense raises InvalidInputError, by name."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from extender.model.errors import InvalidInputError, quoted
from extender.model.lending import model_words
from extender.model.quantity import UNIT
from extender.pools import amounts
from extender.pools.amounts import Amounts, Written
from extender.pools.objects import Claim, Pool

_COUNTED = frozenset(
    {"pods", "services", "services.nodeports", "services.loadbalancers", "secrets", "configmaps"}
    | {"persistentvolumeclaims", "replicationcontrollers", "resourcequotas"}
)
_MEASURED = re.compile(
    r"(requests\.|limits\.)?(cpu|memory|ephemeral-storage)|(requests\.)?hugepages-\w+|requests\.storage"
)
_QUALIFIED = re.compile(r"[a-z0-9][-a-z0-9.]*/[A-Za-z0-9][-\w.]*", re.ASCII)
# Later than any date: a claim that has not been created yet comes last.
_NOT_YET = "~"
_MAX_WEIGHT = 1000


class Terms(NamedTuple):
    hard: Amounts
    # With the zeros of `defaultsZero`.
    defaults: Amounts
    ordered: bool


class LendingTerms(NamedTuple):
    weight: float
    model: str
    borrowing_limit: Amounts
    lending_limit: Amounts


def read_terms(pool: Pool) -> Terms:
    where = f"pool {pool.metadata.name}".rstrip()
    if pool.spec.quota is None:
        raise InvalidInputError(f"{where}: spec.quota is missing; list the pool's size in spec.quota.hard")
    hard = _read(pool.quota.hard, f"{where}: spec.quota.hard")
    zeros = dict.fromkeys(hard, 0) if pool.spec.config.defaults_zero else {}
    defaults = _read(pool.spec.defaults, f"{where}: spec.defaults")
    if pool.spec.sharing.min_runtime_seconds < 0:
        raise InvalidInputError(f"{where}: spec.sharing.minRuntimeSeconds is negative")
    _check_model(pool.spec.sharing.card_model, f"{where}: spec.sharing.cardModel")
    return Terms(hard, zeros | defaults, pool.spec.config.ordered_queue)


def read_wants(claim: Claim) -> Amounts:
    where = f"claim {claim.full_name}: spec.claim"
    if claim.spec.claim is None:
        raise InvalidInputError(f"{where} is missing; list the resources to claim there")
    read_lending(claim)
    return _read(claim.spec.claim, where)


def read_lending(claim: Claim) -> LendingTerms:
    spec, where = claim.spec, f"claim {claim.full_name}: spec"
    if not 0 < spec.weight <= _MAX_WEIGHT:
        raise InvalidInputError(
            f"{where}.weight is {spec.weight:g}; it must be above 0, and at most {_MAX_WEIGHT}"
        )
    _check_model(spec.card_model, f"{where}.cardModel")
    return LendingTerms(
        spec.weight,
        spec.card_model,
        amounts.read(spec.borrowing_limit, f"{where}.borrowingLimit"),
        amounts.read(spec.lending_limit, f"{where}.lendingLimit"),
    )


def queue_key(claim: Claim) -> str:
    """Creation time, name, namespace. One string sorts several times faster than a tuple."""
    meta = claim.metadata
    try:
        created = _in_utc(meta.creation_timestamp) if meta.creation_timestamp else _NOT_YET
    except (ValueError, OverflowError):
        raise InvalidInputError(
            f"claim {claim.full_name}: metadata.creationTimestamp {quoted(meta.creation_timestamp)} "
            "is not a time; write it like 2026-01-31T12:00:00Z"
        ) from None
    return f"{created}\0{meta.name}\0{claim.namespace}"


def is_quota_key(name: str) -> bool:
    """Whether the API server accepts it in a ResourceQuota."""
    return name in _COUNTED or bool(_MEASURED.fullmatch(name) or _QUALIFIED.fullmatch(name))


def check_live(pool: Pool) -> None:
    """What only a pool that selects namespaces and writes quotas has to get right."""
    where = f"pool {pool.metadata.name}"
    for name in (*pool.quota.hard, *pool.spec.defaults):
        if not is_quota_key(name):
            raise InvalidInputError(
                f"{where}: {quoted(name)} is not a resource that a ResourceQuota knows; "
                "write it like requests.cpu, limits.memory or limits.nvidia.com/gpumem"
            )
    for selector in pool.spec.selectors:
        for each in selector.match_expressions or ():
            if each.operator not in (("In", "NotIn") if each.values else ("Exists", "DoesNotExist")):
                raise InvalidInputError(
                    f"{where}: spec.selectors: operator {quoted(each.operator)} for {quoted(each.key)} "
                    "must be In or NotIn with values, or Exists or DoesNotExist without"
                )


def _check_model(model: str, where: str) -> None:
    if model and not model_words(model):
        raise InvalidInputError(f"{where}: {quoted(model)} names no model; write it like A100")


def _read(written: Written, where: str) -> Amounts:
    sizes = amounts.read(written, where)
    for name, size in sizes.items():
        # The API server would refuse the whole quota for it.
        if size % UNIT and (name in _COUNTED or ("/" in name and not name.endswith("storage"))):
            raise InvalidInputError(f"{where}[{name}]: {quoted(written[name])} is not a whole number")
    return sizes


@lru_cache(maxsize=1024)
def _in_utc(stamp: str) -> str:
    moment = datetime.fromisoformat(stamp)
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat(timespec="microseconds")
