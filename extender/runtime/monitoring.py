"""Feeds the metrics from the ledger and the scheduler."""

from extender.runtime.core import Core


class Monitoring:
    def __init__(self, core: Core) -> None:
        self._core = core
