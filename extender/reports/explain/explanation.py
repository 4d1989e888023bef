"""Why a pod does or does not fit, with numbers. It charges nothing."""

from collections.abc import Hashable, Sequence
from heapq import nsmallest
from typing import Literal

from msgspec import Struct, field

from extender.cluster.pacing import Pacer
from extender.ledger.ledger import Ledger
from extender.ledger.nodes import NodeRecord
from extender.ledger.question import Question, make_offer
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.ledger.shapes import Shape
from extender.model.balance import TeamSharing
from extender.model.growth import Prospect
from extender.model.standing import Standing
from extender.model.visibility import Sees, sees_all
from extender.placement.probes import without_quota
from extender.placement.refusals import distance
from extender.placement.reservations import Reservations
from extender.placement.statement import Statement
from extender.reports.explain.causes import (
    Cause,
    before_scheduling,
    left_to_kube_scheduler,
    whole_card_takers,
)
from extender.reports.explain.changes import Change, Changes
from extender.reports.explain.shortfalls import Shortfall, Shortfalls, quota_needed
from extender.scheduling.routing import scheduler_warnings
from extender.settings import Settings

Verdict = Literal["Scheduled", "Fits", "DoesNotFitNow", "NeverFits"]

REFUSED_BY_SCHEDULER = "RefusedByScheduler"

# How a message begins for a pod that does not fit.
OPENINGS = {"DoesNotFitNow": "does not fit now", "NeverFits": "never fits this cluster"}

_LISTED = 10
# Nodes on which the pods that would have to stop are worked out, and on which neighbours are looked at.
_SEARCHED = 4
_VISITED = 100


class Group(Struct, frozen=True):
    """The nodes that fail for one reason, which is the first that kube-scheduler would find."""

    reason: str
    message: str
    count: int
    # The first few, by name.
    nodes: list[str]


class Explanation(Struct, rename="camel", kw_only=True):
    pod: str
    # NeverFits: no node could take the pod even if every other pod ended.
    verdict: Verdict
    # Whether there is room. One of `causes` may still keep the pod from it.
    fits: bool
    message: str
    # For a pod that does not fit, the main reason, with numbers. It is the end of `message`.
    obstacle: str = ""
    # Where the pod is, or would go.
    node: str = ""
    cards: list[str] = field(default_factory=list)
    fitting_nodes: int = 0
    # The first few of those, by name.
    fitting_node_names: list[str] = field(default_factory=list)
    total_nodes: int = 0
    causes: list[Cause] = field(default_factory=list)
    # Nearest first, like the next two.
    groups: list[Group] = field(default_factory=list)
    nearest_misses: list[Shortfall] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    smallest_change: Change | None = None
    # Constraints of the pod that fastfit does not check.
    left_to_kube_scheduler: list[str] = field(default_factory=list)
    # What its scheduler wrote in the pod's PodScheduled condition when it last turned the pod away.
    condition: str = ""
    warnings: list[str] = field(default_factory=list)
    # For a waiting GPU pod or member of a gang.
    queue: Standing | None = None
    # The same, while autoscaling is on.
    autoscaling: Prospect | None = None
    # For a GPU pod of a team that shares.
    sharing: TeamSharing | None = None

    @property
    def all_groups(self) -> list[Group]:
        """With the nodes that would take the pod, if only its gang or the queue keeps it from them."""
        if self.fits or not self.fitting_node_names:
            return self.groups
        alone = Group("Fits", "room for this pod alone", self.fitting_nodes, self.fitting_node_names)
        return [alone, *self.groups]


