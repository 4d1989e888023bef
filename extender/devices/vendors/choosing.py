"""A pod's choice of cards, where each vendor has annotations of its own for that."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from extender.devices.asks import Ask
from extender.devices.selection import Selection, listed_in, plain_model, read_selection
from extender.devices.sources import device_sources
from extender.devices.vendors.plain import PlainVendor
from extender.model.objects import PodSpec
from extender.settings.gpu import GpuSettings


def pod_selection(
    spec: PodSpec, asks: Sequence[Ask], annotations: Mapping[str, str], settings: GpuSettings
) -> Selection:
    """The policies hold for all of a pod's cards, and each filter only for its own vendor's."""
    sources, nvidia = device_sources(settings), read_selection(annotations, settings)
    if not (vendors := sources.vendors_of(asks)):
        return nvidia
    nvidia = replace(nvidia, warnings=(*nvidia.warnings, *sources.warnings(spec, annotations)))
    blank = nvidia.without_filters()
    parts = dict.fromkeys((ask.resource for ask in asks), nvidia)
    for vendor in vendors:
        own = _own(blank, vendor, annotations)
        # NVIDIA's annotations have always chosen among a stock plugin's AMD cards too.
        if own != blank or len(parts) > 1 or vendor.row.protocol != "amd":
            parts[vendor.resource] = own
    if len(set(parts.values())) == 1:
        return next(iter(parts.values()))
    return replace(blank, parts=tuple(parts.items()))


def _own(blank: Selection, vendor: PlainVendor, annotations: Mapping[str, str]) -> Selection:
    modes = vendor.modes(annotations)
    own = replace(blank, modes=modes, named=()) if modes else blank
    for field, key in vendor.selection_keys:
        if not (values := listed_in(annotations, key)):
            continue
        own = replace(own, named=(*(own.named or ()), (field, key)))
        ids = frozenset(card for value in values for card in vendor.card_ids(value))
        if field == "use_ids":
            own = own.narrowed(ids)
        elif field == "avoid_ids":
            own = replace(own, avoid_ids=own.avoid_ids | ids)
        else:
            own = replace(own, **{field: tuple(map(plain_model, values))})
    return own
