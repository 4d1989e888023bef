"""Gangs in a cluster in memory."""

import asyncio

from extender.cluster.kinds import POD_GROUP, VOLCANO_POD_GROUP
from extender.cluster.pacing import run_now
from extender.ledger.question import make_offer
from extender.model.membership import GANG, GROUP_LABEL, SIZE, VOLCANO_GROUP
from tests.e2e.builders import node, pod
from tests.queue.support import TURNED_AWAY, World

CARD = 16_000
RACK = "example.com/rack"
ZONE = "example.com/zone"


def members(name, count, size=None, notes=None, first=0, **asks):
    """Each takes a whole card unless `asks` says otherwise."""
    notes = {SIZE: str(size or count)} | (notes or {})
    return [
        pod(f"{name}-{index}", labels={GANG: name}, annotations=notes, **(asks or {"gpus": 1}))
        for index in range(first, first + count)
    ]


def pod_group(name, size, kind=POD_GROUP, owner="", **spec):
    owners = [{"apiVersion": "example.com/v1", "kind": owner, "name": name, "uid": name}] if owner else []
    metadata = {"name": name, "namespace": "default", "ownerReferences": owners}
    return {
        "apiVersion": kind.api_version,
        "kind": "PodGroup",
        "metadata": metadata,
        "spec": {"minMember": size} | spec,
    }


def grouped(group, count, role="", first=0, labels=None, notes=None, **asks):
    """Members of a result of `pod_group`. Each takes a whole card unless `asks` says otherwise."""
    name, labels, notes = group["metadata"]["name"], dict(labels or {}), dict(notes or {})
    if group["apiVersion"] == VOLCANO_POD_GROUP.api_version:
        notes[VOLCANO_GROUP] = name
    else:
        labels[GROUP_LABEL] = name
    return [
        pod(f"{name}-{role}{index}", labels=labels, annotations=notes, **(asks or {"gpus": 1}))
        for index in range(first, first + count)
    ]


def nodes(count, cards=1, prefix="n", **labels):
    named = {{"rack": RACK, "zone": ZONE}[key]: value for key, value in labels.items()}
    return [node(f"{prefix}{index}", [CARD] * cards, labels=named) for index in range(count)]


MPI_WORKER = {
    "training.kubeflow.org/operator-name": "mpi-operator",
    "training.kubeflow.org/job-role": "worker",
}
LWS = "leaderworkerset.sigs.k8s.io/"


class GangWorld(World):
    @property
    def controller(self):
        return self.runtime.waiting.gangs

    def why(self, name, nodes=None):
        """The reason of the pod's refusal, or "" if it passes."""
        decision = self.core.scheduler.filter(self.record(name), make_offer(self.ledger, nodes))
        return "" if decision.nodes() else next(iter(decision.failures().values())).name

    def schedule(self, *names, nodes=None):
        """Play kube-scheduler once for these pods, or for all that wait. Return where each was bound."""
        bound = {}
        for name in names or [each.name for each in self.ledger.pending.values()]:
            if found := self.place(name, nodes):
                run_now(self.core.binder.bind("default", name, "", found[0]))
                bound[name] = found[0]
            else:
                self.put(self.pods()[name] | {"status": TURNED_AWAY})
        return bound

    def round(self, seconds=0):
        """Let time pass, run each of the controller's tasks, and return the pods that it woke."""
        before = self.stamps()
        self.now += seconds
        controller = self.controller
        for task in (
            self.core.keep_holds,
            controller.plan,
            controller.count_successes,
            controller.workloads.find_late,
        ):
            run_now(task())
        run_now(self.controller.plan())
        asyncio.run(self.controller.wake())
        return sorted(name for name, stamp in self.stamps().items() if stamp != before[name])

    def held(self):
        self.core.reservations.settle()
        return sorted(hold.pod.node for hold in self.ledger.holds if not hold.lent_to)

    def finish(self, name, phase):
        self.put(self.pods()[name] | {"status": {"phase": phase}})
