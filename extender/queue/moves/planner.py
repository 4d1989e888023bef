"""Plans the moves that would let a waiting pod or gang run. It reserves and writes nothing."""

import dataclasses
import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec import structs

from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.question import make_offer
from extender.ledger.reasons import OVER_QUOTA
from extender.ledger.records import PodRecord
from extender.placement.probes import nodes_matching, one_of_each_shape, without_quota
from extender.placement.reservations import Reservations
from extender.placement.statement import ChargeKey, Statement
from extender.placement.together import Wanted, common_nodes
from extender.placement.victims import Victim
from extender.queue.gangs.clearing import confined
from extender.queue.gangs.gang import Gang
from extender.queue.gangs.planning import is_tied, members_by_kind, nodes_taken
from extender.queue.line.queue import Queue
from extender.queue.line.work import Work, find_room
from extender.queue.moves.movable import STAYS, Movable, look
from extender.queue.moves.search import MOST_MOVES, Search, short_nodes
from extender.queue.moves.sequence import Move, MoveSequence
from extender.queue.preemption.attempt import Want
from extender.queue.preemption.budgets import Budgets
from extender.queue.preemption.candidates import Candidates
from extender.queue.preemption.planner import Planner
from extender.queue.preemption.search import find_victims

# How many places a search may try: when asked for a plan, and in passing.
THOROUGH = 8000
GLANCING = 300
# What one search for a gang's victims counts for.
_GANG_ROUND = 100


class Plan(NamedTuple):
    work: Work
    # In the order in which they must be made.
    moves: list[Move]
    # The work's pods, as they would be placed after the last move.
    room: list[PodRecord]


class NoPlan(NamedTuple):
    reason: str
    message: str


NOT_WAITING = NoPlan("NotWaiting", "it does not wait for room")
_FITS = NoPlan("Fits", "it needs no move, since there is room for it")
_ROOM_COMING = NoPlan("RoomComing", "it needs no move, since pods that are leaving will make room for it")
_QUOTA = NoPlan("ResourceQuotaNotFit", "it waits for its namespace's GPU quota, which no move frees")
_NO_NODE = NoPlan("NeverFits", "no node could take it, even without its pods")


async def plan_moves(
    core: Core,
    queue: Queue,
    work: Work,
    effort: int = THOROUGH,
    most: int = MOST_MOVES,
    top_priority: float = math.inf,
) -> Plan | NoPlan:
    """Raises ApiError. The work is sliced, so the cluster may change meanwhile."""
    pacer, taken = Pacer(), _kept_for_others(core, queue, work)
    if needless := await why_needless(core.reservations, queue, work, taken, pacer):
        return needless
    movable = await look(core, work.pods, pacer, top_priority)
    while True:
        search = Search(MoveSequence(core.reservations, taken.placed, pacer), movable, effort, pacer)
        planning = _Planning(core.reservations, work, movable, search, taken, pacer)
        if not await planning.find_reach(queue.offers.offered(work)):
            return NoPlan("Unchecked", "where its volumes or resource claims can go is not known")
        if (plan := await planning.shortest(most)) is None:
            return _not_found(search, movable.staying())
        if not movable.keep_beyond_retries(move.mover.running for move in plan.moves):
            return plan
        effort = search.effort


async def room_after(
    keeper: Reservations,
    work: Work,
    nodes: Collection[str],
    gone: list[ChargeKey],
    taken: Statement,
    pacer: Pacer,
) -> list[PodRecord] | None:
    """The work as placed on those nodes, by the code that will start it. The pods have no UIDs."""
    allowed = frozenset(nodes)
    if work.gang is not None:
        gang = confined(work.gang, {id(pod.shape): allowed for pod in work.pods})
        work = dataclasses.replace(work, gang=gang)
    found = await find_room(keeper, work, pacer, gone, taken, allowed)
    return None if isinstance(found, str) else [structs.replace(pod, uid="") for pod in found]


