"""Adds to an explanation what only the queue knows: the pod's gang, and who is ahead of it."""

from collections.abc import Awaitable, Callable

from msgspec import structs

from extender.ledger.records import PodRecord
from extender.model.standing import NEVER_FITS, ROOM_KEPT_FOR_OTHER, STARTING, Standing
from extender.model.visibility import Sees
from extender.reports.explain.explanation import OPENINGS, Explanation

FindStanding = Callable[[PodRecord, Sees], Awaitable[Standing | None]]


def with_standing(result: Explanation, standing: Standing | None) -> Explanation:
    """Room for one member is no room for its gang, and kept room is none for others."""
    if standing is None or result.verdict == "Scheduled":
        return result
    result = structs.replace(result, queue=standing)
    if standing.gang:
        blocks = standing.reason not in (STARTING, "OtherScheduler")
    else:
        blocks = standing.reason == ROOM_KEPT_FOR_OTHER
    if not blocks:
        return result
    if standing.reason == NEVER_FITS and result.verdict != "NeverFits":
        result.verdict, result.changes, result.smallest_change = "NeverFits", [], None
    elif result.fits:
        result.verdict = "DoesNotFitNow"
    else:
        return result
    result.fits, result.node, result.cards = False, "", []
    result.obstacle = (
        f"its gang {standing.name} cannot start: {standing.message}" if standing.gang else standing.message
    )
    result.message = f"{OPENINGS[result.verdict]}: {result.obstacle}"
    return result
