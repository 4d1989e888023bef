"""What moves would do for a waiting pod. The queue writes it, and the reports read it."""

from typing import NamedTuple


class MoveRemedy(NamedTuple):
    # The UIDs of the pods to move, and a node that the waiting work would get.
    pods: list[str]
    node: str
    underway: bool = False
