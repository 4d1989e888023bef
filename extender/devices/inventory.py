"""All of one node's cards, from whichever sources it has."""

from collections.abc import Mapping
from typing import NamedTuple

from extender.devices import counted
from extender.devices.cards import Card
from extender.devices.hami import registration
from extender.model.errors import InvalidInputError
from extender.model.objects import Metadata
from extender.model.quantity import MIB
from extender.settings.gpu import GpuSettings

UNIFIED_LABEL = "fastfit.dev/unified-memory"


class Inventory(NamedTuple):
    cards: tuple[Card, ...] = ()
    # GPU memory comes out of the host's.
    unified: bool = False
    # Why the cards could not be read. Such a node takes no GPU pods.
    problem: str = ""


def read_inventory(meta: Metadata, allocatable: Mapping[str, int], settings: GpuSettings) -> Inventory:
    try:
        return _read(meta, allocatable, settings.resources.count)
    except InvalidInputError as error:
        return Inventory(problem=str(error))


def _read(meta: Metadata, allocatable: Mapping[str, int], nvidia: str) -> Inventory:
    cards: list[Card] = []
    uncounted = dict.fromkeys((nvidia, *counted.OTHER_RESOURCES))
    if registration.REGISTER in meta.annotations:
        cards = registration.registered_cards(meta.annotations, nvidia, allocatable.get(nvidia, 0) > 0)
        del uncounted[nvidia]
    elif registration.HANDSHAKE in meta.annotations and allocatable.get(nvidia):
        # HAMi advertises each card many times over, so counting would promise cards that do not exist.
        raise InvalidInputError(f"the node has {registration.HANDSHAKE} but no {registration.REGISTER}")
    unified = _is_unified(meta.labels, allocatable, cards)
    host_mib = allocatable.get("memory", 0) // MIB if unified else 0
    for resource in uncounted:
        if advertised := allocatable.get(resource):
            cards += counted.counted_cards(resource, advertised, meta.labels, host_mib)
    return Inventory(tuple(cards), unified)


def _is_unified(labels: Mapping[str, str], allocatable: Mapping[str, int], cards: list[Card]) -> bool:
    if UNIFIED_LABEL in labels:
        return labels[UNIFIED_LABEL] == "true"
    models = [labels.get("nvidia.com/gpu.product", ""), *(card.model for card in cards)]
    return any("GB10" in model for model in models) or any(
        allocatable.get(resource) for resource in (counted.AMD_APU, counted.GB10)
    )
