"""Says at start which writes this account lacks, before a pod has to find out."""

import logging

import msgspec

from extender.cluster.interface import ApiError
from extender.cluster.kinds import Kind
from extender.core.core import Core

log = logging.getLogger(__name__)

_OWN_REVIEW = Kind("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", False)
# Verb, API group, resource, and what it is for. An informer reports its own list and watch.
_BINDING = [
    ("create", "", "pods/binding", "bind pods"),
    ("get", "", "pods", "settle binds"),
    ("patch", "", "pods", "label and settle binds"),
    ("patch", "", "pods/status", "nominate nodes for waiting pods"),
    ("get", "", "nodes", "take node locks"),
    ("patch", "", "nodes", "take node locks"),
    ("create", "", "events", "record events"),
]
_MOVING = [("create", "", "pods/eviction", "move pods")]
_ALLOCATING = [
    ("get", "resource.k8s.io", "resourceclaims", "allocate devices"),
    ("create", "resource.k8s.io", "resourceclaims", "serve plain requests through a DeviceClass"),
    ("patch", "resource.k8s.io", "resourceclaims", "allocate devices"),
    ("patch", "resource.k8s.io", "resourceclaims/status", "allocate devices"),
    ("patch", "resource.k8s.io", "resourceclaims/binding", "allocate devices from Kubernetes 1.36"),
]
_CHECKING_CALLERS = [
    ("create", "authentication.k8s.io", "tokenreviews", "check callers"),
    ("create", "authorization.k8s.io", "subjectaccessreviews", "check callers"),
]
# In fastfit's own namespace.
_AUTOSCALING = [
    ("create", "", "pods", "ask for nodes"),
    ("patch", "", "pods/status", "ask for nodes"),
    ("delete", "", "pods", "withdraw requests for nodes"),
]


async def report_missing(core: Core) -> None:
    await core.until_ready()
    needed = _BINDING + _CHECKING_CALLERS if core.settings.server.tls_listen else _BINDING
    if core.settings.moves.after_seconds is not None:
        needed = needed + _MOVING
    if core.settings.dra.allocate:
        needed = needed + _ALLOCATING
    await _report(core, needed)
    if core.settings.autoscaling.enabled:
        await _report(core, _AUTOSCALING, core.settings.own_namespace)


async def _report(core: Core, needed: list[tuple[str, str, str, str]], namespace: str = "") -> None:
    role = f"a Role of namespace {namespace}" if namespace else "a ClusterRole"
    for verb, group, path, purpose in needed:
        resource, _, subresource = path.partition("/")
        attributes = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        attributes["namespace"] = namespace
        try:
            raw = await core.cluster.create(_OWN_REVIEW, "", {"spec": {"resourceAttributes": attributes}})
        except ApiError as error:
            log.warning("could not check this account's permissions: %s", error)
            return
        if not msgspec.json.decode(raw)["status"]["allowed"]:
            name = f"{path}.{group}".rstrip(".")
            log.warning(
                "missing permission to %s: grant this account %s on %s in %s", purpose, verb, name, role
            )
