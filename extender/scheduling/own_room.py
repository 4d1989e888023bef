"""Room that is held for one pod, which a plain question would count as taken."""

from extender.ledger.ledger import Ledger
from extender.ledger.question import Question
from extender.ledger.records import PodRecord
from extender.scheduling.scheduler import Scheduler


def in_own_room(ledger: Ledger, scheduler: Scheduler, pod: PodRecord) -> PodRecord | None:
    """Return the pod as placed in its own hold or in a free slot of its app, if it could go there now."""
    own = ledger.holds.get(pod.uid)
    for hold in [own] if own else scheduler.slots_for(pod):
        if not hold.lent_to:
            overlay = ledger.overlay()
            for each in (hold,) if own else (hold, *scheduler.set_aside(hold)):
                overlay.remove(each.owner, each.pod.node)
            placed = Question(ledger, pod, overlay).assign(hold.pod.node, hold.pod.cards)
            if isinstance(placed, PodRecord):
                return placed
    return None
