"""The one answer to "may I grant capacity right now?"."""

from collections.abc import Callable

from extender.model.errors import UnavailableError

# Returns what is in the way, or "".
Condition = Callable[[], str]


class Gate:
    def __init__(self) -> None:
        # While one of these fails, the ledger cannot be trusted even for reading.
        self.ready_when: list[Condition] = []
        # While one of these fails, this replica may answer questions, but promise nothing.
        self.granting_when: list[Condition] = []

    def why_not_ready(self) -> str:
        return _first(self.ready_when)

    def why_not_granting(self) -> str:
        return _first(self.ready_when) or _first(self.granting_when)

    def closed_by_other_than(self, own: Condition) -> bool:
        return any(each() for each in (*self.ready_when, *self.granting_when) if each != own)

    def check_ready(self) -> None:
        if obstacle := self.why_not_ready():
            raise UnavailableError(obstacle)

    def check(self) -> None:
        """Call this with no await between it and the grant."""
        if obstacle := self.why_not_granting():
            raise UnavailableError(obstacle)


def _first(conditions: list[Condition]) -> str:
    for condition in conditions:
        if obstacle := condition():
            return obstacle
    return ""
