"""Where a pod could go, by what the API server shows: bound pods, and the slots that Apps store."""

import time
from collections import Counter
from typing import NamedTuple

from extender.cluster.kinds import APP, NODE, RESOURCE_QUOTA
from tests.chaos.api_server import ApiServer
from tests.chaos.objects import (
    CARD,
    CPU_QUOTA,
    GPU_QUOTA,
    amount,
    cpu_of,
    healthy_cards,
    key_of,
    memory_of,
    node_of,
    seconds,
    share_of,
    uid_of,
)
from tests.chaos.scheduler import passes


class Slot(NamedTuple):
    app: str
    index: int
    node: str
    card: str


def stored_slots(app: dict | None) -> list[Slot]:
    """Those that no pod has taken."""
    reservation = app and app["spec"].get("reservation")
    if not reservation or seconds(reservation["expires"]) <= time.time():
        return []
    return [
        Slot(key_of(app)[1], index, slot["node"], slot["cards"][0][0][0])
        for index, slot in enumerate(reservation["groups"][0]["slots"])
        if not slot.get("taken")
    ]


class Room:
    """Valid until the next write. `templates` has a pod of each app, and `unusable` nodes to pass over."""

    def __init__(self, api: ApiServer, templates: dict[str, dict], unusable: set[str], but: str = "") -> None:
        self._api, self._unusable = api, unusable
        self._pods = [pod for pod in api.live_pods() if uid_of(pod) != but]
        self._bound: dict[str, list[dict]] = {}
        for pod in self._pods:
            self._bound.setdefault(node_of(pod), []).append(pod)
        self._bound.pop("", None)
        self.slots = {
            slot: templates[slot.app] for app in api.all[APP].values() for slot in stored_slots(app)
        }

    def cards_for(self, pod: dict, node: str, slots: list[Slot]) -> list[str]:
        """The node's cards that can take the pod, beside the bound pods and those slots."""
        found, bound = self._api.node(node), self._bound.get(node, [])
        slots = [slot for slot in slots if slot.node == node]
        if found is None or node in self._unusable:
            return []
        if not passes(pod, found, [*bound, *(self.slots[slot] for slot in slots)]):
            return []
        used = Counter()
        for each in bound:
            card, memory = share_of(each)
            if memory_of(each) and not card:
                return []  # Nobody can tell which card it has.
            used[card] += max(memory, memory_of(each))
        for slot in slots:
            used[slot.card] += memory_of(self.slots[slot])
        return [card for card in healthy_cards(found) if used[card] + memory_of(pod) <= CARD]

    def nodes_for(self, pod: dict, slots: list[Slot]) -> list[str]:
        if not self.within_gpu_quota(pod, slots):
            return []
        return [name for _, name in self._api.all[NODE] if self.cards_for(pod, name, slots)]

    def has_lost_its_place(self, slot: Slot) -> bool:
        return slot.card not in self.cards_for(self.slots[slot], slot.node, [])

    def within_gpu_quota(self, pod: dict, slots: list[Slot]) -> bool:
        namespace = key_of(pod)[0]
        users = [each for each in self._pods if node_of(each)] + [self.slots[slot] for slot in slots]
        used = sum(max(memory_of(each), share_of(each)[1]) for each in users if key_of(each)[0] == namespace)
        return used + memory_of(pod) <= self.quota(namespace, GPU_QUOTA)

    def cpu_quota_left(self, namespace: str) -> float:
        used = sum(cpu_of(pod) for pod in self._pods if key_of(pod)[0] == namespace)
        return self.quota(namespace, CPU_QUOTA) - used

    def quota(self, namespace: str, resource: str) -> float:
        quotas = [each for key, each in self._api.all[RESOURCE_QUOTA].items() if key[0] == namespace]
        return min(
            (amount(each["spec"].get("hard", {}).get(resource, "1e9")) for each in quotas), default=1e9
        )
