"""Says how an app is doing, from the pods that exist now. Events and finished pods play no part."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal

from msgspec.structs import replace

from extender.apps.context import Context
from extender.apps.losses import RESERVATION_LOST, ended_early, lost_room
from extender.apps.messages import AppPod, AppStatus
from extender.apps.resource import App, Member, pods_of
from extender.cluster.pacing import Pacer
from extender.ledger.question import make_offer
from extender.ledger.records import PodRecord
from extender.model.visibility import Sees
from extender.placement.refusals import nearest_reasons
from extender.placement.statement import Statement

_REASONS_SHOWN = 3


class Verdict:
    def __init__(self, context: Context, app: App, sees: Sees, pods: list[tuple[Member, PodRecord]]) -> None:
        self._context = context
        self._app = app
        self._sees = sees
        self._misfits: dict[tuple[int, str], str] = {}
        self.pods = pods

    @classmethod
    async def of(cls, context: Context, app: App, sees: Sees) -> "Verdict":
        return cls(context, app, sees, await pods_of(context.ledger, app.members_and_server))

    async def judge(
        self, wanted: Mapping[tuple[str, str, str], int], finished: bool = False, idle: bool = False
    ) -> AppStatus:
        """`wanted` is how many pods each workload should have.

        `finished`: a Job of the app has ended. `idle`: it has a workload that runs on a schedule.
        """
        status = await self._judge_pods(wanted, finished, idle)
        if lost := lost_room(self._context, self._app):
            if status.state == "Unschedulable":
                return replace(status, message=f"{status.message}; {lost}")
            return AppStatus("Unschedulable", RESERVATION_LOST, lost, status.pods)
        if status.state != "Running" and (ended := ended_early(self._context, self._app)):
            return replace(status, message=f"{status.message}; {ended}")
        return status

    async def _judge_pods(
        self, wanted: Mapping[tuple[str, str, str], int], finished: bool, idle: bool
    ) -> AppStatus:
        pacer, stuck = Pacer(), {}
        alive = [(member, pod) for member, pod in self.pods if not pod.terminating]
        for _, pod in alive:
            await pacer.breathe()
            if problem := self._problem(pod):
                stuck[pod.uid] = problem
        views = self.views(stuck)
        # A client often waits only because its server does.
        alive.sort(key=lambda each: not self._is_server(each[1]))
        for _, pod in alive:
            if pod.uid in stuck:
                reason, text = stuck[pod.uid]
                return AppStatus(
                    "Unschedulable", self._side(pod) + reason, f"{self._name(pod)} {text}", views
                )
        for _, pod in alive:
            if not (pod.state.running and pod.state.sound):
                text = f"{self._name(pod)} {_progress(pod)}"
                return AppStatus("Starting", f"{self._side(pod)}Starting", text, views)
        have = Counter(member.key for member, _ in alive)
        if self._app.server is not None and not any(self._is_server(pod) for _, pod in alive):
            return AppStatus("Starting", "ServerMissing", "the shared server has no pods", views)
        for member in self._app.members:
            if have[member.key] < wanted.get(member.key, 0):
                text = f"{member.title} has {have[member.key]} of {wanted[member.key]} pods"
                return AppStatus("Starting", "PodsMissing", text, views)
        if any(member.kind != "Server" for member, _ in alive):
            return AppStatus("Running", "PodsRunning", "every pod is running", views)
        if idle:
            return AppStatus("Running", "Idle", "it has no pods until its next scheduled run", views)
        if finished:
            return AppStatus("Running", "Completed", "its Jobs have finished", views)
        return AppStatus("Starting", "PodsMissing", "the app has no pods yet", views)

    def views(self, stuck: Mapping[str, object]) -> list[AppPod]:
        def state(pod: PodRecord) -> Literal["Starting", "Running", "Unschedulable", "Terminating"]:
            if pod.terminating:
                return "Terminating"
            if pod.uid in stuck:
                return "Unschedulable"
            return "Running" if pod.state.running and pod.state.sound else "Starting"

        pods = sorted(
            (pod for _, pod in self.pods if self._sees(pod.namespace)), key=lambda pod: pod.full_name
        )
        return [AppPod(p.namespace, p.name, p.uid, p.node, state(p), self._is_server(p)) for p in pods]

    def _problem(self, pod: PodRecord) -> tuple[str, str] | None:
        if pod.state.running:
            return None
        settings = self._context.settings
        tried = pod.state.turned_away and not pod.node and not pod.shape.spec.scheduling_gates
        if tried and pod.scheduler in settings.scheduler_names and (why := self._misfit(pod)):
            return "Unschedulable", f"fits on no node: {why}"
        if pod.age(self._context.ledger.clock()) >= settings.apps.pending_seconds:
            return "PendingTooLong", f"has been Pending for {settings.apps.pending_seconds} seconds or more"
        return None

    def _misfit(self, pod: PodRecord) -> str:
        ledger, key = self._context.ledger, (id(pod.shape), pod.namespace)
        # It has been given room since it was turned away.
        if ledger.holds.get(pod.uid):
            return ""
        if key not in self._misfits and not pod.shape.problem:
            question = self._soon.question(pod)
            verdicts = question.scan(make_offer(ledger))
            why = nearest_reasons(question.reasons(verdicts), _REASONS_SHOWN)
            self._misfits[key] = "" if verdicts.fitting else why or "the cluster has none"
        return pod.shape.problem or self._misfits[key]

    @cached_property
    def _soon(self) -> Statement:
        """The cluster without what is only passing through, and without the room kept for this app."""
        context = self._context
        passing = [hold for hold in context.ledger.holds if hold.kind == "provisional" and not hold.slot]
        passing += [hold for held in context.reservations.of(self._app.key) for hold in held.holds()]
        gone = [*context.pod_index.terminating.items(), *((hold.owner, hold.pod.node) for hold in passing)]
        return Statement(context.ledger, gone)

    def _is_server(self, pod: PodRecord) -> bool:
        return pod.namespace != self._app.key[0]

    def _side(self, pod: PodRecord) -> str:
        return "Server" if self._is_server(pod) else "Pod"

    def _name(self, pod: PodRecord) -> str:
        if not self._is_server(pod):
            return f"pod {pod.full_name}"
        if self._sees(pod.namespace):
            return f"the shared server's pod {pod.full_name}"
        return "the shared server's pod"


def titles(members: Sequence[Member], home: str) -> list[str]:
    return [each.title if each.namespace == home else f"{each.title} in {each.namespace}" for each in members]


def _progress(pod: PodRecord) -> str:
    if pod.state.running:
        return "is not ready yet"
    return "is starting" if pod.node else "has no node yet"
