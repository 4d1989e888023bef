"""Cards that a node only counts: stock device plugins, described by labels if at all."""

import re
from collections.abc import Mapping

from extender.devices.cards import ALL_CORES, MAX_CARDS, MAX_MEMORY_MIB, Card
from extender.model import quantity
from extender.model.errors import InvalidInputError, quoted

AMD_GPU = "amd.com/gpu"
AMD_APU = "amd.com/apu"
GB10 = "nvidia.com/gb10"
OTHER_RESOURCES = (AMD_GPU, AMD_APU, GB10)

# The size of each card, for a node whose vendor's labels do not give it.
MEMORY_LABEL = "fastfit.dev/card-memory"

_AMD_SIZE_LABEL = re.compile(r"(?:beta\.)?amd\.com/gpu\.vram\.([0-9]{1,6})G")


def counted_cards(resource: str, advertised: int, labels: Mapping[str, str], host_mib: int) -> list[Card]:
    """`host_mib` is the size of a card that no label describes: the host's memory if unified, else 0."""
    amd = resource.startswith("amd.com/")
    model = labels.get("amd.com/gpu.product-name" if amd else "nvidia.com/gpu.product", resource)
    replicas = 1 if amd else max(_number(labels, "nvidia.com/gpu.replicas"), 1)
    if advertised > MAX_CARDS:
        raise InvalidInputError(f"{advertised} of {resource} is more than {MAX_CARDS}")
    if MEMORY_LABEL in labels:
        memory = _own_size(labels[MEMORY_LABEL])
    elif resource == AMD_APU:
        memory = host_mib  # An APU's label gives only the small part that its firmware sets aside.
    elif not amd and 0 < _number(labels, "nvidia.com/gpu.count") * replicas < advertised:
        memory = 0  # The labels describe only one model of a mixed node, and the plugin may pick another.
    else:
        memory = (_amd_size(labels) if amd else _number(labels, "nvidia.com/gpu.memory")) or host_mib
    return [
        Card(
            id=f"{resource}#{start // replicas}",
            resource=resource,
            model=model,
            memory=min(memory, MAX_MEMORY_MIB),
            cores=ALL_CORES,
            slots=min(replicas, advertised - start),
            state="partitioned" if "-MIG-" in model else "ready",
            whole=True,
        )
        for start in range(0, advertised, replicas)
    ]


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
