"""An assignment of cards, as HAMi's annotations on a pod."""

import re
from collections.abc import Mapping, Sequence

from extender.devices.asks import Ask
from extender.devices.cards import Assignment, Share
from extender.devices.hami import mig
from extender.devices.lock import BIND_PHASE
from extender.model.sharing import shared

TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
ALLOCATED = "hami.io/vgpu-devices-allocated"
NODE = "hami.io/vgpu-node"
TIME = "hami.io/vgpu-time"
BIND_TIME = "hami.io/bind-time"
KEYS = (TO_ALLOCATE, ALLOCATED, NODE, TIME, BIND_PHASE, BIND_TIME)

# In a device string: a card, its kind, MiB and cores.
Entry = tuple[str, str, int, int]

_MAX_LABEL = 63
# Up to HAMi 2.9, a MIG slice is written as its card's id and a part in brackets.
_SHARE = re.compile(r"([^,\[]*)(?:\[[^,]*\])?,[^,]*,([0-9]{1,10}),([0-9]{1,10})(?:,.*)?")


def read_assignment(annotations: Mapping[str, str], node: str) -> Assignment:
    devices = read_device_string(annotations, ALLOCATED, node)
    if devices and annotations.get(mig.ALLOCATIONS):
        return mig.with_instances(devices, annotations[mig.ALLOCATIONS])
    return devices


def read_device_string(annotations: Mapping[str, str], key: str, node: str) -> Assignment:
    """Of any vendor. Empty if it is unreadable, or was written for another node."""
    if annotations.get(NODE, node) != node:
        return ()
    containers = []
    for segment in annotations.get(key, "").split(";"):
        shares = []
        for entry in filter(None, segment.split(":")):
            match = _SHARE.fullmatch(entry)
            if match is None:
                return ()
            if match[1]:
                shares.append(Share(shared(match[1]), shared(int(match[2])), int(match[3])))
        if shares:
            containers.append(tuple(shares))
    return tuple(containers)


def write_assignment(
    asks: Sequence[Ask], assignment: Assignment, containers: int, node: str, now: float
) -> dict[str, str]:
    """Every container gets a position, with cards or not."""
    pairs = list(zip(asks, assignment, strict=True))
    entries = [(ask, [(s.card, "NVIDIA", s.memory, s.cores) for s in shares]) for ask, shares in pairs]
    return {
        TO_ALLOCATE: to_allocate_string(entries, containers),
        ALLOCATED: device_string(entries, containers),
        **bind_marks(node, now),
        **mig.write_instances(pairs),
    }


def bind_marks(node: str, now: float) -> dict[str, str]:
    """What the plugins of all vendors expect beside their device strings."""
    seconds = str(int(now))
    return {NODE: node, TIME: seconds, BIND_PHASE: "allocating", BIND_TIME: seconds}


def monitor_label(node: str) -> dict[str, str]:
    """HAMi's monitor finds pods by this label. A longer name is no valid value, and would fail the write."""
    return {NODE: node} if len(node) <= _MAX_LABEL else {}


def to_allocate_string(entries: Sequence[tuple[Ask, Sequence[Entry]]], containers: int) -> str:
    """The plugin gives out segments in turn, so one that the kubelet never asks for would go to the next."""
    asked = [(ask, own) for ask, own in entries if ask.counted]
    return device_string(asked or entries, containers)


def device_string(entries: Sequence[tuple[Ask, Sequence[Entry]]], containers: int) -> str:
    segments = [""] * containers
    for ask, own in entries:
        segments[ask.position] = "".join(f"{card},{kind},{mib},{cores}:" for card, kind, mib, cores in own)
    return "".join(f"{segment};" for segment in segments)
