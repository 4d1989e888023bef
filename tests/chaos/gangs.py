"""The checker's rule for gangs: never a part of one."""

import time
from dataclasses import dataclass, field

from extender.cluster.kinds import NODE, POD
from tests.chaos.objects import GANG, finished, healthy_cards, key_of, label, leaving, node_of, uid_of
from tests.chaos.room import Room

# From the manual: how long a lost member's place is kept, and room for members that do not come.
_VACANCY_SECONDS = 125
_STALL_SECONDS = 20
_WHOLE_SECONDS = 15


@dataclass
class _Gang:
    bound: set[str] = field(default_factory=set)
    # It has been whole, and so replacements may come one by one.
    running: bool = False
    # A member has been bound, and no fault has hit the gang since that member's node was chosen.
    owed: bool = False
    # When a member was last given a node, when a bound one last left, and when a fault last hit it.
    chosen: float = 0
    left: float = 0
    hit: float = 0
    # The nodes that its members were given in this start.
    nodes: set[str] = field(default_factory=set)


class Gangs:
    def __init__(self, world, checker) -> None:
        self._world, self._checker = world, checker
        self._all: dict[str, _Gang] = {}
        world.api.watchers[POD].append(self._pod_changed)
        world.api.watchers[NODE].append(self._node_changed)
        world.scheduler.on_choice.append(self._chosen)

    def hit(self, node: str = "") -> None:
        """A fault has hit that node, or fastfit itself."""
        for gang in self._all.values():
            if gang.nodes and (not node or node in gang.nodes):
                gang.hit, gang.owed = time.time(), False

    def may_hold(self) -> int:
        """For how many members fastfit may be keeping room."""
        now, total = time.time(), 0
        for name, gang in self._all.items():
            vacancies = gang.bound and now < gang.left + _VACANCY_SECONDS
            if (
                vacancies
                or now < gang.chosen + _STALL_SECONDS
                or name in self._world.scheduler.barred.values()
            ):
                total += 4 - len(gang.bound) if self._missing(name) is None else self._missing(name)
        return total

    def judge_second(self) -> None:
        for name, gang in list(self._all.items()):
            if self._missing(name) is None and not gang.bound:
                del self._all[name]
            elif gang.owed and self._missing(name):
                text = f"{name} has {len(gang.bound)} members bound, and no fault has hit it"
                self._checker.lasts(_WHOLE_SECONDS, "part of a gang", text)

    def judge_stranger(self, pod: dict, node: str, room: Room) -> None:
        """A gang that a fault has left one member short has the first room that comes."""
        for name, gang in self._all.items():
            if gang.running or not gang.bound or self._missing(name) != 1:
                continue
            if name in self._world.scheduler.barred.values():
                continue
            made = self._world.tenants.workloads[name]
            for member in self._world.tenants.pods_of(made):
                waits = not node_of(member) and uid_of(member) not in self._world.scheduler.assumed
                if waits and self._checker.serves(pod, node, member, room, list(room.slots)):
                    self._expect_choice(name, gang, f"{key_of(pod)[1]} got room on {node} before {name}")

    def _expect_choice(self, name: str, gang: _Gang, text: str) -> None:
        before = gang.chosen, gang.hit

        def still_waits() -> bool:
            return (gang.chosen, gang.hit) == before and self._missing(name) == 1

        self._checker.if_still(still_waits, "part of a gang", text)

    def _missing(self, name: str) -> int | None:
        made = self._world.tenants.workloads.get(name)
        return made and max(made.replicas - len(self._all[name].bound), 0)

    def _chosen(self, pod: dict, node: str) -> None:
        if name := label(pod, GANG):
            self._all[name].chosen = time.time()
            self._all[name].nodes.add(node)
            # A dead plugin shows only when it fails a pod, which may be in mid-start.
            if not self._world.replicas.sound_term() or node in self._world.faults.without_plugin():
                self._all[name].hit = time.time()

    def _node_changed(self, old: dict | None, new: dict | None) -> None:
        if old is not None and (new is None or healthy_cards(old) != healthy_cards(new)):
            self.hit(key_of(old)[1])

    def _pod_changed(self, old: dict | None, new: dict | None) -> None:
        pod = new or old
        if not (name := label(pod, GANG)):
            if node_of(pod) and (old is None or (new is None and pod["status"]["phase"] == "Pending")):
                self.hit(node_of(pod))
            return
        gang = self._all.setdefault(name, _Gang())
        if new is None or leaving(new) or finished(new):
            if gang.nodes and old is not None and not (leaving(old) or finished(old)):
                gang.hit, gang.owed = time.time(), False
                gang.left = time.time() if node_of(pod) else gang.left
            gang.bound.discard(uid_of(pod))
            gang.running &= bool(gang.bound)
        elif node_of(new) and uid_of(new) not in gang.bound:
            gang.bound.add(uid_of(new))
            self._member_bound(name, gang, new)

    def _member_bound(self, name: str, gang: _Gang, pod: dict) -> None:
        if gang.running:
            return
        assumed = self._world.scheduler.assumed
        coming = {uid for uid, (each, _) in assumed.items() if label(each, GANG) == name} - gang.bound
        if not gang.hit and len(coming) < (self._missing(name) or 0):
            self._checker.fail("part of a gang", f"{key_of(pod)[1]} was bound before the others had nodes")
        if self._missing(name) == 0:
            gang.running, gang.owed = True, False
            self._checker.counts["gangs started"] += 1
            if gang.hit:
                self._checker.counts["gangs started after a fault in mid-start"] += 1
        elif self._world.replicas.sound_term() and gang.hit < self._world.scheduler.chosen_at[uid_of(pod)]:
            gang.owed = True
