"""The API calls of a preemption."""

import logging
from collections.abc import Callable, Sequence

from prometheus_client import Counter

from extender.cluster.events import Subject
from extender.cluster.interface import ApiError
from extender.cluster.kinds import POD
from extender.core.core import Core
from extender.ledger.records import PodRecord, preempting_on
from extender.model.decoding import decode
from extender.model.objects import Pod
from extender.placement.victims import Victim
from extender.queue.gangs.gang import Gang
from extender.queue.gangs.gangs import Gangs
from extender.queue.new_room import NOWHERE
from extender.queue.preemption.planner import Plan

log = logging.getLogger(__name__)

# The label by which a later process knows that victims were evicted for a pod.
PREEMPTING = "fastfit.dev/preempting"

_SPARED_SECONDS = 30
_TRIES = 3
_NAMES_SHOWN = 20


class Evictions:
    def __init__(self, core: Core, gangs: Gangs) -> None:
        self._core = core
        self._gangs = gangs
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

    async def rehearse(self, victims: Sequence[Victim]) -> bool:
        """Ask in a dry run, so that one victim is not evicted and the next refused."""
        if not self._core.cluster.live:
            return True
        for victim in victims:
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
        nominated = preempting_on(now) not in ("", NOWHERE)
        over = now.spec.node_name or nominated or now.metadata.deletion_timestamp
        return None if over or now.uid != pod.uid else now.metadata.resource_version

    async def mark(self, pod: PodRecord, version: str) -> None:
        mark = {"metadata": {"resourceVersion": version, "labels": {PREEMPTING: "true"}}}
        await self._core.cluster.patch(POD, pod.namespace, pod.name, mark)

    async def evict(self, pod: PodRecord, version: str, plan: Plan, wanted: Callable[[], bool]) -> bool:
        """Return whether every victim was evicted. It stops as soon as the room is not `wanted`."""

        def message(victim: PodRecord) -> str:
            # Whoever can read a pod's events may have no right to the names in other namespaces.
            for_whom = pod.full_name if pod.namespace == victim.namespace else pod.uid
            return (
                plan.cause
                or f"Preempted by pod {for_whom} of priority {pod.priority}, for GPUs on node {plan.node}"
            )

        await self.mark(pod, version)
        if not await self._evict_all(pod.full_name, plan.victims, wanted, message):
            return False
        self._core.events.record(
            _subject(pod), "Preempting", _summary(pod, plan.victims, f"on node {plan.node}", plan.cause)
        )
        return True

    async def evict_for_gang(
        self,
        gang: Gang,
        member: PodRecord,
        victims: Sequence[Victim],
        wanted: Callable[[], bool],
        cause: str = "",
    ) -> bool:
        """As `evict`, for a gang whose `member` has been marked."""

        def message(victim: PodRecord) -> str:
            own = member.namespace == victim.namespace
            for_whom = f"gang {member.namespace}/{gang.title}" if own else f"the gang of pod {member.uid}"
            return cause or f"Preempted by {for_whom} of priority {member.priority}"

        if not await self._evict_all(member.full_name, victims, wanted, message):
            return False
        self._core.events.record(
            _subject(member), "Preempting", _summary(member, victims, f"for gang {gang.title}", cause)
        )
        return True

    async def evict_for_nobody(self, victims: Sequence[Victim], cause: str) -> bool:
        """For pods that must go though no pod waits for their room."""
        return await self._evict_all("their pool", victims, lambda: True, lambda _: cause)

    async def _evict_all(
        self,
        for_whom: str,
        victims: Sequence[Victim],
        wanted: Callable[[], bool],
        message: Callable[[PodRecord], str],
    ) -> bool:
        """Once a gang's first member has gone, the others follow even if their room is wanted no more."""
        units: dict[Gang | str, list[PodRecord]] = {}
        for victim, *_ in victims:
            units.setdefault(self._gangs.of(victim) or victim.uid, []).append(victim)
        for unit in units.values():
            if not wanted():
                return False
            for victim in unit:
                if not await self._evict(victim):
                    return False
                self._core.events.record(_subject(victim), "Preempted", message(victim), warning=True)
                log.info("evicted %s from %s for %s", victim.full_name, victim.node, for_whom)
        return True

    async def _evict(self, victim: PodRecord) -> bool:
        gang = self._gangs.of(victim)
        # The watch may show it leaving before the call returns.
        preempted = gang.preempted if gang else set()
        preempted.add(victim.uid)
        try:
            if await self._post(victim):
                self._evicted.add(victim.uid)
                self._count.inc()
        finally:
            if victim.uid not in self._evicted:
                preempted.discard(victim.uid)
        return victim.uid in self._evicted

    async def _post(self, victim: PodRecord, dry_run: bool = False) -> bool:
        if await post_eviction(self._core, victim, dry_run) is None:
            return True
        self._refused[victim.uid] = self._core.clock()
        return False


async def post_eviction(core: Core, pod: PodRecord, dry_run: bool = False) -> ApiError | None:
    """Return the refusal, if there was one. It names the pod's UID, so asking twice evicts no other pod."""
    options = {"dryRun": ["All"]} if dry_run else {}
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}} | options,
    }
    refusal = None
    for _ in range(_TRIES):
        core.gate.check()
        try:
            await core.cluster.post(POD, pod.namespace, pod.name, "eviction", body)
        except ApiError as error:
            if error.status == 404:
                return None
            log.warning("cannot evict pod %s: %s", pod.full_name, error)
            refusal = error
            if not error.outcome_unknown:
                break
        else:
            return None
    return refusal


def _subject(pod: PodRecord) -> Subject:
    return Subject(POD, pod.namespace, pod.name, pod.uid)


def _summary(pod: PodRecord, victims: Sequence[Victim], where: str, cause: str) -> str:
    if not victims:
        return f"Holding the room of terminating pods {where}"
    own = [each.pod.name for each in victims if each.pod.namespace == pod.namespace]
    names = own[:_NAMES_SHOWN]
    if len(own) > _NAMES_SHOWN:
        names.append(f"{len(own) - _NAMES_SHOWN} more")
    if others := len(victims) - len(own):
        names.append(f"{others} in other namespaces")
    kind = "borrowed pods" if cause else "pods of lower priority"
    return f"Holding room {where}; evicted {kind}: {', '.join(names)}"
