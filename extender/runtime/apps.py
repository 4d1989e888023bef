"""Wires app admission, reservations and verdicts to a cluster."""

from extender.runtime.core import Core
from extender.runtime.pod_webhook import PodWebhook


class Apps:
    def __init__(self, core: Core, webhook: PodWebhook) -> None:
        self._core = core
