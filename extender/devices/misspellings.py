"""Finds resource names that were meant to be a card's. Kubernetes accepts any, and the pod waits for ever."""

import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from functools import lru_cache
from typing import Protocol

from extender.devices.cards import MAX_MEMORY_MIB
from extender.devices.sources import device_sources
from extender.model.quantity import MIB
from extender.settings.gpu import GpuSettings

_NATIVE = ("cpu", "memory", "ephemeral-storage")
_LONGEST_NAME = 317
_USUAL = GpuSettings()


class Advertiser(Protocol):
    @property
    def allocatable(self) -> Mapping[str, int]: ...


def misspelt_resources(
    requests: Mapping[str, int], settings: GpuSettings, nodes: Collection[Advertiser]
) -> Iterator[str]:
    """A name that some node advertises is taken as meant, however like another it is."""
    for name, amount in requests.items():
        meant = meant_resource(name, settings) if "/" in name else ""
        if meant and not any(name in node.allocatable for node in nodes):
            yield f"no node has {name}; did you mean {_with_amount(meant, amount, settings)}?"


@lru_cache(maxsize=1024)
def meant_resource(name: str, settings: GpuSettings = _USUAL) -> str:
    """The known resource that `name` is a near miss for. Empty if it is known itself, or like none."""
    sources = device_sources(settings)
    known = (*_NATIVE, *sources.count_resources, *sources.share_resources)
    if name in known or len(name) > _LONGEST_NAME:
        return ""
    domain, _, word = name.lower().rpartition("/")
    # The domain is most of a name, so the two parts are compared apart. Another vendor's is no mistake.
    words: dict[str, str] = {}
    for each in known:
        own_domain, _, own_word = each.rpartition("/")
        if not domain or _alike(domain, own_domain):
            words.setdefault(_letters(own_word), each)
    near = get_close_matches(_letters(word), words, 1, 0.66)
    return words[near[0]] if near else ""


def _alike(domain: str, known: str) -> bool:
    return bool(get_close_matches(domain.partition(".")[0], [known.partition(".")[0]], 1, 0.8))


def _letters(word: str) -> str:
    return re.sub(r"[-_.]", "", word).replace("memory", "mem").replace("percentage", "percent")


def _with_amount(resource: str, amount: int, settings: GpuSettings) -> str:
    """A size in bytes would be refused under the right name, so it is corrected too."""
    for source in device_sources(settings).sharing.values():
        if resource == source.terms.memory and amount > MAX_MEMORY_MIB:
            return f"{resource}: {-(-amount // (MIB * source.terms.memory_factor))}"
    return resource
