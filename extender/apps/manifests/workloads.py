"""Reads one workload: its pod template, how many pods it makes, and how it replaces them."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta, field

from extender.apps.manifests.spelling import refuse_template
from extender.apps.resource import JOB_LABEL, Member
from extender.cluster import kinds
from extender.model.decoding import convert, from_parsed, tidy
from extender.model.errors import InvalidInputError, quoted
from extender.model.labels import selects
from extender.model.objects import LabelSelector, Metadata, Pod, Requirement, Shaped
from extender.model.volumes import Claim

Object = dict[str, Any]
_Count = Annotated[int, Meta(ge=0)]

WORKLOAD_KINDS = {
    kind.name: kind
    for kind in (
        kinds.POD,
        kinds.DEPLOYMENT,
        kinds.REPLICA_SET,
        kinds.STATEFUL_SET,
        kinds.DAEMON_SET,
        kinds.JOB,
    )
}
# On a Deployment or a StatefulSet: "true", or the containers to which Olares's webhook adds a card.
GPU_INJECT = "applications.app.bytetrade.io/gpu-inject"
HELM_HOOK = "helm.sh/hook"
SCALED_KINDS = ("Deployment", "ReplicaSet", "StatefulSet")


class _Rolling(Shaped, frozen=True):
    max_surge: _Count | str | None = None
    max_unavailable: _Count | str | None = None


class _Strategy(Shaped, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: _Rolling = _Rolling()


class _Ordinals(Shaped, frozen=True):
    start: _Count = 0


class _Spec(Shaped, frozen=True):
    template: Pod | None = None
    replicas: _Count | None = None
    selector: LabelSelector | None = None
    strategy: _Strategy = _Strategy()
    update_strategy: _Strategy = _Strategy()
    volume_claim_templates: tuple[Claim, ...] = ()
    ordinals: _Ordinals = _Ordinals()
    parallelism: _Count = 1
    completions: _Count | None = None
    suspend: bool = False


class _Controller(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _Spec = _Spec()


@dataclass(frozen=True, slots=True)
class Workload:
    member: Member
    # The pod as it is written, with `metadata` and `spec`.
    template: Object
    spec: _Spec = _Spec()  # noqa: RUF009
    # When Helm makes it anew, such as "pre-install,pre-upgrade". Empty unless it is a hook.
    hook: str = ""
    gpu_inject: str = ""
    # Its index among a request's `manifests`.
    manifest: int | None = None

    @property
    def title(self) -> str:
        return self.member.title

    def needs_surge(self, replicas: int) -> bool:
        """Whether no old pod may go until a new one is ready."""
        kind = self.member.kind
        strategy = self.spec.strategy if kind == "Deployment" else self.spec.update_strategy
        if kind not in ("Deployment", "DaemonSet") or strategy.type != "RollingUpdate":
            return False
        surge, unavailable = strategy.rolling_update.max_surge, strategy.rolling_update.max_unavailable
        if kind == "DaemonSet":
            return self._hundredths(surge or 0, replicas) > 0
        # Surge rounds up and unavailability down. When both are 0, the controller lets one pod go.
        return (
            self._hundredths("25%" if surge is None else surge, replicas) > 0
            and self._hundredths("25%" if unavailable is None else unavailable, replicas) < 100
        )

    def _hundredths(self, value: int | str, replicas: int) -> int:
        if not (match := re.fullmatch(r"([0-9]{1,10})(%?)", str(value))):
            raise InvalidInputError(f"{self.title}: rollingUpdate: write {quoted(value)} like 1 or 25%")
        return int(match[1]) * (replicas if match[2] else 100)


def read_workload(kind: str, obj: Object, namespace: str, where: str) -> Workload:
    """`namespace` is for an object that names none."""
    if kind == "Pod":
        pod = from_parsed(obj, Pod, where)
        meta, spec, labels = pod.metadata, _Spec(), pod.metadata.labels
        selector, replicas, template = LabelSelector(labels), 1, tidy(obj)
    else:
        controller = convert(obj, _Controller, where)
        meta, spec = controller.metadata, controller.spec
        if spec.template is None:
            raise InvalidInputError(f"{where}: spec.template is missing")
        pod, labels, template = spec.template, spec.template.metadata.labels, tidy(obj["spec"]["template"])
        selector = spec.selector or LabelSelector(labels)
        replicas = 1 if spec.replicas is None else spec.replicas
    name = checked_name(obj, meta, where)
    for place, text in labels.items():
        refuse_template(text, f"{where}: {place}")
    if not pod.spec.containers:
        raise InvalidInputError(f"{where}: the pod has no containers")
    if kind == "Job":
        wanted = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
        replicas = 0 if spec.suspend else wanted
        if meta.name and spec.selector is None:
            labels = labels | {JOB_LABEL: name}
            selector = LabelSelector({JOB_LABEL: name})
        elif selector == LabelSelector():
            # Its name is yet to be generated, and its pods will be known by how that begins.
            selector = LabelSelector(match_expressions=(Requirement(JOB_LABEL, "Exists"),))
    elif kind != "Pod" and not selects(selector, labels):
        raise InvalidInputError(f"{where}: spec.selector does not match the labels of spec.template")
    if kind != "Pod" and selector == LabelSelector():
        # Never "every pod of the namespace".
        selector = LabelSelector({"fastfit.dev/workload": name})
    written: Object = {"labels": labels, "annotations": pod.metadata.annotations}
    if kind == "Pod" and meta.owner_references:
        # They tell which gang it is in.
        written["ownerReferences"] = template["metadata"]["ownerReferences"]
    workload = Workload(
        Member(kind, meta.namespace or namespace, name, selector, labels, replicas),
        {"metadata": written, "spec": template["spec"]},
        spec,
        meta.annotations.get(HELM_HOOK, ""),
        _gpu_inject(kind, meta),
    )
    workload.needs_surge(1)  # Raises for a strategy that makes no sense.
    return workload


def _gpu_inject(kind: str, meta: Metadata) -> str:
    value = meta.annotations.get(GPU_INJECT, "")
    return value if kind in ("Deployment", "StatefulSet") and value != "false" else ""


def checked_name(obj: Object, meta: Metadata, where: str) -> str:
    """Its name, or else its `generateName`."""
    name = meta.name or str((obj.get("metadata") or {}).get("generateName") or "")
    if not name:
        raise InvalidInputError(f"{where}: metadata.name is missing")
    for place, text in (("metadata.name", name), ("metadata.namespace", meta.namespace)):
        refuse_template(text, f"{where}: {place}")
    if not re.fullmatch(r"[a-z0-9][-a-z0-9.]{0,252}", name):
        raise InvalidInputError(f"{where}: metadata.name: {quoted(name)} is not a lower-case DNS name")
    if not re.fullmatch(r"([a-z0-9][-a-z0-9]{0,62})?", meta.namespace):
        raise InvalidInputError(f"{where}: metadata.namespace: {quoted(meta.namespace)} is not a DNS label")
    return name
