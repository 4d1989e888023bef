"""Stands in for cluster-autoscaler 1.34 as it was seen to behave, and Karpenter 1.14 as its source reads."""

from collections import Counter

from extender.model.labels import selects
from extender.model.objects import LabelSelector, Requirement
from tests.e2e.builders import GPU, GPU_MEMORY

HOSTNAME = "kubernetes.io/hostname"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def nodes_to_add(pods: list[dict], nodes: list[dict], templates: list[dict], karpenter=False) -> list[dict]:
    """The template of each node that it would add. It asks no extender, and counts only `nvidia.com/gpu`."""
    planned = [(node, []) for node in nodes]
    for pod in pods:
        for node, guests in planned:
            if pod["spec"].get("nodeName") == node["metadata"]["name"]:
                guests.append(pod)
    for pod in pods:
        if not _is_considered(pod, karpenter):
            continue
        fresh = [(template, []) for template in templates]
        for node, guests in planned + fresh:
            if _fits(pod, node, guests, karpenter):
                if not any(guests is known for _, known in planned):
                    planned.append((node, guests))
                guests.append(pod)
                break
    return [node for node, _ in planned[len(nodes) :]]


def _is_considered(pod: dict, karpenter: bool) -> bool:
    status = pod.get("status", {})
    refused = any(each.get("reason") == "Unschedulable" for each in status.get("conditions", ()))
    if not refused or pod["spec"].get("nodeName") or status.get("nominatedNodeName"):
        return False
    if karpenter:
        affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
        if any("matchFields" in term for term in affinity.get(_REQUIRED, {}).get("nodeSelectorTerms", ())):
            return False
        return all(each.key != HOSTNAME for each in _requirements(pod, preferred=False))
    delayed = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay" in pod["metadata"].get("annotations", {})
    return not delayed and pod["spec"].get("priority", 0) >= -10


def _requirements(pod: dict, preferred: bool) -> tuple[Requirement, ...]:
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get(_REQUIRED, {}).get("nodeSelectorTerms", [])[:1]
    if preferred:
        terms += [each["preference"] for each in affinity.get(_PREFERRED, [])[:1]]
    return tuple(Requirement(**each) for term in terms for each in term.get("matchExpressions", ()))


def _fits(pod: dict, node: dict, guests: list[dict], karpenter: bool) -> bool:
    rules = LabelSelector(pod["spec"].get("nodeSelector", {}), _requirements(pod, preferred=karpenter))
    if not selects(rules, node["metadata"]["labels"]):
        return False
    if any(_repels(pod, guest) for guest in guests):
        return False
    asked = Counter()
    for each in (pod, *guests):
        limits = each["spec"]["containers"][0].get("resources", {}).get("limits", {})
        asked[GPU] += int(limits.get(GPU, 0))
        # No node lists GPU memory.
        if each is pod and GPU_MEMORY in limits:
            return False
    return asked[GPU] <= int(node["status"]["allocatable"].get(GPU, 0))


def _repels(pod: dict, other: dict) -> bool:
    for term in pod["spec"].get("affinity", {}).get("podAntiAffinity", {}).get(_REQUIRED, ()):
        selector = LabelSelector(
            {}, tuple(Requirement(**each) for each in term["labelSelector"]["matchExpressions"])
        )
        if term["topologyKey"] == HOSTNAME and selects(selector, other["metadata"].get("labels", {})):
            return True
    return False
