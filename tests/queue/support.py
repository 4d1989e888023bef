"""A cluster in memory with a clock of its own, and the part that kube-scheduler plays in it."""

import asyncio
import json

from extender.cluster.kinds import EVENT, POD
from extender.cluster.memory import MemoryCluster
from extender.ledger.question import make_offer
from extender.model.decoding import convert, decode
from extender.model.objects import Pod
from extender.runtime.runtime import Runtime
from extender.scheduling.steering import RETRIED
from extender.settings import Settings

TURNED_AWAY = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}


class World:
    def __init__(self, *objects, **settings):
        self.now = 1_700_000_000.0
        self.cluster = MemoryCluster(lambda: self.now)
        self._settings = convert(settings, Settings, "settings")
        self.put(*objects)
        self.restart()

    def restart(self):
        asyncio.run(self.cluster.close())
        self.runtime = Runtime(self.cluster, self._settings, lambda: self.now)
        self.core = self.runtime.core
        self.ledger = self.core.ledger

    def put(self, *objects):
        for each in objects:
            self.cluster.put(each)

    def drop(self, name, namespace="default"):
        assert self.cluster.drop(POD, namespace, name)

    def pods(self):
        return {each["metadata"]["name"]: each for each in map(json.loads, self.cluster.objects(POD))}

    def record(self, name, namespace="default"):
        return self.ledger.read(decode(asyncio.run(self.cluster.get(POD, namespace, name)), Pod, "pod"))

    def place(self, name, nodes=None, namespace="default"):
        record = self.record(name, namespace)
        return self.core.scheduler.place(record, make_offer(self.ledger, nodes)).nodes()

    def bind(self, name, node, namespace="default"):
        asyncio.run(self.core.binder.bind(namespace, name, self.record(name, namespace).uid, node))

    def turn_away(self, *pods, nodes=None):
        for each in pods:
            self.put(each | {"status": TURNED_AWAY})
            assert self.place(each["metadata"]["name"], nodes, each["metadata"]["namespace"]) == []

    def stamps(self):
        return {
            name: pod["metadata"].get("annotations", {}).get(RETRIED) for name, pod in self.pods().items()
        }

    def retry(self, seconds=0.5):
        """Let time pass, run a round, and return the names of the pods that it wrote to."""
        before = self.stamps()
        self.now += seconds
        self.ledger.holds.expire()
        asyncio.run(self.runtime.waiting.retries.retry())
        return [name for name, stamp in self.stamps().items() if stamp != before[name]]

    def keep(self):
        self.core.reservations.keep()
        self.runtime.waiting.preemptor.keep()

    def preempt(self):
        """Serve every request, and return the names of the pods that were evicted."""

        async def serve():
            while await self.runtime.waiting.preemptor.preempt_next():
                pass

        def staying():
            return {name for name, pod in self.pods().items() if "deletionTimestamp" not in pod["metadata"]}

        before = staying()
        asyncio.run(serve())
        return sorted(before - staying())

    def events(self):
        async def flush():
            writer = asyncio.create_task(self.core.events.run())
            await asyncio.sleep(0)
            writer.cancel()

        asyncio.run(flush())
        events = map(json.loads, self.cluster.objects(EVENT))
        return {each["involvedObject"]["name"]: (each["reason"], each["message"]) for each in events}
