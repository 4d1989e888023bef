"""Says whether applying a workload would replace its pods. The live one is as the API server stored it."""

from typing import Any

from extender.apps.manifests.workloads import Workload
from extender.model import quantity
from extender.model.errors import InvalidInputError

# The API server never fills these in, so one that only the live object has is about to be removed.
_NEVER_DEFAULTED = frozenset(
    (
        *("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "initContainers"),
        *("env", "envFrom", "args", "command", "ports", "volumes", "volumeMounts", "requests", "limits"),
        *("livenessProbe", "readinessProbe", "startupProbe", "lifecycle", "runtimeClassName", "resources"),
        *("priorityClassName", "nodeName", "hostNetwork", "securityContext", "imagePullSecrets", "sizeLimit"),
        *("nodeAffinity", "podAffinity", "podAntiAffinity", "resourceClaims", "schedulingGates", "value"),
    )
)
# It takes "" or 0 in these for "not set", and fills in its default.
_DEFAULTED_WHEN_EMPTY = frozenset(
    (
        *("imagePullPolicy", "terminationMessagePath", "terminationMessagePolicy", "protocol", "scheme"),
        *("dnsPolicy", "restartPolicy", "schedulerName", "serviceAccount", "apiVersion"),
        *("timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"),
    )
)
_AMOUNT_MAPS = ("requests", "limits", "overhead")
_AMOUNTS = ("sizeLimit", "divisor")
_WHOLE_MAPS = ("nodeSelector", *_AMOUNT_MAPS)
# `kubectl rollout restart` adds it, and applying a manifest without it leaves it there.
_RESTARTED = "kubectl.kubernetes.io/restartedAt"


def same_template(new: Workload, live: Workload) -> bool:
    after, before = new.template["metadata"], live.template["metadata"]
    notes = dict(before.get("annotations", {}))
    if _RESTARTED not in after["annotations"]:
        notes.pop(_RESTARTED, None)
    return after == before | {"annotations": notes} and _within(new.template["spec"], live.template["spec"])


def _within(new: Any, live: Any, name: str = "") -> bool:
    if isinstance(new, dict) and isinstance(live, dict):
        dropped = live.keys() - new.keys()
        if any(live[key] for key in dropped if name in _WHOLE_MAPS or key in _NEVER_DEFAULTED):
            return False
        return all(_same_field(key, value, live, name) for key, value in new.items())
    if isinstance(new, list) and isinstance(live, list):
        return len(new) == len(live) and all(map(_within, new, live))
    return bool(new == live) or str(new) == str(live)


def _same_field(key: str, value: Any, live: dict[str, Any], parent: str) -> bool:
    if key not in live:
        return not value and parent not in _WHOLE_MAPS
    if parent in _AMOUNT_MAPS or key in _AMOUNTS:
        return _same_amount(value, live[key])
    if not value and (key in _DEFAULTED_WHEN_EMPTY or (parent, key) == ("httpGet", "path")):
        return True
    return _within(value, live[key], key)


def _same_amount(new: Any, live: Any) -> bool:
    try:
        return quantity.amount(new, "amount") == quantity.amount(live, "amount")
    except InvalidInputError:
        return False
