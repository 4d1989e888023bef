"""Keeps evictions from leaving a part of a gang."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from extender.ledger.ledger import Ledger
from extender.ledger.loans import CRITICAL_PRIORITY
from extender.ledger.records import PodRecord
from extender.queue.gangs.gang import Gang
from extender.queue.gangs.gangs import Gangs


def minimum_bound(gang: Gang) -> int:
    """How many of its members must stay for any of them to be of use."""
    least = gang.terms.size - len(gang.succeeded)
    # Where each task has a minimum of its own, a count does not say who can be spared.
    return max(least, len(gang.bound)) if gang.group and gang.group.spec.min_task_member else least


def leaves_a_part(gangs: Gangs, victims: Iterable[PodRecord]) -> bool:
    """Whether some gang would keep members, but fewer than its minimum."""
    taken: Counter[Gang] = Counter()
    for pod in victims:
        if (gang := gangs.of(pod)) and gang.ours and pod.uid in gang.bound:
            taken[gang] += 1
    for gang, count in taken.items():
        staying = len(gang.bound) - len(gang.preempted & gang.bound.keys()) - count
        if gang in gangs.starts or 0 < staying < minimum_bound(gang):
            return True
    return False


def veto_for(gangs: Gangs, ledger: Ledger) -> Callable[[PodRecord, Sequence[str]], bool]:
    """For kube-scheduler's own preemption, which sees one pod and one node at a time."""

    def veto(pod: PodRecord, uids: Sequence[str]) -> bool:
        if pod.priority >= CRITICAL_PRIORITY:
            return False
        # Room for one of several missing members would not make its gang whole.
        if (gang := gangs.of(pod)) and gang.missing > 1:
            return True
        return leaves_a_part(gangs, (ledger.pods[uid] for uid in uids if uid in ledger.pods))

    return veto
