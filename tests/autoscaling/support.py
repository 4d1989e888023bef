"""A cluster in memory that can grow."""

import json

from extender.cluster.kinds import NODE
from extender.cluster.pacing import run_now
from extender.model.autoscalers import KEEP_MARKS
from extender.model.visibility import sees_all
from extender.model.wording import timestamp
from extender.settings.autoscaling import INSTANCE_TYPE
from tests.e2e.builders import node, placed_pod, pod
from tests.queue.gang_support import CARD, GangWorld

QUARTER = CARD // 4
WAIT = 600


def declared(name, cards, **more):
    usual = {"selector": {INSTANCE_TYPE: name}, "cpu": "64", "memory": "512Gi", "cardMemory": CARD}
    return usual | {"cards": cards} | more


def typed(name, kind, cards, labels=None, **more):
    return node(name, [CARD] * cards, labels={INSTANCE_TYPE: kind} | (labels or {}), **more)


def full(name, kind, cards, **more):
    """A node, and a pod on each of its cards."""
    pods = [placed_pod(f"on-{name}-{index}", name, f"GPU-{name}-{index}", CARD) for index in range(cards)]
    return [typed(name, kind, cards, **more), *pods]


def quarters(count, prefix="q", **more):
    return [pod(f"{prefix}{index}", QUARTER, **more) for index in range(count)]


class GrowingWorld(GangWorld):
    def __init__(self, *objects, types=(), max_nodes=50, enabled=True, **settings):
        block = {"enabled": enabled, "maxNodes": max_nodes, "nodeTypes": list(types), "ownPod": "fastfit-0"}
        super().__init__(*objects, autoscaling=block, **settings)

    def join(self, *nodes):
        """Add nodes that were created just now."""
        self.put(
            *(
                each | {"metadata": each["metadata"] | {"creationTimestamp": timestamp(self.now)}}
                for each in nodes
            )
        )

    def rounds(self, seconds=0):
        """Let time pass, and run each task as often as it takes to act."""
        self.now += seconds
        autoscaling = self.runtime.autoscaling
        for task in (autoscaling.ask, autoscaling.ask, autoscaling.examine, autoscaling.mark):
            run_now(task())

    def view(self, sees=sees_all):
        self.rounds()
        return run_now(self.runtime.autoscaling.view(sees))

    def asked(self):
        """How many placeholders each instance type has."""
        self.rounds()
        kinds = [each["spec"]["nodeSelector"][INSTANCE_TYPE] for each in self.placeholders()]
        return {kind: kinds.count(kind) for kind in kinds}

    def placeholders(self):
        return [each for name, each in self.pods().items() if name.startswith("fastfit-node-")]

    def outcomes(self):
        return {each.name: each.reason for each in self.view().waiting}

    def nodes(self):
        return {each["metadata"]["name"]: each for each in map(json.loads, self.cluster.objects(NODE))}

    def notes(self, name):
        notes = self.nodes()[name]["metadata"].get("annotations", {})
        return {key: value for key, value in notes.items() if not key.startswith("hami.io/")}

    def kept(self):
        """The reason of each node that is kept, having checked that just those are marked."""
        reasons = {each.node: each.reason for each in self.view().kept}
        marked = {
            name for name in self.nodes() if all(self.notes(name).get(key) == "true" for key in KEEP_MARKS)
        }
        assert marked == reasons.keys()
        return reasons
