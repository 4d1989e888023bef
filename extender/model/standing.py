"""Where some waiting work stands in the queue. The queue writes it, and the reports read it."""

from msgspec import Struct

STARTING = "Starting"
MOVING = "Moving"
NO_ROOM_FOR_POD = "NoRoom"
NEVER_FITS = "NeverFits"
ROOM_KEPT_FOR_OTHER = "RoomKeptForOther"


class Standing(Struct, rename="camel", kw_only=True, frozen=True):
    namespace: str
    # Of the pod, or of the gang.
    name: str
    gang: bool
    # How many of its pods wait.
    pods: int
    # From 1, among the work of all namespaces.
    position: int
    priority: int
    reason: str
    message: str
    # RFC 3339. Null when it is not known.
    expected_start: str | None
    waiting_since: str | None
    # The first few that are ahead, as namespace/name, of those that the caller may see.
    ahead: list[str]
    preemption_would_help: bool

    @property
    def summary(self) -> str:
        return self._worded(f": {self.message}")

    def remark(self, obstacle: str) -> str:
        """The summary, for a reader who has just been told the pod's obstacle."""
        no_room = self.reason in (NO_ROOM_FOR_POD, NEVER_FITS) and not (
            self.gang or self.preemption_would_help
        )
        return self._worded("") if no_room or self.message in obstacle else self.summary

    def _worded(self, why: str) -> str:
        ahead = f", behind {', '.join(self.ahead)}" if self.ahead else ""
        if self.ahead and (others := self.position - 1 - len(self.ahead)):
            ahead += f" and {others:,} more"
        start = f"; expected to start at {self.expected_start}" if self.expected_start else ""
        return f"number {self.position:,} in the queue{ahead}{why}{start}"
