"""What, other than room, would stop a drain or make it costly."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from extender.ledger.ledger import Ledger
from extender.ledger.nodes import NodeRecord
from extender.ledger.records import PodRecord
from extender.model.labels import selects
from extender.model.wording import counted, some
from extender.placement.movers import Mover
from extender.placement.topology import hard_spreads
from extender.queue.gangs.gangs import Gangs
from extender.queue.preemption.budgets import Budgets
from extender.queue.what_if.answer import Obstacle

_NAMES_SHOWN = 3


def of_pod(pod: PodRecord) -> Iterator[Obstacle]:
    name, facts = pod.full_name, pod.disruption
    if facts.bare:
        text = "no controller would make it again, and `kubectl drain` refuses it without --force"
        yield Obstacle("BarePod", name, text)
    if facts.local_data:
        yield Obstacle("LocalData", name, "it keeps data on the node's disk, which would be lost")
    if facts.opt_out:
        yield Obstacle(
            "OptedOut", name, f"it asks not to be evicted ({facts.opt_out}), which a drain ignores"
        )


def of_budgets(budgets: Budgets, movers: Sequence[Mover], homeless: set[str]) -> Iterator[Obstacle]:
    """`homeless` are the UIDs of the pods whose successors would never be ready."""
    covered: dict[str, tuple[int, list[PodRecord]]] = {}
    # The Eviction API lets a pod go that has not started, or is ending already.
    started = (each.running for each in movers if each.manifest.status.phase != "Pending")
    for pod in (each for each in started if not each.terminating):
        covering = budgets.covering(pod)
        if len(covering) > 1:
            names = some([each.metadata.name for each in covering], _NAMES_SHOWN)
            text = f"several disruption budgets cover it ({names}), so the API server refuses to evict it"
            yield Obstacle("BudgetBlocks", pod.full_name, text)
        for budget in covering:
            name = f"{pod.namespace}/{budget.metadata.name}"
            covered.setdefault(name, (budget.status.disruptions_allowed, []))[1].append(pod)
    for name, (allowed, pods) in sorted(covered.items()):
        if len(pods) <= allowed:
            continue
        names = some([pod.name for pod in pods], _NAMES_SHOWN)
        text = f"this disruption budget allows {counted(allowed, 'eviction')} now, and covers {names}"
        lost = [pod for pod in pods if pod.uid in homeless or pod.disruption.bare]
        if not allowed:
            yield Obstacle("BudgetBlocks", name, f"{text}, so a drain would wait")
        elif len(lost) >= allowed:
            yield Obstacle(
                "BudgetBlocks", name, f"{text}; {len(lost)} would not return, so a drain may stall"
            )
        else:
            yield Obstacle("BudgetSlows", name, f"{text}, so a drain would wait for replacements to be ready")


def of_gangs(gangs: Gangs, movers: Sequence[Mover]) -> Iterator[Obstacle]:
    losses = Counter(filter(None, (gangs.of(each.running) for each in movers)))
    for gang, lost in losses.items():
        if len(gang.bound) + len(gang.succeeded) - lost < gang.terms.size:
            text = (
                f"this gang would lose {lost} of its {counted(len(gang.bound), 'running member')} and fall "
                f"below its size of {gang.terms.size}, so its job may start over"
            )
            yield Obstacle("GangBroken", f"{gang.key.namespace}/{gang.title}", text)


def of_spread(
    ledger: Ledger, name: str, placed: PodRecord, gone: Mapping[str, NodeRecord]
) -> Iterator[Obstacle]:
    """To kube-scheduler a node that is cordoned or down is still a place to spread to, and an empty one."""
    for spread in hard_spreads(placed):
        key = spread.topology_key
        emptied = {node.labels[key] for node in gone.values() if key in node.labels}
        emptied -= {node.labels.get(key) for node in ledger.nodes.values()}
        value = ledger.nodes[placed.node].labels.get(key)
        beside = [
            pod
            for pod in ledger.pods_in(placed.namespace).values()
            if pod.node in ledger.nodes and ledger.nodes[pod.node].labels.get(key) == value
            if selects(spread.label_selector, pod.labels)
        ]
        if emptied and len(beside) > spread.max_skew:
            text = (
                f"it spreads over {key}, so it may stay Pending until the Node object is deleted, "
                "unless its nodeTaintsPolicy is Honor"
            )
            yield Obstacle("SpreadWaits", name, text)
