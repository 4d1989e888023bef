"""Settles a Binding whose outcome is unknown."""

from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import POD
from extender.model.decoding import decode
from extender.model.objects import Metadata, Pod

FENCE = "fastfit.dev/fenced-at"


async def fetch_pod(cluster: Cluster, namespace: str, name: str) -> Pod | None:
    try:
        return decode(await cluster.get(POD, namespace, name), Pod, f"pod {namespace}/{name}")
    except ApiError as error:
        if error.status == 404:
            return None
        raise


def is_fenced_since(known: Metadata, seen: Pod) -> bool:
    return seen.metadata.annotations.get(FENCE) != known.annotations.get(FENCE)


async def fence(cluster: Cluster, namespace: str, name: str) -> Pod | None:
    """Return the pod once no Binding sent so far can land on it, or None if it is gone.

    A read proves nothing, since the Binding may come after it. But each Binding names the pod's
    version, so a write that moves that version shuts them all out.
    """
    while True:
        pod = await fetch_pod(cluster, namespace, name)
        if pod is None or pod.spec.node_name:
            return pod
        version = pod.metadata.resource_version
        # The value must differ from the one there, or the patch would change nothing and move nothing.
        mark = f"{version}+" if pod.metadata.annotations.get(FENCE) == version else version
        patch = {"metadata": {"resourceVersion": version, "annotations": {FENCE: mark}}}
        try:
            return decode(await cluster.patch(POD, namespace, name, patch), Pod, f"pod {namespace}/{name}")
        except ApiError as error:
            if error.status not in (404, 409):
                raise
