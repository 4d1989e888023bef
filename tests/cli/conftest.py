import pytest

from tests.cli.support import write
from tests.e2e.builders import node, placed_pod, pod


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """The options for one node with 6,000 and 16,000 MiB free, and a pod that waits for 20,000."""
    monkeypatch.chdir(tmp_path)
    objects = (
        node("n1", [24000, 16000]),
        placed_pod("train", "n1", "GPU-n1-0", 18000, namespace="research"),
        pod("waiter", 20000, namespace="web"),
    )
    return "--snapshot", write(tmp_path / "cluster.yaml", *objects)
