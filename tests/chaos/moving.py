"""A run in which the server moves small services for pods and gangs, and the rules that it adds."""

import json
import re
import time

from extender.cluster.kinds import NODE, POD, Kind
from extender.core.core import until
from tests.chaos.checker import Checker
from tests.chaos.faults import Faults
from tests.chaos.objects import (
    CARD,
    GANG,
    GANG_SIZE,
    annotation,
    healthy_cards,
    key_of,
    label,
    leaving,
    node_of,
    seconds,
    share_of,
    uid_of,
)
from tests.chaos.replicas import SETTINGS
from tests.chaos.tenants import Tenants, Workload
from tests.chaos.world import World

_CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
_OPT_OUT = "karpenter.sh/do-not-disrupt"
_MIN_AGE_SECONDS = 10
_MOST_PER_HOUR = 100
# The manual's two minutes for a replacement that never comes, and a failover.
_PLAN_ENDS_SECONDS = 140
# How old the state may be on which a plan was made, with watches that lag.
_STALE_SECONDS = 10


class Services(Tenants):
    """Small pods are spread over every card, and the others need whole ones."""

    async def app(self) -> None:
        chance = self._chance
        spread = {"hami.io/node-scheduler-policy": "spread", "hami.io/gpu-scheduler-policy": "spread"}
        notes = spread | ({_OPT_OUT: "true"} if chance.random() < 0.15 else {})
        size = CARD // chance.choice((4, 8))
        await self._run(self.pod("service", "", "default", gpumem=size, cpu="1"), chance.randint(1, 2), notes)

    async def single(self, *_, **__) -> None:
        await super().single(self.pod("single", "", "default", gpumem=CARD, cpu="1"), seconds=25)

    async def gang(self) -> None:
        await self._run(self.pod("gang", "", "default", gpumem=CARD, cpu="1"), 2, {GANG_SIZE: "2"})

    async def _run(self, template: dict, replicas: int, notes: dict) -> None:
        name, gang = key_of(template)[1], GANG_SIZE in notes
        template["metadata"] |= {
            "labels": {"app": name} | ({GANG: name} if gang else {}),
            "annotations": notes,
            "ownerReferences": [{"kind": "ReplicaSet", "name": name, "controller": True}],
        }
        await self._keep(Workload(name, template, replicas), self._chance.uniform(15, 30 if gang else 120))


class MovingFaults(Faults):
    async def kill_leader_in_mid_plan(self):
        checker = self._world.checker
        if not await until(lambda: checker.plan and not checker.plan["stopped"], 5):
            return False
        await self._a_while(5)
        return await self.kill_leader()

    WEIGHTS = {  # noqa: RUF012
        "kill_leader_in_mid_plan": 4,
        "stop_leader": 2,
        "restart_both": 0.5,
        "failing_writes": 8,
        "lagging_watches": 6,
        "cordon": 2,
        "failed_card": 2,
        "deleted_node": 0.5,
        "force_delete": 3,
        "lost_member": 2,
        "stuck_terminating": 0.5,
    }


