"""Finds the members of a gang that have finished. The ledger drops those, and a watch does not say why."""

from extender.cluster.interface import Cluster
from extender.cluster.kinds import POD
from extender.cluster.pacing import Pacer
from extender.model.decoding import decode
from extender.model.membership import GANG, GROUP_LABEL, JOB_SET, read_membership
from extender.model.objects import Pod
from extender.queue.gangs.gang import Gang, GangKey

# Their pods are always started again.
_ENDLESS = ("ReplicaSet", "StatefulSet", "DaemonSet")
_NAMING_LABELS = {"label": GANG, "scheduler-plugins": GROUP_LABEL}


async def find_finished(cluster: Cluster, key: GangKey, selector: str = "") -> list[Pod]:
    """Raises ApiError. `selector` spares a list of the whole namespace where no label names the gang."""
    if key.format in _NAMING_LABELS:
        selector = f"{_NAMING_LABELS[key.format]}={key.name}"
    found, pacer = [], Pacer()
    for raw in await cluster.list(POD, key.namespace, selector):
        await pacer.breathe()
        pod = decode(raw, Pod, "pod")
        said = read_membership(pod.metadata) if pod.finished else None
        if said is not None and (said.format, said.name) == key[1:]:
            found.append(pod)
    return found


async def find_succeeded(cluster: Cluster, gang: Gang) -> set[str]:
    """Return their UIDs. Raises ApiError."""
    members = gang.members
    controllers = {pod.controller for pod in members if pod.controller}
    if not members or (controllers and all(kind in _ENDLESS for kind, _ in controllers)):
        return set()
    if not (controllers or gang.departed):
        return set()
    # The pods of one controller have its name in a label. Those of several may not all have it.
    labels = members[0].labels if gang.key.format == "controller" else {}
    naming = [f"{key}={value}" for key, value in labels.items() if value == gang.title]
    job_sets = {pod.labels[JOB_SET] for pod in members if JOB_SET in pod.labels}
    found = set()
    for pod in await find_finished(cluster, gang.key, next(iter(naming), "")):
        # An earlier run may have left pods under the same name.
        owners = {(each.kind, each.name) for each in pod.metadata.owner_references}
        related = not owners.isdisjoint(controllers) or pod.metadata.labels.get(JOB_SET) in job_sets
        if pod.status.phase == "Succeeded" and (related or pod.uid in gang.departed):
            found.add(pod.uid)
    return found
