"""A card, whatever its vendor and wherever it was read from."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from msgspec import Struct

State = Literal["ready", "unhealthy", "cordoned", "paused", "partitioned"]

# No card comes near these. They keep sums far inside the kernel's integers.
MAX_MEMORY_MIB = 4_000_000
MAX_CARDS = 100_000
ALL_CORES = 100
# On a node with more, the links between cards are not heeded.
MAX_LINKED_CARDS = 64
# The modes in which NVIDIA's own plugin advertises each card several times.
MPS, TIME_SLICING = "mps", "time-slicing"
MIG = "mig"


class Placement(NamedTuple):
    """A place on a MIG card where an instance of one profile may be made."""

    # That of its `Instance`.
    name: str
    memory: int
    cores: int
    # A bit for each memory slice that it covers.
    slices: int


class Card(Struct, frozen=True, gc=False):
    id: str
    # The resource that counts cards of this kind, such as nvidia.com/gpu.
    resource: str
    model: str
    # MiB; 0 when the node does not say.
    memory: int
    cores: int
    slots: int
    # Negative when unknown.
    numa: int = -1
    state: State = "ready"
    mode: str = ""
    # The node's plugin picks the card itself and limits nothing, so only counting works.
    whole: bool = False
    # For a card that is given out as MIG instances. Smaller profiles come first.
    placements: tuple[Placement, ...] = ()
    # How well it is connected to each of the node's cards that have links, itself included.
    links: tuple[int, ...] = ()
    # It is given only through a ResourceClaim, which names it. Such cards come last on their node.
    dra: bool = False

    # Its plugin picks a card itself for a pod that names none, and the node does not say which way it is run.
    choice_optional: ClassVar[bool] = False

    @property
    def shared_by_plugin(self) -> bool:
        return not (self.whole or self.dra)

    @property
    def time_sliced(self) -> bool:
        return self.whole and self.mode == TIME_SLICING

    @property
    def under_mps(self) -> bool:
        return self.whole and self.mode == MPS

    @property
    def least_cores(self) -> int:
        """What a share of any size takes of the cores."""
        return 0

    @property
    def container_limit(self) -> int:
        """The most MiB that one container can use."""
        if self.placements:
            return self.placements[-1].memory
        return self.memory // self.slots if self.under_mps else self.memory


class Share(NamedTuple):
    """One container's part of one card."""

    card: str
    memory: int
    cores: int

    @property
    def instance(self) -> str:
        return ""


class InstanceShare(NamedTuple):
    """One container's MIG instance."""

    card: str
    memory: int
    cores: int
    # The name of an `Instance`.
    instance: str


AnyShare = Share | InstanceShare


# The shares of each container that has any, in start order. A pod that mixes vendors has an entry for each
# shareable ask, which is empty where that vendor's cards are only counted or are not known.
Assignment = tuple[tuple[AnyShare, ...], ...]


def share_of(fields: Sequence[Any]) -> AnyShare:
    return Share(*fields) if len(fields) == len(Share._fields) else InstanceShare(*fields)


# An assignment as it is stored. A decoder cannot tell the two kinds of share apart.
WrittenAssignment = tuple[tuple[tuple[str | int, ...], ...], ...]


def assignment_of(written: WrittenAssignment) -> Assignment:
    """Raises ValueError."""
    for shares in written:
        for share in shares:
            if tuple(map(type, share)) not in ((str, int, int), (str, int, int, str)):
                raise ValueError("a share is not [card, MiB, cores]")
    return tuple(tuple(map(share_of, shares)) for shares in written)


def short_model(model: str) -> str:
    return model.removeprefix("NVIDIA").lstrip(" -")
