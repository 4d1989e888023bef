"""A run in which three teams lend each other the cards of one pool, and the rules that it adds."""

import time
from collections import defaultdict, deque

from extender.cluster.kinds import CLAIM, DISRUPTION_BUDGET, NODE, POOL
from extender.cluster.pacing import run_now
from tests.chaos.api_server import GRACE_SECONDS
from tests.chaos.checker import Checker
from tests.chaos.faults import Faults
from tests.chaos.objects import (
    CARD,
    GANG,
    GANG_SIZE,
    amount,
    annotation,
    healthy_cards,
    key_of,
    label,
    leaving,
    memory_of,
    node_of,
    share_of,
    uid_of,
)
from tests.chaos.tenants import Tenants, Workload
from tests.chaos.world import World
from tests.e2e import builders
from tests.lending.support import CARDS, PINNED, budget, claim, pool

# Of 16 cards, two belong to nobody.
_CLAIMS = {"a": 6, "b": 5, "c": 3}
_MIN_RUNTIME_SECONDS = 10
# How old the state may be on which fastfit has acted, with watches that lag and binds that queue.
_STALE_SECONDS = 10
# The manual's promise, the rest after evictions that a fault made useless, and a retry.
_OWNER_SECONDS = _MIN_RUNTIME_SECONDS + GRACE_SECONDS + 30 + 5
_OPT_OUT = next(iter(PINNED))


def _team(pod: dict) -> str:
    return key_of(pod)[0]


def _cards(pods) -> float:
    return sum(map(memory_of, pods)) / CARD


