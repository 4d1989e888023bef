"""What an app's `requirement` stands for: a pod of its own, or the card that Olares adds to a chart."""

from dataclasses import replace

from extender.apps.manifests.workloads import GPU_INJECT, Object, Workload
from extender.apps.messages import AppRequirement
from extender.apps.resource import Key, by_instance
from extender.devices.sources import device_sources
from extender.model import quantity
from extender.model.quantity import MIB
from extender.settings.gpu import GpuSettings


def requirement_workload(key: Key, requirement: AppRequirement, settings: GpuSettings) -> Workload:
    """The one pod that stands for a requirement. It tolerates the taint that goes with its kind of GPU."""
    sizes, member = requirement.amounts(), by_instance(key)
    card, annotations = _card(requirement, -(-sizes["gpu"] // MIB), settings)
    requests = {"cpu": f"{sizes['cpu']}m", "memory": sizes["memory"]}
    # No pod's limits are below its requests, so a quota on limits caps a requirement too.
    resources = {"requests": requests, "limits": requests | card}
    resource = requirement.gpu_type or settings.resources.count
    spec = {
        "containers": [{"name": "requirement", "resources": resources}],
        "tolerations": [{"key": resource, "operator": "Exists"}] if card else [],
    }
    return Workload(member, {"metadata": {"labels": member.labels, "annotations": annotations}, "spec": spec})


def with_injected_card(workload: Workload, requirement: AppRequirement, settings: GpuSettings) -> Workload:
    """As Olares's webhook leaves it: each container that its annotation selects gets one card."""
    card, annotations = _card(requirement, requirement.amounts()["gpu"] // MIB, settings)
    if not (card and workload.gpu_inject):
        return workload
    names = [name.strip() for name in workload.gpu_inject.split(",")]

    def injected(container: Object) -> Object:
        if workload.gpu_inject != "true" and container.get("name") not in names:
            return container
        own = container.get("resources", {})
        limits = dict(own.get("limits", {}))
        for name, size in card.items():
            # A workload that is resumed has had its card added already, perhaps a larger one.
            limits[name] = max(size, quantity.to_units(quantity.amount(limits.get(name, 0), GPU_INJECT)))
        requests = {name: size for name, size in own.get("requests", {}).items() if name not in card}
        return container | {"resources": own | {"limits": limits, "requests": requests}}

    metadata, spec = workload.template["metadata"], workload.template["spec"]
    template = {
        "metadata": metadata | {"annotations": metadata.get("annotations", {}) | annotations},
        "spec": spec | {"containers": [injected(each) for each in spec["containers"]]},
    }
    return replace(workload, template=template)


def _card(requirement: AppRequirement, mib: int, settings: GpuSettings) -> tuple[Object, dict[str, str]]:
    """The limits and the annotations that ask for this much of one card."""
    if not mib:
        return {}, {}
    return device_sources(settings).one_card(requirement.gpu_type or settings.resources.count, mib)
