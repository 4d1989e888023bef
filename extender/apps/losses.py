"""Says why an app's reservation no longer keeps all that it promised."""

from collections import Counter

from extender.apps.context import Context
from extender.apps.reservations import Held
from extender.apps.resource import App
from extender.model.costs import total_under
from extender.model.requests import exact_amounts

RESERVATION_LOST = "ReservationLost"
ENDED_EARLY = "its reservation ended before all of its pods were placed"
# A quota's status counts a new pod a moment before the ledger does.
_QUOTA_LAG_SECONDS = 2
_ENDING_TOLD_SECONDS = 3600


def lost_room(context: Context, app: App) -> str:
    """Empty while every slot has its room and its quota."""
    for held in context.reservations.of(app.key):
        for group, slots in held.open_groups():
            if reasons := [slot.lost for slot in slots if slot.lost]:
                return (
                    f"the room reserved for {len(reasons)} of the pods of {group.workload.title} is lost "
                    f"({reasons[0].text}), and there is no other at present"
                )
        lasted = (
            held.short_since is not None and held.short_since + _QUOTA_LAG_SECONDS <= context.ledger.clock()
        )
        if lasted and (key := _quota_short_of(context, held)):
            return f"a ResourceQuota no longer leaves the {key} that was reserved"
    return ""


def ended_early(context: Context, app: App) -> str:
    wait = app.spec.wait
    if wait is None or context.reservations.of(app.key):
        return ""
    return ENDED_EARLY if 0 <= context.ledger.clock() - wait.until.timestamp() < _ENDING_TOLD_SECONDS else ""


def note_quota(context: Context, held: Held) -> None:
    if not _quota_short_of(context, held):
        held.short_since = None
    elif held.short_since is None:
        held.short_since = context.ledger.clock()


def _quota_short_of(context: Context, held: Held) -> str:
    """A quota may be lowered, or be used up by pods that did not pass the webhook."""
    ledger = context.ledger
    for namespace in {pod.namespace for pod in held.reservation.templates.values()}:
        if not (quotas := ledger.quotas.objects(namespace)):
            continue
        slots = held.reservation.unborn(namespace, ledger.pods_in(namespace).values())
        for quota in quotas:
            wanted = total_under(quota, [slot.cost for slot in slots if slot.cost])
            used = Counter(exact_amounts(quota.status.used, "a ResourceQuota"))
            for key, hard in exact_amounts(quota.spec.hard, "a ResourceQuota").items():
                if wanted[key] and used[key] + wanted[key] > hard:
                    return key
    return ""
