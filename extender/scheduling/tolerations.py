"""The tolerations that the API server's ExtendedResourceToleration plugin adds to a pod."""

from extender.model.objects import Pod
from extender.model.requests import effective_request, is_extended
from extender.scheduling.mutation import Object


def with_resource_tolerations(manifest: Object, pod: Pod) -> Object:
    """`pod` is the manifest, read. The plugin runs again after a webhook, so give it the mutated pod."""
    names = sorted(filter(is_extended, effective_request(pod)))
    added = [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in names]
    spec = manifest["spec"]
    return manifest | {"spec": spec | {"tolerations": [*(spec.get("tolerations") or ()), *added]}}
