"""The `gpu` block: how pods ask for cards, and how cards are chosen."""

from typing import Annotated, Literal

from msgspec import Meta, structs

from extender.settings.section import Section
from extender.settings.vendors import Vendor, check_vendors

ResourceName = Annotated[
    str,
    Meta(
        pattern=r"^[a-z0-9][-a-z0-9.]*/[A-Za-z0-9][-A-Za-z0-9_.]*$",
        description="a resource name such as nvidia.com/gpu",
    ),
]
PolicyName = Literal["fragmentation", "binpack", "spread", "bestfit"]
# The last two narrow the choice of cards, and leave the rest to one of the others.
CardPolicyName = Literal[PolicyName, "topology-aware", "mutex"]


class ResourceNames(Section, frozen=True):
    count: ResourceName = "nvidia.com/gpu"
    memory: ResourceName = "nvidia.com/gpumem"
    memory_percentage: ResourceName = "nvidia.com/gpumem-percentage"
    cores: ResourceName = "nvidia.com/gpucores"
    priority: ResourceName = "nvidia.com/priority"


class GpuSettings(Section, frozen=True, cache_hash=True):
    resources: ResourceNames = ResourceNames()
    # MiB for a container that names no memory; 0 is the whole card.
    default_memory: Annotated[int, Meta(ge=0, le=4_000_000)] = 0
    default_cores: Annotated[int, Meta(ge=0, le=100)] = 0
    # Cards for a container that names memory or cores but no count.
    default_count: Annotated[int, Meta(ge=1, le=1024)] = 1
    # MiB in one unit of the memory resource.
    memory_factor: Annotated[int, Meta(ge=1, le=1 << 20)] = 1
    # The plugin's enablegetpreferredallocation is on, so the kubelet decides some containers' cards.
    preferred_allocation: bool = False
    node_policy: PolicyName = "fragmentation"
    card_policy: CardPolicyName = "fragmentation"
    # Besides the built-in ones, or in their place.
    vendors: tuple[Vendor, ...] = ()

    def __post_init__(self) -> None:
        if self.vendors:
            check_vendors(self.vendors, structs.astuple(self.resources))
