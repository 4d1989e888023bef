"""What fastfit asks of an autoscaler. The queue writes it, and the reports read it."""

from typing import Literal

from msgspec import Struct

Outcome = Literal[
    "NewNode",
    "NodeArriving",
    "Fits",
    "OverLimit",
    "NoNodeType",
    "ResourceQuotaNotFit",
    "GangIncomplete",
    "CannotStart",
]
KeptFor = Literal["Reserved", "Awaited", "PodsDoNotFitElsewhere", "RoomForOtherNode", "NotExamined"]


class Prospect(Struct, rename="camel", frozen=True):
    """What new nodes would do for one waiting pod or gang."""

    namespace: str
    name: str
    reason: Outcome
    message: str


class NodeRequest(Struct, rename="camel", frozen=True):
    # The labels that the nodes must have.
    selector: dict[str, str]
    nodes: int
    cards_per_node: int
    # How many of the waiting pods they are for.
    pods: int
    # No node of this type came in time, so it is asked for only where no other type would do.
    overdue: bool


class KeptNode(Struct, frozen=True):
    node: str
    reason: KeptFor


class AutoscalingView(Struct, rename="camel", frozen=True):
    # If not, the rest is what would happen.
    enabled: bool
    max_nodes: int
    requests: list[NodeRequest]
    # New nodes that have yet to register their cards, and those that did not in time.
    arriving: list[str]
    failed: list[str]
    waiting: list[Prospect]
    kept: list[KeptNode]
    # Writes that the API server refused in the last round.
    problems: list[str]
