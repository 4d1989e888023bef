"""Cambricon's dynamic sMLU: the plugin cuts one instance for one pod at a time, under a lock of its own."""

from collections.abc import Iterator, Mapping, Sequence

from extender.devices.asks import Asker
from extender.devices.cards import ALL_CORES, Card
from extender.devices.lock import CAMBRICON_LOCK
from extender.devices.vendors.plain import Given, PlainVendor
from extender.model.objects import Metadata

_PROFILE = "CAMBRICON_DSMLU_PROFILE"
# HAMi 2.10 writes the first. Cambricon's plugin has long read the second.
_ASSIGNED = ("CAMBRICON_DSMLU_ASSIGNED", "CAMBRICON_DSMLU_ASSIGHED")


class Cambricon(PlainVendor):
    ignored_keys = ("cambricon.com/use-mlutype", "cambricon.com/nouse-mlutype")
    extra_keys = (_PROFILE, *_ASSIGNED)
    lock_key = CAMBRICON_LOCK

    def cards(self, node: Metadata, allocatable: Mapping[str, int], host_mib: int) -> list[Card]:
        cores = allocatable.get(self.terms.cores, 0)
        if not cores:
            return []
        mib = allocatable.get(self.terms.memory, 0) * self.terms.memory_factor * ALL_CORES // cores
        return self._equal_cards(f"{node.name}-cambricon-mlu", cores // ALL_CORES, mib)

    def problems(self, askers: Sequence[Asker]) -> Iterator[str]:
        yield from super().problems(askers)
        cards = sum(ask.count for ask in map(self.ask, askers) if ask)
        if cards > 1 and any(self._names_a_share(asker) for asker in askers):
            yield (
                "Cambricon's plugin cuts one share of one card for a pod; "
                f"ask for one {self.resource}, in one container"
            )

    def warnings(self, askers: Sequence[Asker]) -> Iterator[str]:
        yield from super().warnings(askers)
        if not all(name in asker.named for asker in askers for name in self.terms.share_resources):
            yield (
                "the card is kept for the pod, but Cambricon's plugin hands it over only to a container "
                f"that names both {self.terms.memory} and {self.terms.cores}"
            )

    def _names_a_share(self, asker: Asker) -> bool:
        return any(name in asker.named for name in self.terms.share_resources)

    def _extras(self, given: Given, containers: int) -> dict[str, str]:
        profiles = [
            f"{card.index}_{share.cores}_{share.memory // self.terms.memory_factor}"
            for _, shares in given
            for card, share in shares
        ]
        return {_PROFILE: profiles[0], **dict.fromkeys(_ASSIGNED, "false")} if profiles else {}
