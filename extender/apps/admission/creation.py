"""Follows a pod template through the API server: what it becomes, and why it would be refused."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from extender.apps.admission.defaults import (
    SYSTEM_CLASSES,
    PriorityClass,
    breaches,
    unequal_requests,
    with_defaults,
    with_runtime_class,
)
from extender.apps.admission.lister import Lister
from extender.apps.admission.security import violations
from extender.apps.manifests.workloads import Object
from extender.apps.messages import Failure
from extender.apps.resource import REQUIREMENT
from extender.cluster import kinds
from extender.cluster.pacing import aside
from extender.model.errors import quoted
from extender.model.objects import Pod
from extender.model.width import read_within_limits
from extender.model.wording import some
from extender.scheduling.mutation import check_gang
from extender.scheduling.tolerations import with_resource_tolerations
from extender.settings import Settings

# Given a template, its namespace and whether a reservation claims it: the pod after our webhook.
Mutate = Callable[[Object, str, bool], Awaitable[Object]]

_VIOLATIONS_SHOWN = 5


@dataclass(slots=True)
class Creation:
    """Its messages do not name the workload."""

    template: Object
    failures: list[Failure] = field(default_factory=list)
    # What could not be known, and might have the pod refused.
    doubts: list[str] = field(default_factory=list)

    def refuse(self, reason: str, text: str, resource: str = "pod") -> None:
        if (failure := Failure(resource, reason, text)) not in self.failures:
            self.failures.append(failure)


async def create(
    lister: Lister,
    mutate: Mutate,
    settings: Settings,
    template: Object,
    namespace: str,
    kind: str,
    claimed: bool = False,
) -> Creation:
    """`kind` is that of the workload. Quota is left to the caller."""
    made, written = Creation(template), await read_pod(template)
    await _resolve_priority(made, written, lister)
    if kind == REQUIREMENT:
        return made
    ranges = await lister.limit_ranges(namespace)
    filled = await aside(template, lambda: with_defaults(made.template, ranges, kind == "DaemonSet"))
    made.template = await mutate(filled, namespace, claimed)
    await _resolve_runtime(made, lister)
    pod = await read_pod(made.template)
    if settings.scheduling.extended_resource_toleration:
        made.template = with_resource_tolerations(made.template, pod)
    problems = [*breaches(pod, ranges), *unequal_requests(pod)]
    if kind == "Pod":
        check_gang(made.template, settings)
    else:
        # A workload is validated as it is written, before any default or webhook could mend its pods.
        problems += unequal_requests(written)
    for resource, text in problems:
        made.refuse("LimitViolated", text, resource)
    await _check_namespace(made, namespace, lister)
    return made


async def read_pod(template: Object) -> Pod:
    return await aside(template, lambda: read_within_limits(template))


async def _resolve_priority(made: Creation, written: Pod, lister: Lister) -> None:
    classes, name = SYSTEM_CLASSES | await lister.priority_classes(), written.spec.priority_class_name
    known = await lister.knows(kinds.PRIORITY_CLASS)
    chosen = classes.get(name) if name else await lister.default_priority_class()
    if chosen is None and name:
        _missing(made, "PriorityClass", name, known)
    if chosen is None and (name or not known):
        return
    chosen = chosen or PriorityClass()
    resolved = {"priority": chosen.value, "preemptionPolicy": chosen.preemption_policy}
    for key, value in resolved.items():
        if made.template["spec"].get(key) not in (None, value):
            text = f"spec.{key} differs from that of the pod's class; leave it out, and set priorityClassName"
            made.refuse("PriorityMismatch", text)
    resolved["priorityClassName"] = chosen.metadata.name
    made.template = made.template | {"spec": made.template["spec"] | resolved}


async def _resolve_runtime(made: Creation, lister: Lister) -> None:
    spec = made.template["spec"]
    if not (name := str(spec.get("runtimeClassName") or "")):
        return
    if (runtime := await lister.runtime_class(name)) is None:
        _missing(made, "RuntimeClass", name, await lister.knows(kinds.RUNTIME_CLASS))
        return
    for key, value in runtime.scheduling.node_selector.items():
        if spec.get("nodeSelector", {}).get(key, value) != value:
            text = f"the nodeSelector's {key} conflicts with that of RuntimeClass {name}"
            made.refuse("RuntimeClassConflict", text)
    made.template = with_runtime_class(made.template, runtime)


def _missing(made: Creation, kind: str, name: str, known: bool) -> None:
    if known:
        made.refuse(f"{kind}NotFound", f"{kind} {quoted(name)} does not exist, so no pod can be created")
    else:
        made.doubts.append(
            f"whether {kind} {quoted(name)} exists is not known, and no pod is created without it"
        )


async def _check_namespace(made: Creation, name: str, lister: Lister) -> None:
    namespace = await lister.namespace(name)
    if namespace.problem:
        made.doubts.append(namespace.problem)
    for metadata in namespace.versions:
        if metadata.deletion_timestamp:
            made.refuse("NamespaceTerminating", f"namespace {name} is being deleted, and takes no new pods")
        policy, found, certain = await aside(
            made.template, partial(violations, made.template, metadata.labels)
        )
        text = f"Pod Security {policy}: {some(list(found), _VIOLATIONS_SHOWN, len(found))}"
        if certain:
            made.refuse("PodSecurityViolated", f"the namespace enforces {text}")
        elif found:
            made.doubts.append(f"some versions of Kubernetes refuse its pods under {text}")
