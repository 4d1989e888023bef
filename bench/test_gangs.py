"""Gangs on 5,000 nodes, in one process: deciding one, starting one, and the cost of those that wait."""

import asyncio
import gc
import random
import statistics
import time
from types import SimpleNamespace

import msgspec
import pytest

from bench import clusters
from extender.cluster.kinds import NODE, POD
from extender.cluster.memory import MemoryCluster
from extender.cluster.pacing import Pacer
from extender.model.membership import GANG, SIZE
from extender.runtime.runtime import Runtime
from extender.server.verbs import DIRECT
from extender.settings import Settings

NODES = 5000
MEMBERS = 512
WAITING = 1000
ROUNDS = 5
RACK = "example.com/rack"
ZONE = "topology.kubernetes.io/zone"
SHARE = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "8192"}
EIGHT_CARDS = {"nvidia.com/gpu": "8"}
TOPOLOGIES = {
    "anywhere": {},
    "in one zone": {"fastfit.dev/required-topology": ZONE},
    "on few racks": {"fastfit.dev/preferred-topology": RACK},
}
NAMES = [clusters.node_name(index) for index in range(NODES)]
_encode = msgspec.json.encode


@pytest.fixture(scope="module")
def site():
    return Site()


class Site:
    """Racks have 40 nodes. Two nodes in five are empty, so that gangs of whole nodes fit."""

    def __init__(self):
        self.runtime = Runtime(MemoryCluster(), Settings())
        self.core, self.controller = self.runtime.core, self.runtime.waiting.gangs
        self.gangs = self.controller.gangs
        for index in range(NODES):
            node = clusters.node(index)
            node["metadata"]["labels"][RACK] = f"rack-{index // 40}"
            self.core.handlers[NODE].apply(_encode(node))
            self.add(clusters.pods_on(index, 10) if index % 5 > 1 else ())
        self.core.ledger.refresh()
        # As the server does once it is ready.
        gc.freeze()
        rng = random.Random(0)
        self._offers = [msgspec.Raw(_encode(rng.sample(NAMES, NODES))) for _ in range(8)]
        self.singles = [self.request(pod) for pod in clusters.arrivals(200)]

    def add(self, pods):
        for pod in pods:
            self.core.handlers[POD].apply(_encode(pod))

    async def remove(self, pods):
        for pod in pods:
            self.core.ledger.remove_pod(pod["metadata"]["uid"])
        await self.controller.plan()
        assert not self.gangs.starts

    def request(self, pod):
        offer = self._offers[hash(pod["metadata"]["name"]) % len(self._offers)]
        return pod["metadata"]["uid"], _encode({"Pod": pod, "Nodes": None, "NodeNames": offer})

    async def place(self, body):
        """`/place` from the request's bytes to the reply's, without a socket."""
        sent = []

        async def receive():
            return {"type": "http.request", "body": body}

        async def send(message):
            sent.append(message)

        app = SimpleNamespace(state=self)
        await DIRECT["/place"]({"type": "http", "query_string": b"", "app": app}, receive, send)
        assert sent[0]["status"] == 200
        return sent[1]["body"]

    async def one_place(self):
        """The mean CPU time of a single pod's call."""
        began = time.process_time()
        for uid, body in self.singles:
            await self.place(body)
            self.core.ledger.holds.release(uid)
        return (time.process_time() - began) / len(self.singles)


def gang(name, size, gpu, notes=None):
    pods = [clusters.pod(f"{name}-{index}", "team-00", "2", "8Gi", gpu) for index in range(size)]
    for pod in pods:
        pod["metadata"]["labels"][GANG] = name
        pod["metadata"]["annotations"] |= {SIZE: str(size)} | (notes or {})
    return pods


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize(("asks", "gpu"), [("shares", SHARE), ("whole nodes", EIGHT_CARDS)])
def test_deciding_a_gang(site, report, asks, gpu, topology):
    async def one_round():
        pods = gang("large", MEMBERS, gpu, TOPOLOGIES[topology])
        site.add(pods)
        place, (waiting,) = await site.one_place(), site.gangs.waiting
        began = time.process_time()
        await site.gangs.try_start(waiting, Pacer())
        spent = time.process_time() - began
        assert len(site.gangs.starts[waiting].reservation.slots) == MEMBERS
        await site.remove(pods)
        return spent, spent / place

    spent, calls = map(
        statistics.median, zip(*(asyncio.run(one_round()) for _ in range(ROUNDS)), strict=True)
    )
    report(f"gang of {MEMBERS}, {asks}, {topology}: decided in", spent * 1e3, "ms")
    report(f"gang of {MEMBERS}, {asks}, {topology}: as calls of /place", calls, "x", at_most=100)


