"""MIG instances that an administrator has made, under NVIDIA's `mixed` strategy: a resource for each profile.

Under `single` they are advertised as whole cards are, and `counted.py` reads them.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from msgspec.structs import replace

from extender.devices.asks import Ask, Asker
from extender.devices.cards import Card
from extender.devices.counted import MEMORY_LABEL, Counted, Labels
from extender.model.errors import InvalidInputError, quoted
from extender.model.objects import Metadata

_PREFIX = "nvidia.com/mig-"
_PROFILE = re.compile(r"([1-8]c\.)?[1-8]g\.[0-9]{1,4}gb([-.][a-z]{1,8}){0,3}")


def is_instance(resource: str) -> bool:
    return resource.startswith(_PREFIX)


def resource_of(profile: str) -> str:
    """From a profile as nvidia-smi prints it, or from the resource itself."""
    name = profile.removeprefix(_PREFIX).replace("+", ".")
    if not _PROFILE.fullmatch(name):
        raise InvalidInputError(f"{quoted(profile)} is not a MIG profile like 1g.5gb")
    return _PREFIX + name


def static_cards(node: Metadata, allocatable: Mapping[str, int]) -> Iterator[Card]:
    for resource in sorted(filter(is_instance, allocatable)):
        # That label is the size of the node's whole cards.
        labels = {key: value for key, value in node.labels.items() if key != MEMORY_LABEL}
        own = {name: allocatable[name] for name in (resource, f"{resource}.shared") if name in allocatable}
        yield from _row(resource).cards(replace(node, labels=labels), own, 0)


def static_asks(asker: Asker) -> Iterator[Ask | None]:
    return (_row(resource).ask(asker) for resource in asker.named if is_instance(resource))


@lru_cache(maxsize=256)
def _row(resource: str) -> Counted:
    stem = resource.removesuffix(".shared")
    keys = ("product", "memory", "count", "replicas", "sharing-strategy")
    return Counted(resource, Labels(*(f"{stem}.{key}" for key in keys)))
