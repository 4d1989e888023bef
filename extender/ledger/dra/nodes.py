"""A node's cards from DRA: those of its slices, or failing that, those that its labels describe."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from extender.devices.cards import Card
from extender.devices.counted import counted_as
from extender.devices.dra.devices import Device
from extender.devices.sources import device_sources
from extender.ledger.nodes import NodeRecord
from extender.model.objects import Metadata, Pod
from extender.settings.gpu import GpuSettings

DRA_LABEL = "fastfit.dev/dra"


def served_by_dra(pod: Pod, settings: GpuSettings) -> bool:
    """Whether kube-scheduler made a claim for the cards that this pod asks for."""
    claim = pod.status.extended_resource_claim_status
    if claim is None:
        return False
    return any(each.resource_name == settings.resources.count for each in claim.request_mappings)


def unadvertised_cards(node: NodeRecord, settings: GpuSettings) -> int:
    """How many cards the labels describe, on a node that advertises none."""
    resource = settings.resources.count
    text = node.labels.get(counted_as(resource).labels.cards, "")
    if node.allocatable.get(resource) or not text.isdecimal():
        return 0
    return int(text)


def with_dra_cards(node: NodeRecord, settings: GpuSettings) -> NodeRecord:
    """Count the labelled cards as whole ones. kube-scheduler chooses among them."""
    count = unadvertised_cards(node, settings)
    if not count:
        return node
    allocatable = node.allocatable | {settings.resources.count: count}
    inventory = device_sources(settings).read_inventory(Metadata(labels=node.labels), allocatable)
    return replace(node, allocatable=allocatable, **inventory._asdict())


class Offered(NamedTuple):
    """A node with the devices of its slices."""

    node: NodeRecord
    # The cards that a device plugin hands out too, by count.
    contested: frozenset[str]
    # The cards that a plain request may not have, although the node advertises the count.
    for_claims_only: frozenset[str]


def with_devices(
    node: NodeRecord, devices: Collection[Device], served: frozenset[str], settings: GpuSettings
) -> Offered:
    """Add a card for each device that no plugin lists. Plain requests may have those in `served`."""
    resource = settings.resources.count
    offered: dict[str, Card] = {}
    # Where both drivers offer a card, it is a shared one, of which the other driver's claims take all.
    for device in sorted(devices, key=lambda each: (not each.shared, len(each.key.name), each.key.name)):
        if not device.partition:
            offered.setdefault(device.card, device.as_card(resource))
    parts = {device.card for device in devices if device.text("parentUUID") and not device.partition}
    listed = {card.id for card in node.cards}
    # A plugin that only counts its cards does not say which they are. They can only be these.
    unnamed = (card for card in offered.values() if card.id not in listed and card.id not in parts)
    cards, contested = [], {card.id for card in node.cards if card.placements}
    for card in node.cards:
        if card.resource == resource and card.whole and (same := next(unnamed, None)):
            card = replace(card, id=same.id, model=same.model, memory=card.memory or same.memory)
            contested.add(card.id)
        cards.append(card)
    added = [card for card in offered.values() if card.id not in listed and card.id not in contested]
    own, allocatable = frozenset(card.id for card in added), node.allocatable
    barred = own
    if own and not allocatable.get(resource):
        # The claim for a plain request is for whole cards, so no share can be had here.
        shares = device_sources(settings).sharing[resource].terms.share_resources
        allocatable, barred = allocatable | dict.fromkeys(shares, 0), frozenset()
        if served & own:
            allocatable[resource], barred = len(served & own), own - served
    return Offered(
        replace(node, cards=(*cards, *added), allocatable=allocatable), frozenset(contested), barred
    )
