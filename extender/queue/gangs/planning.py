"""Finds places for all of a gang's minimum, within its topology. It writes nothing."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from extender.cluster.pacing import Pacer
from extender.ledger.ledger import Ledger
from extender.ledger.loans import assured
from extender.ledger.records import PodRecord
from extender.model.errors import InvalidInputError
from extender.model.objects import NodeSelector, NodeTerm, Requirement
from extender.placement.domains import Domain, domains_to_try, room_by_node
from extender.placement.refusals import nearest_reasons
from extender.placement.reservations import Reservations
from extender.placement.slots import Slot
from extender.placement.statement import ChargeKey, Statement
from extender.placement.trial import Demand, FitError, Trial
from extender.queue.gangs.gang import Gang, Needs
from extender.queue.gangs.stand_ins import stand_ins

_DOMAINS_TRIED = 32
_REASONS_SHOWN = 3


class GangPlan(NamedTuple):
    statement: Statement
    slots: list[Slot]
    # One member of each kind. A slot's group is an index into this.
    kinds: list[PodRecord]
    # For the members that do not exist yet.
    late: list[Slot]


async def plan_gang(
    keeper: Reservations,
    gang: Gang,
    pacer: Pacer,
    gone: Sequence[ChargeKey] = (),
    needs: Needs | None = None,
    kept: Statement | None = None,
) -> GangPlan | str:
    """Return the plan, or why there is none. It counts on the room of `gone`, and leaves that of `kept`."""
    needs = needs or gang.needs
    ledger, pods = keeper.ledger, needs.pods
    kinds = list({gang.kind_of(pod): pod for pod in reversed(pods)}.values())
    counts = Counter(map(gang.kind_of, pods))
    # An app may have reserved room for these very pods.
    wanted = [max(counts[gang.kind_of(pod)] - len(keeper.slots_for(pod)), 0) for pod in kinds]
    templates = [structs.replace(pod, uid="", name=gang.title) for pod in kinds]
    try:
        if late := stand_ins(ledger, gang, needs):
            templates.append(late[0])
            wanted.append(late[1])
    except InvalidInputError as error:
        return f"its PodGroup's minResources fit no pod: {error}"
    if ledger.loans.covers(gang.key.namespace) and gang.never_borrows:
        templates = list(map(assured, templates))
    if kept is not None:
        templates = [kept.ahead_of(pod) for pod in templates]
    tied = [is_tied(gang, pod) for pod in templates]
    why = ""
    for domain in await _domains(Statement(ledger, gone), gang, templates, wanted, tied, pacer):
        demands = []
        for kind, pod in enumerate(templates):
            nodes = domain.nodes if domain and tied[kind] else None
            if offer := gang.offers.get(id(pod.shape)):
                nodes = offer[0] if nodes is None else nodes & offer[0]
            demands += [Demand(kind, nodes)] * wanted[kind]
        neighbours = keeper.neighbourhood.around(templates, {owner for owner, _ in gone})
        trial = Trial(ledger, templates, gone, neighbours, pacer)
        placed = await trial.place(demands, thorough=len(templates) > 1 and pacer.active)
        if isinstance(placed, FitError):
            what = "members" if placed.demand.kind < len(kinds) else "members that are yet to be created"
            why = why or _describe(placed, f"{wanted[placed.demand.kind]} {what}")
            continue
        ties = ties_to(gang.terms.required_topology, domain.value if domain else None)
        slots = [
            Slot(pod, demand.kind, ties=ties if tied[demand.kind] else ())
            for demand, pod in zip(demands, placed, strict=True)
        ]
        present = sum(wanted[: len(kinds)])
        return GangPlan(trial.statement, slots[:present], kinds, slots[present:])
    if label := gang.terms.required_topology:
        return f"the nodes of no single {label} have room for {sum(wanted)} members"
    return why or f"the cluster has no room for {sum(wanted)} members"


def members_by_kind(keeper: Reservations, gang: Gang) -> list[tuple[PodRecord, int]]:
    """A template for each kind of pod that `plan_gang` places, and how many of them."""
    pods = gang.needs.pods
    counts = Counter(id(pod.shape) for pod in pods)
    found = [
        (structs.replace(pod, uid="", name=gang.title), max(counts[kind] - len(keeper.slots_for(pod)), 0))
        for kind, pod in {id(pod.shape): pod for pod in reversed(pods)}.items()
    ]
    # `plan_gang` says why late members are no possible pods.
    with suppress(InvalidInputError):
        if late := stand_ins(keeper.ledger, gang, gang.needs):
            found.append(late)
    return found


def is_tied(gang: Gang, pod: PodRecord) -> bool:
    """Whether the gang's topology binds this member."""
    if pod.gang and (pod.gang.required_topology or pod.gang.preferred_topology):
        return True
    return gang.terms.binds_all


def ties_to(label: str, value: str | None) -> tuple[NodeSelector, ...]:
    return () if value is None else (NodeSelector((NodeTerm((Requirement(label, "In", (value,)),)),)),)


def required_value(ledger: Ledger, gang: Gang) -> str | None:
    """The value of the required label on the nodes where the gang runs, if it does."""
    if label := gang.terms.required_topology:
        for node in nodes_taken(ledger, gang):
            if label in ledger.nodes[node].labels:
                return ledger.nodes[node].labels[label]
    return None


async def _domains(
    base: Statement, gang: Gang, kinds: list[PodRecord], wanted: list[int], tied: list[bool], pacer: Pacer
) -> list[Domain | None]:
    """None stands for the whole cluster."""
    terms, bound = gang.terms, [at for at in range(len(kinds)) if tied[at] and wanted[at]]
    if not (bound and (terms.required_topology or terms.preferred_topology)):
        return [None]
    main = max(bound, key=lambda at: (bool(kinds[at].shape.asks), wanted[at]))
    ledger = base.ledger
    room = await room_by_node(base, kinds[main], pacer)
    if offer := gang.offers.get(id(kinds[main].shape)):
        room = {node: room[node] for node in offer[0] & room.keys()}
    labels = {name: node.labels for name, node in ledger.nodes.items()}
    found = domains_to_try(
        labels,
        room,
        wanted[main],
        terms.required_topology,
        terms.preferred_topology,
        nodes_taken(ledger, gang),
    )
    best: list[Domain | None] = list(islice(found, _DOMAINS_TRIED))
    return best if terms.required_topology else [*best, None]


def nodes_taken(ledger: Ledger, gang: Gang) -> list[str]:
    return [pod.node for pod in gang.bound.values() if pod.node in ledger.nodes and is_tied(gang, pod)]


def _describe(error: FitError, wanted: str) -> str:
    why = nearest_reasons(error.reasons, _REASONS_SHOWN) or "the cluster has no nodes"
    return f"only {error.placed} of {wanted} fit ({why})"
