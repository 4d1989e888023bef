"""Turns an object of a described kind into workloads, one for each set of its pods."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from extender.apps.manifests.catalogue import member_kind
from extender.apps.manifests.inference import resolve_inference_service
from extender.apps.manifests.paths import Scope
from extender.apps.manifests.runtimes import RUNTIME_KINDS, Resolved, Runtimes
from extender.apps.manifests.spelling import check_pod_spec, check_template, refuse_template
from extender.apps.manifests.trainjob import resolve_train_job
from extender.apps.manifests.workloads import HELM_HOOK, Object, Workload, checked_name
from extender.apps.resource import GENERATED, Member
from extender.cluster.kinds import Kind
from extender.model.decoding import convert, tidy
from extender.model.errors import InvalidInputError, TooLargeError, quoted
from extender.model.objects import LabelSelector, Named, Pod, Requirement
from extender.settings.kinds import KindDescription, Note, PodSet

MAX_POD_SETS = 200

_RESOLVERS = {
    ("trainer.kubeflow.org/v1alpha1", "TrainJob"): resolve_train_job,
    ("serving.kserve.io/v1beta1", "InferenceService"): resolve_inference_service,
}


@dataclass(frozen=True, slots=True)
class Operated:
    """An object whose pods an operator makes."""

    description: KindDescription
    obj: Object
    namespace: str
    # How a message names it.
    where: str
    # Its index among a request's `manifests`.
    manifest: int | None = None

    @property
    def runtime_kinds(self) -> tuple[Kind, ...]:
        key = self.description.api_version, self.description.kind
        return RUNTIME_KINDS[key[1]] if key in _RESOLVERS else ()


@dataclass(slots=True)
class Expansion:
    source: Operated
    workloads: list[Workload] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Warnings that also void a guarantee.
    doubts: list[str] = field(default_factory=list)


def expand(source: Operated, runtimes: Runtimes) -> Expansion:
    meta = convert({"metadata": source.obj.get("metadata")}, Named, source.where).metadata
    name = checked_name(source.obj, meta, source.where)
    try:
        expander = _Expander(source, name, generated=not meta.name, hook=meta.annotations.get(HELM_HOOK, ""))
        return expander.run(runtimes)
    except RecursionError:
        raise InvalidInputError(f"{source.where}: nested too deeply") from None
    except InvalidInputError as error:
        raise type(error)(f"{source.where}: {error}") from None


class _Expander:
    def __init__(self, source: Operated, name: str, generated: bool, hook: str) -> None:
        self._source = source
        self._name = name
        # As it appears in its pods' labels.
        self._label_name = name + GENERATED if generated else name
        self._hook = hook
        self._kind = member_kind(source.description)
        self._found = Expansion(source)

    def run(self, runtimes: Runtimes) -> Expansion:
        description, title = self._source.description, f"{self._kind}/{self._name}"
        resolved = Resolved(tidy(self._source.obj), [])
        if resolve := _RESOLVERS.get((description.api_version, description.kind)):
            resolved = resolve(resolved.obj, runtimes)
        self._found.doubts += [f"{title} {text}" for text in resolved.doubts]
        top = Scope(resolved.obj, resolved.obj)
        root = top.enter(description.root) if description.root else top
        understood = set()
        for pod_set, part, scope in self._pod_sets(root):
            if path := pod_set.template or pod_set.pod_spec:
                understood.add(id(scope.get(path)))
            if scope.allows(pod_set):
                self._add(pod_set, part, scope)
        if description.pod_sets and (place := _other_template(resolved.obj, understood)):
            raise InvalidInputError(
                f"{place[:200]} is a pod template that fastfit does not expect there; "
                f"correct it, or add {quoted(f'{description.kind}/{self._name}', 120)} to `skip`"
            )
        self._note(description.notes, root, title)
        if description.pod_sets and not self._found.workloads:
            self._found.doubts.append(f"{title} describes no pods of its own, so none was counted")
        return self._found

    def _pod_sets(self, root: Scope) -> Iterator[tuple[PodSet, str, Scope]]:
        for pod_set in self._source.description.pod_sets:
            if pod_set.each:
                yield from ((pod_set, *entry) for entry in root.entries(pod_set.each, pod_set.name_at))
            else:
                yield pod_set, pod_set.name or "", root

    def _add(self, pod_set: PodSet, part: str, scope: Scope) -> None:
        if len(self._found.workloads) >= MAX_POD_SETS:
            raise TooLargeError(f"it has more than {MAX_POD_SETS} sets of pods")
        if not re.fullmatch(r"[-\w.]{0,63}", part, re.ASCII):
            raise InvalidInputError(f"{scope.prefix[:-1]}: {quoted(part)} cannot be the value of a label")
        template = self._template(pod_set, scope)
        written = convert(template, Pod, "template").metadata
        for key, value in written.labels.items():
            refuse_template(value, key)
        added = self._filled(pod_set.labels, part)
        labels = written.labels | added
        selector = _selector(
            labels if pod_set.by_template_labels else added, self._filled(pod_set.except_labels, part)
        )
        if selector == LabelSelector():
            raise InvalidInputError("its pod template has no labels, by which its pods could be found")
        replicas = math.prod(map(scope.factor, pod_set.count))
        if any(map(scope.holds, pod_set.suspended)):
            replicas = 0
        name = f"{self._name}/{part}" if part else self._name
        member = Member(self._kind, self._source.namespace, name, selector, labels, replicas)
        for other in (each.member for each in self._found.workloads):
            if other.name == name or other.selector == selector:
                raise InvalidInputError(f"the pods of {other.title} and {member.title} cannot be told apart")
        pod = {"metadata": {"labels": labels, "annotations": written.annotations}, "spec": template["spec"]}
        self._found.workloads.append(Workload(member, pod, hook=self._hook, manifest=self._source.manifest))
        self._note(pod_set.notes, scope, member.title)

    def _template(self, pod_set: PodSet, scope: Scope) -> Object:
        template: Object = {"spec": {}}
        if path := pod_set.template or pod_set.pod_spec:
            place = scope.place(path)
            if (found := scope.get(path)) is None:
                raise InvalidInputError(f"{place} is missing")
            template = found if pod_set.template else {"spec": found}
            check = check_template if pod_set.template else check_pod_spec
            unknown = check(found, f"{place}.", pod_set.own_fields)
            self._found.warnings += [f"{self._source.where}: {text}" for text in unknown]
            if not convert(template, Pod, place).spec.containers:
                raise InvalidInputError(f"{place}: the pod has no containers")
        spec = dict(template["spec"])
        for each in filter(scope.allows, pod_set.adds):
            resources = scope.get(each.resources) if each.resources else None
            container = {
                "name": each.name,
                "resources": resources or {"requests": each.requests, "limits": each.limits},
            }
            group = "initContainers" if each.init else "containers"
            spec[group] = [*spec.get(group, ()), container]
        return template | {"spec": spec}

    def _filled(self, labels: dict[str, str], part: str) -> dict[str, str]:
        return {key: text.format(name=self._label_name, set=part) for key, text in labels.items()}

    def _note(self, notes: tuple[Note, ...], scope: Scope, title: str) -> None:
        for note in filter(scope.allows, notes):
            said = self._found.warnings if note.keeps_guarantee else self._found.doubts
            said.append(f"{title} {note.text}")


def _selector(labels: dict[str, str], excepted: dict[str, str]) -> LabelSelector:
    """A selector cannot match part of a value, so `Member` checks those with a generated suffix."""
    exact = {key: value for key, value in labels.items() if GENERATED not in value}
    rules = [Requirement(key, "Exists") for key in labels if key not in exact]
    rules += [Requirement(key, "NotIn", (value,)) for key, value in excepted.items()]
    return LabelSelector(exact, tuple(rules))


def _other_template(obj: Object, understood: set[int]) -> str:
    """The place of a list of containers that no pod set accounts for."""
    pending: list[tuple[str, Any]] = [("spec", obj.get("spec"))]
    while pending:
        place, value = pending.pop()
        if isinstance(value, list):
            pending += [(f"{place}[{index}]", each) for index, each in enumerate(value)]
        elif isinstance(value, dict) and id(value) not in understood:
            if isinstance(value.get("containers"), list):
                return place
            pending += [(f"{place}.{key}", each) for key, each in value.items()]
    return ""
