"""python -m tests.chaos.claims SEED SECONDS: faults on a cluster whose devices fastfit allocates.

The rules are judged on each write, by the API objects alone.
"""

import argparse
import asyncio
import json
import logging
import os
import random
import time
from collections import Counter
from itertools import count

from extender.apps.messages import AdmitApp, Admitted
from extender.cluster.interface import ApiError
from extender.cluster.kinds import APP, EVENT, POD, RESOURCE_CLAIM, RESOURCE_SLICE
from extender.cluster.pacing import run_now, until
from extender.ledger.dra.books import ClaimBooks
from extender.model.decoding import convert
from extender.model.errors import UnavailableError
from tests.apps.support import workload
from tests.chaos.api_server import ApiServer
from tests.chaos.clock import simulated_loop
from tests.chaos.hashing import restart_with_fixed_hashes
from tests.chaos.objects import CARD, GANG, GANG_SIZE, key_of, leaving, node_of, uid_of
from tests.chaos.replicas import SETTINGS, Replicas
from tests.chaos.scheduler import Scheduler
from tests.dra import objects
from tests.dra.objects import HAMI, NVIDIA, request
from tests.e2e import builders

_NODES = {"s0": HAMI, "s1": HAMI, "s2": HAMI, "w0": NVIDIA}
_REQUESTS = {
    "quarter": request(mib=CARD // 4, cores=20),
    "half": request(mib=CARD // 2, cores=0),
    "most": request(mib=CARD * 3 // 4, cores=70),
    "all": request(),
    "pair": request(mib=CARD // 4, cores=10, count=2),
    "whole": request(NVIDIA),
}
_SHARED_CLAIMS = ("shared-0", "shared-1")
_FINALIZER = "resource.kubernetes.io/delete-protection"


def _results(claim: dict) -> list[dict]:
    return claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])


def _users(claim: dict) -> list[dict]:
    return claim.get("status", {}).get("reservedFor", [])


def _taken(result: dict) -> Counter:
    consumed = result.get("consumedCapacity", {"memory": f"{CARD}Mi", "cores": "100"})
    size, unit = consumed["memory"][:-2], consumed["memory"][-2:]
    return Counter(memory=int(size) * {"Mi": 1, "Gi": 1024}[unit], cores=int(consumed["cores"]))


class SlowServer(ApiServer):
    """For a while, it times out on allocations and Bindings, and then carries them out all the same."""

    slow_until = 0.0

    def __init__(self, chance: random.Random, spawn) -> None:
        super().__init__()
        self._chance, self._spawn = chance, spawn

    async def patch(self, kind, *arguments) -> bytes:
        return await self._perhaps_late(kind == RESOURCE_CLAIM, super().patch, kind, *arguments)

    async def post(self, kind, *arguments) -> bytes:
        return await self._perhaps_late("binding" in arguments, super().post, kind, *arguments)

    async def _perhaps_late(self, may: bool, write, *arguments) -> bytes:
        async def later() -> None:
            await asyncio.sleep(self._chance.uniform(0, 10))
            try:
                await write(*arguments)
            except ApiError as error:
                assert error.status in (404, 409), error

        if may and time.time() < self.slow_until and self._chance.random() < 0.5:
            self._spawn(later())
            raise ApiError(504, "the request timed out")
        return await write(*arguments)


class World(logging.Handler):
    def __init__(self, seed: int) -> None:
        super().__init__(logging.ERROR)
        self.violations: list[str] = []
        self.seen: Counter[str] = Counter()
        self.chance = random.Random(seed)
        self._tasks: set[asyncio.Task] = set()
        self._serial = count()
        self.api = api = SlowServer(self.chance, self.spawn)
        for each in (
            builders.namespace("default"),
            objects.device_class(HAMI, builders.GPU),
            objects.device_class(NVIDIA),
            *(each for name, driver in _NODES.items() for each in objects.gpu_node(name, driver, CARD, CARD)),
            *(objects.template(name, wanted) for name, wanted in _REQUESTS.items()),
            *(objects.claim(name, _REQUESTS["half"]) for name in _SHARED_CLAIMS),
        ):
            api.put(each)
        self.replicas = Replicas(api, self.chance, SETTINGS | {"dra": {"allocate": True}})
        self.scheduler = Scheduler(api, self.replicas, self.spawn)
        api.watchers[RESOURCE_CLAIM].append(self._claim_changed)
        api.watchers[POD].append(self._pod_changed)

    def emit(self, record: logging.LogRecord) -> None:
        self.fail("error", self.format(record))

    def fail(self, rule: str, text: str) -> None:
        self.violations.append(f"{rule}: at {time.monotonic():.2f} s, {text}")

    def spawn(self, coroutine) -> asyncio.Task:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    async def run(self, seconds: int) -> None:
        chance, under_way = self.chance, []
        self.spawn(self.scheduler.run())
        self.spawn(self._control())
        while time.monotonic() < seconds and not self.violations:
            await asyncio.sleep(chance.expovariate(1 / 2))
            arrivals = self._single, self._plain, self._sharers, self._gang, self._app
            (arrival,) = chance.choices(arrivals, (7, 2, 1, 1, 1))
            under_way.append(self.spawn(arrival()))
            if chance.random() < 0.5:
                under_way.append(self.spawn(self._fault()))
        if not self.violations:
            await asyncio.wait(under_way)
            await self._look_for_leaks()

    async def _look_for_leaks(self) -> None:
        """Everyone has left, so every card must be free to take."""
        api = self.api
        await asyncio.sleep(30)
        if left := [key for key, claim in api.all[RESOURCE_CLAIM].items() if _results(claim)]:
            self.fail("leak", f"{left} are still allocated")
        for process in self.replicas.all:
            ledger = process.runtime.core.ledger
            if owners := [owner for node in _NODES for owner in ledger.charges(node)]:
                self.fail("leak", f"a replica still charges {owners}")
        for driver in [*_NODES.values()] * 2:
            self._create(self._pod(template="all" if driver == HAMI else "whole"))
        if not await until(lambda: all(map(node_of, api.all[POD].values())), 15):
            self.fail("leak", "not every card could be filled")

    def _claim_changed(self, old: dict | None, new: dict | None) -> None:
        for user in _users(old) if old else ():
            pod = self.api.all[POD].get(("default", user["name"]))
            if pod and uid_of(pod) == user["uid"] and not (new and user in _users(new)):
                self.seen["allocations undone"] += 1
                if node_of(pod):
                    self.fail("taken away", f"{user['name']} is bound, and has lost its claim")
        used: dict[str, Counter] = {}
        for claim in self.api.all[RESOURCE_CLAIM].values():
            for result in _results(claim):
                used.setdefault(f"{result['pool']}/{result['device']}", Counter()).update(_taken(result))
        for device, total in used.items():
            if total["memory"] > CARD or total["cores"] > 100:
                self.fail("given twice", f"claims have {dict(total)} of {device}")

    def _pod_changed(self, old: dict | None, new: dict | None) -> None:
        if not (old and new):
            return
        if leaving(new) and not leaving(old):
            self.spawn(self._stop(new))
        if node_of(new) and not node_of(old):
            name, claim = key_of(new)[1], self.api.all[RESOURCE_CLAIM].get(self._claim_of(new), {})
            self.seen[f"{name.partition('-')[0]} pods bound"] += 1
            self.seen["preemptors bound"] += "fastfit.dev/preempting" in new["metadata"].get("labels", ())
            reserved = uid_of(new) in [each["uid"] for each in _users(claim)]
            if not reserved or {each["pool"] for each in _results(claim)} != {node_of(new)}:
                self.fail("bound without", f"{name} is bound, and has no device on its node")

    async def _stop(self, pod: dict) -> None:
        await asyncio.sleep(self.chance.uniform(0, 5))
        self.api.drop(POD, *key_of(pod))

    async def _control(self) -> None:
        """As kube-controller-manager: make claims from templates, and free those whose pods have gone."""
        api = self.api
        while True:
            await asyncio.sleep(self.chance.choice((0.25, 0.25, 1)))
            for pod in list(api.all[POD].values()):
                template = pod["spec"].get("resourceClaims", [{}])[0].get("resourceClaimTemplateName")
                if template and self._claim_of(pod) not in api.all[RESOURCE_CLAIM]:
                    name = self._claim_of(pod)[1]
                    api.put(objects.claim(name, _REQUESTS[template]))
                    made = [{"name": "gpu", "resourceClaimName": name}]
                    api.edit(POD, pod, {"status": {"resourceClaimStatuses": made}}, "status")
            named = set(map(self._claim_of, api.all[POD].values()))
            alive = set(map(uid_of, api.all[POD].values()))
            for key, claim in list(api.all[RESOURCE_CLAIM].items()):
                users = [each for each in _users(claim) if each["uid"] in alive]
                owners = {each["uid"] for each in claim["metadata"].get("ownerReferences", ())}
                if users != _users(claim):
                    ours = _FINALIZER in claim["metadata"].get("finalizers", ())
                    status = claim["status"] | {"reservedFor": users}
                    api.put(claim | {"status": status if users or not ours else {}})
                elif not (key in named or key[1] in _SHARED_CLAIMS or _results(claim) or owners & alive):
                    api.drop(RESOURCE_CLAIM, *key)
            for key in list(api.all[EVENT]):
                api.drop(EVENT, *key)

    async def _fault(self) -> None:
        chance, leader, soon = self.chance, self.replicas.leader(), time.time() + self.chance.uniform(1, 6)
        fault = chance.choice(("kill", "step down", "driver restart", *("fail", "lag", "late writes") * 3))
        self.seen[f"fault: {fault}"] += 1
        if fault == "driver restart":
            stored = chance.choice(list(self.api.all[RESOURCE_SLICE].values()))
            self.api.drop(RESOURCE_SLICE, *key_of(stored))
            await asyncio.sleep(soon - time.time())
            self.api.put(stored)
        elif fault == "late writes":
            self.api.slow_until = soon
        elif fault == "lag":
            chance.choice(self.replicas.all).connection.lagging_until = soon
        elif leader and fault == "fail":
            leader.connection.failing_until = soon
        elif leader and not leader.runtime.leadership.draining:
            if fault == "step down":
                await leader.runtime.leadership.step_down()
            self.replicas.restart(leader)

    async def _single(self) -> None:
        await self._keep([self._pod(priority=self.chance.choice((0, 0, 0, 100)))])

    async def _plain(self) -> None:
        name, priority = f"plain-{next(self._serial)}", self.chance.choice((0, 0, 100))
        await self._keep(
            [builders.pod(name, gpus=1, cpu="1", schedulerName="fastfit-dra", priority=priority)]
        )

    async def _sharers(self) -> None:
        name = self.chance.choice(_SHARED_CLAIMS)
        await self._keep([self._pod("sharing", claim=name) for _ in range(3)])

    async def _gang(self) -> None:
        marks = {"labels": {GANG: f"g{next(self._serial)}"}, "annotations": {GANG_SIZE: "2"}}
        await self._keep([self._pod("gang", template="half", metadata=marks) for _ in range(2)])

    async def _app(self) -> None:
        name = f"app-{next(self._serial)}"
        pods = [self._pod(name, template="quarter", metadata={"labels": {"app": name}}) for _ in range(2)]
        manifests = [workload(name, 2, pod=pods[0]["spec"])]
        asked = {"name": name, "namespace": "default", "manifests": manifests, "reserve": True}
        if leader := self.replicas.leader():
            try:
                answer = await leader.serve(leader.runtime.apps.admit(convert(asked, AdmitApp, "app")))
            except (ApiError, UnavailableError):
                answer = None
            await asyncio.sleep(self.chance.uniform(0, 10))
            await self._keep(pods if isinstance(answer, Admitted) else [])
            self.api.drop(APP, "default", name)

    async def _keep(self, pods: list[dict]) -> None:
        for pod in pods:
            self._create(pod)
        await asyncio.sleep(self.chance.uniform(0, 40))
        for pod in pods:
            self.api.remove(POD, pod)

    def _pod(self, stem: str = "single", claim: str = "", template: str = "", **more) -> dict:
        template = template or self.chance.choice(list(_REQUESTS))
        pod = objects.pod(
            f"{stem}-{next(self._serial)}", claim, template, schedulerName="fastfit-dra", **more
        )
        pod["spec"]["containers"][0]["resources"]["limits"] = {"cpu": "1"}
        return pod

    def _create(self, pod: dict) -> None:
        run_now(self.api.create(POD, "default", pod))

    @staticmethod
    def _claim_of(pod: dict) -> tuple[str, str]:
        if "resourceClaims" not in pod["spec"]:
            made = pod.get("status", {}).get("extendedResourceClaimStatus", {})
            return "default", made.get("resourceClaimName", "")
        return "default", pod["spec"]["resourceClaims"][0].get("resourceClaimName", f"{key_of(pod)[1]}-gpu")

    def _task_ended(self, task: asyncio.Task) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logging.getLogger(__name__).error("a task failed", exc_info=error)


async def report(seed: int, seconds: int) -> dict:
    world = World(seed)
    logging.getLogger().addHandler(world)
    await world.run(seconds)
    return {"seen": dict(sorted((+world.seen).items())), "violations": world.violations}


def main() -> None:
    restart_with_fixed_hashes()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("seconds", type=int)
    parser.add_argument("--broken", action="store_true", help="charge no claim by itself, to test the rules")
    given = parser.parse_args()
    if given.broken:
        ClaimBooks.charge = lambda *_: None
    result = simulated_loop().run_until_complete(report(given.seed, given.seconds))
    print(json.dumps(result, indent=1), flush=True)
    # The replicas' tasks never end.
    os._exit(1 if result["violations"] else 0)


if __name__ == "__main__":
    main()
