"""Finds misspelt fields in workloads. Decoding would skip them, and the app would seem to need less."""

from difflib import get_close_matches
from typing import Any

from extender.devices.misspellings import meant_resource
from extender.model import quantity
from extender.model.errors import InvalidInputError, quoted


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_OBJECT = _words("apiVersion kind metadata spec status")
_TEMPLATE = _words("metadata spec")
_ROLLED = "selector template minReadySeconds revisionHistoryLimit"
_SPECS = {
    "Deployment": _words(f"{_ROLLED} replicas strategy paused progressDeadlineSeconds"),
    "ReplicaSet": _words("selector template minReadySeconds replicas"),
    "DaemonSet": _words(f"{_ROLLED} updateStrategy"),
    "StatefulSet": _words(
        f"{_ROLLED} replicas updateStrategy serviceName podManagementPolicy volumeClaimTemplates ordinals "
        "persistentVolumeClaimRetentionPolicy"
    ),
    "Job": _words(
        "selector template parallelism completions completionMode activeDeadlineSeconds backoffLimit suspend "
        "backoffLimitPerIndex maxFailedIndexes manualSelector managedBy podFailurePolicy successPolicy "
        "podReplacementPolicy ttlSecondsAfterFinished"
    ),
}
_POD = _words(
    "activeDeadlineSeconds affinity automountServiceAccountToken containers dnsConfig dnsPolicy hostAliases "
    "enableServiceLinks ephemeralContainers hostIPC hostNetwork hostPID hostUsers hostname hostnameOverride "
    "imagePullSecrets initContainers nodeName nodeSelector os overhead preemptionPolicy priority resources "
    "priorityClassName readinessGates resourceClaims restartPolicy runtimeClassName schedulerName subdomain "
    "schedulingGates schedulingGroup securityContext serviceAccount serviceAccountName setHostnameAsFQDN "
    "shareProcessNamespace terminationGracePeriodSeconds tolerations topologySpreadConstraints volumes "
    "workloadRef"
)
_CONTAINER = _words(
    "args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports readinessProbe "
    "resizePolicy resources restartPolicy restartPolicyRules securityContext startupProbe stdin stdinOnce "
    "terminationMessagePath terminationMessagePolicy tty volumeDevices volumeMounts workingDir"
)
_RESOURCES = _words("requests limits claims")
_AFFINITY = _words("nodeAffinity podAffinity podAntiAffinity")
_WHEN = _words(
    "requiredDuringSchedulingIgnoredDuringExecution preferredDuringSchedulingIgnoredDuringExecution"
)
_NATIVE = _words("cpu memory ephemeral-storage")


def check_spelling(obj: dict[str, Any], where: str) -> list[str]:
    """Raise for a likely mistake. Return a warning for each other unknown field: a newer API may have it."""
    warnings: list[str] = []

    def block(value: Any, known: frozenset[str], path: str, closed: bool = False) -> dict[str, Any]:
        fields: dict[str, Any] = value if isinstance(value, dict) else {}
        for name in sorted(map(str, fields.keys() - known)):
            place = f"{where}: {path}{name[:60]}"
            if meant := get_close_matches(name[:60], known, 1, 0.6 if closed else 0.8):
                raise InvalidInputError(f"{place} is not a field; did you mean {meant[0]}?")
            if closed or name in _RESOURCES | _NATIVE:
                raise InvalidInputError(f"{place} is not a field here; is it indented wrongly?")
            warnings.append(f"{place} is unknown to fastfit, and was not checked")
        return fields

    def amounts(value: Any, path: str) -> None:
        fields = block(value, _RESOURCES, path, closed=True)
        for side in ("requests", "limits"):
            for name, size in fields[side].items() if isinstance(fields.get(side), dict) else ():
                place = f"{where}: {path}{side}.{str(name)[:80]}"
                if name not in _NATIVE and "/" not in str(name) and not str(name).startswith("hugepages-"):
                    meant = meant_resource(str(name))
                    fix = f"did you mean {meant}?" if meant else "write cpu, memory or vendor/name"
                    raise InvalidInputError(f"{place} is not a resource; {fix}")
                if isinstance(size, str | int | float):
                    quantity.amount(size, place, str(name))

    spec, path = block(obj, _OBJECT, "").get("spec"), "spec."
    if obj["kind"] != "Pod":
        template = block(spec, _SPECS[obj["kind"]], path).get("template")
        spec, path = block(template, _TEMPLATE, "spec.template.", True).get("spec"), "spec.template.spec."
    spec = block(spec, _POD, path)
    amounts(spec.get("resources"), f"{path}resources.")
    for name, rules in block(spec.get("affinity"), _AFFINITY, f"{path}affinity.", True).items():
        block(rules, _WHEN, f"{path}affinity.{name}.", True)
    for group in ("initContainers", "containers"):
        for index, each in enumerate(spec[group]) if isinstance(spec.get(group), list) else ():
            place = f"{path}{group}[{index}]."
            container = block(each, _CONTAINER, place)
            amounts(container.get("resources"), f"{place}resources.")
            # Commands and variables may hold braces of their own, but these two never do.
            for field in ("name", "image"):
                refuse_template(container.get(field), f"{where}: {place}{field}")
    return warnings


def refuse_template(value: object, place: str) -> None:
    if isinstance(value, str) and "{{" in value:
        raise InvalidInputError(
            f"{place}: {quoted(value)} is an unrendered template; send the output of `helm template`"
        )
