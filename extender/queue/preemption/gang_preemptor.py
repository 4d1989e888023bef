"""Evicts for gangs that wait, and holds the room until all of the victims have gone."""

import logging
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from extender.cluster.interface import ApiError
from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.model.errors import UnavailableError
from extender.queue.gangs.clearing import Clearing
from extender.queue.gangs.gang import NO_ROOM, Gang
from extender.queue.gangs.gangs import Gangs
from extender.queue.gangs.minimums import leaves_a_part
from extender.queue.gangs.planning import plan_gang
from extender.queue.preemption.backoff import Backoff
from extender.queue.preemption.evictions import PREEMPTING, Evictions
from extender.queue.preemption.gang_planner import GangPlanner, GangPreemption, may_preempt_as_gang
from extender.queue.preemption.planner import Planner, may_bar
from extender.queue.preemption.vouchers import Vouched, Vouchers
from extender.scheduling.scheduler import Decision

log = logging.getLogger(__name__)

# How long a gang rests after a search that found nothing, and after a plan that fell through.
_HOPELESS_SECONDS = 10
_AGAIN_SECONDS = 1
# After asking kube-scheduler in vain, the rest doubles each time.
_LONGEST_ASKED_SECONDS = 20

Retry = Callable[[list[PodRecord]], Awaitable[None]]


@dataclass(slots=True)
class _Efforts(Backoff):
    asks: int = 0


