"""Has kube-scheduler try pods with a share of a card again when a node comes or grows.

It would do so itself, but in deciding whether the node could help, it forgets `ignoredResources`, and no node
advertises GPU memory. A pod that its own resource filter refused then waits five minutes.

Without queueing hints, any write to the pod wakes it, so it joins the pods that fastfit itself turned away.
With them, only the end of a nomination does: kube-scheduler then retries all such pods up to that priority.
"""

import logging
from collections.abc import Callable
from functools import partial

from extender.cluster.interface import ApiError
from extender.cluster.kinds import POD
from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.devices.sources import device_sources
from extender.ledger.records import PodRecord
from extender.queue.rounds import repeat

log = logging.getLogger(__name__)

# No node has this name, so no room is kept for a pod that is nominated to it.
NOWHERE = "retry.fastfit.invalid"

_ROUND_SECONDS = 0.5
# Nothing says when kube-scheduler has seen the node, so the second try is for one that lags.
_DELAYS_SECONDS = (1, 15)


class NewRoom:
    def __init__(
        self, core: Core, turned_away: Callable[[PodRecord], bool], adopt: Callable[[list[PodRecord]], None]
    ) -> None:
        self._turned_away = turned_away
        self._adopt = adopt
        self._core = core
        self._ledger = core.ledger
        self._shares = device_sources(core.settings.gpu).optional
        self._allocatable: dict[str, dict[str, int]] = {}
        # Whole seconds, so that many nodes that come together cause one retry.
        self._due: set[int] = set()
        core.ledger.on_node.append(self._note_node)
        if core.cluster.live:
            core.tasks.append(partial(repeat, self.retry, _ROUND_SECONDS))

    async def retry(self) -> None:
        """One round."""
        now = self._core.clock()
        due = {each for each in self._due if each <= now}
        if not due:
            return
        self._due -= due
        # A follower keeps one, for the leader may have stopped before it acted.
        if self._core.gate.why_not_granting():
            self._due.add(int(now))
            return
        forgotten = await self._forgotten()
        if forgotten:
            self._adopt(forgotten)
        await self.retry_up_to(forgotten)

    async def retry_up_to(self, pods: list[PodRecord]) -> None:
        """Have kube-scheduler try these again, though its own resource filter refused them."""
        for pod in _most_important(pods):
            try:
                await self._nominate_and_withdraw(pod)
            except ApiError as error:
                if error.status in (404, 409):
                    # The watch is behind on that pod.
                    self._due.add(int(self._core.clock()) + 1)
                else:
                    log.warning("cannot have the pods that wait for a node tried again: %s", error)

    def _note_node(self, name: str) -> None:
        before, node = self._allocatable.pop(name, {}), self._ledger.nodes.get(name)
        if node is None:
            return
        self._allocatable[name] = node.allocatable
        if node.allocatable is before or not node.cards:
            return
        if any(amount > before.get(resource, 0) for resource, amount in node.allocatable.items()):
            self._due.update(round(self._core.clock()) + delay for delay in _DELAYS_SECONDS)

    async def _forgotten(self) -> list[PodRecord]:
        pacer, found = Pacer(), []
        for pod in list(self._ledger.pending.values()):
            await pacer.breathe()
            if self._may_be_forgotten(pod):
                found.append(pod)
        return found

    def _may_be_forgotten(self, pod: PodRecord) -> bool:
        waiting = self._turned_away(pod) and not pod.terminating
        # A pod with a true nomination or a hold is on its way to a node.
        idle = pod.state.nominated in ("", NOWHERE) and self._ledger.holds.get(pod.uid) is None
        return waiting and idle and not self._shares.isdisjoint(pod.shape.requests)

    async def _nominate_and_withdraw(self, pod: PodRecord) -> None:
        # The version keeps this from overwriting a nomination that the watch has yet to show.
        nominate = {"metadata": {"resourceVersion": pod.version}, "status": {"nominatedNodeName": NOWHERE}}
        withdraw = {"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": None}}
        for patch in (nominate, withdraw):
            await self._core.cluster.patch(POD, pod.namespace, pod.name, patch, "status")


def _most_important(pods: list[PodRecord]) -> list[PodRecord]:
    """One for each scheduler, since each may be a process of its own."""
    return list({pod.scheduler: pod for pod in sorted(pods, key=lambda pod: pod.priority)}.values())
