"""Judges a run by the API objects and the stand-ins' records. It never asks the ledger.

Deadlines count *sound* seconds: those in which one replica leads and can reach the API server.
"""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from extender.cluster.kinds import APP, EVENT, POD, POOL, RESOURCE_QUOTA
from tests.chaos.gangs import Gangs
from tests.chaos.objects import (
    CARD,
    CPU_QUOTA,
    GANG,
    amount,
    cpu_of,
    key_of,
    label,
    memory_of,
    node_of,
    priority_of,
    seconds,
    share_of,
    uid_of,
)
from tests.chaos.room import Room, Slot, stored_slots
from tests.chaos.tenants import Workload

PREEMPTING = "fastfit.dev/preempting"
# For a moved slot or a new state to be stored.
_STORED_SECONDS = 3
_TOLD_SECONDS = 8
_PLACED_SECONDS = 20
# The manual's 30 seconds, after which a pod takes the room of slots of lower priority, and a retry.
_PRECEDENCE_SECONDS = 35
_LEADERLESS_SECONDS = 60


@dataclass(eq=False)
class Promise:
    workload: Workload
    until: float
    # Its quota was lowered, or used by a pod that did not pass the webhook.
    quota_hit: bool
    outcome: str = ""
    told: bool = False


class Checker:
    def __init__(self, world) -> None:
        self.violations: list[str] = []
        self.counts: Counter[str] = Counter()
        self.promises: dict[str, Promise] = {}
        self.gangs = Gangs(world, self)
        self._world, self._api = world, world.api
        # When the namespace with a quota last got a pod.
        self.team_grew = 0.0
        self._ended: set[str] = set()
        # For how many sound seconds in a row each bad thing has been so.
        self._lasting: dict[Hashable, int] = {}
        self._lasted: dict[Hashable, int] = {}
        world.api.watchers[POD].append(self._pod_changed)
        world.api.watchers[EVENT].append(self._event_written)
        world.api.watchers[RESOURCE_QUOTA].append(self._quota_changed)
        world.tenants.on_promise.append(self._promised)
        world.scheduler.on_choice.append(self._chosen)

    def fail(self, rule: str, text: str) -> None:
        self.violations.append(f"{time.monotonic():.2f} s: {rule}: {text}")
        print(self.violations[-1], file=sys.stderr, flush=True)

    def room(self) -> Room:
        return Room(self._api, self._world.tenants.templates, self._world.faults.without_plugin())

    def lasts(self, limit: int, rule: str, text: str) -> None:
        """Call this each second while something is wrong that may be so for a while."""
        self._lasting[rule, text] = self._lasted.get((rule, text), 0) + 1
        if self._lasting[rule, text] == limit:
            self.fail(rule, f"{text}, for {limit} s")

    def if_still(self, condition: Callable[[], bool], rule: str, text: str) -> None:
        """Fail if it is so once the leader has had the time to store what it has done."""

        async def look(term) -> None:
            for _ in range(_STORED_SECONDS * 4):
                await asyncio.sleep(0.25)
                if self._world.replicas.sound_term() != term or not condition():
                    return
            self.fail(rule, text)

        if term := self._world.replicas.sound_term():
            self._world.spawn(look(term))

    async def run(self) -> None:
        leaderless = 0
        while True:
            await asyncio.sleep(1)
            for card, load in self._world.kubelets.most_given.items():
                if load.memory > CARD:
                    self.fail("given", f"containers had {load.memory} MiB of {card}")
            self._world.kubelets.most_given.clear()
            leaderless = 0 if self._world.replicas.leader() else leaderless + 1
            if leaderless == _LEADERLESS_SECONDS:
                self.fail("leader", "no replica leads")
            if self._world.replicas.sound_term():
                self.counts["sound seconds"] += 1
                self._lasted, self._lasting = self._lasting, {}
                self._judge_second()

    def _judge_second(self) -> None:
        room = self.room()
        unseen = self._unseen_holds()
        for promise in self.promises.values():
            self._judge_promise(promise, room, unseen)
        for pod in self._api.live_pods():
            if (
                self._is_stranger(pod)
                and not node_of(pod)
                and uid_of(pod) not in self._world.scheduler.assumed
            ):
                self._judge_waiting(pod, room, unseen)
        self.gangs.judge_second()

    def _unseen_holds(self) -> int:
        """At most how many pods have room kept that no object shows. Each can spoil one node."""
        preemptors = [pod for pod in self._api.live_pods() if label(pod, PREEMPTING) and not node_of(pod)]
        return len(self._world.scheduler.assumed) + len(preemptors) + self.gangs.may_hold()

    def _judge_promise(self, promise: Promise, room: Room, unseen: int) -> None:
        made, app = promise.workload, self._api.all[APP].get(promise.workload.key, {})
        name, status = made.name, app.get("status", {})
        if made.placed >= made.replicas:
            promise.outcome = "placed"
            return
        if time.time() >= promise.until:
            if name in self._ended or "reservation ended" in status.get("message", ""):
                promise.outcome = "told that their time was up"
            else:
                self.lasts(_TOLD_SECONDS, "untold", f"the reservation of {name} has ended")
            return
        own, pods = stored_slots(app), self._world.tenants.pods_of(made)
        if len(own) < made.replicas - made.placed:
            self.lasts(_TOLD_SECONDS, "untold", f"{name} has fewer slots than pods to place")
        unborn = max(len(own) - sum(1 for pod in pods if not node_of(pod)), 0)
        short = unborn > 0 and room.cpu_quota_left(made.key[0]) < unborn * cpu_of(made.template)
        if short and not promise.quota_hit:
            self.lasts(_STORED_SECONDS, "overtaken", f"later pods have the quota of {name}")
        if status.get("state") == "Unschedulable":
            promise.outcome, promise.told = "told of a loss", True
            if not short and self._all_have_room(made.template, own, room, unseen):
                self.lasts(_TOLD_SECONDS, "needless loss", f"{name} is Unschedulable beside free room")
            return
        binding = [pod for pod in pods if uid_of(pod) in self._world.scheduler.assumed]
        strict = Room(self._api, self._world.tenants.templates, set())
        over = own and not room.within_gpu_quota(made.template, own[1:])
        if short or (not binding and (over or any(map(strict.has_lost_its_place, own)))):
            self.lasts(_TOLD_SECONDS, "untold", f"{name} has lost room or quota")
        if made.over_quota or any(not node_of(pod) and pod not in binding for pod in pods):
            self.lasts(_PLACED_SECONDS, "untold", f"a pod of {name} is neither placed nor told why")

    @staticmethod
    def _all_have_room(pod: dict, own: list[Slot], room: Room, unseen: int) -> bool:
        for slot in own:
            others = [each for each in room.slots if each != slot]
            if len(room.nodes_for(pod, others)) <= unseen:
                return False
        return bool(own)

    def _judge_waiting(self, pod: dict, room: Room, unseen: int) -> None:
        slots = list(room.slots)
        if time.time() - seconds(pod["metadata"]["creationTimestamp"]) >= _PRECEDENCE_SECONDS:
            slots = [slot for slot in slots if priority_of(room.slots[slot]) >= priority_of(pod)]
        if len(room.nodes_for(pod, slots)) > unseen:
            self.lasts(_PLACED_SECONDS, "waiting", f"{key_of(pod)[1]} waits beside free room")

    def _chosen(self, pod: dict, node: str) -> None:
        """The pod has been given room. Would it have served a slot that has none?"""
        if not self._is_stranger(pod) or label(pod, PREEMPTING):
            return
        room = self.room()
        self.gangs.judge_stranger(pod, node, room)
        for slot, template in room.slots.items():
            others = [each for each in room.slots if each != slot]
            if (
                priority_of(pod) <= priority_of(template)
                and room.has_lost_its_place(slot)
                and self.serves(pod, node, template, room, others)
                and slot.node not in self._world.faults.without_plugin()
            ):
                self._expect_move(slot, f"{key_of(pod)[1]} got room on {node} while {slot.app} had none")

    def serves(self, pod: dict, node: str, other: dict, room: Room, slots: list[Slot]) -> bool:
        """Whether the room that the pod has got on the node would surely do for the other."""
        no_larger = memory_of(other) <= memory_of(pod) and cpu_of(other) <= cpu_of(pod)
        busy = any(where == node for _, where in self._world.scheduler.assumed.values())
        capped = key_of(other)[0] != "default" and self._world.scheduler.assumed
        fits = room.cards_for(other, node, slots) and room.within_gpu_quota(other, slots)
        return bool(no_larger and fits and not busy and not capped)

    def _expect_move(self, slot: Slot, text: str) -> None:
        def still_lost() -> bool:
            room = self.room()
            return slot in room.slots and room.has_lost_its_place(slot)

        self.if_still(still_lost, "overtaken", text)

    def _is_stranger(self, pod: dict) -> bool:
        return not label(pod, GANG) and label(pod, "app") not in self._world.tenants.templates

    def _pod_changed(self, old: dict | None, new: dict | None) -> None:
        if old is None and key_of(new)[0] == "team":
            self.team_grew = time.time()
            if self._world.faults.quota_is_falling() or not self._world.replicas.sound_term():
                self.quota_was_hit()
        if not (old and new and node_of(new) and not node_of(old)):
            return
        self.counts["pods bound"] += 1
        card, _ = share_of(new)
        charged = sum(share_of(pod)[1] for pod in self._api.live_pods() if share_of(pod)[0] == card)
        if charged > CARD:
            self.fail("promised twice", f"{key_of(new)[1]} brings {card} to {charged} MiB")
        if label(new, PREEMPTING):
            self.counts["preemptors bound"] += 1
        if self._is_stranger(new):
            self._judge_theft(new)

    def _judge_theft(self, pod: dict) -> None:
        after = self.room()
        before = Room(self._api, self._world.tenants.templates, set(), but=uid_of(pod))
        for slot, template in after.slots.items():
            if (
                slot.node == node_of(pod)
                and priority_of(pod) <= priority_of(template)
                and not label(pod, PREEMPTING)
                and slot.card in before.cards_for(template, slot.node, [s for s in after.slots if s != slot])
                and before.within_gpu_quota(template, [s for s in after.slots if s != slot])
                and after.has_lost_its_place(slot)
                and slot.node not in self._world.faults.without_plugin()
                and self._world.scheduler.chosen_at[uid_of(pod)] >= time.time() - 1
            ):
                self._expect_move(slot, f"{key_of(pod)[1]} took the slot of {slot.app}")

    def _promised(self, made: Workload, answer) -> None:
        if answer is None:
            if promise := self.promises.pop(made.name, None):
                self.counts[f"guaranteed apps {promise.outcome or 'withdrawn'}"] += 1
                if promise.told and promise.outcome == "placed":
                    self.counts["guaranteed apps told of a loss first"] += 1
            return
        until = seconds(str(answer.reserved_until))
        self.promises[made.name] = Promise(made, until, self._world.faults.quota_is_falling())

    def quota_was_hit(self) -> None:
        for promise in self.promises.values():
            promise.quota_hit = True

    def _event_written(self, old: dict | None, new: dict | None) -> None:
        if new is not None and new["reason"] == "ReservationEnded":
            self._ended.add(new["involvedObject"]["name"])

    def _quota_changed(self, old: dict | None, new: dict | None) -> None:
        for pool in self._api.all[POOL].values():
            quotas = [each["spec"].get("hard", {}) for each in self._api.all[RESOURCE_QUOTA].values()]
            given = sum(amount(hard.get(CPU_QUOTA, "0")) for hard in quotas if len(hard) > 1)
            if given > amount(pool["spec"]["quota"]["hard"][CPU_QUOTA]):
                self.fail("pool", f"its quotas add up to {given} CPUs")
