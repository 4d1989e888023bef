"""Those who make pods: users, installers and their controllers, and admission, which may refuse them."""

import asyncio
import copy
import random
from dataclasses import dataclass, field
from itertools import count

from extender.apps.messages import AdmitApp, Admitted
from extender.cluster.interface import ApiError
from extender.cluster.kinds import APP, NODE, POD, RESOURCE_QUOTA
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError, UnavailableError
from tests.apps.support import apart, workload
from tests.chaos.api_server import ApiServer
from tests.chaos.objects import (
    CARD,
    CPU_QUOTA,
    GANG,
    GANG_SIZE,
    amount,
    cpu_of,
    finished,
    key_of,
    label,
    leaving,
    node_of,
)
from tests.chaos.replicas import Replicas
from tests.e2e import builders

# The second has its quota from a pool.
NAMESPACES = ("default", "team")
PRIORITIES = {"": 0, "high": 100}
SIZES = (CARD // 4, CARD // 2, CARD * 3 // 4, CARD)


@dataclass(eq=False)
class Workload:
    """Pods that a controller keeps at a number. They have the label app=<name>."""

    name: str
    template: dict
    replicas: int
    # How many of its pods have ever been bound, and whether the last try to make one was over quota.
    placed: int = 0
    over_quota: bool = False
    serial: count = field(default_factory=count)

    @property
    def key(self) -> tuple[str, str]:
        return key_of(self.template)[0], self.name


class Tenants:
    def __init__(self, api: ApiServer, replicas: Replicas, chance: random.Random) -> None:
        self.workloads: dict[str, Workload] = {}
        # By name, a pod of each app that has ever asked.
        self.templates: dict[str, dict] = {}
        # Each is called with a workload and its guarantee, and later with None once it is not wanted.
        self.on_promise: list = []
        self._api, self._replicas, self._chance = api, replicas, chance
        self._serial = count()
        api.watchers[POD].append(self._pod_changed)

    def pod(self, stem: str, priority: str = "", namespace: str = "", **options) -> dict:
        chance = self._chance
        options = {"gpumem": chance.choice(SIZES), "cpu": str(chance.randint(1, 3))} | options
        if priority:
            options |= {"priorityClassName": priority, "priority": PRIORITIES[priority]}
        namespace = namespace or chance.choice(("default", *NAMESPACES))
        return builders.pod(f"{stem}{next(self._serial)}", namespace=namespace, **options)

    async def create(self, pod: dict, webhook: bool = True) -> str:
        """Return why it was refused, or ""."""
        namespace = key_of(pod)[0]
        if webhook:
            if (process := self._replicas.any_ready()) is None:
                return "down"
            try:
                pod = (await process.runtime.webhook.review(pod, namespace)).pod
            except InvalidInputError:
                return "quota"
        quotas = [each for each in self._quotas() if key_of(each)[0] == namespace]
        for status in (each.get("status", {}) for each in quotas):
            hard = status.get("hard", {}).get(CPU_QUOTA)
            if hard and self._cpu_used(namespace) + cpu_of(pod) > amount(hard):
                return "quota"
        await self._api.create(POD, namespace, pod)
        self._count_quotas()
        return ""

    async def single(self, pod: dict | None = None, webhook: bool = True, seconds: float = 90) -> None:
        chance = self._chance
        pod = pod or self.pod("single", labels={"app": chance.choice(("quiet", "quiet", "noisy"))})
        if not await self.create(pod, webhook):
            await asyncio.sleep(chance.uniform(5, seconds))
            self._api.remove(POD, pod)

    async def gang(self) -> None:
        size, template = self._chance.randint(2, 4), self.pod("gang", namespace="default")
        name = key_of(template)[1]
        template["metadata"] |= {"labels": {"app": name, GANG: name}, "annotations": {GANG_SIZE: str(size)}}
        await self._keep(Workload(name, template, size), self._chance.uniform(20, 70))

    async def app(self) -> None:
        chance = self._chance
        template = self.pod("app", chance.choice(("", "", "high")))
        (namespace, name), replicas = key_of(template), chance.randint(1, 3)
        template["metadata"]["labels"] = {"app": name}
        template["spec"] |= chance.choice(({}, {}, apart(name), apart("noisy")))
        made, seconds = Workload(name, template, replicas), chance.choice((40, 90))
        self.templates[name] = template
        manifest = workload(name, replicas, pod=template["spec"])
        request = {"name": name, "namespace": namespace, "manifests": [manifest], "reserve": True}
        answer = await self._ask(request | {"reserveSeconds": seconds})
        if isinstance(answer, Admitted):
            if answer.guaranteed:
                self._announce(made, answer)
            # Now and then the pods never come.
            comes = chance.random() < 0.85
            await asyncio.sleep(chance.uniform(0, 35) if comes else seconds + 15)
            if comes:
                await self._keep(made, chance.uniform(25, 45))
            self._announce(made, None)
        self._api.drop(APP, namespace, name)

    async def run(self) -> None:
        """The controllers of workloads and quotas, and the collector of finished and orphaned pods."""
        while True:
            await asyncio.sleep(0.5)
            for pod in list(self._api.all[POD].values()):
                orphan = node_of(pod) and ("", node_of(pod)) not in self._api.all[NODE]
                if (orphan or finished(pod)) and self._chance.random() < 0.1:
                    self._api.drop(POD, *key_of(pod))
            self._count_quotas()
            for each in list(self.workloads.values()):
                if len(self.pods_of(each)) < each.replicas:
                    pod = copy.deepcopy(each.template)
                    pod["metadata"]["name"] += f"-{next(each.serial)}"
                    each.over_quota = await self.create(pod) == "quota"

    def pods_of(self, made: Workload) -> list[dict]:
        return [pod for pod in self._api.live_pods() if label(pod, "app") == made.name and not leaving(pod)]

    async def _ask(self, request: dict):
        for _ in range(3):
            if leader := self._replicas.leader():
                try:
                    return await leader.serve(leader.runtime.apps.admit(convert(request, AdmitApp, "app")))
                except (ApiError, UnavailableError):
                    pass
            await asyncio.sleep(1)
        return None

    async def _keep(self, made: Workload, seconds: float) -> None:
        self.workloads[made.name] = made
        await asyncio.sleep(seconds)
        del self.workloads[made.name]
        for pod in self.pods_of(made):
            self._api.remove(POD, pod)

    def _announce(self, made: Workload, answer: Admitted | None) -> None:
        for listener in self.on_promise:
            listener(made, answer)

    def _pod_changed(self, old: dict | None, new: dict | None) -> None:
        if old and new and node_of(new) and not node_of(old) and label(new, "app") in self.workloads:
            self.workloads[label(new, "app")].placed += 1

    def _quotas(self) -> list[dict]:
        return list(self._api.all[RESOURCE_QUOTA].values())

    def _cpu_used(self, namespace: str) -> float:
        return sum(cpu_of(pod) for pod in self._api.live_pods() if key_of(pod)[0] == namespace)

    def _count_quotas(self) -> None:
        for quota in self._quotas():
            hard, used = quota["spec"].get("hard", {}), f"{self._cpu_used(key_of(quota)[0]):g}"
            status = {"hard": hard, "used": {name: used if name == CPU_QUOTA else "0" for name in hard}}
            if quota.get("status") != status:
                self._api.put(quota | {"status": status})
