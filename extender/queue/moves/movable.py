"""Which pods may be moved for some waiting work, and why the others may not."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from extender.cluster.interface import ApiError
from extender.cluster.kinds import JOB
from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.loans import CRITICAL_PRIORITY
from extender.ledger.records import PodRecord
from extender.model.decoding import decode
from extender.model.errors import InvalidInputError
from extender.model.timing import started_at
from extender.placement.movers import Mover, MoverReader
from extender.placement.victims import Victim
from extender.queue.moves.jobs import Job, evictions_outlived
from extender.queue.preemption.budgets import Budgets, list_budgets

# The reasons for which a pod stays, each with what it says of the pod.
STAYS = {
    "Bare": "without a controller",
    "Daemon": "tied to a node",
    "GangMember": "in a gang",
    "OptedOut": "opted out",
    "LocalData": "with local data",
    "Critical": "critical to the cluster",
    "Young": "younger than moves.minAgeSeconds",
    "Leaving": "leaving already",
    "OtherScheduler": "of a scheduler that may not ask fastfit",
    "NotReplaced": "of a controller that may not replace it",
    "SiblingWaits": "of a controller whose other pods wait",
    "Budget": "kept by a disruption budget",
    "Outranks": "of higher priority",
    "Claims": "with devices from DRA",
    "Unchecked": "with a volume or a request that could not be checked",
}


class Movable:
    """One look at the cluster, made by `look`. What it has found of a pod it remembers."""

    def __init__(
        self, core: Core, waiting: Sequence[PodRecord], budgets: Budgets, pacer: Pacer, top_priority: float
    ) -> None:
        self.reader = MoverReader(core.cluster, core.ledger, pacer)
        self._core = core
        self._budgets = budgets
        self._top_priority = top_priority
        self._schedulers = {pod.scheduler for pod in waiting}
        # A waiting pod of the same controller would take the place that is held for a replacement.
        self._short = {(pod.namespace, pod.controller) for pod in core.ledger.pending.values()}
        # Both by UID. The reason is empty for a pod against which nothing is known.
        self._reasons: dict[str, str] = {}
        self._movers: dict[str, Mover] = {}
        # By UID, how many evictions the pod's controller would make up for.
        self._retries: dict[str, float] = {}

    def why_not(self, pod: PodRecord) -> str:
        """A key of STAYS, or "". It reads nothing, so `mover` may still find a reason."""
        if pod.uid not in self._reasons:
            self._reasons[pod.uid] = _own_objection(pod) or self._circumstance(pod)
        return self._reasons[pod.uid]

    async def mover(self, pod: PodRecord) -> Mover | None:
        """The pod with all of its rules, or None if it must stay. Raises ApiError."""
        if not self.why_not(pod) and pod.uid not in self._movers:
            self._reasons[pod.uid] = await self._read(pod)
        return None if self._reasons[pod.uid] else self._movers[pod.uid]

    def keep_beyond_retries(self, pods: Iterable[PodRecord]) -> bool:
        """Have those stay that their Job could not spare after the ones before. Return whether any must."""
        moved, found = Counter[object](), False
        for pod in pods:
            moved[pod.namespace, pod.controller] += 1
            if moved[pod.namespace, pod.controller] > self._retries[pod.uid]:
                self._reasons[pod.uid], found = "NotReplaced", True
        return found

    def staying(self) -> Counter[str]:
        """How many of the GPU pods that were looked at stay for each reason."""
        pods = self._core.ledger.pods
        return Counter(
            why for uid, why in self._reasons.items() if why and uid in pods and pods[uid].shape.asks
        )

    def _circumstance(self, pod: PodRecord) -> str:
        node = self._core.ledger.nodes.get(pod.node)
        # Its successor's claim does not exist yet, so no device could be held for it.
        if pod.shape.claims or (node is not None and node.has_by_claim(pod)):
            return "Claims"
        if pod.priority > self._top_priority:
            return "Outranks"
        if self._is_young(pod.created or None):
            return "Young"
        if not self._is_steered(pod):
            return "OtherScheduler"
        if (pod.namespace, pod.controller) in self._short:
            return "SiblingWaits"
        # Pods move one at a time, so each needs only one disruption of its budget.
        return "" if self._budgets.allow([Victim(pod)]) else "Budget"

    def _is_young(self, since: float | None) -> bool:
        """Only a pod that was written by hand has no time."""
        least = self._core.settings.moves.min_age_seconds
        return least > 0 and since is not None and self._core.clock() - since < least

    def _is_steered(self, pod: PodRecord) -> bool:
        """Whether its replacement will come to fastfit, and so to the place that is held for it."""
        if pod.scheduler in self._core.settings.scheduler_names:
            return True
        extended = bool(pod.cards) or pod.scheduler in self._schedulers
        return pod.scheduler == "default-scheduler" and bool(pod.shape.asks) and extended

    async def _read(self, pod: PodRecord) -> str:
        try:
            mover = await self.reader.read(pod)
            self._retries[pod.uid] = await self._replacements_left(pod)
        except InvalidInputError:
            return "Unchecked"
        if mover is None:
            return "Leaving"
        # The watch may be behind.
        if objection := _own_objection(mover.successor):
            return objection
        if self._is_young(started_at(mover.manifest)):
            return "Young"
        if mover.doubts:
            return "Unchecked"
        self._movers[pod.uid] = mover
        return "" if self._retries[pod.uid] > 0 else "NotReplaced"

    async def _replacements_left(self, pod: PodRecord) -> float:
        if pod.controller is None or pod.controller[0] != JOB.name:
            return math.inf
        try:
            job = decode(await self._core.cluster.get(JOB, pod.namespace, pod.controller[1]), Job, "job")
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            # A snapshot may be of pods and nodes alone.
            return 0 if self._core.cluster.live else math.inf
        return evictions_outlived(job)


async def look(
    core: Core, waiting: Sequence[PodRecord], pacer: Pacer, top_priority: float = math.inf
) -> Movable:
    """Raises ApiError. Budgets are listed anew, since fastfit follows them only for preemption."""
    budgets = await list_budgets(core.cluster, pacer)
    return Movable(core, waiting, Budgets(budgets), pacer, top_priority)


def _own_objection(pod: PodRecord) -> str:
    facts = pod.disruption
    found = {
        "Leaving": pod.terminating,
        "Daemon": facts.daemon or pod.static,
        "Bare": facts.bare,
        "GangMember": pod.in_group,
        "OptedOut": bool(facts.opt_out) or facts.stays,
        "LocalData": facts.local_data,
        "Critical": pod.priority >= CRITICAL_PRIORITY,
        "NotReplaced": facts.unusual_owner,
    }
    return next((reason for reason, applies in found.items() if applies), "")
