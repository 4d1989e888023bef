"""Sorts an app's manifests into workloads, and the objects that bear on where their pods go."""

import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from extender.apps.manifests.catalogue import descriptions
from extender.apps.manifests.expansion import Expansion, Operated, expand
from extender.apps.manifests.inert import makes_no_pods
from extender.apps.manifests.runtimes import RUNTIME_KINDS, Runtimes
from extender.apps.manifests.spelling import check_spelling, refuse_template
from extender.apps.manifests.workloads import HELM_HOOK, WORKLOAD_KINDS, Object, Workload, read_workload
from extender.cluster import kinds
from extender.cluster.leftovers import free_later
from extender.cluster.pacing import Pacer
from extender.devices.sources import vendor_domains
from extender.files.documents import objects_in_steps
from extender.files.fields import check_text
from extender.model.decoding import convert, tidy
from extender.model.errors import InvalidInputError, TooLargeError, quoted
from extender.model.objects import Named
from extender.settings.kinds import KindDescription

MAX_OBJECTS = 5000
MAX_PODS = 5000

CONTEXT_KINDS = {
    kind.name: kind
    for kind in (
        kinds.LIMIT_RANGE,
        kinds.RESOURCE_QUOTA,
        kinds.VOLUME_CLAIM,
        kinds.RUNTIME_CLASS,
        kinds.PRIORITY_CLASS,
        kinds.NAMESPACE,
        kinds.RESOURCE_CLAIM,
        kinds.CLAIM_TEMPLATE,
    )
}
_KNOWN = {name.lower(): kind for name, kind in (WORKLOAD_KINDS | CONTEXT_KINDS).items()}
_GPU_RESOURCE = re.compile(r".*/.*gpu")
_RUNTIMES = {(kind.api_version, kind.name): kind for pair in RUNTIME_KINDS.values() for kind in pair}


