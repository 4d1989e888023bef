"""The pods that fastfit turned away, and which of them are worth another try."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass

from extender.cluster.pacing import Pacer
from extender.ledger.ledger import Ledger
from extender.ledger.loans import never_borrows
from extender.ledger.question import Question, make_offer
from extender.ledger.records import PodRecord
from extender.placement.repairs import MOVING, Repairs
from extender.placement.reservations import Reservations
from extender.placement.statement import Statement
from extender.scheduling.scheduler import Decision, Scheduler

# How long the room that a pod was woken for is not offered to others.
ANSWER_SECONDS = 3
# kube-scheduler itself tries again after five minutes.
_LONGEST_REST_SECONDS = 240
# A filter call may come before the watch shows its pod.
_UNSEEN_SECONDS = 60


@dataclass(slots=True)
class _Waiter:
    pod: PodRecord
    # Room up to this serial number is known to be of no use to it.
    since: int
    # Until then the ledger may not know the pod yet. After, a pod that it does not know is gone.
    expected_by: float
    # The pod on the node that it was last woken for, until it is known whether that helped.
    woken_for: PodRecord | None = None
    rests_until: float = 0
    # Wakes in a row that left the room unused, for a reason that only kube-scheduler knows.
    futile: int = 0
    # It has waited long enough to take slots of lower priority.
    has_precedence: bool = False


class Waiters:
    """A pod is woken only for room that came after its last try, and only as many pods as that room takes."""

    def __init__(
        self, ledger: Ledger, scheduler: Scheduler, reservations: Reservations, repairs: Repairs
    ) -> None:
        self._repairs = repairs
        self._ledger = ledger
        self._reservations = reservations
        self._waiters: dict[str, _Waiter] = {}
        self._serial = 0
        # When each node last gained room. "" stands for all nodes.
        self._rooms: dict[str, int] = {}
        # Wakes allowed beyond what fits. It doubles while woken pods leave the room unused, so that
        # pods which cannot use it do not keep it from those behind them for long.
        self._surplus = 0
        ledger.on_room.append(self._note_room)
        scheduler.on_decision.append(self._note_decision)

    def __len__(self) -> int:
        return len(self._waiters)

    def __contains__(self, uid: str) -> bool:
        return uid in self._waiters

    def adopt(self, pods: Iterable[PodRecord]) -> None:
        """For pods that an earlier process turned away. Room may have come at any time since."""
        for pod in pods:
            self._waiters.setdefault(pod.uid, _Waiter(pod, 0, 0))
        self._note_room("")

    def room_of(self, uid: str) -> str:
        """The node that the pod was last found due for, or ""."""
        placed = self._waiters[uid].woken_for
        return placed.node if placed else ""

    def not_woken(self, uid: str) -> None:
        """The write failed, so the pod is due again after its rest."""
        if waiter := self._waiters.get(uid):
            waiter.since = 0

    async def due(self, most: int) -> list[PodRecord]:
        """Return the pods to wake now, most important first, and count them as woken."""
        pacer, now, serial = Pacer(), self._ledger.clock(), self._serial
        taken = await self._review(now, pacer)
        waiters = [each for each in self._waiters.values() if each.since < serial and each.rests_until <= now]
        waiters.sort(key=lambda each: (-each.pod.priority, each.pod.created))
        oldest = min((each.since for each in waiters), default=serial)
        rooms = dict(self._rooms) if waiters else {}
        recent = [node for node, stamp in rooms.items() if stamp > oldest]
        # By kind of pod: the nodes that fit it, oldest room first, and whether woken pods have filled them.
        fitting: dict[tuple[int, str, bool], list[str]] = {}
        filled: set[tuple[int, str, bool]] = set()
        woken: list[PodRecord] = []
        for waiter in waiters:
            await pacer.breathe()
            if len(woken) == most:
                return woken
            pod = waiter.pod = self._reservations.kept_apart(self._ledger.dra.current(waiter.pod))
            kind = id(pod.shape), pod.namespace, never_borrows(pod)
            # Under a quota, a pod that leaves one node makes room on all.
            capped = bool(self._ledger.quotas.limits(pod.namespace)) or self._ledger.under_quota(pod)
            if kind not in fitting:
                offer = make_offer(self._ledger, None if capped or rooms.get("", 0) > oldest else recent)
                passed = Question(self._ledger, pod).scan(offer).passed()
                fitting[kind] = sorted(passed, key=lambda node: rooms.get(node, 0))
            nodes = fitting[kind]
            first = 0
            if not capped and rooms.get("", 0) <= waiter.since:
                first = bisect_right(nodes, waiter.since, key=lambda node: rooms.get(node, 0))
            placed = self._reservations.own_room(pod) or self._outranked_room(pod)
            if placed is None and first == len(nodes):
                waiter.since = max(waiter.since, serial)
                continue
            if placed is None and kind not in filled:
                placed = taken.best(pod, nodes[first:])
                if placed is not None:
                    taken.place(pod.uid, placed)
            if placed is None:
                filled.add(kind)
                if not self._surplus:
                    continue
                self._surplus -= 1
                placed = pod.placed(nodes[-1], ())
            waiter.since, waiter.woken_for = max(waiter.since, serial), placed
            waiter.rests_until = now + ANSWER_SECONDS
            woken.append(pod)
        if not filled:
            self._surplus = 0
        return woken

    def _outranked_room(self, pod: PodRecord) -> PodRecord | None:
        slots = self._repairs.outranked_by(pod)
        return Statement(self._ledger, [(s.owner, s.pod.node) for s in slots]).best(pod) if slots else None

    def _note_precedence(self, waiter: _Waiter) -> None:
        """No event marks the moment from which a pod may take slots, so that counts as new room."""
        if not waiter.has_precedence and self._repairs.has_precedence(waiter.pod):
            waiter.has_precedence = True
            if self._repairs.outranked_by(waiter.pod):
                waiter.since = -1

    def _note_room(self, node: str) -> None:
        if self._waiters:
            self._serial += 1
            self._rooms[node] = self._serial

    def _note_decision(self, decision: Decision) -> None:
        pod = decision.question.pod
        if decision.question.refusal is MOVING and pod.uid:
            # The room that it was denied is not new, so any room counts.
            self._waiters[pod.uid] = _Waiter(pod, -1, self._ledger.clock() + _UNSEEN_SECONDS)
        # Whoever else held a pod back also wakes it.
        elif decision.verdicts.fitting or decision.question.refusal:
            self._waiters.pop(pod.uid, None)
        elif waiter := self._waiters.get(pod.uid):
            waiter.pod, waiter.since = pod, self._serial
        elif pod.uid:
            expected_by = 0 if pod.uid in self._ledger.pods else self._ledger.clock() + _UNSEEN_SECONDS
            self._waiters[pod.uid] = _Waiter(pod, self._serial, expected_by)

    async def _review(self, now: float, pacer: Pacer) -> Statement:
        """Forget pods that wait no more, judge earlier wakes, and return the room that is spoken for."""
        ledger, taken = self._ledger, Statement(self._ledger)
        for uid, waiter in list(self._waiters.items()):
            known = ledger.pods.get(uid)
            is_over = bool(known.node or known.terminating) if known else now > waiter.expected_by
            if is_over:
                self._waiters.pop(uid, None)
            elif known is None:
                waiter.rests_until = now + 1
            elif waiter.woken_for is None:
                self._note_precedence(waiter)
            elif now < waiter.rests_until:
                if ledger.holds.get(uid) is None and waiter.woken_for.node in ledger.nodes:
                    taken.place(uid, waiter.woken_for)
            else:
                unused = isinstance(Question(ledger, waiter.pod).assign(waiter.woken_for.node), PodRecord)
                waiter.woken_for = None
                if unused:
                    waiter.futile += 1
                    self._surplus += 2
                    waiter.rests_until = now + min(2 ** min(waiter.futile, 8), _LONGEST_REST_SECONDS)
                else:
                    waiter.futile = 0
                await pacer.breathe()
        if not self._waiters:
            self._rooms.clear()
        return taken
