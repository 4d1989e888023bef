"""Apps, gangs, pools and preemption on the real control plane, while nodes, plugins and the leader fail.

Each round makes promises, hits the cluster with faults, and then waits for every promise to be kept. The
seed fixes the faults. The timing is the machine's, so the rules here hold in any order of events.
"""

import contextlib
import json
import random
from collections import Counter

import pytest
import yaml

from tests.apps.support import workload
from tests.e2e.api import ApiFailure
from tests.e2e.builders import LOCK, REGISTER, card, node, pod, registration
from tests.e2e.chaos_checker import Checker, charged
from tests.e2e.processes import ROOT, wait_until
from tests.e2e.replicas import leads, metric
from tests.e2e.stack import scheduler_config
from tests.e2e.test_chaos import CARD_MIB, SEED
from tests.e2e.test_guarantee import HIGH
from tests.pools.support import GPUMEM, claim, pool
from tests.queue.gang_support import members

NODES = [f"n{index}" for index in range(4)]
CARDS = {f"GPU-{name}-{index}": CARD_MIB for name in NODES for index in range(2)}
REPLICAS, GANG_SIZE, STRANGERS = 2, 3, 4
PATIENCE_SECONDS = 120


class Round:
    def __init__(self, api, plugin, server, number: int, chance: random.Random) -> None:
        self.api, self.plugin, self.server, self.chance = api, plugin, server, chance
        self.app, self.gang = f"app{number}", f"gang{number}"
        self.manifest = workload(self.app, REPLICAS, CARD_MIB, pod={"schedulerName": "fastfit"})
        # The node that this round's fault hits, and how to mend it.
        self.node, self.mend = "", lambda: None

    def pods(self, prefix: str = "") -> list[dict]:
        found = [each for each in self.api.list("Pod", "default") if each["status"]["phase"] != "Failed"]
        return [each for each in found if each["metadata"]["name"].startswith(prefix)]

    def bound(self, prefix: str) -> int:
        return len([each for each in self.pods(prefix) if each["spec"].get("nodeName")])

    def until(self, condition, what: str):
        return wait_until(condition, what, PATIENCE_SECONDS)

    def reserve(self) -> None:
        body = {"name": self.app, "manifests": [self.manifest], "reserve": True}

        def guaranteed():
            answer = self.server.http.post("/v1/apps/admit", json=body).json()
            return answer.get("guaranteed") and answer

        self.node = self.chance.choice(self.until(guaranteed, "a guarantee")["placements"])["node"]

    def cordon(self) -> None:
        self.api.patch("Node", self.node, {"spec": {"unschedulable": True}})
        self.mend = lambda: self.api.patch("Node", self.node, {"spec": {"unschedulable": None}})

    def failed_cards(self) -> None:
        def register(health: bool) -> None:
            cards = [card(f"GPU-{self.node}-{index}", CARD_MIB, health=health) for index in range(2)]
            self.api.patch("Node", self.node, {"metadata": {"annotations": {REGISTER: registration(cards)}}})

        register(False)
        self.mend = lambda: register(True)

    def plugin_crash(self) -> None:
        self.plugin.crash(self.node)
        self.plugin.report_crash(self.node)
        self.mend = lambda: self.plugin.restart(self.node)

    def slots_have_left(self) -> bool:
        slots = self.api.get("App", self.app)["spec"]["reservation"]["groups"][0]["slots"]
        return all(each["node"] != self.node for each in slots)

    def force_delete(self) -> None:
        """Of a pod that is bound, and that the kubelet has yet to admit, with others queued behind it."""
        self.plugin.pause()
        where = {"kubernetes.io/hostname": self.chance.choice([n for n in NODES if n != self.node])}
        sizes = (9000, 9000, 7000, 7000)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self.plugin.resume)
            self.api.create_all(
                pod(f"queued-{at}", size, nodeSelector=where) for at, size in enumerate(sizes)
            )
            first = self.until(
                lambda: [p for p in self.pods("queued") if p["spec"].get("nodeName")], "a bind"
            )
            self.api.delete("Pod", first[0]["metadata"]["name"])
        self.until(lambda: all(p["status"]["phase"] == "Running" for p in self.pods("queued")), "the queue")
        self.clear("queued")

    def clear(self, prefix: str = "") -> None:
        for each in self.api.list("Pod", "default"):
            if each["metadata"]["name"].startswith(prefix):
                with contextlib.suppress(ApiFailure):
                    self.api.delete("Pod", each["metadata"]["name"])

    def play(self, fault, kill: bool, force_delete: bool) -> None:
        self.reserve()
        fault(self)
        self.until(self.slots_have_left, "the slots to move")
        self.api.create_all(members(self.gang, GANG_SIZE, gpumem=CARD_MIB))
        self.until(lambda: self.bound(self.gang), "a member to be bound")
        if kill:
            self.server.restart()
        # From its first bind, the gang and the app leave one card. The strangers want four.
        self.api.create_all(pod(f"stranger-{index}", CARD_MIB) for index in range(STRANGERS))
        self.until(lambda: self.bound("stranger"), "a stranger to be bound")
        self.until(lambda: self.bound(self.gang) == GANG_SIZE, "the whole gang")
        self.api.create(self.manifest)
        self.until(lambda: self.bound(self.app) == REPLICAS, "the app to be placed")
        assert self.bound("stranger") == 1
        for each in self.pods("stranger"):
            if not each["spec"].get("nodeName"):
                self.api.delete("Pod", each["metadata"]["name"])
        self.api.create(pod("urgent", CARD_MIB, priorityClassName="high"))
        self.until(lambda: self.bound("urgent"), "the urgent pod to preempt")
        assert self.bound(self.gang) == GANG_SIZE
        self.until(
            lambda: all(
                p["status"]["phase"] == "Running" or not p["spec"].get("nodeName") for p in self.pods()
            ),
            "every bound pod to run",
        )
        self.api.delete("Deployment", self.app)
        for each in self.api.list("ReplicaSet", "default"):
            self.api.delete("ReplicaSet", each["metadata"]["name"])
        self.api.delete("App", self.app)
        self.until(lambda: self.clear() or not self.api.list("Pod", "default"), "the pods to go")
        if force_delete:
            self.force_delete()
        self.mend()

    FAULTS = (cordon, failed_cards, plugin_crash)


