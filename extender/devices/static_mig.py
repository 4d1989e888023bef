"""MIG instances that an administrator has made, under NVIDIA's `mixed` strategy: a resource for each profile.

Under `single` they are advertised as whole cards are, and `counted.py` reads them.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from msgspec.structs import replace

from extender.devices.asks import Ask, Asker
from extender.devices.cards import Card
from extender.devices.counted import MEMORY_LABEL, Counted, Labels
from extender.model.objects import Metadata

PREFIX = "nvidia.com/mig-"


def static_cards(node: Metadata, allocatable: Mapping[str, int]) -> Iterator[Card]:
    for resource in sorted(name for name in allocatable if name.startswith(PREFIX)):
        # That label is the size of the node's whole cards.
        labels = {key: value for key, value in node.labels.items() if key != MEMORY_LABEL}
        own = {name: allocatable[name] for name in (resource, f"{resource}.shared") if name in allocatable}
        yield from _row(resource).cards(replace(node, labels=labels), own, 0)


def static_asks(asker: Asker) -> Iterator[Ask | None]:
    return (_row(resource).ask(asker) for resource in asker.named if resource.startswith(PREFIX))


@lru_cache(maxsize=256)
def _row(resource: str) -> Counted:
    stem = resource.removesuffix(".shared")
    keys = ("product", "memory", "count", "replicas", "sharing-strategy")
    return Counted(resource, Labels(*(f"{stem}.{key}" for key in keys)))
