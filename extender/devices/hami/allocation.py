"""An assignment of cards, as HAMi's annotations on a pod."""

import re
from collections.abc import Mapping, Sequence

from extender.devices.asks import Ask
from extender.devices.cards import AnyShare, Assignment, Share
from extender.devices.hami import mig
from extender.devices.lock import BIND_PHASE
from extender.model.sharing import shared

TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
ALLOCATED = "hami.io/vgpu-devices-allocated"
NODE = "hami.io/vgpu-node"
TIME = "hami.io/vgpu-time"
BIND_TIME = "hami.io/bind-time"
KEYS = (TO_ALLOCATE, ALLOCATED, NODE, TIME, BIND_PHASE, BIND_TIME)

_MAX_LABEL = 63
# Up to HAMi 2.9, a MIG slice is written as its card's id and a part in brackets.
_SHARE = re.compile(r"([^,\[]*)(?:\[[^,]*\])?,[^,]*,([0-9]{1,10}),([0-9]{1,10})(?:,.*)?")


def read_assignment(annotations: Mapping[str, str], node: str) -> Assignment:
    if annotations.get(NODE, node) != node:
        return ()
    containers = []
    for segment in annotations.get(ALLOCATED, "").split(";"):
        shares = []
        for entry in filter(None, segment.split(":")):
            match = _SHARE.fullmatch(entry)
            if match is None:
                return ()
            if match[1]:
                shares.append(Share(shared(match[1]), int(match[2]), int(match[3])))
        if shares:
            containers.append(tuple(shares))
    if containers and annotations.get(mig.ALLOCATIONS):
        return mig.with_instances(tuple(containers), annotations[mig.ALLOCATIONS])
    return tuple(containers)


def write_assignment(
    asks: Sequence[Ask], assignment: Assignment, containers: int, node: str, now: float
) -> dict[str, str]:
    """Every container gets a position, with cards or not."""
    pairs = list(zip(asks, assignment, strict=True))
    # The plugin gives out segments in turn, so one that the kubelet never asks for would go to the next.
    handed_out = [pair for pair in pairs if pair[0].counted] or pairs
    seconds = str(int(now))
    return {
        TO_ALLOCATE: _device_string(handed_out, containers),
        ALLOCATED: _device_string(pairs, containers),
        NODE: node,
        TIME: seconds,
        BIND_PHASE: "allocating",
        BIND_TIME: seconds,
        **mig.write_instances(pairs),
    }


def monitor_label(node: str) -> dict[str, str]:
    """HAMi's monitor finds pods by this label. A longer name is no valid value, and would fail the write."""
    return {NODE: node} if len(node) <= _MAX_LABEL else {}


def _device_string(pairs: list[tuple[Ask, tuple[AnyShare, ...]]], containers: int) -> str:
    segments = [""] * containers
    for ask, shares in pairs:
        segments[ask.position] = "".join(f"{s.card},NVIDIA,{s.memory},{s.cores}:" for s in shares)
    return "".join(f"{segment};" for segment in segments)
