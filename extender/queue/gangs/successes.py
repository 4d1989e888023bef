"""Finds the members of a gang that have succeeded. The ledger drops those, and a watch does not say why."""

from extender.cluster.interface import Cluster
from extender.cluster.kinds import POD
from extender.cluster.pacing import Pacer
from extender.model.decoding import decode
from extender.model.membership import read_membership
from extender.model.objects import Pod
from extender.queue.gangs.gang import Gang

# Their pods are always started again.
_ENDLESS = ("ReplicaSet", "StatefulSet", "DaemonSet")


async def find_succeeded(cluster: Cluster, gang: Gang) -> set[str]:
    """Return their UIDs. Raises ApiError."""
    members = [*gang.waiting.values(), *gang.bound.values()]
    controllers = {pod.controller for pod in members if pod.controller}
    if not members or (controllers and all(kind in _ENDLESS for kind, _ in controllers)):
        return set()
    if not (controllers or gang.departed):
        return set()
    # Operators put the gang's name in a label, which spares a list of the whole namespace.
    naming = [f"{key}={value}" for key, value in members[0].labels.items() if value == gang.title]
    found, pacer = set(), Pacer()
    for raw in await cluster.list(POD, gang.key.namespace, next(iter(naming), "")):
        await pacer.breathe()
        pod = decode(raw, Pod, "pod")
        said = read_membership(pod.metadata)
        if pod.status.phase != "Succeeded" or said is None or (said.format, said.name) != gang.key[1:]:
            continue
        # An earlier run may have left pods under the same name.
        owners = {(each.kind, each.name) for each in pod.metadata.owner_references}
        if pod.uid in gang.departed or not owners.isdisjoint(controllers):
            found.add(pod.uid)
    return found
