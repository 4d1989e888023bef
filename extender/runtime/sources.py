"""Where the objects come from: a live cluster, a snapshot, or the demo."""

from pathlib import Path

from extender.cluster.interface import Cluster
from extender.cluster.memory import MemoryCluster
from extender.cluster.snapshot import read_snapshot

DEMO = Path(__file__).with_name("demo.yaml")


async def open_cluster(snapshot: Path | None, kubeconfig: Path | None, context: str | None = None) -> Cluster:
    if snapshot is not None:
        cluster = MemoryCluster()
        for each in read_snapshot(snapshot):
            cluster.put(each)
        return cluster
    # Its imports take a second, which a snapshot can do without.
    from extender.cluster.live import connect

    return await connect(kubeconfig, context)
