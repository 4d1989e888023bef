"""Turns waiting work into pods to pack, or says why no new node could start it."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from extender.cluster.interface import ApiError
from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.model.errors import InvalidInputError
from extender.model.growth import Outcome, Prospect
from extender.model.objects import NodeSelector
from extender.placement.movers import MoverReader
from extender.placement.together import Wanted
from extender.placement.topology import attracting_terms, hard_spreads, repelling_terms
from extender.queue.autoscaling.packing import Item
from extender.queue.gangs.gang import CLEARING, INCOMPLETE, problem_of
from extender.queue.gangs.planning import is_tied, required_value
from extender.queue.lending.search import ReclaimSearch
from extender.queue.line.queue import Queue
from extender.queue.line.work import Work, cards_of

HAS_ROOM = "there is room for it on the present nodes"


class Order(NamedTuple):
    """The pods of one piece of work, of which all or none are placed."""

    work: Work
    items: list[Item]
    # For a gang with a required topology: its label, the items that it binds, and any value that is settled.
    label: str = ""
    tied: frozenset[Item] = frozenset()
    value: str | None = None


def prospect(work: Work, reason: Outcome, message: str) -> Prospect:
    return Prospect(work.namespace, work.name, reason, message)


async def waiting_work(queue: Queue, pacer: Pacer) -> list[Work]:
    """The work that needs cards, first in line first."""
    return [work async for work in pacer.over(await queue.line.everything(pacer)) if _needs_cards(work)]


class OrderReader:
    """One for each plan."""

    def __init__(
        self, core: Core, queue: Queue, reclaims: ReclaimSearch, card_mib: int, pacer: Pacer
    ) -> None:
        self._ledger = core.ledger
        self._queue = queue
        self._reclaims = reclaims
        # By likeness, whether such work waits for what its team has lent.
        self._reclaiming: dict[Hashable, bool] = {}
        self._card_mib = card_mib
        self._volumes = MoverReader(core.cluster, core.ledger, pacer)
        # By namespace and name, the claims that earlier work will have allocated, each with that work's name.
        self._ordered: dict[tuple[str, str], str] = {}

    async def read(self, work: Work) -> Order | Prospect:
        if obstacle := self._obstacle(work):
            return obstacle
        if work.likeness not in self._reclaiming:
            self._reclaiming[work.likeness] = await self._reclaims.is_only_way(work)
        if self._reclaiming[work.likeness]:
            return prospect(work, "Fits", "it will get back cards that its team has lent")
        try:
            items = [await self._item(work, pod) for pod in work.demands]
        except (ApiError, InvalidInputError) as error:
            return prospect(work, "CannotStart", str(error))
        claims = [key for pod in work.pods for key in self._ledger.dra.unallocated(pod.uid)]
        if first := next(filter(None, map(self._ordered.get, claims)), None):
            return prospect(
                work, "CannotStart", f"it shares a claim with {first}, and follows it to its node"
            )
        self._ordered |= dict.fromkeys(claims, work.name)
        gang = work.gang
        if gang is None or not gang.terms.required_topology:
            return Order(work, items)
        tied = frozenset(item for item in items if is_tied(gang, item.wanted.pod))
        return Order(work, items, gang.terms.required_topology, tied, required_value(self._ledger, gang))

    def _obstacle(self, work: Work) -> Prospect | None:
        pod, gang = work.pods[0], work.gang
        if problem := problem_of(pod):
            return prospect(work, "CannotStart", problem)
        if not self._queue.line.is_ours(work):
            return prospect(work, "CannotStart", f"it waits for {pod.scheduler}, and not for fastfit")
        if not self._queue.is_waiting(work) or (gang and gang.needs.reason is CLEARING):
            return prospect(work, "Fits", HAS_ROOM)
        if self._queue.is_making_room(work):
            return prospect(work, "Fits", HAS_ROOM)
        if gang is None:
            if self._ledger.charged_on(pod.uid):
                return prospect(work, "Fits", HAS_ROOM)
            if pod.shape.spec.scheduling_gates:
                return prospect(work, "CannotStart", "it waits for its scheduling gates to be removed")
        elif not gang.needs.pods:
            reason: Outcome = "GangIncomplete" if gang.needs.reason is INCOMPLETE else "CannotStart"
            return prospect(work, reason, gang.needs.message)
        return None

    async def _item(self, work: Work, pod: PodRecord) -> Item:
        if missing := await self._volumes.missing_claims(pod):
            raise InvalidInputError(f"its volume claim {missing[0]} does not exist")
        ties, _ = await self._volumes.volume_ties(pod)
        return Item(work.key, Wanted(replace(pod, uid=""), ties), cards_of(pod, self._card_mib))


def labels_named(item: Item) -> Iterator[str]:
    """The keys of the node labels that decide where it may go."""
    pod = item.wanted.pod
    spec = pod.shape.spec
    yield from spec.node_selector
    for selector in (spec.affinity.node_affinity.required or NodeSelector(), *item.wanted.ties):
        yield from (each.key for term in selector.node_selector_terms for each in term.match_expressions)
    yield from (term.topology_key for term in attracting_terms(pod) + repelling_terms(pod))
    yield from (spread.topology_key for spread in hard_spreads(pod))
    if item.domain:
        yield item.domain[0]


def _needs_cards(work: Work) -> bool:
    return any(pod.shape.asks for pod in work.demands)
