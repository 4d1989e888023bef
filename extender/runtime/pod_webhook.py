"""Applies the pod mutation with what the cluster says about the pod's namespace."""

from collections.abc import Callable, Mapping

from extender.runtime.core import Core


class PodWebhook:
    def __init__(self, core: Core) -> None:
        self._core = core
        # Each is given a namespace and labels, and says whether that pod must pass through fastfit.
        self.claimants: list[Callable[[str, Mapping[str, str]], bool]] = []