async def explain(
    ledger: Ledger,
    reservations: Reservations,
    settings: Settings,
    pod: PodRecord,
    sees: Sees = sees_all,
    known_causes: Sequence[Cause] = (),
    condition: str = "",
) -> Explanation:
    """`pod` is a result of `Ledger.read`. The work is sliced, so the cluster may change meanwhile."""
    result = Explanation(
        pod=pod.full_name, verdict="Fits", fits=True, message="", total_nodes=len(ledger.nodes)
    )
    if (known := ledger.pods.get(pod.uid)) and known.node:
        result.verdict, result.message = "Scheduled", f"the pod is bound to {known.node}"
        result.node, result.cards = known.node, known.card_ids
        return result
    pod, pacer = reservations.kept_apart(pod), Pacer()
    result.causes = [*known_causes, *before_scheduling(ledger, pod, settings)]
    result.left_to_kube_scheduler = left_to_kube_scheduler(pod)
    result.warnings = [*pod.shape.selection.warnings, *scheduler_warnings(ledger, pod, settings)]
    placed, failed = await _judge(ledger, reservations, pod, pacer)
    result.groups = [Group(r.name, r.text, len(nodes), nodes[:_LISTED]) for r, nodes in failed.items()]
    result.fitting_nodes = max(result.total_nodes - sum(group.count for group in result.groups), 0)
    result.fitting_node_names = nsmallest(_LISTED, set(ledger.nodes).difference(*failed.values()))
    result.condition = condition
    if condition and placed and result.left_to_kube_scheduler and not result.causes:
        result.causes.append(Cause(REFUSED_BY_SCHEDULER, f"its scheduler last said: {condition}"))
    blockers = [cause.message for cause in result.causes]
    if placed is None:
        summary = await _explain_failure(ledger, pod, failed, result, sees, pacer)
    else:
        result.node, result.cards = placed.node, placed.card_ids
        summary = f"fits on {result.fitting_nodes} of {result.total_nodes} nodes, best on {placed.node}"
        if result.left_to_kube_scheduler:
            summary += f"; kube-scheduler still checks {', '.join(result.left_to_kube_scheduler)}"
    result.message = f"{blockers[0]}; apart from that, it {summary}" if blockers else summary
    return result


async def _judge(
    ledger: Ledger, reservations: Reservations, pod: PodRecord, pacer: Pacer
) -> tuple[PodRecord | None, dict[Reason, list[str]]]:
    question = Question(ledger, pod)
    verdicts = question.scan(make_offer(ledger), scored=True)
    best = verdicts.best()
    placed = reservations.own_room(pod) or (question.assign(best) if best else None)
    reasons = {verdict: question.reason(verdict) for verdict in verdicts.tally()}
    codes = verdicts.failed()
    await pacer.breathe()
    if isinstance(placed, PodRecord):
        codes.pop(placed.node, None)
    failed: dict[Reason, list[str]] = {}
    for node, verdict in codes.items():
        failed.setdefault(reasons[verdict], []).append(node)
    ordered = sorted(failed, key=lambda reason: (distance(reason), -len(failed[reason]), reason.text))
    return placed if isinstance(placed, PodRecord) else None, {each: sorted(failed[each]) for each in ordered}


