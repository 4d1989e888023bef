"""Stands in for kube-scheduler: its own filters, its queue, and its calls to the extender."""

import asyncio
import time
from collections import defaultdict

import msgspec

from extender.cluster.kinds import NODE, POD
from extender.model.errors import UnavailableError
from extender.scheduling import sampling
from extender.scheduling.bind.binding import BindError
from extender.server import verbs, wire
from tests.chaos.api_server import ApiServer
from tests.chaos.objects import amount, cpu_of, key_of, node_of, priority_of, repel, uid_of
from tests.chaos.replicas import Process, Replicas

_BACKOFF_SECONDS = 1
_FLUSH_SECONDS = 300


def passes(pod: dict, node: dict, residents: list[dict]) -> bool:
    """Cordons, CPU and anti-affinity. kube-scheduler knows nothing of cards."""
    if node["spec"].get("unschedulable") or any(repel(pod, other) for other in residents):
        return False
    return cpu_of(pod) + sum(map(cpu_of, residents)) <= amount(node["status"]["allocatable"]["cpu"])


def _nominated(pod: dict) -> str:
    return pod["status"].get("nominatedNodeName") or ""


class Scheduler:
    """A refused pod is tried again only when it changes, a node changes, or a bound pod goes."""

    def __init__(self, api: ApiServer, replicas: Replicas, spawn) -> None:
        # By UID, the pods that are on their way to bind, and their nodes.
        self.assumed: dict[str, tuple[dict, str]] = {}
        # Each is called with a pod and the node that fastfit has just chosen for it.
        self.on_choice: list = []
        # By UID, when each pod's node was last chosen.
        self.chosen_at: dict[str, float] = {}
        # The UIDs of pods that pass no filter, as when a volume is missing, and their gangs.
        self.barred: dict[str, str] = {}
        # It stops its search at the smallest sample, and the next one goes on from there.
        self.samples = False
        self.sent_on = 0
        self._next_node = 0
        self._api, self._replicas, self._spawn = api, replicas, spawn
        # When each waiting pod is next tried.
        self._due: dict[tuple[str, str], float] = {}
        api.watchers[POD].append(self._pod_changed)
        api.watchers[NODE].append(self._node_changed)

    def residents(self) -> dict[str, list[dict]]:
        found = defaultdict(list)
        for pod in self._api.live_pods():
            if node := node_of(pod) or self.assumed.get(uid_of(pod), (pod, ""))[1]:
                found[node].append(pod)
        return found

    def retry_all(self) -> None:
        soon = time.time() + _BACKOFF_SECONDS
        self._due = {key: min(due, soon) for key, due in self._due.items()}

    async def run(self) -> None:
        pods = self._api.all[POD]
        while True:
            await asyncio.sleep(0.1)
            due = [key for key, due in self._due.items() if due <= time.time()]
            for key in sorted(due, key=lambda key: -priority_of(pods.get(key, {"spec": {}}))):
                if key in self._due and uid_of(pods[key]) not in self.assumed:
                    self._try(pods[key])
                    await asyncio.sleep(0)

    def _try(self, pod: dict) -> None:
        self._due[key_of(pod)] = time.time() + _BACKOFF_SECONDS
        if (leader := self._replicas.leader()) is None:
            return
        residents = self.residents()
        for other in self._api.live_pods():
            waits = not node_of(other) and uid_of(other) not in (uid_of(pod), *self.assumed)
            if waits and _nominated(other) and priority_of(other) >= priority_of(pod):
                residents[_nominated(other)].append(other)
        nodes = {} if uid_of(pod) in self.barred else self._api.all[NODE]
        passing = [name for (_, name), node in nodes.items() if passes(pod, node, residents[name])]
        reply = self._ask(leader, pod, [name for name in passing if name == _nominated(pod)])
        if not reply["NodeNames"]:
            reply = self._ask(leader, pod, self._sample(passing))
        if not (chosen := reply["NodeNames"]):
            reason = "SchedulerError" if reply["Error"] else "Unschedulable"
            conditions = [{"type": "PodScheduled", "status": "False", "reason": reason}]
            self._api.edit(
                POD, pod, {"status": {"conditions": conditions, "nominatedNodeName": None}}, "status"
            )
            self._due[key_of(pod)] = time.time() + (_BACKOFF_SECONDS if reply["Error"] else _FLUSH_SECONDS)
            self.sent_on += bool(reply["Error"])
            return
        self.chosen_at[uid_of(pod)] = time.time()
        for listener in self.on_choice:
            listener(pod, chosen[0])
        self.assumed[uid_of(pod)] = pod, chosen[0]
        self._spawn(self._bind(leader, pod, chosen[0]))

    def _sample(self, passing: list[str]) -> list[str]:
        if not self.samples or not passing:
            return passing
        first = self._next_node % len(passing)
        self._next_node = first + sampling.SMALLEST_SAMPLE
        return (passing[first:] + passing[:first])[: sampling.SMALLEST_SAMPLE]

    def _ask(self, leader: Process, pod: dict, offered: list[str]) -> dict:
        if not offered:
            return {"NodeNames": [], "Error": ""}
        request = wire.parse_filter(msgspec.json.encode({"Pod": pod, "NodeNames": offered}))
        answer = verbs.answer_place(leader.runtime.core, request, self.samples)
        reply = msgspec.json.decode(msgspec.json.encode(answer))
        assert reply["Error"] in ("", verbs.SENT_ON), reply
        return reply

    async def _bind(self, leader: Process, pod: dict, node: str) -> None:
        try:
            await leader.serve(leader.runtime.core.binder.bind(*key_of(pod), uid_of(pod), node))
        except (BindError, UnavailableError):
            if key_of(pod) in self._due:
                self._due[key_of(pod)] = time.time() + _BACKOFF_SECONDS
            self.retry_all()
        finally:
            del self.assumed[uid_of(pod)]

    def _pod_changed(self, old: dict | None, new: dict | None) -> None:
        if new is None or node_of(new):
            self._due.pop(key_of(new or old), None)
        elif old is None or old["metadata"].get("annotations") != new["metadata"].get("annotations"):
            self._due[key_of(new)] = time.time()
        if old is not None and node_of(old) and (new is None or new["status"]["phase"] == "Failed"):
            self.retry_all()

    def _node_changed(self, old: dict | None, new: dict | None) -> None:
        if old is None or new is None or (old["spec"], old["status"]) != (new["spec"], new["status"]):
            self.retry_all()
