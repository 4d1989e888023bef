"""Adds to an explanation that moving other pods would let this one run."""

from collections.abc import Awaitable, Callable

from msgspec import structs

from extender.ledger.ledger import Ledger
from extender.ledger.records import PodRecord
from extender.model.remedy import MoveRemedy
from extender.model.visibility import Sees
from extender.reports.explain.causes import Cause
from extender.reports.explain.changes import Change
from extender.reports.explain.explanation import Explanation
from extender.reports.explain.shortfalls import name_pods

FindMoves = Callable[[PodRecord], Awaitable[MoveRemedy | None]]


def with_moves(ledger: Ledger, result: Explanation, remedy: MoveRemedy | None, sees: Sees) -> Explanation:
    """Moving pods loses less than stopping them, and so is listed before that."""
    if remedy is None:
        return result
    if remedy.underway:
        cause = Cause("Moving", f"room on {remedy.node} is held while other pods are moved out of it")
        return structs.replace(result, causes=[*result.causes, cause], changes=[], smallest_change=None)
    movers = [ledger.pods[uid] for uid in remedy.pods if uid in ledger.pods]
    if len(movers) < len(remedy.pods):
        return result  # The plan is out of date.
    message = f"move {name_pods(movers, sees)} elsewhere, with `fastfit defrag {result.pod}`"
    if any(pod.disruption.unknown for pod in movers):
        message += ", unless something that the snapshot does not record forbids it"
    changes = list(result.changes)
    at = next((index for index, each in enumerate(changes) if each.kind == "StopPods"), len(changes))
    changes.insert(at, Change("MovePods", message, remedy.node))
    return structs.replace(result, changes=changes, smallest_change=changes[0])