async def _explain_failure(
    ledger: Ledger,
    pod: PodRecord,
    failed: dict[Reason, list[str]],
    result: Explanation,
    sees: Sees,
    pacer: Pacer,
) -> str:
    shortfalls = Shortfalls(Statement.without(ledger, pod), pod, sees, pacer)
    nearest = {r: await shortfalls.nearest(r, shortfalls.near(r, nodes)) for r, nodes in failed.items()}
    result.nearest_misses = [
        miss for reason, each in nearest.items() for miss in each if not _has_none(reason, miss)
    ]
    passing = [reason for reason in failed if reason.passes]
    near = [miss.node for reason in passing for miss in nearest[reason]]
    near += [node for reason in passing for node in failed[reason]]
    possible, lasting, empty = await _when_empty(ledger, pod, near, pacer)
    result.fits, result.verdict = False, "DoesNotFitNow" if possible else "NeverFits"
    crowded = [node for reason in passing if reason.about_cards for node in failed[reason][:_VISITED]]
    result.causes += whole_card_takers(ledger, pod, crowded[:_VISITED], sees)
    if (hold := ledger.holds.get(pod.uid)) and hold.kind == "reserved":
        result.causes.append(
            Cause("Preempting", f"room on {hold.pod.node} is held until its victims have gone")
        )
    reasons = {each.name for each in failed}
    result.changes = await Changes(ledger, pod, sees, pacer).smallest(reasons, possible)
    result.smallest_change = next(iter(result.changes), None)
    opening = OPENINGS[result.verdict]
    if not failed:
        return opening
    # When waiting cannot help, the cause is not a shortage that would pass, but what lies behind it.
    if lasting and not possible:
        first = min(lasting, key=distance)
        numbers = await Shortfalls(empty, pod, sees, pacer).nearest(first, lasting[first])
    else:
        hopeful = [reason for reason in passing if shortfalls.near(reason, failed[reason])]
        first = hopeful[0] if hopeful else _main_reason(ledger, failed)
        numbers = nearest[first]
        if not shortfalls.near(first, failed[first]):
            result.obstacle = f"{first.text}, and none of those nodes has a card with room for the pod either"
            return f"{opening}: {result.obstacle}"
    result.obstacle = numbers[0].message if numbers else first.text
    return f"{opening}: {result.obstacle}"


def _main_reason(ledger: Ledger, failed: dict[Reason, list[str]]) -> Reason:
    """The nearest. But if those nodes have no GPU at all, it is what keeps the pod from the nodes that do."""
    first = next(iter(failed))
    for reason, names in failed.items():
        nodes = filter(None, map(ledger.nodes.get, names))
        if reason.name != "NodeAffinity" and any(node.allocatable.get(first.resource) for node in nodes):
            return reason
    return first


def _has_none(reason: Reason, miss: Shortfall) -> bool:
    """A node that lacks a resource altogether is not near to having enough."""
    return bool(reason.resource) and not reason.resolvable and miss.available == "0"


async def _when_empty(
    ledger: Ledger, pod: PodRecord, nodes: Sequence[str], pacer: Pacer
) -> tuple[list[str], dict[Reason, list[str]], Statement]:
    """Try `nodes` with all their pods gone, until a few have taken the pod.

    Return those, why the others would not (one node for each build), and a statement that empties them.
    """
    possible: list[str] = []
    lasting: dict[Reason, list[str]] = {}
    hopeless: set[Hashable] = set()
    emptied = Statement(ledger)
    limits, shape = ledger.limits_on(pod), ledger.dra.narrowed(pod.shape).shape
    for name in dict.fromkeys(nodes):
        await pacer.breathe()
        node = ledger.nodes.get(name)
        if node is None or (build := _build(node, shape)) in hopeless:
            continue
        empty = Statement(ledger, [(owner, name) for owner in ledger.charges(name)])
        for key in empty.evicted:
            emptied.evict(*key)
        needs = quota_needed(empty, pod, name)
        if needs is not None and not any(limits[meter].exceeded_by(need) for meter, need in needs.items()):
            possible.append(name)
            if len(possible) == _SEARCHED:
                break
            continue
        hopeless.add(build)
        reason = empty.assign(without_quota(pod) if needs is None else pod, name)
        if isinstance(reason, Reason):
            lasting.setdefault(reason, []).append(name)
    return possible, lasting, emptied


def _build(node: NodeRecord, shape: Shape) -> Hashable:
    """Empty nodes that are alike in this give the same answer, given that their labels and taints pass."""
    use, avoid = shape.selection.use_ids, shape.selection.avoid_ids
    cards = [
        (c.resource, c.model, c.memory, c.cores, c.slots, c.numa, c.state, c.mode, c.whole, c.placements)
        for c in node.cards
        if c.id not in avoid and (not use or c.id in use)
    ]
    if shape.selection.parts:
        return node.name
    amounts = [min(node.allocatable.get(name, -1), amount) for name, amount in shape.requests.items()]
    return tuple(cards), tuple(amounts), node.unified and node.allocatable.get("memory"), node.problem