class Teams(Tenants):
    """All work has a controller, so what is evicted comes back. The teams take turns at being busy."""

    def pod(self, stem: str, priority: str = "", namespace: str = "", **options) -> dict:
        busy = list(_CLAIMS)[int(time.monotonic() // 50) % len(_CLAIMS)]
        team = namespace or self._chance.choice((busy, busy, busy, *_CLAIMS))
        sizes = {"gpumem": self._chance.choice((CARD // 2, CARD, CARD)), "cpu": "1"}
        return super().pod(stem, priority, team, **sizes | options)

    async def single(self, *_, **__) -> None:
        await self._run("single", 1, {})

    async def app(self) -> None:
        await self._run("app", 1, PINNED if self._chance.random() < 0.3 else {})

    async def gang(self) -> None:
        size = self._chance.randint(2, 3)
        await self._run("gang", size, {GANG_SIZE: str(size)})

    async def _run(self, stem: str, replicas: int, notes: dict) -> None:
        template = self.pod(stem)
        name = key_of(template)[1]
        labels = {"app": name} | ({GANG: name} if GANG_SIZE in notes else {})
        template["metadata"] |= {"labels": labels, "annotations": notes}
        await self._keep(Workload(name, template, replicas), self._chance.uniform(20, 90))


class SharingFaults(Faults):
    async def resized_claim(self):
        team = self._chance.choice(list(_CLAIMS))
        stored = self._api.all[CLAIM][team, "p"]
        self._api.edit(CLAIM, stored, {"spec": {"claim": {CARDS: self._chance.randint(1, _CLAIMS[team])}}})
        await self._a_while()
        self._api.edit(CLAIM, stored, {"spec": {"claim": {CARDS: _CLAIMS[team]}}})

    async def strict_budget(self):
        team = self._chance.choice(list(_CLAIMS))
        self._api.put(budget(team, 0))
        await self._a_while()
        self._api.drop(DISRUPTION_BUDGET, team, "all")

    WEIGHTS = {  # noqa: RUF012
        "kill_leader": 1,
        "stop_leader": 2,
        "restart_both": 0.5,
        "failing_writes": 3,
        "lagging_watches": 3,
        "cordon": 4,
        "failed_card": 6,
        "deleted_node": 1,
        "force_delete": 10,
        "lost_member": 2,
        "stuck_terminating": 0.5,
        "resized_claim": 2,
        "strict_budget": 1,
    }


class SharingChecker(Checker):
    def __init__(self, world) -> None:
        super().__init__(world)
        # By UID: when each pod was bound, and by team, what it owned and used at each change.
        self._bound_at: dict[str, float] = {}
        self._history: dict[str, deque] = defaultdict(deque)
        world.api.on_eviction.append(self._evicted)
        world.api.watchers[POOL].append(lambda old, new: self._note_teams())

    def _owned(self, team: str) -> float:
        grants = self._api.all[POOL]["", "p"].get("status", {}).get("claims", {}).get(team, ())
        return sum(amount(str(each["claims"][CARDS])) for each in grants)

    def _placed(self, team: str) -> list[dict]:
        """Oldest first, with those that are on their way to bind."""
        pods = [pod for pod in self._api.live_pods() if _team(pod) == team]
        placed = [pod for pod in pods if node_of(pod) or uid_of(pod) in self._world.scheduler.assumed]
        return sorted(placed, key=lambda pod: self._bound_at.get(uid_of(pod), time.time()))

    def _note_teams(self) -> None:
        for team in _CLAIMS:
            history = self._history[team]
            history.append((time.time(), self._owned(team), _cards(self._placed(team))))
            while len(history) > 1 and history[1][0] < time.time() - _STALE_SECONDS:
                history.popleft()

    def _pod_changed(self, old: dict | None, new: dict | None) -> None:
        bound = old and new and node_of(new) and not node_of(old)
        if bound:
            self._bound_at[uid_of(new)] = time.time()
        self._note_teams()
        super()._pod_changed(old, new)
        if not bound or (team := _team(new)) not in _CLAIMS:
            return
        if _cards(self._placed(team)) > self._owned(team):
            self.counts["pods that borrowed"] += 1
        pinned = _cards(pod for pod in self._placed(team) if annotation(pod, _OPT_OUT) and node_of(pod))
        if annotation(new, _OPT_OUT) and pinned > max(owned for _, owned, _ in self._history[team]):
            self.fail("never borrows", f"{key_of(new)[1]} brings {team}'s pinned pods to {pinned} cards")

    def _evicted(self, pod: dict) -> None:
        name, history = key_of(pod)[1], self._history[_team(pod)]
        self.counts["pods reclaimed"] += 1
        if max(used for *_, used in history) <= min(owned for _, owned, _ in history):
            self.fail("own work evicted", f"{name}, though {_team(pod)} is within its claim")
        gang = label(pod, GANG)
        members = [each for each in self._placed(_team(pod)) if gang and label(each, GANG) == gang]
        started = min(self._bound_at.get(uid_of(each), time.time()) for each in (pod, *members))
        # A pod's times are in whole seconds, and its start is noted when its node is chosen.
        if annotation(pod, _OPT_OUT) or time.time() - started < _MIN_RUNTIME_SECONDS - 2:
            self.fail("protected work evicted", f"{name}, after {time.time() - started:.1f} s")
        if others := {uid_of(each) for each in members if node_of(each) and not leaving(each)}:
            self.counts["gangs reclaimed"] += len(others) == 1

            def some_stay() -> bool:
                return any(uid_of(each) in others and not leaving(each) for each in self._api.live_pods())

            self.if_still(some_stay, "part of a gang", f"{name} was evicted without the rest of its gang")

    def _judge_second(self) -> None:
        """Only for teams whose pods, waiting or not, all fit in their claim."""
        self.gangs.judge_second()
        pods, load = self._api.live_pods(), self._lasting_load()
        cards = [card for node in self._api.all[NODE].values() for card in healthy_cards(node)]
        for pod in pods:
            team = _team(pod)
            if team not in _CLAIMS or node_of(pod) or label(pod, GANG):
                continue
            if _cards(each for each in pods if _team(each) == team) > self._owned(team):
                continue
            # Any other pod that waits may have been given one of the cards.
            rivals = sum(1 for each in pods if not node_of(each) and self._is_owed(each, pods)) - 1
            if sum(1 for card in cards if load[card] + memory_of(pod) <= CARD) > rivals:
                self.counts["seconds that owners waited"] += 1
                self.lasts(_OWNER_SECONDS, "owner waits", f"{key_of(pod)[1]} waits within its claim")

    def _is_owed(self, pod: dict, pods: list[dict]) -> bool:
        running = [each for each in pods if _team(each) == _team(pod) and node_of(each)]
        return _cards([pod, *running]) <= self._owned(_team(pod))

    def _lasting_load(self) -> dict[str, int]:
        """MiB by card, of all but the single pods that are surely borrowed and that nothing protects."""
        load: dict[str, int] = defaultdict(int)
        for team in _CLAIMS:
            room, protected = self._owned(team), (team, "all") in self._api.all[DISRUPTION_BUDGET]
            for pod in sorted(self._placed(team), key=lambda pod: not annotation(pod, _OPT_OUT)):
                own = room >= _cards([pod])
                room -= _cards([pod]) if own and not leaving(pod) else 0
                if own or protected or leaving(pod) or label(pod, GANG) or annotation(pod, _OPT_OUT):
                    load[share_of(pod)[0]] += memory_of(pod)
        return load

    def _quota_changed(self, old: dict | None, new: dict | None) -> None:
        if new is not None and CARDS in new["spec"].get("hard", {}):
            self.fail("pool", f"the quota of {key_of(new)[0]} would block borrowing")

    def _chosen(self, pod: dict, node: str) -> None:
        """An owner may go before a gang that is short of a member."""


class SharingWorld(World):
    Tenants, Faults, Checker = Teams, SharingFaults, SharingChecker

    def _furnish_teams(self) -> None:
        run_now(self.api.create(POOL, "", pool(16, minRuntimeSeconds=_MIN_RUNTIME_SECONDS)))
        for team, cards in _CLAIMS.items():
            self.api.put(builders.namespace(team, {"pool": "p"}))
            run_now(self.api.create(CLAIM, team, claim(team, cards)))

    def _look_at_quotas(self) -> None:
        lent = self.api.all[POOL]["", "p"]["status"]["sharing"]
        if (lent["owned"][CARDS], lent["used"][CARDS]) != (str(sum(_CLAIMS.values())), "0"):
            self.checker.fail("leak", f"the pool's status says {lent}")
