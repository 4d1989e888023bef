"""The queue in a cluster in memory, whose kube-scheduler tries pods as they were created."""

import asyncio

from extender.cluster.pacing import run_now
from extender.model.timing import EXPECTED_RUNTIME
from extender.model.visibility import sees_all
from extender.model.wording import timestamp
from tests.e2e.builders import pod
from tests.queue.gang_support import GangWorld

PATIENCE = 600
VOLUMES = [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]


def job(name, cards=1, runtime=None, **more):
    return pod(name, gpus=cards, annotations={EXPECTED_RUNTIME: runtime} if runtime else {}, **more)


class LineWorld(GangWorld):
    def __init__(self, *objects, patience=PATIENCE, **settings):
        super().__init__(*objects, queue={"patienceSeconds": patience}, **settings)

    def put(self, *objects):
        for each in objects:
            super().put(each | {"metadata": {"creationTimestamp": timestamp(self.now)} | each["metadata"]})

    def submit(self, *pods):
        """Create the pods a second after all others, and return those that start."""
        self.now += 1
        self.put(*pods)
        return sorted(self.schedule(*(each["metadata"]["name"] for each in pods)))

    def wait(self, seconds=0):
        """Let time pass, run the tasks, and return the pods that they woke."""
        before, tasks = self.stamps(), self.runtime.waiting.queue_controller
        self.round(seconds)
        run_now(tasks.serve())
        run_now(tasks.note())
        asyncio.run(tasks.wake())
        self.round()
        return sorted(name for name, stamp in self.stamps().items() if stamp != before[name])

    def end(self, *names):
        """Return the pods that start when these have ended."""
        for name in names:
            self.drop(name)
        return sorted(self.schedule())

    def standings(self, sees=sees_all):
        return {each.name: each for each in run_now(self.runtime.waiting.survey()).standings(sees)}

    def reasons(self):
        return [(name, each.reason) for name, each in self.standings().items()]

    def explain(self, name):
        return asyncio.run(self.runtime.explain(self.pods()[name]))
