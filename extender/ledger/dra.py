"""Nodes that advertise no cards, because a DeviceClass serves the count resource there."""

from msgspec.structs import replace

from extender.devices.counted import counted_as
from extender.devices.sources import device_sources
from extender.ledger.records import NodeRecord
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
