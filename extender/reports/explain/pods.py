"""Explains a pod of the cluster, or a manifest as it would be stored."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from msgspec import structs

from extender.cluster.pacing import aside
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.model.balance import RECLAIMING, TeamSharing
from extender.model.decoding import from_parsed
from extender.model.errors import InvalidInputError
from extender.model.growth import Prospect
from extender.model.objects import Pod
from extender.model.visibility import Sees
from extender.model.width import read_within_limits
from extender.reports.explain.causes import Cause
from extender.reports.explain.explanation import Explanation, explain
from extender.reports.explain.moves import FindMoves, with_moves
from extender.reports.explain.standing import FindStanding, with_standing
from extender.scheduling.routing import foreign_shares

FindSharing = Callable[[PodRecord, Sees], Awaitable[TeamSharing | None]]


class Created(NamedTuple):
    """A manifest as the API server would store it, unless one of `causes` has it refused."""

    pod: dict[str, Any]
    causes: Sequence[Cause]
    warnings: Sequence[str]


async def explain_pod(
    core: Core,
    create: Callable[[], Awaitable[Created]],
    given: dict[str, Any],
    sees: Sees,
    find_standing: FindStanding,
    find_prospect: Callable[[PodRecord], Awaitable[Prospect | None]],
    find_moves: FindMoves,
    find_sharing: FindSharing,
) -> Explanation:
    """Raise InvalidInputError for a pod that makes no sense. One without a UID is first put to `create`."""
    core.gate.check_ready()
    pod = await aside(given, lambda: read_within_limits(given))
    record, causes = core.ledger.read(pod), []
    warnings = list(foreign_shares(pod.metadata.annotations, core.settings))
    if pod.finished:
        causes.append(Cause("Finished", f"the pod's phase is {pod.status.phase}, so it will not run again"))
    elif not pod.metadata.uid and pod.uid not in core.ledger.pods:
        try:
            created = await create()
            record = core.ledger.read(await aside(created.pod, lambda: from_parsed(created.pod, Pod, "pod")))
            causes += created.causes
            warnings += created.warnings
        except InvalidInputError as error:
            causes.append(Cause("RefusedAtCreation", str(error)))
    hold = core.ledger.holds.get(pod.uid)
    owner = hold.pod if hold else core.ledger.pods.get(pod.uid)
    # The caller's right is to the namespace that it named, not to whichever pod has that UID.
    if owner is not None and owner.namespace != pod.namespace:
        record = structs.replace(record, uid="")
    result = await explain(
        core.ledger, core.reservations, core.settings, record, sees, causes, _condition(pod)
    )
    result.warnings += warnings
    result.autoscaling = await find_prospect(record)
    if pod.finished:
        return result
    result = with_standing(result, await find_standing(record, sees))
    return await with_remedies(core, result, record, sees, find_moves, find_sharing)


async def with_remedies(
    core: Core,
    result: Explanation,
    record: PodRecord,
    sees: Sees,
    find_moves: FindMoves,
    find_sharing: FindSharing,
) -> Explanation:
    """Add what fastfit itself could do for the pod: take back lent cards, or move other pods."""
    result.sharing = await find_sharing(record, sees)
    if result.sharing and result.sharing.reclaim and result.sharing.reclaim.reason == RECLAIMING:
        # It will run as it is.
        result.changes, result.smallest_change = [], None
        return result
    if result.verdict != "DoesNotFitNow":
        return result
    return with_moves(core.ledger, result, await find_moves(record), sees)


def _condition(pod: Pod) -> str:
    """Empty in a snapshot, which keeps no messages."""
    for each in pod.status.conditions:
        if each.type == "PodScheduled" and each.status == "False":
            return each.message
    return ""
