"""Pods come and go on a full cluster while replicas, connections and the API server fail.

The seed fixes the pods and the faults. The timing is the machine's.
"""

import contextlib
import json
import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx
import pytest
import yaml

from tests.e2e.api import ApiFailure
from tests.e2e.builders import LOCK, node, placed_pod, pod
from tests.e2e.chaos_checker import Checker, charged, share_of
from tests.e2e.processes import wait_until
from tests.e2e.replicas import Replicas, leads, metric
from tests.e2e.stack import scheduler_config

SEED = int(os.environ.get("CHAOS_SEED", "1"))
CARD_MIB = 16384
NODES = [f"n{index}" for index in range(5)]
CARDS = {f"GPU-{name}-{index}": CARD_MIB for name in NODES for index in range(2)}
# Each has a kube-scheduler and a replica of its own, so both replicas are asked all the time.
SCHEDULERS = ("fastfit", "hami-scheduler")
# About a third more than the cards hold.
ALIVE = 36
LEASE_SECONDS = 3
WRITES = "POST .*/binding|PATCH "


class Traffic:
    def __init__(self, api, checker: Checker, total: int) -> None:
        self.created = 0
        # It runs no further ahead than this, so that every fault meets binds.
        self.allowed = 0
        self.stopping = Event()
        self._api, self._checker, self._total = api, checker, total
        self._random = random.Random(SEED)
        self._sizes = [self._random.randrange(2, 11) * 1024 for _ in range(total)]

    def run(self) -> None:
        alive: list[str] = []
        while self.created < self._total and not self.stopping.is_set():
            try:
                if self.created >= self.allowed or (len(alive) >= ALIVE and not self._remove_one(alive)):
                    time.sleep(0.02)
                    continue
                name = f"p{self.created}"
                self._unless(409, self._api.create, self._pod(name))
            except (ApiFailure, httpx.TransportError):
                time.sleep(0.1)
            else:
                alive.append(name)
                self.created += 1

    def _pod(self, name: str) -> dict:
        return pod(name, self._sizes[self.created], schedulerName=SCHEDULERS[self.created % 2])

    def _remove_one(self, alive: list[str]) -> bool:
        """Mostly a pod that has run, and now and then any, so that some go during their bind."""
        seen = {each["metadata"]["name"]: each["status"]["phase"] for each in self._checker.pods.values()}
        done = [name for name in alive if seen.get(name, "Pending") != "Pending"]
        if len(done) < ALIVE // 3:
            return False
        name = self._random.choice(alive if self._random.random() < 0.1 else done)
        self._unless(404, self._api.delete, "Pod", name)
        alive.remove(name)
        return True

    @staticmethod
    def _unless(status: int, call, *arguments) -> None:
        try:
            call(*arguments)
        except ApiFailure as failure:
            if failure.status != status:
                raise


class Faults:
    """Each is given the leader. Those of the proxy wait for their requests, so faults overlap."""

    def __init__(self, control_plane, replicas: Replicas, checker: Checker) -> None:
        self._plane, self._replicas, self._checker = control_plane, replicas, checker
        self._compacted = 0

    def kill(self, leader):
        leader.restart(wait=False)

    def terminate(self, leader):
        assert leader.stop() == 0
        leader.start()

    def pause(self, leader):
        leader.send_signal(signal.SIGSTOP)
        try:
            wait_until(lambda: leads(self._replicas.other(leader)), "the other replica to lead")
        finally:
            leader.send_signal(signal.SIGCONT)

    def restart_api(self, leader):
        self._plane.restart_apiserver()

    def drop_replies(self, leader):
        leader.proxy.drop_reply(WRITES, times=6)

    def delay_bindings(self, leader):
        leader.proxy.delay("POST .*/binding", LEASE_SECONDS * 1.5, times=2)

    def refuse(self, leader):
        leader.proxy.fail(WRITES, 429, times=4)
        leader.proxy.fail(WRITES, 503, times=6)

    def hang_watches(self, leader):
        # The follower's, whose ledger is then behind if the next fault makes it lead.
        self._replicas.other(leader).proxy.hang_watches("/pods", times=0)

    def compact(self, leader):
        # Only history that the checker has judged.
        if self._checker.revision > self._compacted:
            self._compacted = self._checker.revision
            with contextlib.suppress(httpx.HTTPStatusError):  # The API server compacts too.
                self._plane.compact(self._compacted)
        leader.proxy.fail("watch=true", 410, times=3)
        leader.proxy.cut_connections()

    KINDS = (drop_replies, delay_bindings, refuse, hang_watches, compact, kill, terminate, pause, restart_api)


