"""Cards that a node only counts: stock device plugins, described by labels if at all."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from extender.devices.asks import Ask, Asker, Terms, number, shared_ask
from extender.devices.cards import ALL_CORES, MAX_CARDS, MAX_MEMORY_MIB, MIG, MPS, TIME_SLICING, Card
from extender.model import quantity
from extender.model.errors import InvalidInputError, quoted
from extender.model.objects import Metadata

# The size of each card, for a node whose vendor's labels do not give it.
MEMORY_LABEL = "fastfit.dev/card-memory"
# What NVIDIA's plugin calls the replicas of a card under `renameByDefault`.
RENAMED = "nvidia.com/gpu.shared"

_AMD_SIZE_LABEL = re.compile(r"(?:beta\.)?amd\.com/gpu\.vram\.([0-9]{1,6})G")
# In a MIG instance's model or resource: its compute slices.
_MIG_PROFILE = re.compile(r"(?:-MIG|/mig)-([1-8])g\.")


class Labels(NamedTuple):
    """The node labels that describe a vendor's cards. Those that it lacks are empty."""

    model: str = ""
    # A label in MiB, or a function that finds the MiB among a node's labels.
    memory: str | Callable[[Mapping[str, str]], int] = ""
    # How many cards the labels describe, and how many times each is advertised.
    cards: str = ""
    replicas: str = ""
    # How the replicas share a card.
    strategy: str = ""


class Counted(NamedTuple):
    resource: str
    labels: Labels = Labels()
    # Its memory is the host's.
    unified: bool = False
    # For a second name of a sharing source's cards, how pods say what they need of one.
    terms: Terms | None = None

    def cards(self, node: Metadata, allocatable: Mapping[str, int], host_mib: int) -> list[Card]:
        advertised = allocatable.get(self.resource)
        if not advertised:
            return []
        model = node.labels.get(self.labels.model, self.resource)
        instance = _MIG_PROFILE.search(model)
        replicas, mode = self._replicas(node, allocatable), MIG if instance else ""
        if replicas > 1:
            mode = MPS if node.labels.get(self.labels.strategy) == MPS else TIME_SLICING
        if advertised > MAX_CARDS:
            raise InvalidInputError(f"{advertised} of {self.resource} is more than {MAX_CARDS}")
        if MEMORY_LABEL in node.labels:
            memory = _own_size(node.labels[MEMORY_LABEL])
        elif 0 < _number(node.labels, self.labels.cards) * replicas < advertised:
            memory = 0  # The labels describe only one model of a mixed node, and the plugin may pick another.
        elif callable(self.labels.memory):
            memory = self.labels.memory(node.labels) or host_mib
        else:
            memory = _number(node.labels, self.labels.memory) or host_mib
        memory, cards = min(memory, MAX_MEMORY_MIB), []
        for start in range(0, advertised, replicas):
            slots = min(replicas, advertised - start)
            cards.append(
                Card(
                    id=f"{self.resource}#{start // replicas}",
                    resource=self.resource,
                    model=model,
                    # MPS gives the part of a missing replica to no other.
                    memory=memory * slots // replicas if mode == MPS else memory,
                    cores=_instance_cores(int(instance[1]), model) if instance else ALL_CORES,
                    slots=slots,
                    # NVIDIA's label for a node whose instances are not all of one profile.
                    state="unhealthy" if model.endswith("-MIG-INVALID") else "ready",
                    mode=mode,
                    whole=True,
                )
            )
        return cards

    def _replicas(self, node: Metadata, allocatable: Mapping[str, int]) -> int:
        # Where replicas have a name of their own, what keeps the plain name is not shared.
        if self.resource != RENAMED and (
            allocatable.get(RENAMED) or allocatable.get(f"{self.resource}.shared")
        ):
            return 1
        return max(_number(node.labels, self.labels.replicas), 1)

    def is_unified(self, node: Metadata, allocatable: Mapping[str, int], cards: Sequence[Card]) -> bool:
        return self.unified and bool(allocatable.get(self.resource))

    def ask(self, asker: Asker) -> Ask | None:
        name, position, role, named, minimum, _ = asker
        if self.terms and self.resource in named:
            ask = shared_ask(asker, self.terms)
            return ask and replace(ask, shareable=False)
        if count := min(number(named, self.resource), MAX_CARDS):
            return Ask(name, position, self.resource, count, minimum=minimum, role=role, shareable=False)
        return None


def _instance_cores(slices: int, model: str) -> int:
    """Its part of the card in percent, rounded up as HAMi's plugin does."""
    of = 4 if "A30" in model or "RTX" in model else 7
    return min(-(-ALL_CORES * slices // of), ALL_CORES)


def _number(labels: Mapping[str, str], key: str) -> int:
    text = labels.get(key, "0")
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise InvalidInputError(f"label {key}: {quoted(text)} is not a whole number")
    return int(text)


def _own_size(text: str) -> int:
    size = quantity.to_units(quantity.amount(text, f"label {MEMORY_LABEL}")) // quantity.MIB
    if not size:
        raise InvalidInputError(f"label {MEMORY_LABEL}: {quoted(text)} is under 1Mi; write it like 24Gi")
    return size


def _amd_size(labels: Mapping[str, str]) -> int:
    """The labeller writes rounded GiB, in the value or in the key; AMD's other tools write MiB."""
    key = "amd.com/gpu.vram"
    if match := re.fullmatch(r"([0-9]{1,6})G", labels.get(key, "")):
        return int(match[1]) * 1024
    if key in labels:
        return _number(labels, key)
    # The plugin picks the card, so a mixed node can promise only its smallest.
    return min((int(m[1]) * 1024 for key in labels if (m := _AMD_SIZE_LABEL.fullmatch(key))), default=0)


NVIDIA_LABELS = Labels(
    "nvidia.com/gpu.product",
    "nvidia.com/gpu.memory",
    "nvidia.com/gpu.count",
    "nvidia.com/gpu.replicas",
    "nvidia.com/gpu.sharing-strategy",
)
COUNTED = [
    Counted("amd.com/gpu", Labels("amd.com/gpu.product-name", _amd_size)),
    # An APU's size label gives only the small part that its firmware sets aside.
    Counted("amd.com/apu", Labels("amd.com/gpu.product-name"), unified=True),
    Counted("nvidia.com/gb10", NVIDIA_LABELS, unified=True),
    Counted(RENAMED, NVIDIA_LABELS),
    Counted("metax-tech.com/gpu"),
    Counted("enflame.com/gcu"),
]


def counted_as(resource: str) -> Counted:
    """The row for `gpu.resources.count`: NVIDIA's stock plugin, unless the setting names another row."""
    return next((row for row in COUNTED if row.resource == resource), Counted(resource, NVIDIA_LABELS))