def test_starting_a_gang_costs_the_same_for_each_member(site, report):
    """All but the API calls: each member's event, refusal, slot, wait at the barrier, and event as bound."""
    core = site.core

    async def start(size):
        pods = gang("starting", size, EIGHT_CARDS)
        requests = [site.request(pod) for pod in pods]
        began = time.process_time()
        for pod, (_, body) in zip(pods, requests, strict=True):
            site.add([pod])
            if pod is not pods[-1]:
                await site.place(body)
        await site.controller.plan()
        (start,) = site.gangs.starts.values()
        binds = []
        for uid, body in requests:
            await site.place(body)
            held = core.ledger.holds.get(uid).pod
            core.scheduler.commit(core.ledger.pending[uid], held.node)
            binds.append(asyncio.create_task(start.wait(held)))
        assert all(await asyncio.gather(*binds))
        for pod, (uid, _) in zip(pods, requests, strict=True):
            pod["spec"]["nodeName"] = core.ledger.charged_on(uid)
            pod["metadata"]["resourceVersion"] = "2"
            site.add([pod])
            core.reservations.settle()
        spent = time.process_time() - began
        assert start.reservation.ended == "taken"
        await site.remove(pods)
        return spent / size

    sizes = (64, MEMBERS)
    samples = [[asyncio.run(start(size)) for size in sizes] for _ in range(3)]
    small, large = map(statistics.median, zip(*samples, strict=True))
    report(f"starting a gang of {MEMBERS}: for each member", large * 1e3, "ms")
    report(f"starting a gang of {MEMBERS}: for each member, over a gang of 64", large / small, "x", at_most=2)


def test_finding_victims(site, report):
    """The gang may use one model in one zone, which has too few empty nodes."""
    pods = gang("urgent", 230, EIGHT_CARDS)
    for pod in pods:
        pod["spec"] |= {"priority": 100, "nodeSelector": {ZONE: "zone-0", "nvidia.com/gpu.memory": "24576"}}
    site.add(pods)
    (waiting,), began = site.gangs.waiting, time.process_time()
    victims = asyncio.run(site.runtime.waiting.preview.for_gang(waiting, evict_gangs=False))
    report(f"finding {len(victims)} victims for a gang of 230", time.process_time() - began, "s")
    asyncio.run(site.remove(pods))


@pytest.mark.parametrize("kinds", [10, WAITING])
def test_waiting_gangs(site, report, kinds):
    """Each call frees room, so the gangs are always due. Their planning runs between calls, and counts."""

    async def busy():
        planning = asyncio.create_task(site.controller._plan_forever())
        calls, began = 0, time.process_time()
        while (spent := time.process_time() - began) < 2:
            uid, body = site.singles[calls % len(site.singles)]
            await site.place(body)
            site.core.ledger.holds.release(uid)
            await asyncio.sleep(0)
            calls += 1
        planning.cancel()
        return spent / calls

    # Each member fits on a node, but they ask to share one.
    apart = {"fastfit.dev/required-topology": "kubernetes.io/hostname"}
    pods = []
    for number in range(WAITING):
        gpu = EIGHT_CARDS | {"nvidia.com/gpumem": str(41000 + number % kinds)}
        pods += gang(f"waiting{number}", 4, gpu, apart)
    ratios = []
    for _ in range(3):
        alone = asyncio.run(busy())
        site.add(pods)
        assert len(site.gangs.waiting) == WAITING
        ratios.append(asyncio.run(busy()) / alone)
        assert len(site.gangs.waiting) == WAITING
        asyncio.run(site.remove(pods))
    title = f"/place with {WAITING} waiting gangs of {kinds} kinds, over none"
    report(title, statistics.median(ratios), "x", at_most=1.2)