class MovingChecker(Checker):
    """It reads the plan where fastfit stores it."""

    def __init__(self, world) -> None:
        super().__init__(world)
        self.plan: dict | None = None
        # When each move was made, and when each node last changed.
        self._moves: list[float] = []
        self._disturbed: dict[str, float] = {}
        # The leaders that have stored the plan, and the UIDs of the pods that were there at each move.
        self._terms: set = set()
        self._present: dict[str, set[str]] = {}
        world.api.watchers[_CONFIG_MAP].append(self._stored)
        world.api.watchers[NODE].append(self._node_changed)
        world.api.on_eviction.append(self._evicted)

    def _node_changed(self, old: dict | None, new: dict | None) -> None:
        if old is not None and (new is None or healthy_cards(old) != healthy_cards(new)):
            self._disturbed[key_of(old)[1]] = time.time()

    def _stored(self, old: dict | None, new: dict | None) -> None:
        if key_of(new or old)[1] != "fastfit-moves" or "data" not in new:
            return
        before, plan = self.plan, json.loads(new["data"]["moves.json"])["plan"]
        self.plan = plan
        self._terms.add(self._world.replicas.leader())
        if before and not (plan and plan["made"] == before["made"]):
            if all(step["done"] for step in before["steps"]) and not before["stopped"]:
                self.counts["plans completed"] += 1
                self.counts["plans completed across a failover"] += len(self._terms - {None}) > 1
            self._terms.clear()
        if plan and plan["stopped"] and not (before and before["stopped"]):
            self.counts[
                "plans stopped: " + re.sub(r"\S*\d\S*", "...", plan["stopped"].partition(":")[0])
            ] += 1
            if "room" in plan["stopped"] and not self._was_disturbed(plan):
                self.fail("room lost", f"{plan['work']}: {plan['stopped']}, and no fault hit its nodes")

    def _was_disturbed(self, plan: dict) -> bool:
        nodes = {*plan["nodes"], *(step["node"] for step in plan["steps"])}
        # A pod that outstays its grace period keeps the room that the plan counts on.
        movers = {step["uid"] for step in plan["steps"]}
        ends = [
            pod["metadata"].get("deletionTimestamp") for pod in self._api.live_pods() if uid_of(pod) in movers
        ]
        stuck = any(end and seconds(end) < time.time() - _STALE_SECONDS for end in ends)
        return stuck or any(self._disturbed.get(node, 0) > plan["made"] - _STALE_SECONDS for node in nodes)

    def _evicted(self, pod: dict) -> None:
        name, now, steps = key_of(pod)[1], time.time(), self.plan["steps"] if self.plan else []
        self.counts["pods moved"] += 1
        self._moves.append(now)
        self._present[uid_of(pod)] = set(map(uid_of, self._api.live_pods()))
        young = now - seconds(pod["metadata"]["creationTimestamp"]) < _MIN_AGE_SECONDS
        if young or annotation(pod, _OPT_OUT) or not name.startswith("service"):
            self.fail("never moves", f"{name} was evicted")
        if sum(1 for at in self._moves if at > now - 3600) > _MOST_PER_HOUR:
            self.fail("cap", f"{name} is one move too many")
        begun = [step for step in steps if step["began"] is not None]
        if not begun or begun[-1]["uid"] != uid_of(pod):
            self.fail("unplanned move", f"{name} is not the stored plan's present move")
        for step in begun[:-1]:
            if step["uid"] in self._present[uid_of(pod)] or not step["done"]:
                self.fail("one at a time", f"{name} was evicted before the move ahead of it had ended")

    def _pod_changed(self, old: dict | None, new: dict | None) -> None:
        super()._pod_changed(old, new)
        if not (self.plan and old and new and node_of(new) and not node_of(old)):
            return
        plan, app = self.plan, label(new, "app")
        for step in plan["steps"]:
            present = self._present.get(step["uid"])
            if present is None or step["done"] or step["controller"][1] != app or uid_of(new) in present:
                continue
            # Of its controller's new pods, the first to come takes the place.
            del self._present[step["uid"]]
            held = {share_of(each)[0] for each in self._api.live_pods() if self._is_new(each, app, present)}
            if step["cards"][0][0][0] in held:
                self.counts["replacements in their place"] += 1
            elif not self._was_disturbed(plan) and len(held) == 1:
                self.fail("room lost", f"{key_of(new)[1]} did not get the card that was held for it")

    @staticmethod
    def _is_new(pod: dict, app: str, present: set[str]) -> bool:
        return label(pod, "app") == app and uid_of(pod) not in present and not leaving(pod)

    def _unseen_holds(self) -> int:
        held = len(self.plan["steps"]) + len(self.plan["pods"]) if self.plan else 0
        return super()._unseen_holds() + held

    def _chosen(self, pod: dict, node: str) -> None:
        """Room that a plan holds is not free for a gang that is short of a member."""
        if self.plan is None:
            super()._chosen(pod, node)


class MovingWorld(World):
    Tenants, Faults, Checker = Services, MovingFaults, MovingChecker
    settings = SETTINGS | {
        "preemption": {"enabled": False},
        "moves": {"afterSeconds": 2, "minAgeSeconds": _MIN_AGE_SECONDS, "maxPerHour": _MOST_PER_HOUR},
    }

    async def _look_for_leaks(self) -> None:
        if not await until(lambda: not (self.api.all[POD] or self.checker.plan), _PLAN_ENDS_SECONDS):
            self.checker.fail("leak", f"the stored plan is still {self.checker.plan}")
        await super()._look_for_leaks()
