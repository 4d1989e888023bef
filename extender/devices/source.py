"""What a kind of card must say about itself. `sources.py` lists the kinds."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Protocol

from extender.devices.asks import Ask, Asker, Terms, shared_ask
from extender.devices.cards import Assignment, Card
from extender.model.objects import Container, Metadata
from extender.settings.webhook import WebhookSettings


class DeviceSource(Protocol):
    @property
    def resource(self) -> str:
        """The resource that counts its cards."""

    def cards(self, node: Metadata, allocatable: Mapping[str, int], host_mib: int) -> list[Card]:
        """May raise InvalidInputError. `host_mib` is the node's memory if that is unified, and else 0."""

    def is_unified(self, node: Metadata, allocatable: Mapping[str, int], cards: Sequence[Card]) -> bool:
        """Whether the node's cards take their memory from the host's."""
        return False

    def ask(self, asker: Asker) -> Ask | None:
        """Amounts out of range are clamped, so that a pod that is already bound is still charged."""


class SharingSource(DeviceSource, ABC):
    """A plugin that is told which cards a pod gets, and how much of each."""

    terms: Terms
    # The node annotation that lists its cards.
    registration: str
    # The pod annotation that says which cards a pod has.
    allocated: str
    # The other annotations, and the labels, that only a bind or the plugin may put on a pod.
    bind_keys: tuple[str, ...] = ()
    bind_labels: tuple[str, ...] = ()
    # The plugin learns which pod it is serving from the node lock, and releases it.
    locks = False

    @property
    def resource(self) -> str:
        return self.terms.count

    def ask(self, asker: Asker) -> Ask | None:
        return shared_ask(asker, self.terms)

    @abstractmethod
    def read_assignment(self, annotations: Mapping[str, str], node: str) -> Assignment:
        """Return the containers that have cards, in order. Empty when the text cannot be trusted."""

    @abstractmethod
    def write_assignment(
        self, asks: Sequence[Ask], assignment: Assignment, containers: int, node: str, now: float
    ) -> dict[str, str]:
        """Return the annotations for a Binding. `asks` and `assignment` are this source's alone."""

    def pod_labels(self, node: str) -> dict[str, str]:
        """What a pod is labelled with before it is bound."""
        return {}

    def runtime_class(self, webhook: WebhookSettings) -> str:
        """For a new pod that asks for these cards and names no runtime class."""
        return ""

    def variables(self, container: Container, webhook: WebhookSettings) -> dict[str, str]:
        """For the environment of a new container that asks for these cards."""
        return {}

    def hiding_variables(self, container: Container) -> dict[str, str]:
        """The environment that hides these cards from a container that asks for none."""
        return {}