@dataclass(slots=True)
class Manifests:
    workloads: list[Workload] = field(default_factory=list)
    # By kind: LimitRanges, ResourceQuotas, claims, classes and Namespaces that come with the app.
    context: dict[str, list[Object]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # Warnings that also void a guarantee.
    doubts: list[str] = field(default_factory=list)
    # The objects of described kinds. Their workloads are among `workloads` too.
    expansions: list[Expansion] = field(default_factory=list)
    # By kind, namespace and name. One that serves the whole cluster has no namespace.
    runtimes: dict[tuple[str, str, str], Object] = field(default_factory=dict)

    def runtimes_for(self, source: Operated) -> Runtimes:
        wanted = [kind.name for kind in source.runtime_kinds]
        return {
            (kind, name): obj
            for (kind, namespace, name), obj in self.runtimes.items()
            if kind in wanted and namespace in ("", source.namespace)
        }

    def all_warnings(self) -> list[str]:
        return self.warnings + [text for each in self.expansions for text in each.warnings]

    def all_doubts(self) -> list[str]:
        return self.doubts + [text for each in self.expansions for text in each.doubts]


async def read_text(text: str, source: str, pacer: Pacer) -> list[Object]:
    """Parse the YAML or JSON of a request in slices, and stop at the first object too many."""
    text = text.encode(errors="replace").decode("utf-8-sig")
    objects = []
    for obj in objects_in_steps(text, source, most=MAX_OBJECTS):
        if obj is not None:
            objects.append(obj)
        if pacer.spent:
            await pacer.breathe()
    return free_later(objects)


async def read_manifests(
    given: Sequence[Object] | str,
    namespace: str,
    skip: Sequence[str],
    pacer: Pacer,
    own_kinds: Sequence[KindDescription] = (),
) -> Manifests:
    objects = await read_text(given, "manifests", pacer) if isinstance(given, str) else given
    places = deque((index, f"manifests[{index}]", obj) for index, obj in enumerate(objects))
    if given and not places:
        raise InvalidInputError("manifests: the text holds no objects")
    found, seen, described = Manifests(), 0, descriptions(own_kinds)
    operated: list[Operated] = []
    while places:
        await pacer.breathe()
        if seen + len(places) > MAX_OBJECTS:
            raise TooLargeError(f"manifests: more than {MAX_OBJECTS} objects")
        seen += 1
        index, where, obj = places.popleft()
        try:
            head = convert(_head(obj, where), Named, where)
            if head.kind.endswith("List") and isinstance(obj.get("items"), list):
                items = [(index, f"{where}.items[{at}]", item) for at, item in enumerate(obj["items"])]
                places.extendleft(reversed(items))
                continue
            # Text has been through this check as it was parsed.
            if not isinstance(given, str):
                for _ in check_text(obj, where):
                    await pacer.breathe()
            before = len(found.workloads)
            if source := _sort(found, obj, head, namespace, skip, where, described):
                operated.append(replace(source, manifest=index))
            found.workloads[before:] = [replace(w, manifest=index) for w in found.workloads[before:]]
        except InvalidInputError as error:
            error.manifest = index
            raise
    # Last, because a runtime may follow the object that names it.
    for source in operated:
        await pacer.breathe()
        try:
            found.expansions.append(expand(source, found.runtimes_for(source)))
        except InvalidInputError as error:
            error.manifest = source.manifest
            raise
        found.workloads += found.expansions[-1].workloads
        if len(found.workloads) > MAX_OBJECTS:
            raise TooLargeError(f"manifests: more than {MAX_OBJECTS} sets of pods")
    keys = [each.member.key for each in found.workloads]
    if len(set(keys)) < len(keys):
        kind, _, name = next(key for key in keys if keys.count(key) > 1)
        raise InvalidInputError(f"manifests: {kind}/{name} is given twice")
    return found


def check_size(workloads: Sequence[Workload]) -> None:
    if (pods := sum(each.member.replicas for each in workloads)) > MAX_PODS:
        largest = max(workloads, key=lambda each: each.member.replicas).member
        raise TooLargeError(
            f"manifests: the app has {pods} pods, and at most {MAX_PODS} are tried; "
            f"{largest.title} has {largest.replicas} replicas"
        )


def _head(obj: Any, where: str) -> Object:
    if not isinstance(obj, dict) or not obj.get("kind"):
        raise InvalidInputError(f"{where} has no `kind`, so it is not a Kubernetes object: {quoted(obj)}")
    return {key: obj.get(key) for key in ("apiVersion", "kind", "metadata")}


def _sort(
    found: Manifests,
    obj: Object,
    head: Named,
    namespace: str,
    skip: Sequence[str],
    at: str,
    described: Mapping[tuple[str, str], KindDescription],
) -> Operated | None:
    """Add the object to `found`, or return it if its kind is a described one."""
    title = f"{head.kind}/{head.metadata.name}"
    where = f"{at} ({title[:120]})"
    refuse_template(head.kind, f"{at}: kind")
    hooks = head.metadata.annotations.get(HELM_HOOK)
    if hooks is not None and not re.search(r"-(install|upgrade)", hooks):
        return None
    if head.kind in skip or title in skip:
        found.warnings.append(f"{title} was skipped, so any pods that it makes were not counted")
        return None
    if description := described.get((head.api_version, head.kind)):
        return Operated(description, obj, head.metadata.namespace or namespace, where)
    kind = _KNOWN.get(head.kind.lower())
    group = head.api_version.rpartition("/")[0]
    # No other project defines kinds in these groups, so a near miss is a mistake.
    if kind is not None and group in ("", "extensions", kind.group):
        if head.kind != kind.name or (head.api_version and group != kind.group):
            raise InvalidInputError(
                f"{where}: write `apiVersion: {kind.api_version}` and `kind: {kind.name}`"
            )
        if kind.name in WORKLOAD_KINDS:
            found.warnings += check_spelling(obj, where)
            found.workloads.append(read_workload(kind.name, obj, namespace, where))
        else:
            metadata = {"name": head.metadata.name, "namespace": head.metadata.namespace or namespace}
            found.context.setdefault(kind.name, []).append(
                obj | {"metadata": metadata | {"labels": head.metadata.labels}}
            )
    elif runtime := _RUNTIMES.get((head.api_version, head.kind)):
        home = (head.metadata.namespace or namespace) if runtime.namespaced else ""
        found.runtimes[runtime.name, home, head.metadata.name] = tidy(obj)
    elif head.kind in ("HorizontalPodAutoscaler", "ScaledObject"):
        found.warnings.append(f"{title} may add replicas, which were not counted")
    # A Service with a pod template is Knative's, under the wrong `apiVersion`.
    elif not makes_no_pods(group, head.kind) or (head.kind == "Service" and _sign_of_pods(obj)):
        found.doubts.append(_left_out(obj, head, where, described))
    return None


def _left_out(obj: Object, head: Named, where: str, described: Iterable[tuple[str, str]]) -> str:
    """The warning for an object of an unknown kind. If it plainly makes pods, a warning is not enough."""
    title = f"{head.kind}/{head.metadata.name}"
    if sign := _sign_of_pods(obj):
        versions = [version for version, kind in described if kind == head.kind]
        known = f" (it knows the {head.kind} of {' and '.join(versions)})" if versions else ""
        raise InvalidInputError(
            f"{where} holds {sign}, and fastfit cannot tell which pods it makes{known}; "
            f"add {quoted(title, 120)} to `skip` to admit the rest, and cover it with `requirement`"
        )
    return (
        f"{title[:120]} ({head.api_version[:120] or 'no apiVersion'}) is of a kind that fastfit "
        "does not know, so any pods that it makes were not counted"
    )


def _sign_of_pods(obj: Object) -> str:
    pending: list[Any] = [obj]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            if isinstance(value.get("containers"), list):
                return "a pod template"
            for side in (value.get("limits"), value.get("requests"), value.get("resources")):
                if isinstance(side, dict) and any(
                    _names_a_gpu(str(name)[:100]) and size not in (0, "0") for name, size in side.items()
                ):
                    return "a GPU request"
            pending += value.values()
    return ""


def _names_a_gpu(name: str) -> bool:
    return name == "gpu" or name.startswith(vendor_domains()) or bool(_GPU_RESOURCE.match(name))
