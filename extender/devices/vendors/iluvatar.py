"""Iluvatar: a container of several cards has all their cores, and each must know its own name."""

from msgspec.structs import replace

from extender.devices.asks import Ask, Asker
from extender.devices.cards import ALL_CORES
from extender.devices.vendors.plain import PlainVendor
from extender.model.objects import Container
from extender.settings.webhook import WebhookSettings


class Iluvatar(PlainVendor):
    def rounded(self, ask: Ask) -> Ask:
        return replace(ask, cores=ALL_CORES) if ask.count > 1 else ask

    def limits(self, asker: Asker, ask: Ask) -> dict[str, int]:
        return {self.terms.cores: ALL_CORES * ask.count} if ask.count > 1 and self.terms.cores else {}

    def variables(self, container: Container, webhook: WebhookSettings) -> dict[str, str]:
        # The vendor's library spells it so.
        return {"SOL_CONTINER_NAME": container.name}
