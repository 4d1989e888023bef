"""Which pods the API server sends to the webhook, and which of them may be created while it is down."""

import json
from typing import Any

from extender.gpu.counted import OTHER_RESOURCES
from extender.gpu.mutation import OPT_OUT, OPT_OUT_LABELS, routed_schedulers
from extender.settings import Settings

PATH = "/webhooks/pods"


def gpu_pod_condition(settings: Settings) -> str:
    """CEL. The API server requires a limit for each extended resource, so requests need no look."""
    names = settings.gpu.resources
    resources = [names.count, names.memory, names.memory_percentage, names.cores, *OTHER_RESOURCES]
    return (
        f"object.spec.schedulerName in {json.dumps(routed_schedulers(settings))} && "
        "[object.spec.?containers.orValue([]), object.spec.?initContainers.orValue([])].exists(list, "
        "list.exists(c, c.?resources.?limits.orValue({}).exists(name, "
        f"name in {json.dumps(resources)} && string(c.resources.limits[name]) != '0')))"
    )


def pod_webhooks(settings: Settings, client_config: dict[str, Any]) -> list[dict[str, Any]]:
    """The `webhooks` of a MutatingWebhookConfiguration. Each pod matches exactly one of the two."""
    condition = gpu_pod_condition(settings)
    selector = {
        "matchExpressions": [{"key": key, "operator": "NotIn", "values": [OPT_OUT]} for key in OPT_OUT_LABELS]
    }
    return [
        {
            "name": f"{name}.fastfit.dev",
            "failurePolicy": policy,
            "timeoutSeconds": seconds,
            "matchConditions": [{"name": name, "expression": expression}],
            "clientConfig": client_config,
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            ],
            "namespaceSelector": selector,
            "objectSelector": selector,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            # A later webhook may add a container.
            "reinvocationPolicy": "IfNeeded",
        }
        for name, policy, seconds, expression in (
            ("gpu-pods", "Fail", 10, condition),
            ("other-pods", "Ignore", 2, f"!({condition})"),
        )
    ]
