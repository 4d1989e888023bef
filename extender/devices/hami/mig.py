"""Dynamic MIG in the protocol of HAMi 2.10: a card's profiles, and a pod's instances."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from extender.devices.asks import Ask
from extender.devices.cards import MAX_MEMORY_MIB, AnyShare, Assignment, InstanceShare, Placement
from extender.devices.instances import SLICES, UNREADABLE, Instance, instance_named
from extender.model.errors import InvalidInputError, quoted
from extender.model.sharing import shared

ALLOCATIONS = "hami.io/vgpu-mig-allocations"

# The kernel keeps a set of placements in 64 bits. No card has half as many.
_MOST_PLACEMENTS = 64
# These go to the end of the card, where the last slice is of no use to the other profiles.
_HIGH_PROFILES = ("1g.", "3g.")

_Count = Annotated[int, Meta(ge=0, le=1_000_000)]
_Text = Annotated[str, Meta(min_length=1)]


class _Run(Struct, frozen=True, gc=False):
    start: _Count = 0
    size: _Count = 0


class Profile(Struct, frozen=True, gc=False, rename="camel"):
    name: _Text
    memory: Annotated[int, Meta(ge=1, le=MAX_MEMORY_MIB)] = field(name="memoryMB")
    core: _Count = 0
    slice_count: _Count = 0
    placements: tuple[_Run, ...] | None = None


class _Entry(Struct, gc=False, rename="camel", kw_only=True):
    container_index: _Count = 0
    device_index: _Count = 0
    card: _Text = field(name="gpuUUID")
    profile: _Text
    placement: _Run


class _Realised(_Entry, gc=False, kw_only=True):
    """The plugin adds all three of these once it has made the instance."""

    uuid: str | None = field(default=None, name="migUUID")
    gpu_instance: _Count | None = field(default=None, name="gpuInstanceID")
    compute_instance: _Count | None = field(default=None, name="computeInstanceID")


_decode = msgspec.json.Decoder(list[_Realised] | None).decode


@lru_cache(maxsize=256)
def placements_of(profiles: tuple[Profile, ...]) -> tuple[Placement, ...]:
    """In the order in which HAMi tries them, which is also how the kernel breaks ties."""
    found: dict[str, Placement] = {}
    for profile in sorted(profiles, key=lambda each: (each.memory, each.slice_count)):
        high = profile.name.startswith(_HIGH_PROFILES)
        for run in sorted(profile.placements or (), key=lambda each: each.start, reverse=high):
            if not 0 < run.size <= SLICES - run.start:
                raise InvalidInputError(
                    f"MIG profile {quoted(profile.name)} has a placement outside a card's {SLICES} slices"
                )
            instance = Instance(profile.name, run.start, run.size)
            name = shared(instance.name)
            found.setdefault(name, Placement(name, profile.memory, profile.core, instance.slices))
    if len(found) > _MOST_PLACEMENTS:
        raise InvalidInputError(f"a card has more than {_MOST_PLACEMENTS} MIG placements")
    return tuple(found.values())


def with_instances(assignment: Assignment, text: str) -> Assignment:
    """Give each share the next entry of its card. HAMi's device string does not keep containers' places."""
    entries = _read_entries(text)
    if entries is None:
        return tuple(tuple(InstanceShare(*share[:3], UNREADABLE) for share in each) for each in assignment)
    left: dict[str, list[str]] = {}
    for entry in sorted(entries, key=lambda each: (each.container_index, each.device_index), reverse=True):
        name = Instance(entry.profile, entry.placement.start, entry.placement.size).name
        left.setdefault(entry.card, []).append(shared(name))

    def with_next_instance(share: AnyShare) -> AnyShare:
        names = left.get(share.card)
        return InstanceShare(*share[:3], names.pop()) if names else share

    containers = [tuple(map(with_next_instance, own)) for own in assignment]
    # The plugin keeps an instance alive for any entry, even one that no share stands for.
    spare = tuple(InstanceShare(shared(card), 0, 0, name) for card, names in left.items() for name in names)
    return (*containers, spare) if spare else tuple(containers)


def write_instances(pairs: Sequence[tuple[Ask, tuple[AnyShare, ...]]]) -> dict[str, str]:
    entries = [
        _Entry(
            container_index=ask.position,
            device_index=index,
            card=share.card,
            profile=instance.profile,
            placement=_Run(instance.start, instance.size),
        )
        for ask, shares in pairs
        for index, share in enumerate(shares)
        if (instance := instance_named(share.instance))
    ]
    return {ALLOCATIONS: msgspec.json.encode(entries).decode()} if entries else {}


def _read_entries(text: str) -> list[_Realised] | None:
    """None for whatever the plugin would refuse."""
    try:
        entries = _decode(text) or []
    except (msgspec.DecodeError, RecursionError):
        return None
    for entry in entries:
        missing = {not entry.uuid, entry.gpu_instance is None, entry.compute_instance is None}
        if len(missing) > 1 or not entry.placement.size:
            return None
    places = {(entry.container_index, entry.device_index) for entry in entries}
    return entries if len(places) == len(entries) else None
