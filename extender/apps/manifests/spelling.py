"""Finds misspelt fields in workloads. Decoding would skip them, and the app would seem to need less."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from extender.devices.misspellings import meant_resource
from extender.model import quantity
from extender.model.errors import InvalidInputError, naming, quoted


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_OBJECT = _words("apiVersion kind metadata spec status")
# A template copied from a Pod keeps the last two, which change nothing.
_TEMPLATE = _words("metadata spec apiVersion kind")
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
POD_FIELDS = _words(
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
    with naming(where):
        unknown = _check_block(obj, _OBJECT, "")
        if obj["kind"] == "Pod":
            unknown += check_pod_spec(obj.get("spec"), "spec.")
        else:
            unknown += _check_block(obj.get("spec"), _SPECS[obj["kind"]], "spec.")
            unknown += check_template(_fields(obj.get("spec")).get("template"), "spec.template.")
    return [f"{where}: {text}" for text in unknown]


def check_template(template: Any, path: str, own_fields: Sequence[str] = ()) -> list[str]:
    _check_block(template, _TEMPLATE, path, closed=True)
    return check_pod_spec(_fields(template).get("spec"), f"{path}spec.", own_fields)


def check_pod_spec(value: Any, path: str, own_fields: Sequence[str] = ()) -> list[str]:
    """`own_fields` are those that an operator adds to a pod's."""
    spec = _fields(value)
    unknown = _check_block(spec, POD_FIELDS.union(own_fields), path)
    _check_amounts(spec.get("resources"), f"{path}resources.")
    _check_block(spec.get("affinity"), _AFFINITY, f"{path}affinity.", closed=True)
    for name, rules in _fields(spec.get("affinity")).items():
        _check_block(rules, _WHEN, f"{path}affinity.{name}.", closed=True)
    for group in ("initContainers", "containers"):
        for index, each in enumerate(spec[group]) if isinstance(spec.get(group), list) else ():
            place, container = f"{path}{group}[{index}].", _fields(each)
            unknown += _check_block(container, _CONTAINER, place)
            _check_amounts(container.get("resources"), f"{place}resources.")
            # Commands and variables may hold braces of their own, but these two never do.
            for field in ("name", "image"):
                refuse_template(container.get(field), f"{place}{field}")
    return unknown


def refuse_near_misses(value: Any, wanted: Iterable[str], path: str) -> None:
    """For a block of an operator's, of whose fields fastfit knows only some."""
    written = [str(name)[:60] for name in _fields(value)]
    for name in wanted:
        if name not in written and (near := get_close_matches(name, written, 1, 0.85)):
            raise InvalidInputError(f"{path}{near[0]} is not a field; did you mean {name}?")


def _fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _check_block(value: Any, known: frozenset[str], path: str, closed: bool = False) -> list[str]:
    unknown = []
    for name in sorted(map(str, _fields(value).keys() - known)):
        place = f"{path}{name[:60]}"
        if meant := get_close_matches(name[:60], known, 1, 0.6 if closed else 0.8):
            raise InvalidInputError(f"{place} is not a field; did you mean {meant[0]}?")
        if closed or name in _RESOURCES | _NATIVE:
            raise InvalidInputError(f"{place} is not a field here; is it indented wrongly?")
        unknown.append(f"{place} is unknown to fastfit, and was not checked")
    return unknown


def _check_amounts(value: Any, path: str) -> None:
    _check_block(value, _RESOURCES, path, closed=True)
    for side in ("requests", "limits"):
        for name, size in _fields(_fields(value).get(side)).items():
            place = f"{path}{side}.{str(name)[:80]}"
            if name not in _NATIVE and "/" not in str(name) and not str(name).startswith("hugepages-"):
                meant = meant_resource(str(name))
                fix = f"did you mean {meant}?" if meant else "write cpu, memory or vendor/name"
                raise InvalidInputError(f"{place} is not a resource; {fix}")
            if isinstance(size, str | int | float):
                quantity.amount(size, place)


def refuse_template(value: object, place: str) -> None:
    if isinstance(value, str) and "{{" in value:
        raise InvalidInputError(
            f"{place}: {quoted(value)} is an unrendered template; send the output of `helm template`"
        )
