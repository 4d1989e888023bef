"""The terms on which teams lend each other cards, and their arithmetic. Amounts are in billionths."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import Struct

# On the ResourceQuota of a namespace whose cards fastfit counts in its place.
SHARING_LABEL = "fastfit.dev/sharing"
# The resource by which a pool counts the cards of all vendors together.
ALL_CARDS = "fastfit.dev/cards"

_HALF_LIFE_SECONDS = 6 * 3600


class Meter(NamedTuple):
    """One thing that a team's use is added up under."""

    pool: str
    key: str
    # A card model that the team has claimed, or "" for all others.
    model: str = ""


Use = Mapping[Meter, int]


class Measure(NamedTuple):
    """What one key of a pool counts."""

    unit: Literal["cards", "instances", "memory", "cores"]
    # Only cards of these resources, or with None all cards.
    resources: tuple[str, ...] | None
    # How many MiB, cores or cards one unit is.
    factor: int = 1


@dataclass(frozen=True, slots=True)
class Stake:
    """One team's terms for one key of a pool."""

    # What it owns of cards of any model, and then of each model that it has claimed.
    meter: Meter
    general: int = 0
    by_model: tuple[tuple[Meter, int], ...] = ()
    # The part of that which is never lent, and the part that the pool's defaults give.
    kept: int = 0
    default: int = 0
    borrowing_limit: float = math.inf

    @property
    def owned(self) -> int:
        return self.general + sum(size for _, size in self.by_model)

    def used(self, use: Use) -> int:
        return use.get(self.meter, 0) + sum(use.get(meter, 0) for meter, _ in self.by_model)

    def borrowed(self, use: Use) -> int:
        rest = use.get(self.meter, 0)
        for meter, size in self.by_model:
            rest += max(use.get(meter, 0) - size, 0)
        return max(rest - self.general, 0)

    def covered(self, use: Use) -> int:
        """The use that is within the claim."""
        return self.used(use) - self.borrowed(use)

    def drawn(self, use: Use) -> int:
        """The use that others could have borrowed."""
        return self.used(use) - min(self.covered(use), self.kept)


@dataclass(frozen=True, slots=True)
class Team:
    """A namespace in one pool."""

    stakes: tuple[Stake, ...]
    weight: float = 1
    # The card models that its claims name, the most specific first.
    models: tuple[str, ...] = ()


class RecentUse(Struct, frozen=True, gc=False):
    """What a team has borrowed lately, as a part of its pool. It changes only when `borrowed` does."""

    borrowed: float = 0
    # The average at the time `since`, in which each half-life counts half as much as the next.
    average: float = 0
    since: int = 0

    def at(self, now: float) -> float:
        remains = math.pow(0.5, max(now - self.since, 0) / _HALF_LIFE_SECONDS)
        return self.borrowed + (self.average - self.borrowed) * remains


@dataclass(frozen=True, slots=True)
class SharedPool:
    name: str
    # Both by key.
    measures: Mapping[str, Measure]
    sizes: Mapping[str, int]
    # By namespace.
    teams: Mapping[str, Team]
    model: str = ""
    min_runtime: float = 0


class Balance(NamedTuple):
    """Each by key."""

    owned: dict[str, int]
    used: dict[str, int]
    borrowed: dict[str, int]
    lent: dict[str, int]


def balances(pool: SharedPool, used: Mapping[str, Use]) -> dict[str, Balance]:
    """By namespace. Borrowers use what nobody has claimed first, and then all idle claims in proportion."""
    found = {namespace: Balance({}, {}, {}, {}) for namespace in pool.teams}
    idle: dict[str, dict[str, int]] = {key: {} for key in pool.sizes}
    unclaimed, borrowed = dict(pool.sizes), dict.fromkeys(pool.sizes, 0)
    for namespace, team in pool.teams.items():
        use, balance = used.get(namespace, {}), found[namespace]
        for stake in team.stakes:
            key = stake.meter.key
            balance.owned[key], balance.used[key] = stake.owned, stake.used(use)
            balance.borrowed[key] = stake.borrowed(use)
            idle[key][namespace] = stake.owned - max(stake.covered(use), stake.kept)
            unclaimed[key] -= stake.owned - stake.default
            borrowed[key] += balance.borrowed[key]
    for key, offers in idle.items():
        offered = sum(offers.values())
        taken = min(max(borrowed[key] - max(unclaimed[key], 0), 0), offered)
        for namespace, offer in offers.items():
            found[namespace].lent[key] = offer * taken // offered if taken else 0
    return found


def added(use: Use, more: Use, times: int = 1) -> dict[Meter, int]:
    total = dict(use)
    for meter, size in more.items():
        total[meter] = total.get(meter, 0) + size * times
    return total


def borrows_more(stakes: Iterable[Stake], before: Use, after: Use) -> bool:
    return any(stake.borrowed(after) > stake.borrowed(before) for stake in stakes)


@lru_cache(maxsize=4096)
def is_model(wanted: str, model: str) -> bool:
    """Whole words match, in any case, so A100 is an NVIDIA A100-SXM4-80GB and A10 is not."""
    return model_words(wanted) <= model_words(model)


def model_words(model: str) -> frozenset[str]:
    return frozenset(re.findall("[A-Z0-9]+", model.upper()))
