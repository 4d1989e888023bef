"""What the kubelet would say to a pod that arrived on its node: upstream's order, reasons and messages."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from msgspec import Struct, structs

from extender.ledger.ledger import Ledger
from extender.ledger.reasons import Reason
from extender.ledger.records import PodRecord
from extender.model.requests import BEST_EFFORT, BURSTABLE, GUARANTEED
from extender.model.visibility import Sees, sees_all
from extender.placement.statement import Statement

_CRITICAL_PRIORITY = 2_000_000_000
# kube-scheduler enforces these, and the kubelet does not.
_NOT_THE_KUBELETS = ("NodeUnschedulable", "TaintToleration", "NodeLeaving")
_UNEXPECTED = "UnexpectedAdmissionError"


class Admission(Struct, frozen=True, rename="camel"):
    admit: bool
    reason: str = ""
    message: str = ""
    # The pods that the kubelet would evict to let a critical pod in, as namespace/name.
    evictions: tuple[str, ...] = ()
    # How many more it would evict, in namespaces that the caller may not read.
    other_evictions: int = 0


def admit(ledger: Ledger, pod: PodRecord, node: str, sees: Sees = sees_all) -> Admission:
    if node not in ledger.nodes:
        return Admission(False, "InvalidNodeInfo", "Kubelet cannot get node info.")
    # No device plugin is called for a resource that the node does not advertise.
    asks = tuple(ask for ask in pod.shape.asks if ask.resource in ledger.nodes[node].allocatable)
    others = Statement.without(ledger, pod)
    question = others.question(structs.replace(pod, shape=replace(pod.shape, asks=asks)), as_kubelet=True)
    failures = [each for each in question.failures(node) if _enforced(each, pod)]
    short = [each.resource for each in failures if each.resource]
    rules = [each for each in failures if not (each.resource or each.about_cards)]
    cards = [each for each in failures if each.about_cards]
    used, allocatable = others.tally(node).requested, ledger.nodes[node].allocatable
    if short and not _is_critical(pod):
        name = short[0]
        message = (
            f"Node didn't have enough resource: {name}, requested: {pod.shape.requests[name]}, "
            f"used: {used.get(name, 0)}, capacity: {allocatable.get(name, 0)}"
        )
        return Admission(False, f"OutOf{name}", message)
    if rules:
        name = "TaintToleration" if rules[0].name == "NoExecuteTaint" else rules[0].name
        return Admission(False, name, f"Predicate {name} failed: {rules[0].text}")
    if cards:
        return Admission(False, _UNEXPECTED, f"Allocate failed due to {cards[0].text}, which is unexpected")
    needed = {name: pod.shape.requests[name] + used.get(name, 0) - allocatable.get(name, 0) for name in short}
    bound = (charge.pod for owner, charge in others.charges(node).items() if owner in ledger.pods)
    candidates = sorted((each for each in bound if _may_evict(pod, each)), key=lambda each: each.full_name)
    return _admit_by_evicting(candidates, needed, sees)


def _enforced(reason: Reason, pod: PodRecord) -> bool:
    return reason.name not in _NOT_THE_KUBELETS and not (pod.static and reason.name == "NoExecuteTaint")


def _is_critical(pod: PodRecord) -> bool:
    return pod.static or pod.priority >= _CRITICAL_PRIORITY


def _may_evict(pod: PodRecord, victim: PodRecord) -> bool:
    return not _is_critical(victim) or pod.priority > victim.priority


def _admit_by_evicting(candidates: Sequence[PodRecord], needed: dict[str, int], sees: Sees) -> Admission:
    """Spare the better classes: each gives up only what the classes below it cannot."""
    if unmet := _left_after(needed, candidates):
        listed = "".join(f"(res: {name}, q: {amount}), " for name, amount in unmet.items())
        message = (
            "Unexpected error while attempting to recover from admission failure: preemption: error finding "
            f"a set of pods to preempt: no set of running pods found to reclaim resources: [{listed}]"
        )
        return Admission(False, _UNEXPECTED, message)
    victims: list[PodRecord] = []
    for qos in (GUARANTEED, BURSTABLE, BEST_EFFORT):
        lesser = [pod for pod in candidates if pod.shape.qos < qos]
        peers = [pod for pod in candidates if pod.shape.qos == qos]
        victims = _fewest(peers, _left_after(needed, lesser + victims)) + victims
    named = tuple(pod.full_name for pod in victims if sees(pod.namespace))
    return Admission(True, evictions=named, other_evictions=len(victims) - len(named))


def _fewest(pods: list[PodRecord], needed: dict[str, int]) -> list[PodRecord]:
    """Take, again and again, the pod that leaves the least unmet, and of those the smallest."""

    def cost(pod: PodRecord) -> tuple[Fraction, int, int]:
        unmet = [Fraction(n, needed[name]) ** 2 for name, n in _left_after(needed, [pod]).items()]
        return sum(unmet, Fraction()), pod.shape.requests.get("memory", 0), pod.shape.requests.get("cpu", 0)

    chosen: list[PodRecord] = []
    while needed:
        chosen.append(min(pods, key=cost))
        pods = [pod for pod in pods if pod is not chosen[-1]]
        needed = _left_after(needed, chosen[-1:])
    return chosen


def _left_after(needed: dict[str, int], gone: Sequence[PodRecord]) -> dict[str, int]:
    left = {name: n - sum(pod.shape.requests.get(name, 0) for pod in gone) for name, n in needed.items()}
    return {name: n for name, n in left.items() if n > 0}