class _Planning:
    def __init__(
        self,
        keeper: Reservations,
        work: Work,
        movable: Movable,
        search: Search,
        taken: Statement,
        pacer: Pacer,
    ) -> None:
        self._keeper = keeper
        self._ledger = keeper.ledger
        self._work = work
        self._movable = movable
        self._search = search
        self._taken = taken
        self._pacer = pacer
        # By the identity of a shape, the nodes that such a pod may go to. None is all.
        self._reach: dict[int, frozenset[str] | None] = {}

    async def find_reach(self, offered: frozenset[str] | None) -> bool:
        """Return False if a rule of the work's could not be checked, so that moves might be in vain."""
        for pod in one_of_each_shape(self._work.pods):
            ties, doubts = await self._movable.reader.volume_ties(pod)
            # A claim that waits for its first pod is a doubt too, which kube-scheduler's offer settles.
            if (doubts and offered is None) or pod.shape.spec.resource_claims:
                return False
            self._reach[id(pod.shape)] = common_nodes(offered, nodes_matching(self._ledger, pod, ties))
        return True

    async def shortest(self, most: int) -> Plan | None:
        plan = await self._plan(chains=False, most=most)
        # A chain has two moves at least.
        fewer = len(plan.moves) - 1 if plan else most
        if fewer >= 2:
            plan = await self._plan(chains=True, most=fewer) or plan
        return plan

    async def _plan(self, chains: bool, most: int) -> Plan | None:
        if self._work.gang is not None:
            return await self._for_gang(self._work.gang, chains, most)
        pod = self._work.pods[0]
        wanted = Wanted(structs.replace(pod, uid=""), nodes=self._reach[id(pod.shape)])
        way = await self._search.best_way(wanted, chains, most)
        return None if way is None else Plan(self._work, way.moves, [way.placed])

    async def _for_gang(self, gang: Gang, chains: bool, most: int) -> Plan | None:
        """Choose the pods to go as for a preemption, and choose again without any that finds no place."""
        ledger, search, sequence = self._ledger, self._search, self._search.sequence
        wants = []
        for pod, count in members_by_kind(self._keeper, gang):
            reach = self._reach.get(id(pod.shape))
            nodes = dict.fromkeys(ledger.nodes if reach is None else sorted(reach), ())
            wants.append(Want(self._taken.ahead_of(pod), count, nodes, is_tied(gang, pod)))
        candidates = Candidates(ledger, Planner(ledger, Budgets(())), None)
        async for node in self._pacer.over(list(ledger.nodes)):
            if found := search.candidates(node, chains):
                candidates.by_node[node] = list(map(_as_equal, found))
        label, checkpoint = gang.terms.required_topology, sequence.checkpoint()
        while candidates.by_node and search.effort > 0:
            search.effort -= _GANG_ROUND
            taken = nodes_taken(ledger, gang)
            outcome = await find_victims(self._keeper, candidates, wants, self._pacer, label, taken)
            if outcome is None or not 0 < len(outcome.victims) <= most:
                return None
            result = await self._clear(outcome.victims, frozenset().union(*outcome.nodes), chains, most)
            sequence.rollback(checkpoint)
            if isinstance(result, Plan):
                return result
            for each in result:
                candidates.by_node[each.pod.node].remove(each)
        return None

    async def _clear(
        self, victims: list[Victim], nodes: frozenset[str], chains: bool, most: int
    ) -> Plan | list[Victim]:
        """Return the plan, or the victims to do without."""
        sequence, gone = self._search.sequence, [(each.pod.uid, each.pod.node) for each in victims]
        room = await room_after(self._keeper, self._work, nodes, gone, self._taken, self._pacer)
        if room is None:
            return victims[:1]
        for pod in room:
            sequence.claim(pod)
        real = {
            each.pod.uid: each._replace(pod=self._ledger.pods.get(each.pod.uid, each.pod)) for each in victims
        }
        if stuck := await self._search.rehome(list(real.values()), chains, most):
            # Of pods that failed together, all but the largest may do without it.
            unable = {each.pod.uid for each in stuck if self._movable.why_not(each.pod)} or {stuck[0].pod.uid}
            return [each for each in victims if each.pod.uid in unable]
        for pod in one_of_each_shape(room):
            if not await sequence.allowed(Wanted(pod, nodes=frozenset([pod.node]))):
                return victims[:1]
        return Plan(self._work, list(sequence.moves), room)


def _as_equal(victim: Victim) -> Victim:
    """A preemption takes many unimportant pods before one that matters. Here only their number counts."""
    return victim._replace(pod=structs.replace(victim.pod, priority=0))


def _kept_for_others(core: Core, queue: Queue, work: Work) -> Statement:
    kept = queue.kept
    if kept is None or kept.yields_to(work):
        return Statement(core.ledger)
    return kept.statement


async def why_needless(
    keeper: Reservations, queue: Queue, work: Work, taken: Statement, pacer: Pacer
) -> NoPlan | None:
    ledger, gang = keeper.ledger, work.gang
    if gang is not None and not gang.needs.pods:
        return NoPlan(gang.needs.reason.name, gang.needs.message)
    pod = work.pods[0]
    if (
        pod.shape.problem
        or pod.shape.spec.scheduling_gates
        or pod.state.nominated
        or not queue.is_waiting(work)
    ):
        return NOT_WAITING
    offered = queue.offers.offered(work)
    if not isinstance(await find_room(keeper, work, pacer, [], None, offered), str):
        return _FITS
    now, short = Statement(ledger), set[str]()
    for each in one_of_each_shape(work.demands):
        if _lacks_quota(now, each):
            return _QUOTA
        short |= short_nodes(now, each)
    if not short and gang is None:
        return _NO_NODE
    leaving = await _leaving(keeper, list(short), pacer)
    if leaving and not isinstance(await find_room(keeper, work, pacer, leaving, taken, offered), str):
        return _ROOM_COMING
    return None


def _lacks_quota(now: Statement, pod: PodRecord) -> bool:
    if not now.ledger.under_quota(pod):
        return False
    question = now.question(pod)
    verdicts = question.scan(make_offer(now.ledger))
    refused = any(reason.name in OVER_QUOTA for reason in question.reasons(verdicts))
    return refused and not verdicts.fitting and now.scan(without_quota(pod)).fitting > 0


async def _leaving(keeper: Reservations, nodes: Sequence[str], pacer: Pacer) -> list[ChargeKey]:
    ledger, found = keeper.ledger, []
    now = ledger.clock()
    async for node in pacer.over(nodes):
        for owner, pod in ledger.charged(node):
            if pod.deleted is not None and not pod.stuck(now):
                found.append((owner, node))
    return found


def _not_found(search: Search, staying: Counter[str]) -> NoPlan:
    notes = ", ".join(f"{count:,} {STAYS[why]}" for why, count in staying.most_common())
    left_alone = f" (GPU pods that may not move: {notes})" if notes else ""
    if search.effort <= 0 or search.passed_over:
        return NoPlan("SearchLimitReached", f"no moves were found before the search's limit{left_alone}")
    return NoPlan("NoMoves", f"no moves would make room for it{left_alone}")
