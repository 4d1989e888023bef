"""What can be told about the nodes that kube-scheduler left out of its sample."""

from collections import Counter
from collections.abc import Collection

from extender.cluster.pacing import Pacer, run_now
from extender.ledger.ledger import Ledger
from extender.ledger.question import Question, make_offer
from extender.ledger.records import PodRecord
from extender.model.objects import NodeSelector
from extender.placement.probes import nodes_matching
from extender.placement.reservations import Reservations
from extender.placement.topology import Topology, hard_spreads, repelling_terms

# A node is presumed to fail kube-scheduler's filters once more than this many like it have.
MOST_DOUBT = 2


def objections(keeper: Reservations, pod: PodRecord) -> set[str]:
    """The nodes that anti-affinity or a spread constraint rules out."""
    if not (repelling_terms(pod) or hard_spreads(pod) or keeper.neighbourhood.repels(pod)):
        return set()
    own = {pod.uid, *(hold.owner for hold in keeper.each_slot_for(pod))}
    topology = Topology(keeper.ledger, [pod], Pacer(active=False))
    run_now(topology.survey(keeper.neighbourhood.around([pod], own)))
    return {node for node in keeper.ledger.nodes if topology.objection(0, node)}


def doubts(ledger: Ledger, sample: Collection[str], failed: Collection[str]) -> dict[str, int]:
    """For each node, how many of the `failed` ones differ from the sample only in labels where it does too.

    Volumes and pod affinity go by node labels. If a failed node is in a zone that the sample lacks, all
    such zones are in doubt, and those of the sample are not.
    """
    nodes = ledger.nodes
    offered = [nodes[name].labels for name in sample if name in nodes]
    failures = [nodes[name].labels for name in failed if name in nodes]
    keys = {key for labels in (*failures, *offered[:1]) for key in labels}
    seen = {key: {labels.get(key) for labels in offered} for key in keys}
    doubt = dict.fromkeys(nodes, 0)
    odd_keys = Counter(frozenset(key for key in keys if each.get(key) not in seen[key]) for each in failures)
    for odd, count in odd_keys.items():
        alike = list(nodes)
        for key in odd:
            alike = [name for name in alike if nodes[name].labels.get(key) not in seen[key]]
        for name in alike:
            doubt[name] += count
    return doubt | dict.fromkeys(sample, 0)


def favourites(ledger: Ledger, pod: PodRecord) -> list[str]:
    """Of the nodes that fit, those that its preferred node affinity weighs most. Empty if none matches."""
    fitting = set(Question(ledger, pod).scan(make_offer(ledger)).passed())
    weights: Counter[str] = Counter()
    for term in pod.shape.spec.affinity.node_affinity.preferred:
        matching = nodes_matching(ledger, pod, [NodeSelector((term.preference,))]) or ()
        weights.update(dict.fromkeys(fitting.intersection(matching), term.weight))
    most = max(weights.values(), default=0)
    return [node for node, weight in weights.items() if weight == most]
