"""MIG cards that are divided on demand: where an instance may lie, and what a pod's instances use."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from extender.devices.asks import Ask
from extender.devices.cards import ALL_CORES, AnyShare, Assignment, Card, Placement
from extender.devices.usage import UNUSED, Use, shared_use

# No card has more memory slices, and the kernel keeps a set of them in a byte.
SLICES = 8
ALL_SLICES = (1 << SLICES) - 1
# As a share's instance: its pod's list of instances cannot be read.
UNREADABLE = "?"


class Instance(NamedTuple):
    """A profile, at a run of a card's memory slices."""

    profile: str
    start: int
    size: int

    @property
    def name(self) -> str:
        """Such as `3g.20gb@4+4`. Shares and stored reservations hold this."""
        return f"{self.profile}@{self.start}+{self.size}"

    @property
    def slices(self) -> int:
        return ((1 << self.size) - 1) << self.start


@lru_cache(maxsize=1024)
def instance_named(name: str) -> Instance | None:
    """None for a name that is no place on a card."""
    profile, _, run = name.rpartition("@")
    start, _, size = run.partition("+")
    if not (profile and start.isdecimal() and size.isdecimal() and len(run) == 3):
        return None
    return Instance(profile, int(start), int(size)) if 0 < int(size) <= SLICES - int(start) else None


def use_with_instances(
    asks: Sequence[Ask], assignment: Assignment, inits_done: bool, cards: Mapping[str, Card]
) -> dict[str, Use]:
    """As `shared_use`, where some of the cards are in MIG mode."""
    shares = [share for each in assignment for share in each]
    divided = {card.id: card for card in cards.values() if card.placements}
    plain = {card.id: card for card in cards.values() if not card.placements}
    uses: dict[str, Use] = {}
    if not shares or any(share.card not in plain for share in shares):
        uses |= _instance_use(asks, shares, divided)
    if plain and (not shares or any(share.card not in divided for share in shares)):
        uses |= shared_use(asks, assignment, inits_done, plain)
    return uses


def _instance_use(
    asks: Sequence[Ask], shares: Sequence[AnyShare], cards: Mapping[str, Card]
) -> dict[str, Use]:
    """An init container's instance stays until the pod ends. Slices that are in doubt count as taken."""
    uses: dict[str, Use] = {}
    seen = set()
    for share in shares:
        card = cards.get(share.card)
        # HAMi may give an init container the very instance that a later container gets.
        if card is None or (share.instance and (share.card, share.instance) in seen):
            continue
        seen.add((share.card, share.instance))
        was, use = uses.get(card.id, UNUSED), _use_of(share, card)
        uses[card.id] = Use(
            was.memory + use.memory, was.cores + use.cores, was.slots + 1, was.exclusive | use.exclusive
        )
    # The plugin serves no pod at all while one on its node has a list that it cannot read.
    if len(shares) < sum(ask.count for ask in asks) or any(each.instance == UNREADABLE for each in shares):
        for card in cards.values():
            least = min(max(ask.memory_on(card) for ask in asks), card.memory)
            uses[card.id] = uses.get(card.id, Use(least, 0, 1))._replace(exclusive=ALL_SLICES)
    return uses


def _use_of(share: AnyShare, card: Card) -> Use:
    for placement in card.placements:
        if placement.name == share.instance:
            return Use(placement.memory, placement.cores, 1, placement.slices)
    # The profile may have left the allowlist since the instance was made.
    instance = instance_named(share.instance)
    listed = instance and any(each.name.startswith(f"{instance.profile}@") for each in card.placements)
    slices = instance.slices if instance and not listed else ALL_SLICES
    return Use(share.memory or card.memory, share.cores, 1, slices)


def least_placement(card: Card, ask: Ask) -> Placement | None:
    """What the kernel would give the ask on an idle card."""
    all_memory = ask.percent == 100 and not ask.memory
    memory = 0 if all_memory else ask.memory_on(card)
    cores = ALL_CORES if all_memory or ask.cores == ALL_CORES else 0
    return next((each for each in card.placements if each.memory >= memory and each.cores >= cores), None)


def overlap(one: AnyShare, other: AnyShare) -> bool:
    """Whether two shares have any part of a card in common. Only MIG instances of one card may have none."""
    first, second = instance_named(one.instance), instance_named(other.instance)
    if one.card != other.card:
        return False
    return first is None or second is None or bool(first.slices & second.slices)


def most_free(card: Card, use: Use) -> int:
    """The most MiB that one more container could get of a card."""
    if not card.placements:
        return min(card.container_limit, card.memory - use.memory)
    return max((each.memory for each in card.placements if not each.slices & use.exclusive), default=0)


def places_left(card: Card, use: Use, memory: int) -> int:
    """How many more instances of at least so many MiB a MIG card could take."""
    taken, places = use.exclusive, 0
    for placement in card.placements:
        if placement.memory >= memory and not placement.slices & taken:
            taken, places = taken | placement.slices, places + 1
    return places
