"""Keeps the placeholders in step with a plan."""

from collections import Counter

from extender.cluster.interface import ignore_not_found
from extender.cluster.kinds import POD
from extender.core.core import Core
from extender.model.decoding import decode
from extender.model.objects import Pod
from extender.model.timing import parse_time
from extender.queue.autoscaling import placeholders
from extender.queue.autoscaling.node_types import Selector, group_of
from extender.queue.autoscaling.placeholders import NO_SCHEDULER, PLACEHOLDER, Target, is_placeholder
from extender.queue.autoscaling.scale_up import ScaleUp

# For how many times `waitSeconds` a group that sent no node is passed over.
_OVERDUE_WAITS = 3


class Requester:
    def __init__(self, core: Core) -> None:
        self.namespace = core.settings.own_namespace
        # How many placeholders there are.
        self.standing = 0
        self._core = core
        self._settings = core.settings.autoscaling
        self._last_wanted: Counter[Selector] = Counter()
        self._overdue_until: dict[Selector, float] = {}

    def overdue(self) -> set[Selector]:
        """The groups that have lately failed to send a node in time."""
        return {group for group, until in self._overdue_until.items() if self._core.clock() < until}

    async def follow(self, plan: ScaleUp | None) -> None:
        """With no plan, withdraw them all. Raises ApiError."""
        requests = plan.requests if plan else {}
        wanted = Counter({selector: each.nodes for selector, each in requests.items()})
        last, self._last_wanted = self._last_wanted, wanted
        present = await self._list() if wanted or self._any_known() else {}
        self.standing = len(present)
        asked = Counter(tuple(sorted(pod.spec.node_selector.items())) for pod in present.values())
        targets: dict[str, Target] = {}
        # A node is asked for only once two plans in a row want it, since the cluster changes under each.
        for selector, count in (wanted & (last | asked)).items():
            target = placeholders.target_for(selector, plan.fleet.nodes if plan else ())
            targets |= dict.fromkeys(target.names(count), target)
        # The old ones go first, so that the autoscaler never sees more than are wanted.
        for name in present.keys() - targets.keys():
            await self._delete(present[name])
        for name, target in targets.items():
            await self._publish(present.get(name) or await self._create(name, target))

    def _any_known(self) -> bool:
        return bool(self.standing) or any(
            map(is_placeholder, self._core.ledger.pods_in(self.namespace).values())
        )

    async def _list(self) -> dict[str, Pod]:
        listed = await self._core.cluster.list(POD, self.namespace, PLACEHOLDER)
        pods = (decode(raw, Pod, "placeholder") for raw in listed)
        return {pod.metadata.name: pod for pod in pods if pod.spec.scheduler_name == NO_SCHEDULER}

    async def _delete(self, pod: Pod) -> None:
        self._core.gate.check()
        with ignore_not_found():
            await self._core.cluster.delete(POD, self.namespace, pod.metadata.name, pod.metadata.uid)
        self.standing -= 1

    async def _create(self, name: str, target: Target) -> Pod:
        self._core.gate.check()
        owner = self._core.ledger.pods_in(self.namespace).get(self._settings.own_pod)
        body = placeholders.manifest(name, self.namespace, target, owner)
        pod = decode(await self._core.cluster.create(POD, self.namespace, body), Pod, "placeholder")
        self.standing += 1
        return pod

    async def _publish(self, pod: Pod) -> None:
        now, wait = self._core.clock(), self._settings.wait_seconds
        if not any(each.reason == "Unschedulable" for each in pod.status.conditions):
            patch = placeholders.unschedulable(now)
            await self._core.cluster.patch(POD, self.namespace, pod.metadata.name, patch, "status")
        # Each node that comes has the placeholders made anew, so an old one means that none has.
        if now - (parse_time(pod.metadata.creation_timestamp) or now) >= wait:
            self._overdue_until[group_of(pod.spec.node_selector, self._settings)] = (
                now + _OVERDUE_WAITS * wait
            )
