"""What a kind of card must say about itself. `sources.py` lists the kinds."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Protocol

from extender.devices.asks import Ask, Asker, Terms, shared_ask
from extender.devices.cards import Assignment, Card
from extender.devices.lock import LOCK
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
    lock_key = LOCK
    # It writes cores in other units than pods ask in, so those that were asked for are charged instead.
    rescales_cores = False
    # A container that names no memory gets the default share of its pod or namespace.
    takes_default_share = True
    # Its count resource counts cards, and not parts of one.
    counts_cards = True

    @property
    def resource(self) -> str:
        return self.terms.count

    def ask(self, asker: Asker) -> Ask | None:
        return shared_ask(asker, self.terms)

    def rounded(self, ask: Ask) -> Ask:
        """The least that the plugin can give to serve the ask."""
        return ask

    def one_card(self, mib: int) -> dict[str, int]:
        """The limits that ask for at least this much of one card, in a size that the plugin cuts."""
        ask = self.rounded(Ask("", 0, self.resource, 1, mib, percent=0))
        return {self.resource: 1, self.terms.memory: -(-max(ask.memory, mib) // self.terms.memory_factor)}

    def whole_card(self) -> dict[str, int]:
        return {self.resource: 1}

    def is_running(self, allocatable: Mapping[str, int]) -> bool:
        """Whether a node advertises what the plugin registers with the kubelet."""
        return bool(allocatable.get(self.resource))

    @abstractmethod
    def read_assignment(self, annotations: Mapping[str, str], node: str) -> Assignment:
        """Return the containers that have cards, in order. Empty when the text cannot be trusted."""

    @abstractmethod
    def write_assignment(
        self, asks: Sequence[Ask], assignment: Assignment, containers: int, node: str, now: float
    ) -> dict[str, str]:
        """Return the annotations for a Binding. `asks` and `assignment` are this source's alone."""

    def describe_cards(
        self, asks: Sequence[Ask], assignment: Assignment, containers: int, cards: Sequence[Card]
    ) -> dict[str, str]:
        """Further annotations for a Binding, which say more of the node's `cards` than their ids."""
        return {}

    def limits(self, asker: Asker, ask: Ask) -> dict[str, int]:
        """The amounts that the webhook sets on a new container."""
        return {}

    def pod_labels(self, node: str) -> dict[str, str]:
        """What a pod is labelled with before it is bound."""
        return {}

    def runtime_class(self, webhook: WebhookSettings) -> str:
        """For a new pod that asks for these cards and names no runtime class."""
        return ""

    def variables(self, container: Container, webhook: WebhookSettings) -> dict[str, str]:
        """For the environment of a new container that asks for these cards."""
        return {}

    def hides(self, webhook: WebhookSettings) -> bool:
        return webhook.hide_cards

    def hiding_variables(self, container: Container) -> dict[str, str]:
        """The environment that hides these cards from a container that asks for none."""
        return {}
