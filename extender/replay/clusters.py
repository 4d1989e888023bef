"""The clusters of the packing experiment: a plain one, and one whose server moves pods."""

from collections.abc import Iterable
from itertools import count
from typing import Any

from extender.cluster.pacing import run_now
from extender.model.wording import timestamp
from extender.runtime.api import Fastfit, Object

# With the default cap of 20 an hour, this allows one move for 20 arrivals.
SECONDS_PER_ARRIVAL = 9


class PackedCluster(Fastfit):
    def __init__(self, nodes: Iterable[Object], settings: Object) -> None:
        self.moves = 0
        self._now = 0.0
        super().__init__(settings=settings, clock=lambda: self._now)
        for node in nodes:
            self.apply(node)

    def arrive(self, manifest: dict[str, Any]) -> str | None:
        """Bind the pod and return its node, or drop it."""
        return self._start(manifest)

    def _start(self, pod: Object) -> str | None:
        if (node := self.place(pod)) is not None:
            self.bind(pod, node)
        return node


class MovingCluster(PackedCluster):
    """It plays the controller of each pod, and a kubelet under which pods stop and start at once."""

    def __init__(self, nodes: Iterable[Object], settings: Object) -> None:
        super().__init__(nodes, settings)
        self._serial = count()
        self._manifests: dict[str, dict[str, Any]] = {}

    def arrive(self, manifest: dict[str, Any]) -> str | None:
        self._now += SECONDS_PER_ARRIVAL
        name = manifest["metadata"]["name"]
        self._manifests[name] = manifest
        pod = self._create(name)
        node = self._start(pod)
        if node is None and self._make_room():
            node = self._start(pod)
            assert node is not None, "the moves were made for this pod"
            self._advance()
        if node is None:
            self.delete("Pod", name)
        return node

    def _make_room(self) -> bool:
        moves = self._runtime.waiting.moves
        run_now(moves.serve_next(0))
        if (underway := moves.executor.underway) is None:
            return False
        for step in underway.plan.steps:
            self._advance()
            assert step.uid not in self._core.ledger.pods, underway.plan.stopped
            node = self._start(self._create(step.manifest.metadata.name))
            assert node == step.node, "a replacement goes to the place that is held for it"
            self.moves += 1
            self._advance()
        self._advance()
        return True

    def _advance(self) -> None:
        run_now(self._runtime.waiting.moves.executor.advance())

    def _create(self, name: str) -> dict[str, Any]:
        manifest = self._manifests[name]
        metadata = {
            "uid": f"uid-{next(self._serial)}",
            "creationTimestamp": timestamp(self._now),
            "ownerReferences": [{"kind": "StatefulSet", "name": name, "controller": True}],
        }
        # Nothing reads the phase of a pod until it is bound.
        pod = manifest | {"metadata": manifest["metadata"] | metadata, "status": {"phase": "Running"}}
        self.apply(pod)
        return pod
