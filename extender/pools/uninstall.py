"""Lets pools be deleted once the controller is gone."""

import time

from extender.cluster.interface import ApiError, Cluster, ignore_not_found
from extender.cluster.kinds import POOL
from extender.model.decoding import decode
from extender.model.objects import Named
from extender.model.wording import timestamp
from extender.pools.objects import FINALIZER

# A pre-delete hook runs while the controller still does, which would put the finalizer straight back.
NO_FINALIZER_UNTIL = "fastfit.dev/no-finalizer-until"
_GRACE_SECONDS = 900
_TRIES = 10


async def remove_finalizers(cluster: Cluster) -> list[str]:
    """Take our finalizer off every pool and keep it off for a while. Return the pools' names."""
    names = []
    with ignore_not_found():
        names = [decode(raw, Named, "pool").metadata.name for raw in await cluster.list(POOL)]
    for name in names:
        await _remove_from(cluster, name)
    return names


async def _remove_from(cluster: Cluster, name: str) -> None:
    for tries_left in reversed(range(_TRIES)):
        try:
            meta = decode(await cluster.get(POOL, "", name), Named, "pool").metadata
            metadata = {
                "resourceVersion": meta.resource_version,
                "finalizers": [each for each in meta.finalizers if each != FINALIZER],
                "annotations": {NO_FINALIZER_UNTIL: timestamp(time.time() + _GRACE_SECONDS)},
            }
            await cluster.patch(POOL, "", name, {"metadata": metadata})
        except ApiError as error:
            if error.status == 409 and tries_left:
                continue
            if error.status != 404:
                raise
        return
