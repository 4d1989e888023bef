"""Looks after pods that fastfit turned away: retries and preemption."""

from extender.runtime.core import Core


class Waiting:
    def __init__(self, core: Core) -> None:
        self._core = core
