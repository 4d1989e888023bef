"""Wires the pool controller to a cluster."""

from extender.runtime.core import Core


class Pools:
    def __init__(self, core: Core) -> None:
        self._core = core
