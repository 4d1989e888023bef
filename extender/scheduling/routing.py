"""Signs that a pod is meant for another scheduler. App admission and explain both report them."""

from collections.abc import Iterator, Mapping

from extender.ledger.ledger import Ledger
from extender.ledger.nodes import NodeRecord
from extender.ledger.records import PodRecord
from extender.settings import Settings

OTHER_SCHEDULER = "OtherScheduler"

_KAI_SHARES = ("gpu-fraction", "gpu-memory")


def stranded_by_scheduler(ledger: Ledger, pod: PodRecord, settings: Settings) -> str:
    """Why the pod would get no shared card, or ""."""
    if pod.scheduler in settings.scheduler_names or not _meets_shared_cards(ledger, pod):
        return ""
    return (
        f"the pod names scheduler {pod.scheduler}, which cannot assign shared cards unless it has an "
        f"extender for them; create it again with schedulerName: {settings.scheduler_name} if fastfit "
        "is installed, or hami-scheduler if HAMi's scheduler is"
    )


def scheduler_warnings(ledger: Ledger, pod: PodRecord, settings: Settings) -> Iterator[str]:
    known = pod.scheduler in (*settings.scheduler_names, "default-scheduler")
    if not known and not _meets_shared_cards(ledger, pod):
        yield f"the pod names scheduler {pod.scheduler}, which must be running and may choose otherwise"


def foreign_shares(annotations: Mapping[str, str], settings: Settings) -> Iterator[str]:
    names = settings.gpu.resources
    for key in _KAI_SHARES:
        if key in annotations:
            yield (
                f"the annotation {key} asks KAI's scheduler for a share of a card, which fastfit neither "
                f"counts nor assigns; set the limit {names.memory} or {names.memory_percentage}"
            )


def shares(node: NodeRecord, resource: str) -> bool:
    return any(card.resource == resource and card.shared_by_plugin for card in node.cards)


def _meets_shared_cards(ledger: Ledger, pod: PodRecord) -> bool:
    """Cards that are only counted need no assignment, so any scheduler can place a pod on them."""
    asked = {ask.resource for ask in pod.shape.asks if ask.shareable}
    return any(shares(node, resource) for resource in asked for node in ledger.nodes.values())