class GangPreemptor:
    """`retry` has kube-scheduler try those pods again. `outranks_any` spares hopeless searches."""

    def __init__(
        self,
        core: Core,
        gangs: Gangs,
        evictions: Evictions,
        planner: Callable[[], Planner],
        retry: Retry,
        outranks_any: Callable[[PodRecord], bool],
    ) -> None:
        self.clearings: dict[Gang, Clearing] = {}
        self._core = core
        self._gangs = gangs
        self._evictions = evictions
        self._planner = planner
        self._retry = retry
        self._outranks_any = outranks_any
        self._vouchers = Vouchers(core.clock)
        self._efforts: WeakKeyDictionary[Gang, _Efforts] = WeakKeyDictionary()
        # The gang for which evictions are being posted.
        self._serving: Gang | None = None
        if core.settings.preemption.enabled:
            core.scheduler.on_decision.append(self._note_decision)
            core.scheduler.on_proposal.append(self._note_proposal)

    async def restore(self) -> None:
        """Hold room again for gangs whose victims an earlier process evicted. This evicts nothing."""
        keeper, planner = self._core.reservations, self._planner()
        marked = [
            gang
            for gang in self._gangs.waiting
            if any(PREEMPTING in pod.labels for pod in gang.waiting.values())
        ]
        pods = self._core.ledger.pods.values() if marked else ()
        leaving = [(pod.uid, pod.node) for pod in pods if pod.node and planner.is_leaving(pod)]
        for gang in sorted(marked, key=lambda gang: (gang.needs.rank, gang.key)):
            if (needs := gang.needs).pods and gang not in self._gangs.starts:
                plan = await plan_gang(keeper, gang, Pacer(), leaving)
                if not isinstance(plan, str) and gang.needs is needs:
                    self._hold(gang, GangPreemption([], plan.statement))

    def keep(self) -> None:
        """One round: start the gangs whose victims have gone, and give up the room that will not come."""
        self._vouchers.forget_old()
        for gang, clearing in list(self.clearings.items()):
            if clearing.failed:
                self._release(gang)
            elif clearing.done and gang is not self._serving:
                self.clearings.pop(gang).hand_over()

    def release_all(self) -> None:
        for gang in list(self.clearings):
            self._release(gang)

    async def preempt_next(self) -> bool:
        """Serve the most important gang that is due. Return whether there was one."""
        due = [gang for gang in self._gangs.waiting if self._is_due(gang)]
        for gang in sorted(due, key=lambda gang: (gang.needs.rank, gang.key)):
            # kube-scheduler does not know where preemptors will go, so rivals take turns.
            rivals = (pod for each in self.clearings for pod in list(each.waiting.values())[:1])
            if not any(may_bar(rival, gang.needs.pods[0]) for rival in rivals):
                await self._serve(gang, due)
                return True
        return False

    def _is_due(self, gang: Gang) -> bool:
        if gang.reason is not NO_ROOM or gang in self._gangs.starts or not gang.needs.pods:
            return False
        # It has room of its own that the search would take for used.
        if gang.key in self._gangs.late_rooms:
            return False
        resting = gang in self._efforts and self._core.clock() < self._efforts[gang].rests_until
        return not resting and self._outranks_any(gang.needs.pods[-1]) and may_preempt_as_gang(gang)

    def _note_decision(self, decision: Decision) -> None:
        pod = decision.question.pod
        if decision.question.refusal and (gang := self._waiting_gang_of(pod)):
            if decision.vouched is None:
                self._vouchers.note_offer(gang, pod, decision.verdicts)
            else:
                self._vouchers.note_sample(gang, pod, decision.vouched)

    def _note_proposal(self, pod: PodRecord, victims: Vouched) -> None:
        if gang := self._waiting_gang_of(pod):
            self._vouchers.note_proposal(gang, pod, victims)

    def _waiting_gang_of(self, pod: PodRecord) -> Gang | None:
        gang = self._gangs.of(pod)
        return gang if gang in self._gangs.waiting and self._outranks_any(pod) else None

    async def _serve(self, gang: Gang, due: list[Gang]) -> None:
        needs, evict_gangs = gang.needs, self._core.settings.preemption.evict_gangs
        planner = GangPlanner(self._core, self._gangs, self._planner(), evict_gangs)
        kinds = {id(pod.shape): pod for pod in needs.pods}
        vouched = {shape: self._vouchers.nodes(gang, pod) for shape, pod in kinds.items()}
        plan = None
        if all(vouched.values()):
            # A member that does not exist yet has nobody to vouch for it.
            anywhere = dict.fromkeys(self._core.ledger.nodes, ())
            plan = await planner.for_gang(gang, lambda pod: vouched.get(id(pod.shape), anywhere))
        if plan is not None:
            self._rest(gang, _AGAIN_SECONDS)
            await self.carry_out(gang, plan)
        elif await planner.for_gang(gang):
            efforts = self._efforts.setdefault(gang, _Efforts())
            self._rest(gang, min(_AGAIN_SECONDS * 2**efforts.asks, _LONGEST_ASKED_SECONDS))
            efforts.asks = min(efforts.asks + 1, 16)
            self._vouchers.asked = gang
            await self._retry(needs.pods)
        elif gang.needs is needs:
            for each in _alike(due, needs.likeness, needs.rank[0]):
                self._rest(each, _HOPELESS_SECONDS)
        else:
            self._rest(gang, _AGAIN_SECONDS)

    async def carry_out(self, gang: Gang, plan: GangPreemption) -> None:
        needs, victims = gang.needs, plan.victims
        # The gang fits as it is, and will start in its turn.
        if not plan.statement.evicted:
            return
        try:
            if not await self._evictions.rehearse(victims):
                return
            version = await self._evictions.still_waiting(needs.pods[0])
            self._core.gate.check()
            unchanged = gang.needs is needs and gang not in self._gangs.starts
            if version is None or not unchanged or leaves_a_part(self._gangs, (each.pod for each in victims)):
                return
            if not self._hold(gang, plan):
                return
            self._serving = gang
            await self._evictions.mark(needs.pods[0], version)
            if victims:
                efforts = self._efforts.setdefault(gang, _Efforts())
                efforts.note_evictions(self._core.clock())
                efforts.asks = 0
            if await self._evictions.evict_for_gang(
                gang, needs.pods[0], victims, lambda: gang in self.clearings, plan.cause
            ):
                return
        except (ApiError, UnavailableError) as error:
            log.warning("cannot preempt for gang %s/%s yet: %s", gang.key.namespace, gang.title, error)
        finally:
            self._serving = None
        self._release(gang)

    def _hold(self, gang: Gang, plan: GangPreemption) -> bool:
        clearing = Clearing(self._core.reservations, self._gangs, gang)
        if clearing.begin(plan.statement):
            self.clearings[gang] = clearing
        return gang in self.clearings

    def _release(self, gang: Gang) -> None:
        if clearing := self.clearings.pop(gang, None):
            clearing.end()

    def _rest(self, gang: Gang, seconds: float) -> None:
        self._efforts.setdefault(gang, _Efforts()).rests_until = self._core.clock() + seconds


def _alike(gangs: list[Gang], likeness: Hashable, rank: int) -> list[Gang]:
    return [gang for gang in gangs if (gang.needs.likeness, gang.needs.rank[0]) == (likeness, rank)]
