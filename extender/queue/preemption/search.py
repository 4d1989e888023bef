"""Finds the victims whose leaving makes room for all of several pods. It writes nothing."""

from collections.abc import Collection, Mapping, Sequence
from itertools import islice

from extender.cluster.pacing import Pacer
from extender.ledger.ledger import Ledger
from extender.placement.domains import domains_to_try, room_by_node
from extender.placement.probes import without_quota
from extender.placement.reservations import Reservations
from extender.placement.statement import Statement
from extender.queue.preemption.attempt import Attempt, Outcome, Want
from extender.queue.preemption.candidates import Candidates

MOST_VICTIMS = 1000
_CEILINGS_TRIED = 8
_DOMAINS_COMPARED = 16


async def find_victims(
    keeper: Reservations,
    candidates: Candidates,
    wants: Sequence[Want],
    pacer: Pacer,
    label: str = "",
    taken: Collection[str] = (),
) -> Outcome | None:
    """The least important victims, then few. Tied pods share one value of `label` with the `taken` nodes."""
    for ceiling in _ceilings(candidates.priorities()):
        found = []
        for narrowed in await _domains(keeper.ledger, candidates, wants, ceiling, pacer, label, taken):
            for bold in (False, True):
                outcome = await Attempt(keeper, candidates, narrowed, ceiling, bold, pacer).run()
                if outcome is not None and len(outcome.victims) <= MOST_VICTIMS:
                    found.append(outcome)
                    if len(outcome.victims) <= 1:
                        break
        if found:
            return min(found, key=lambda each: each.price)
    return None


def _ceilings(priorities: list[int]) -> Sequence[float]:
    """Lowest first. Of many, an even sample that ends with the highest."""
    step = -(-len(priorities) // _CEILINGS_TRIED)
    return priorities[::-step][::-1] if priorities else [float("-inf")]


async def _domains(
    ledger: Ledger,
    candidates: Candidates,
    wants: Sequence[Want],
    ceiling: float,
    pacer: Pacer,
    label: str,
    taken: Collection[str],
) -> list[Sequence[Want]]:
    """The wants as narrowed to each domain that could hold them, those with most free room first."""
    tied = [want for want in wants if label and want.tied and want.pods]
    main = max(tied or wants, key=lambda want: (want.pods > 0, bool(want.pod.shape.asks), want.pods))
    room = await _room_after(ledger, candidates, main, ceiling, pacer)
    if not tied:
        return [wants] if sum(room.values()) >= main.pods else []
    present = await room_by_node(Statement(ledger), main.pod, pacer)
    labels = {name: node.labels for name, node in ledger.nodes.items()}
    domains = sorted(
        domains_to_try(labels, room, main.pods, label, "", [node for node in taken if node in labels]),
        key=lambda each: -sum(present.get(node, 0) for node in each.nodes),
    )
    return [
        [want._replace(nodes=_among(want.nodes, domain.nodes)) if want.tied else want for want in wants]
        for domain in islice(domains, _DOMAINS_COMPARED)
    ]


def _among(nodes: Mapping[str, Sequence[str]], names: frozenset[str]) -> dict[str, Sequence[str]]:
    return {name: nodes[name] for name in sorted(names) if name in nodes}


async def _room_after(
    ledger: Ledger, candidates: Candidates, want: Want, ceiling: float, pacer: Pacer
) -> dict[str, int]:
    """At most how many such pods each node could take once all its candidates had gone."""
    statement = Statement(ledger, candidates.leaving)
    async for node in pacer.over(candidates.by_node.keys() & want.nodes.keys()):
        for each in candidates.by_node[node]:
            if each.pod.priority <= ceiling:
                statement.evict(each.pod.uid, node)
    room = await room_by_node(statement, without_quota(want.pod), pacer)
    return {node: copies for node, copies in room.items() if node in want.nodes}
