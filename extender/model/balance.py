"""A team's account in a sharing pool, and the preview of a reclaim, as the API gives them."""

from msgspec import Struct, field

from extender.model.lending import Balance
from extender.model.quantity import MILLI, UNIT

# An owner waits for borrowed work to be evicted, to reach its minimum run time, or for a disruption budget.
RECLAIMING, AWAITING_MIN_RUNTIME, RECLAIM_BLOCKED = "Reclaiming", "AwaitingMinRuntime", "ReclaimBlocked"


class WrittenBalance(Struct, frozen=True, gc=False):
    """Each has the pool's lent keys, with decimal numbers such as "0.25"."""

    owned: dict[str, str] = field(default_factory=dict)
    used: dict[str, str] = field(default_factory=dict)
    borrowed: dict[str, str] = field(default_factory=dict)
    lent: dict[str, str] = field(default_factory=dict)


class ReclaimPreview(Struct, rename="camel", frozen=True):
    reason: str
    message: str
    # How many pods would be evicted, and those that the caller may see, as namespace/name.
    victim_count: int
    victims: list[str]
    # RFC 3339: when the last of them has had its minimum run time, if that is yet to come.
    not_before: str | None = None


class TeamSharing(Struct, frozen=True):
    """For the team of a pod that is being explained."""

    # By pool.
    pools: dict[str, WrittenBalance]
    reclaim: ReclaimPreview | None = None


def write_balance(balance: Balance) -> WrittenBalance:
    return WrittenBalance(*({key: _decimal(each[key]) for key in sorted(each)} for each in balance))


def _decimal(size: int) -> str:
    whole, thousandths = divmod((size + MILLI // 2) // MILLI, UNIT // MILLI)
    return f"{whole}.{thousandths:03}".rstrip("0").rstrip(".")
