"""AMD: pods name a percentage of the cores, and the plugin reads a number of compute units."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from extender.devices.asks import Asker, number
from extender.devices.cards import ALL_CORES
from extender.devices.hami.allocation import Entry
from extender.devices.hami.registration import Registered
from extender.devices.vendors.plain import PlainVendor, Shares, VendorCard
from extender.model.errors import InvalidInputError, quoted
from extender.model.objects import Metadata


class Amd(PlainVendor):
    rescales_cores = True

    def _card(self, entry: Registered, node: Metadata, running: bool) -> VendorCard:
        if any(mark in entry.type for mark in ",:;"):
            model = quoted(entry.type)
            raise InvalidInputError(f"annotation {self.registration}: {model} would break a device string")
        cores = ALL_CORES if entry.devcore else 0
        return replace(super()._card(entry, node, running), cores=cores, units=entry.devcore)

    def problems(self, askers: Sequence[Asker]) -> Iterator[str]:
        yield from super().problems(askers)
        for asker in askers:
            if self.terms.cores in asker.named and not 0 < number(asker.named, self.terms.cores) <= ALL_CORES:
                yield f"container {asker.name!r}: {self.terms.cores} is a percentage, from 1 to 100"

    def _entries_for(self, shares: Shares) -> list[Entry]:
        return [
            (card.id, card.model, share.memory, max(share.cores * card.units // ALL_CORES, 1))
            for card, share in shares
        ]
