"""Stands in for cluster-autoscaler 1.34 as it was seen to behave, and Karpenter 1.14 as its source reads."""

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


def removable(pods: list[dict], nodes: list[dict]) -> list[str]:
    """The nodes of which cluster-autoscaler would remove one. It counts HAMi's slots as cards."""
    guests = {node["metadata"]["name"]: [] for node in nodes}
    for pod in pods:
        guests.get(pod["spec"].get("nodeName"), []).append(pod)
    found = []
    for node in nodes:
        name, notes = node["metadata"]["name"], node["metadata"].get("annotations", {})
        marked = notes.get("cluster-autoscaler.kubernetes.io/scale-down-disabled") == "true"
        busy = 2 * sum(int(_limits(pod).get(GPU, 0)) for pod in guests[name]) >= int(
            node["status"]["allocatable"][GPU]
        )
        others = [(other, guests[other["metadata"]["name"]]) for other in nodes if other is not node]
        movable = all(any(_fits(pod, *other, karpenter=False) for other in others) for pod in guests[name])
        if movable and not (marked or busy):
            found.append(name)
    return found


def _limits(pod: dict) -> dict:
    return pod["spec"]["containers"][0].get("resources", {}).get("limits", {})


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
    delay = (
        pod["metadata"]
        .get("annotations", {})
        .get("cluster-autoscaler.kubernetes.io/pod-scale-up-delay", "0s")
    )
    return delay == "0s" and pod["spec"].get("priority", 0) >= -10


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
    asked = sum(int(_limits(each).get(GPU, 0)) for each in (pod, *guests))
    # No node lists GPU memory.
    return GPU_MEMORY not in _limits(pod) and asked <= int(node["status"]["allocatable"].get(GPU, 0))


def _repels(pod: dict, other: dict) -> bool:
    for term in pod["spec"].get("affinity", {}).get("podAntiAffinity", {}).get(_REQUIRED, ()):
        selector = LabelSelector(
            {}, tuple(Requirement(**each) for each in term["labelSelector"]["matchExpressions"])
        )
        if term["topologyKey"] == HOSTNAME and selects(selector, other["metadata"].get("labels", {})):
            return True
    return False
