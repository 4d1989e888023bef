"""The API calls of a preemption."""

import logging
from collections.abc import Callable

from prometheus_client import Counter

from extender.cluster.events import Subject
from extender.cluster.interface import ApiError
from extender.cluster.kinds import POD
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.model.decoding import decode
from extender.model.objects import Pod
from extender.queue.preemption.planner import Plan

log = logging.getLogger(__name__)

# The label by which a later process knows that victims were evicted for a pod.
PREEMPTING = "fastfit.dev/preempting"

_SPARED_SECONDS = 30
_TRIES = 3


class Evictions:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._evicted: set[str] = set()
        # Pods whose eviction the API server refused, and when.
        self._refused: dict[str, float] = {}
        self._count = Counter("fastfit_evictions", "Pods evicted by preemption.", registry=core.registry)

    def recent(self) -> tuple[set[str], set[str]]:
        """Return the UIDs of pods that were evicted and are still there, and of those that cannot be."""
        since = self._core.clock() - _SPARED_SECONDS
        self._evicted = {uid for uid in self._evicted if uid in self._core.ledger.pods}
        self._refused = {uid: at for uid, at in self._refused.items() if at > since}
        return set(self._evicted), set(self._refused)

    async def rehearse(self, plan: Plan) -> bool:
        """Ask in a dry run, so that one victim is not evicted and the next refused."""
        if not self._core.cluster.live:
            return True
        for victim in plan.victims:
            if not await self._post(victim.pod, dry_run=True):
                return False
        return True

    async def still_waiting(self, pod: PodRecord) -> str | None:
        """Return the pod's version, or None if it waits no more or kube-scheduler is preempting for it."""
        try:
            now = decode(await self._core.cluster.get(POD, pod.namespace, pod.name), Pod, "pod")
        except ApiError as error:
            if error.status != 404:
                raise
            return None
        over = now.spec.node_name or now.status.nominated_node_name or now.metadata.deletion_timestamp
        return None if over or now.uid != pod.uid else now.metadata.resource_version

    async def evict(self, pod: PodRecord, version: str, plan: Plan, wanted: Callable[[], bool]) -> bool:
        """Return whether every victim was evicted. It stops as soon as the room is not `wanted`."""
        mark = {"metadata": {"resourceVersion": version, "labels": {PREEMPTING: "true"}}}
        await self._core.cluster.patch(POD, pod.namespace, pod.name, mark)
        for victim, *_ in plan.victims:
            if not (wanted() and await self._post(victim)):
                return False
            self._evicted.add(victim.uid)
            self._count.inc()
            # Whoever can read a pod's events may have no right to the names in other namespaces.
            for_whom = pod.full_name if pod.namespace == victim.namespace else pod.uid
            message = f"Preempted by pod {for_whom} of priority {pod.priority}, for GPUs on node {plan.node}"
            self._core.events.record(_subject(victim), "Preempted", message, warning=True)
            log.info("evicted %s from %s for %s", victim.full_name, plan.node, pod.full_name)
        self._core.events.record(_subject(pod), "Preempting", _summary(pod, plan))
        return True

    async def _post(self, victim: PodRecord, dry_run: bool = False) -> bool:
        options = {"dryRun": ["All"]} if dry_run else {}
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": victim.name, "namespace": victim.namespace},
            "deleteOptions": {"preconditions": {"uid": victim.uid}} | options,
        }
        for _ in range(_TRIES):
            self._core.gate.check()
            try:
                await self._core.cluster.post(POD, victim.namespace, victim.name, "eviction", body)
            except ApiError as error:
                if error.status == 404:
                    return True
                log.warning("cannot evict pod %s: %s", victim.full_name, error)
                if not error.outcome_unknown:
                    break
            else:
                return True
        self._refused[victim.uid] = self._core.clock()
        return False


def _subject(pod: PodRecord) -> Subject:
    return Subject(POD, pod.namespace, pod.name, pod.uid)


def _summary(pod: PodRecord, plan: Plan) -> str:
    if not plan.victims:
        return f"Holding the room of terminating pods on node {plan.node}"
    own = [each.pod.name for each in plan.victims if each.pod.namespace == pod.namespace]
    others = len(plan.victims) - len(own)
    names = [*own, f"{others} in other namespaces"] if others else own
    return f"Holding room on node {plan.node}; evicted pods of lower priority: {', '.join(names)}"
