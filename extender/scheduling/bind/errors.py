"""How a bind fails."""


class BindError(Exception):
    """The pod is not known to be bound to that node. The message says why."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        # One word, for metrics.
        self.reason = reason
