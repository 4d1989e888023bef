"""A cluster in memory with pods that may be moved, and the controllers that replace them."""

import copy
from itertools import count

from extender.cluster.pacing import run_now
from extender.model.wording import timestamp
from tests.e2e.builders import ALLOCATED, node, placed_pod, pod, running_status
from tests.queue.gang_support import CARD, GangWorld, members
from tests.queue.support import TURNED_AWAY

LONG_AGO = "2020-01-01T00:00:00Z"


def owned(made, kind="ReplicaSet"):
    """With a controller of its own name. Its finalizer stands for a grace period."""
    name = made["metadata"]["name"]
    made["metadata"] |= {"uid": f"uid-{name}", "creationTimestamp": LONG_AGO, "finalizers": ["test/grace"]}
    made["metadata"].setdefault("labels", {})
    made["spec"].setdefault("schedulerName", "fastfit")
    if kind:
        made["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return made


def running(name, on, mib=2000, card=0, kind="ReplicaSet", **options):
    options.setdefault("labels", {"app": name})
    made = owned(placed_pod(name, on, f"GPU-{on}-{card}", mib, **options), kind)
    return made | {"status": running_status(made)}


def waiting(*pods):
    for each in pods:
        each["metadata"]["creationTimestamp"] = LONG_AGO
    return [each | {"status": TURNED_AWAY} for each in pods]


def eleven_small_pods():
    """One on each node of eight cards, and a job that needs four whole nodes."""
    nodes = [node(f"n{index:02}", [CARD] * 8) for index in range(11)]
    small = [running(f"small-{index:02}", f"n{index:02}", 9000) for index in range(11)]
    return [*nodes, *small, *waiting(*members("job", 4, gpus=8))]


def two_halves(**options):
    """Moving `first` to node b frees a's card for `big`. `second` cannot move."""
    nodes = [node("a", [CARD]), node("b", [CARD])]
    pods = [running("first", "a", 6000, **options), running("second", "b", 6000, kind="")]
    return [*nodes, *pods, *waiting(pod("big", CARD))]


def budget(app, allowed):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}},
        "status": {"disruptionsAllowed": allowed},
    }


class MoveWorld(GangWorld):
    serial = count()

    @property
    def moves(self):
        return self.runtime.waiting.moves

    def defrag(self, name=None, apply=False):
        return run_now(self.moves.defrag(name and self.ledger.pods_in("default")[name], "", apply))

    def plan(self, name=None):
        return [(each.pod.partition("/")[2], each.source, each.to) for each in self.defrag(name).moves]

    def fail_over(self):
        self.restart()
        run_now(self.moves.executor.restore())

    def advance(self, seconds=0):
        """Run the executor until it waits, and return the pods that are being evicted."""
        self.now += seconds
        for _ in range(4):
            run_now(self.core.keep_holds())
            run_now(self.moves.executor.advance())
        return sorted(each.name for each in self.ledger.pods.values() if each.terminating)

    def replace(self, name, gone=True):
        """Play the pod's controller, and return the name of the new pod."""
        old = self.pods()[name]
        if gone:
            self.drop(name)
        new = copy.deepcopy(old)
        del new["spec"]["nodeName"]
        new.pop("status", None)
        kept = {key: old["metadata"][key] for key in ("namespace", "labels", "ownerReferences", "finalizers")}
        new["metadata"] = kept | {
            "name": f"{name}-r{next(self.serial)}",
            "creationTimestamp": timestamp(self.now),
        }
        self.put(new)
        return new["metadata"]["name"]

    def start(self, name):
        self.put(self.pods()[name] | {"status": running_status(self.pods()[name])})

    def complete(self, name):
        """Replace an evicted pod, and return the node of the new one."""
        new = self.replace(name)
        where = self.schedule(new)[new]
        self.start(new)
        return where

    def card_of(self, name):
        return self.pods()[name]["metadata"]["annotations"][ALLOCATED].partition(",")[0]
