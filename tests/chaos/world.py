"""One run: a cluster, its traffic and its faults, and then the search for what was leaked."""

import asyncio
import logging
import random
import traceback
from collections import Counter
from itertools import count

from extender.cluster.kinds import CLAIM, EVENT, NODE, POD, POOL
from extender.cluster.pacing import run_now
from extender.core.core import until
from tests.apps.support import thing
from tests.chaos.api_server import ApiServer
from tests.chaos.checker import Checker
from tests.chaos.faults import Faults
from tests.chaos.kubelets import Kubelets
from tests.chaos.objects import CARD, CPU_QUOTA, GPU_QUOTA, annotation, healthy_cards, key_of, node_of
from tests.chaos.replicas import SETTINGS, Replicas
from tests.chaos.scheduler import Scheduler
from tests.chaos.tenants import PRIORITIES, Tenants
from tests.e2e import builders
from tests.pools.support import claim, pool

_NODES = 8
_CLAIM = {CPU_QUOTA: "5", GPU_QUOTA: str(2 * CARD)}
_CLAIMS = 3
_SECONDS_PER_FAULT = 1
_SECONDS_PER_ARRIVAL = 2.2


class World(logging.Handler):
    """It listens to fastfit's log, in which no error may appear."""

    # A run on another kind of cluster has its own.
    Tenants, Faults, Checker = Tenants, Faults, Checker
    settings = SETTINGS

    def __init__(self, seed: int) -> None:
        super().__init__(logging.ERROR)
        self.chance = chance = random.Random(seed)
        self.api = ApiServer()
        self._tasks: set[asyncio.Task] = set()
        self._serial = count()
        self._furnish()
        self.replicas = Replicas(self.api, chance, self.settings)
        self.scheduler = Scheduler(self.api, self.replicas, self.spawn)
        self.kubelets = Kubelets(self.api, chance, self.spawn)
        self.tenants = self.Tenants(self.api, self.replicas, chance)
        self.faults = self.Faults(self)
        self.checker = self.Checker(self)

    def emit(self, record: logging.LogRecord) -> None:
        self.checker.fail("error", self.format(record))

    def spawn(self, coroutine) -> asyncio.Task:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    def add_node(self) -> None:
        self.api.put(builders.node(f"n{next(self._serial)}", [CARD] * 2, cpu="12"))

    def add_claim(self) -> None:
        run_now(self.api.create(CLAIM, "team", claim(f"team/c{next(self._serial)}", _CLAIM)))

    async def run(self, faults: int, keep_going: bool = False) -> None:
        chance, tenants, under_way = self.chance, self.tenants, []
        for part in (self.scheduler, tenants, self.checker):
            self.spawn(part.run())
        while self.faults.done.total() < faults or under_way:
            await asyncio.sleep(chance.expovariate(1 / _SECONDS_PER_FAULT))
            if self.checker.violations and not keep_going:
                return
            if self.faults.done.total() < faults:
                under_way.append(self.spawn(self.faults.inject()))
                if chance.random() < _SECONDS_PER_FAULT / _SECONDS_PER_ARRIVAL:
                    (arrival,) = chance.choices((tenants.single, tenants.app, tenants.gang), (4, 4, 1))
                    under_way.append(self.spawn(arrival()))
            under_way = [task for task in under_way if not task.done()]
            for key in list(self.api.all[EVENT]):
                self.api.drop(EVENT, *key)
        await self._look_for_leaks()

    async def _look_for_leaks(self) -> None:
        """Every fault is over and every tenant has left, so all must be as new, with the same processes."""
        api, fail = self.api, self.checker.fail
        await until(lambda: not (api.all[POD] or self.faults.without_plugin()), 60)
        for card in (card for node in api.all[NODE].values() for card in healthy_cards(node)):
            options = {"gpumem": CARD, "cpu": "6", "annotations": {"nvidia.com/use-gpuuuid": card}}
            await self.tenants.create(self.tenants.pod("filler", namespace="default", **options))

        def running() -> int:
            return Counter(pod["status"]["phase"] for pod in api.all[POD].values())["Running"]

        if not await until(lambda: running() == 2 * _NODES, 15):
            waiting = [key_of(pod)[1] for pod in api.all[POD].values() if not node_of(pod)]
            fail("leak", f"{running()} of {2 * _NODES} cards could be filled; {waiting} wait")
        await asyncio.sleep(2)
        if locked := [key[1] for key, node in api.all[NODE].items() if annotation(node, builders.LOCK)]:
            fail("leak", f"{locked} are still locked")
        self._look_at_quotas()
        for process in self.replicas.all:
            if holds := [hold.pod.full_name for hold in process.runtime.core.ledger.holds]:
                fail("leak", f"a replica still holds room for {holds}")

    def _look_at_quotas(self) -> None:
        if (cpu := self.checker.room().quota("team", CPU_QUOTA)) != _CLAIMS * int(_CLAIM[CPU_QUOTA]):
            self.checker.fail("leak", f"the claims give the team {cpu} CPUs")

    def _furnish(self) -> None:
        self.api.put(builders.namespace("default"))
        self.api.put(thing("PriorityClass", "high", "scheduling.k8s.io/v1", value=PRIORITIES["high"]))
        for _ in range(_NODES):
            self.add_node()
        self._furnish_teams()

    def _furnish_teams(self) -> None:
        self.api.put(builders.namespace("team", {"pool": "p"}))
        hard = {name: str(_CLAIMS * int(size)) for name, size in _CLAIM.items()}
        run_now(self.api.create(POOL, "", pool(hard)))
        for _ in range(_CLAIMS):
            self.add_claim()

    def _task_ended(self, task: asyncio.Task) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.checker.fail("error", "".join(traceback.format_exception(error)))