@pytest.mark.parametrize(
    "rounds", [pytest.param(3, id="short"), pytest.param(24, id="long", marks=pytest.mark.slow)]
)
def test_promises_are_kept_and_no_card_is_given_twice(control_plane, api, start, plugin, rounds):
    for name in ("apps", "resourcepools", "resourcepoolclaims"):
        api.create(yaml.safe_load((ROOT / f"manifests/crds/{name}.yaml").read_text()))
    everything = {GPUMEM: str(sum(CARDS.values()))}
    api.patch("Namespace", "default", {"metadata": {"labels": {"pool": "p"}}})
    api.create_all([HIGH, pool(everything), claim("default/all", everything)])
    api.create_all(node(name, [CARD_MIB] * 2) for name in NODES)
    server = start.fastfit(json.dumps({"preemption": {"enabled": True}}))
    start.scheduler(scheduler_config(server.url, control_plane.kubeconfig))
    start.controller_manager("deployment", "replicaset", "resourcequota")
    chance, faults = random.Random(SEED), []
    while len(faults) < rounds:
        faults += chance.sample(Round.FAULTS, len(Round.FAULTS))
    try:
        with contextlib.closing(Checker(control_plane, CARDS)) as checker:
            for number, fault in enumerate(faults):
                wait_until(lambda: leads(server), "fastfit to grant")
                Round(api, plugin, server, number, chance).play(fault, number % 3 == 1, number % 3 == 2)
                assert checker.violations == []
            api.create_all(pod(f"filler-{index}", CARD_MIB) for index in range(len(CARDS)))
            wait_until(
                lambda: charged(checker.pods.values()) == CARDS, "every card to be filled", PATIENCE_SECONDS
            )
            wait_until(
                lambda: all(LOCK not in n["metadata"]["annotations"] for n in api.list("Node")), "no lock"
            )
            wait_until(lambda: metric(server, "fastfit_holds") == 0, "every hold to end")
        assert api.get("ResourceQuota", "fastfit-pool-p")["spec"]["hard"].keys() == {GPUMEM}
    finally:
        api.patch("Namespace", "default", {"metadata": {"labels": {"pool": None}}})
    assert checker.violations == []
    assert max(load.memory for load in plugin.most_given.values()) == CARD_MIB
    assert "Traceback" not in server.log
    print(f"\nseed {SEED}: {len(checker.bound)} pods bound, {dict(Counter(f.__name__ for f in faults))}")
