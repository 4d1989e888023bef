"""The flat record that the ledger keeps of a node."""

import msgspec
from msgspec import Struct

from extender.devices.cards import Card
from extender.devices.lock import Lock, standing_lock
from extender.devices.sources import device_sources
from extender.ledger.records import PodRecord
from extender.model.errors import InvalidInputError
from extender.model.objects import Node, Taint
from extender.model.requests import counts
from extender.model.sharing import shared
from extender.settings.gpu import GpuSettings


class NodeRecord(Struct, frozen=True, gc=False):
    """All that fitting depends on. The lock and the version change more often, and are kept apart."""

    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    cordoned: bool
    allocatable: dict[str, int]
    cards: tuple[Card, ...]
    unified: bool
    # Why its cards could not be read.
    problem: str

    @property
    def has_dra_cards(self) -> bool:
        return bool(self.cards) and self.cards[-1].dra

    def has_by_claim(self, pod: PodRecord) -> bool:
        """Whether the cards that the pod has here come through claims, and not from a device plugin."""
        if pod.shape.asks_by_claim:
            return True
        return self.has_dra_cards and any(card.dra and card.id in pod.card_ids for card in self.cards)


class NodeLock(Struct, frozen=True, gc=False):
    lock: Lock | None
    # The node's resourceVersion, which a write to the lock must name.
    version: str


def read_node(node: Node, settings: GpuSettings) -> NodeRecord:
    meta, status = node.metadata, node.status
    if not meta.name:
        raise InvalidInputError("a node has no metadata.name")
    # The API server defaults allocatable to capacity.
    amounts = status.capacity if status.allocatable is None else status.allocatable
    allocatable = {shared(k): v for k, v in counts(amounts, f"node {meta.name}: allocatable").items()}
    cards, unified, problem = device_sources(settings).read_inventory(meta, allocatable)
    labels = {shared(key): shared(value) for key, value in meta.labels.items()}
    return NodeRecord(
        shared(meta.name),
        labels,
        node.spec.taints,
        node.spec.unschedulable,
        allocatable,
        cards,
        unified,
        problem,
    )


def with_pause(node: NodeRecord, paused: bool) -> NodeRecord:
    """Take the shared cards that are ready out of service, or put them back."""
    before, after = ("ready", "paused") if paused else ("paused", "ready")
    cards = tuple(
        msgspec.structs.replace(card, state=after) if card.state == before and not card.whole else card
        for card in node.cards
    )
    return msgspec.structs.replace(node, cards=cards)


def read_node_lock(node: Node) -> NodeLock:
    return NodeLock(standing_lock(node.metadata.annotations), node.metadata.resource_version)
