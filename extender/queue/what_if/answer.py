"""What a what-if replies with."""

from typing import Literal

from msgspec import Struct, field

ObstacleReason = Literal[
    "BarePod", "LocalData", "OptedOut", "BudgetBlocks", "BudgetSlows", "GangBroken", "SpreadWaits"
]


class Move(Struct, frozen=True):
    # namespace/name. For a reservation's slot, the name is that of its app or gang.
    pod: str
    source: str = field(name="from")
    to: str
    cards: list[str]
    # It is room that is held, and not a running pod.
    reserved: bool


class Start(Struct, frozen=True):
    pod: str
    node: str
    cards: list[str]


class NoPlace(Struct, frozen=True):
    pod: str
    # Where it runs now; empty for a pod that is waiting or new.
    node: str
    reason: str
    message: str


class Obstacle(Struct, frozen=True):
    """Something other than room that would stop a drain, or make it costly."""

    reason: ObstacleReason
    # The namespace/name of a pod, a gang or a budget.
    subject: str
    message: str


class WhatIf(Struct, rename="camel"):
    moves: list[Move] = field(default_factory=list)
    # Empty when the answer is yes.
    unplaced: list[str] = field(default_factory=list)
    # One for each of those.
    reasons: list[NoPlace] = field(default_factory=list)
    # Waiting pods, and those of the manifests, that would have a place.
    starts: list[Start] = field(default_factory=list)
    # Pods that wait now, would go on waiting, and are not what was asked about.
    still_waiting: list[str] = field(default_factory=list)
    # DaemonSet pods and static pods.
    gone_with_node: list[str] = field(default_factory=list)
    added_nodes: list[str] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # False if a place rests on something that could not be checked. The warnings say what.
    certain: bool = True