def plan(count: int) -> list:
    """Every kind comes up once before any comes up again."""
    chooser, kinds = random.Random(SEED), []
    while len(kinds) < count:
        kinds += chooser.sample(Faults.KINDS, len(Faults.KINDS))
    return kinds[:count]


def start_schedulers(start, control_plane, replicas: Replicas) -> None:
    for name, server in zip(SCHEDULERS, replicas.all, strict=True):
        config = yaml.safe_load(scheduler_config(server.url, control_plane.kubeconfig))
        config["profiles"] = [each for each in config["profiles"] if each["schedulerName"] == name]
        start.scheduler(json.dumps(config))


def unfinished_business(api) -> list[str]:
    pods = api.list("Pod", "default")
    used = charged(pods)
    room = max(memory - used[card] for card, memory in CARDS.items())
    waiting = [each for each in pods if not each["spec"].get("nodeName") and share_of(each)[1] <= room]
    locked = [each for each in api.list("Node") if LOCK in each["metadata"]["annotations"]]
    return [each["metadata"]["name"] for each in waiting + locked]


@pytest.mark.parametrize(
    ("pods", "faults"),
    [pytest.param(150, 9, id="short"), pytest.param(2000, 54, id="long", marks=pytest.mark.slow)],
)
def test_no_card_is_promised_twice_and_nothing_leaks(control_plane, api, start, plugin, pods, faults):
    api.create_all(node(name, [CARD_MIB] * 2) for name in NODES)
    replicas = Replicas(api, start, LEASE_SECONDS)
    start_schedulers(start, control_plane, replicas)
    with contextlib.closing(Checker(control_plane, CARDS)) as checker, ThreadPoolExecutor(1) as pool:
        traffic, injector = Traffic(api, checker, pods), Faults(control_plane, replicas, checker)
        running = pool.submit(traffic.run)
        try:
            step = (pods - ALIVE) / (faults + 1)
            for index, fault in enumerate(plan(faults), 1):
                traffic.allowed = ALIVE + step * (index + 1)
                due = ALIVE + step * index
                wait_until(
                    lambda due=due: traffic.created >= due or running.done(), f"traffic, fault {index}"
                )
                for server in replicas.all:
                    wait_until(server.ready, "both replicas to be up")
                traffic.allowed += step / 2
                fault(injector, wait_until(replicas.holder, "a leader"))
                assert checker.violations == []
            traffic.allowed = pods
            wait_until(running.done, "the rest of the pods")
            running.result()
        finally:
            traffic.stopping.set()
        for server in replicas.all:
            server.proxy.heal()
            wait_until(server.ready, "both replicas to be up")
        wait_until(lambda: not unfinished_business(api), "every pod that fits to be bound, and no lock")

        # A leaked hold would leave no room for one of these, which take all that the API shows as free.
        for each in api.list("Pod", "default", fieldSelector="spec.nodeName="):
            api.delete("Pod", each["metadata"]["name"])
        used = charged(api.list("Pod", "default"))
        for index, card in enumerate(card for card in CARDS if used[card] < CARD_MIB):
            pinned = {"nvidia.com/use-gpuuuid": card}
            api.create(pod(f"filler-{index}", CARD_MIB - used[card], annotations=pinned))
        wait_until(lambda: charged(checker.pods.values()) == CARDS, "every card to be filled exactly")
        wait_until(lambda: not unfinished_business(api), "the last locks to go")
        for server in replicas.all:
            wait_until(lambda server=server: metric(server, "fastfit_holds") == 0, "every hold to end")
    assert checker.violations == []
    assert len(checker.bound) > pods * 0.7
    assert not [server.name for server in replicas.all if "Traceback" in server.log]
    kinds = dict(Counter(each.__name__ for each in plan(faults)))
    print(f"\nseed {SEED}: {len(checker.bound)} pods bound, {checker.revisions} revisions judged, {kinds}")


def test_the_checker_sees_a_card_that_is_overbooked_for_one_revision(control_plane, api):
    with contextlib.closing(Checker(control_plane, CARDS)) as checker:
        for name in "ab":
            api.create(placed_pod(name, "n0", "GPU-n0-0", 9000))
        api.delete("Pod", "b")
        wait_until(lambda: checker.revisions >= 3 and len(checker.pods) == 1, "the checker")
    assert checker.violations and "18000 MiB" in checker.violations[0]
