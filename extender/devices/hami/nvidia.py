"""NVIDIA's cards: shared where HAMi's plugin registers them, and counted where the stock plugin runs."""

from collections.abc import Mapping, Sequence

from msgspec.structs import asdict

from extender.devices.asks import Ask, Asker, Terms, named_amounts, number
from extender.devices.cards import Card
from extender.devices.counted import NVIDIA_LABELS, RENAMED, counted_as
from extender.devices.hami import allocation, mig
from extender.devices.hami.registration import (
    HANDSHAKE,
    REGISTER,
    is_left_over,
    plugin_reported,
    registered_cards,
)
from extender.devices.source import SharingSource
from extender.model import quantity
from extender.model.errors import InvalidInputError
from extender.model.objects import Container, Metadata
from extender.settings.gpu import GpuSettings
from extender.settings.webhook import WebhookSettings


class HamiNvidia(SharingSource):
    registration = REGISTER
    allocated = allocation.ALLOCATED
    bind_keys = (*allocation.KEYS, mig.ALLOCATIONS)
    bind_labels = (allocation.NODE,)
    locks = True
    read_assignment = staticmethod(allocation.read_assignment)
    write_assignment = staticmethod(allocation.write_assignment)
    pod_labels = staticmethod(allocation.monitor_label)

    def __init__(self, settings: GpuSettings) -> None:
        self.terms = Terms(
            **asdict(settings.resources),
            memory_factor=settings.memory_factor,
            default_memory=settings.default_memory,
            default_cores=settings.default_cores,
            default_count=settings.default_count,
        )
        self._stock = counted_as(self.resource)

    def cards(self, node: Metadata, allocatable: Mapping[str, int], host_mib: int) -> list[Card]:
        advertised = allocatable.get(self.resource, 0)
        if REGISTER in node.annotations:
            registered = registered_cards(node.annotations, self.resource, advertised > 0)
            if not is_left_over(registered, advertised, node.labels):
                return registered
        elif plugin_reported(node.annotations) and advertised:
            # HAMi advertises each card many times over, so counting would promise cards that do not exist.
            raise InvalidInputError(f"the node has {HANDSHAKE} but no {REGISTER}")
        return self._stock.cards(node, allocatable, host_mib)

    def is_unified(self, node: Metadata, allocatable: Mapping[str, int], cards: Sequence[Card]) -> bool:
        models = [node.labels.get(NVIDIA_LABELS.model, ""), *(card.model for card in cards)]
        return any("GB10" in model for model in models) or self._stock.is_unified(node, allocatable, cards)

    def ask(self, asker: Asker) -> Ask | None:
        # Memory or cores beside a renamed replica describe that replica, and imply no second card.
        if self.resource not in asker.named and number(asker.named, RENAMED):
            return None
        return super().ask(asker)

    def runtime_class(self, webhook: WebhookSettings) -> str:
        return webhook.runtime_class_name or ""

    def variables(self, container: Container, webhook: WebhookSettings) -> dict[str, str]:
        variables, named = {}, named_amounts(container)
        if self.terms.priority in named:
            variables["CUDA_TASK_PRIORITY"] = str(number(named, self.terms.priority))
        if webhook.core_policy != "default":
            variables["GPU_CORE_UTILIZATION_POLICY"] = webhook.core_policy
        return variables

    def hiding_variables(self, container: Container) -> dict[str, str]:
        ours = (self.resource, *self.terms.share_resources)
        for name, amount in container.resources.limits.items():
            # A MIG slice or a GB10 comes from another plugin, whose variable the pod's own would override.
            if name.startswith("nvidia.com/") and name not in ours and quantity.parse(amount):
                return {}
        return {"NVIDIA_VISIBLE_DEVICES": "none"}
