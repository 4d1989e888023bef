"""Takes fastfit's marks off the nodes before it is uninstalled."""

import logging
import time

from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import NODE, POD
from extender.ledger.records import PodRecord
from extender.model.autoscalers import OWN_MARKS
from extender.model.decoding import decode
from extender.model.objects import Named
from extender.queue.autoscaling.marks import write_marks

log = logging.getLogger(__name__)

# A pre-delete hook runs while the controller still does, which would put the marks straight back.
# This label on fastfit's own pods has it stand down until then, in seconds since 1970.
PAUSED_UNTIL = "fastfit.dev/no-autoscaling-until"
_OWN_PODS = "app.kubernetes.io/name=fastfit,app.kubernetes.io/component=scheduler"
_GRACE_SECONDS = 900


def pauses(pod: PodRecord, now: float) -> bool:
    until = pod.labels.get(PAUSED_UNTIL, "")
    return until.isdecimal() and now < int(until)


async def remove_marks(cluster: Cluster) -> list[str]:
    """Return the names of the nodes that had any. A caller may have rights to the pools alone."""
    try:
        own_pods = await cluster.list(POD, "", _OWN_PODS)
    except ApiError as error:
        if error.status != 403:
            raise
        log.warning("cannot look for fastfit's marks against scale-down: %s", error)
        return []
    patch = {"metadata": {"labels": {PAUSED_UNTIL: str(int(time.time()) + _GRACE_SECONDS)}}}
    for raw in own_pods:
        meta = decode(raw, Named, "pod").metadata
        try:
            await cluster.patch(POD, meta.namespace, meta.name, patch)
        except ApiError as error:
            log.warning("cannot tell pod %s/%s to stop marking nodes: %s", meta.namespace, meta.name, error)
    nodes = [decode(raw, Named, "node").metadata for raw in await cluster.list(NODE)]
    names = [meta.name for meta in nodes if OWN_MARKS in meta.annotations]
    for name in names:
        await write_marks(cluster, name, keep=False)
    return names
