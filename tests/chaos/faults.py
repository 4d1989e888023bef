"""What goes wrong. Each fault is a task that also undoes it, so faults overlap."""

import asyncio
import json
import time
from collections import Counter

from extender.cluster.kinds import CLAIM, NODE, POD, RESOURCE_QUOTA
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError, UnavailableError
from extender.pools.objects import Claim
from tests.chaos.objects import (
    CPU_QUOTA,
    GANG,
    GPU_QUOTA,
    amount,
    annotation,
    key_of,
    label,
    leaving,
    node_of,
    uid_of,
)
from tests.chaos.scheduler import passes
from tests.e2e import builders
from tests.e2e.builders import REGISTER

# fastfit pauses a node for this long after its plugin has failed a pod.
_PAUSE_SECONDS = 35


class Faults:
    """A fault returns False if there was nothing for it to hit."""

    def __init__(self, world) -> None:
        self.done: Counter[str] = Counter()
        self._world, self._api, self._chance = world, world.api, world.chance
        self.on_fault: list = []
        self._plugin_back: dict[str, float] = {}
        self._quota_falls_until = 0.0

    async def inject(self) -> None:
        (name,) = self._chance.choices(list(self.WEIGHTS), list(self.WEIGHTS.values()))
        self.done[name] += 1
        for listener in self.on_fault:
            listener(name)
        if await getattr(self, name)() is False:
            self.done[name] -= 1

    def without_plugin(self) -> set[str]:
        return {node for node, back in self._plugin_back.items() if time.time() < back + _PAUSE_SECONDS}

    def quota_is_falling(self) -> bool:
        """Whether a quota has been lowered, and fastfit may not know or have written that yet."""
        claims = [each for each in self._api.all[CLAIM].values() if not leaving(each)]
        claimed = sum(amount(each["spec"]["claim"][CPU_QUOTA]) for each in claims)
        quota = self._api.all[RESOURCE_QUOTA].get(("team", "fastfit-pool-p"), {"spec": {}})
        ahead = amount(quota["spec"].get("hard", {}).get(CPU_QUOTA, "0")) > claimed
        return ahead or time.time() < self._quota_falls_until

    async def kill_leader(self):
        if (leader := self._world.replicas.leader()) is None:
            return False
        self._world.checker.gangs.hit()
        return self._world.replicas.restart(leader)

    async def stop_leader(self):
        if (leader := self._world.replicas.leader()) is None or leader.runtime.leadership.draining:
            return False
        self._world.checker.gangs.hit()
        await leader.runtime.leadership.step_down()
        return self._world.replicas.restart(leader)

    async def restart_both(self):
        self._world.checker.gangs.hit()
        for process in list(self._world.replicas.all):
            self._world.replicas.restart(process)

    async def failing_writes(self):
        self._world.checker.gangs.hit()
        self._chance.choice(self._world.replicas.all).connection.failing_until = self._within(4)

    async def lagging_watches(self):
        self._world.checker.gangs.hit()
        connection = self._chance.choice(self._world.replicas.all).connection
        connection.lagging_until = max(connection.lagging_until, self._within(3))

    async def cordon(self):
        node = self._node()
        self._api.edit(NODE, node, {"spec": {"unschedulable": True}})
        await self._a_while()
        self._api.edit(NODE, node, {"spec": {"unschedulable": None}})

    async def failed_card(self):
        name, index = key_of(self._node())[1], self._chance.randrange(2)
        self._set_health(name, index, False)
        await self._a_while()
        self._set_health(name, index, True)

    async def deleted_node(self):
        self._api.drop(NODE, *key_of(self._node()))
        await self._a_while()
        self._world.add_node()

    async def plugin_crash(self):
        name, kubelets = key_of(self._node())[1], self._world.kubelets
        if name in self.without_plugin():
            return False
        self._plugin_back[name] = float("inf")
        self._world.checker.gangs.hit(name)
        kubelets.crash(name)
        await self._a_while(10)
        kubelets.report_crash(name)
        await asyncio.sleep(1)
        await self._a_while(10)
        kubelets.restart(name)
        self._plugin_back[name] = time.time()
        return True

    async def force_delete(self):
        """Best of all one that is bound and that the kubelet has yet to admit, so it waits for one."""
        for _ in range(40):
            if pod := self._pod(lambda pod: node_of(pod) and pod["status"]["phase"] == "Pending"):
                return self._api.drop(POD, *key_of(pod))
            await asyncio.sleep(0.1)
        pod = self._pod(lambda pod: True)
        return pod is not None and self._api.drop(POD, *key_of(pod))

    async def lost_member(self):
        pod = self._pod(lambda pod: label(pod, GANG))
        return pod is not None and self._api.remove(POD, pod)

    async def refused_member(self):
        """kube-scheduler's own filters pass a member of a gang on no node."""
        if (pod := self._pod(lambda pod: label(pod, GANG) and not node_of(pod))) is None:
            return False
        scheduler = self._world.scheduler
        scheduler.barred[uid_of(pod)] = label(pod, GANG)
        await self._a_while(30)
        scheduler.barred.pop(uid_of(pod), None)
        return scheduler.retry_all()

    async def stuck_terminating(self):
        if (pod := self._pod(lambda pod: node_of(pod) and not leaving(pod))) is None:
            return False
        seconds = self._world.kubelets.stuck[uid_of(pod)] = self._chance.uniform(0, 90)
        self._api.remove(POD, pod)
        return await asyncio.sleep(seconds)

    async def urgent_pod(self):
        await self._world.tenants.single(self._world.tenants.pod("urgent", "high"))

    async def foreign_pod(self):
        """Another scheduler takes the CPU that it sees free, perhaps with a pod that apps must avoid."""
        options = {"gpumem": None, "cpu": str(self._chance.randint(1, 8)), "labels": {"app": "noisy"}}
        return await self._foreign(self._world.tenants.pod("foreign", namespace="default", **options))

    async def foreign_gpu_pod(self):
        """It comes with no share, so the plugin rejects it or gives it the share of another."""
        return await self._foreign(self._world.tenants.pod("stray", namespace="default"))

    async def lowered_quota(self):
        hard = self._chance.choice(({CPU_QUOTA: "6"}, {GPU_QUOTA: "16384"}))
        name = f"lower{self.done['lowered_quota']}"
        self._hit_quota()
        self._api.put(builders.quota(name, hard, "team"))
        await self._a_while()
        self._api.drop(RESOURCE_QUOTA, "team", name)

    async def bypassed_webhook(self):
        self._hit_quota()
        await self._world.tenants.single(self._world.tenants.pod("bypass", namespace="team"), webhook=False)

    async def deleted_claim(self):
        """Its owner tries to delete it, which fastfit refuses while pods or slots count on it."""
        claim = self._chance.choice(list(self._api.all[CLAIM].values()) or [None])
        process = self._world.replicas.any_ready()
        if claim is None or process is None or leaving(claim):
            return False
        try:
            await process.serve(process.runtime.pools.check_claim(convert(claim, Claim, "claim"), None))
        except (InvalidInputError, UnavailableError):
            return True
        # The guard cannot count a pod or an app that its watch has yet to show.
        if not self._world.replicas.sound_term() or time.time() <= self._world.checker.team_grew + 0.5:
            self._hit_quota()
        self._api.remove(CLAIM, claim)
        # The quota follows within a tick, and a yes may come between that write and the watch that shows it.
        self._quota_falls_until = max(self._quota_falls_until, time.time() + 0.75)
        await self._a_while()
        return self._world.add_claim()

    WEIGHTS = {  # noqa: RUF012
        "kill_leader": 1,
        "stop_leader": 2,
        "restart_both": 0.5,
        "failing_writes": 3,
        "lagging_watches": 3,
        "cordon": 8,
        "failed_card": 10,
        "deleted_node": 2,
        "plugin_crash": 2,
        "force_delete": 10,
        "lost_member": 4,
        "refused_member": 3,
        "stuck_terminating": 2,
        "urgent_pod": 4,
        "foreign_pod": 4,
        "foreign_gpu_pod": 3,
        "lowered_quota": 2,
        "bypassed_webhook": 1,
        "deleted_claim": 3,
    }

    async def _foreign(self, pod: dict):
        node = self._node()
        name = key_of(node)[1]
        if not passes(pod, node, self._world.scheduler.residents()[name]):
            return False
        pod["spec"] |= {"nodeName": name, "schedulerName": "default-scheduler"}
        return await self._world.tenants.single(pod, webhook=False, seconds=15)

    def _hit_quota(self) -> None:
        self._quota_falls_until = max(self._quota_falls_until, time.time() + 4)
        self._world.checker.quota_was_hit()

    def _set_health(self, name: str, index: int, health: bool) -> None:
        if node := self._api.node(name):
            cards = json.loads(annotation(node, REGISTER))
            cards[index]["health"] = health
            self._api.edit(NODE, node, {"metadata": {"annotations": {REGISTER: json.dumps(cards)}}})

    def _node(self) -> dict:
        return self._chance.choice(list(self._api.all[NODE].values()))

    def _pod(self, suits) -> dict | None:
        pods = [pod for pod in self._api.live_pods() if suits(pod)]
        return self._chance.choice(pods) if pods else None

    def _within(self, most: float) -> float:
        return time.time() + self._chance.uniform(0, most)

    async def _a_while(self, most: float = 25) -> None:
        await asyncio.sleep(self._chance.uniform(0, most))
