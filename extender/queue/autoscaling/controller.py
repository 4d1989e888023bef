"""Runs the plans for scaling up and down, and writes what they decide."""

import asyncio
import logging
from collections.abc import Awaitable
from functools import partial
from typing import get_args

from prometheus_client import Gauge

from extender.cluster.interface import ApiError
from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.records import PodRecord
from extender.model.autoscalers import is_leaving
from extender.model.errors import UnavailableError
from extender.model.growth import AutoscalingView, KeptFor, KeptNode, Outcome, Prospect
from extender.model.visibility import Sees
from extender.queue.autoscaling import marks
from extender.queue.autoscaling.requester import Requester
from extender.queue.autoscaling.scale_down import Drains, holds_cards, reserved_nodes
from extender.queue.autoscaling.scale_up import ScaleUp, plan_scale_up
from extender.queue.autoscaling.uninstall import pauses
from extender.queue.gangs.gang import key_of
from extender.queue.gangs.gangs import Gangs
from extender.queue.lending.search import ReclaimSearch
from extender.queue.line.queue import Queue
from extender.queue.rounds import repeat

log = logging.getLogger(__name__)

_ROUND_SECONDS = 1
_DRAIN_SECONDS = 5
_SWEEP_SECONDS = 10
# After each round a task rests this many times as long, so it takes a tenth of the processor at most.
_REST_FACTOR = 9
_MARKS_PER_ROUND = 100

_Verdicts = dict[str, KeptFor | None]


class Autoscaling:
    """While it is off, it only clears away what an earlier process left, and answers previews."""

    def __init__(self, core: Core, gangs: Gangs, queue: Queue, reclaims: ReclaimSearch) -> None:
        self._core = core
        self._gangs = gangs
        self._queue = queue
        self._reclaims = reclaims
        self._settings = core.settings.autoscaling
        self._requester = Requester(core)
        self._drains = Drains(core, gangs)
        # The results of the last rounds, while this replica acts.
        self._plan: ScaleUp | None = None
        self._verdicts: _Verdicts | None = None
        self._kept: dict[str, KeptFor] = {}
        # By what was being written.
        self._problems: dict[str, str] = {}
        self._previewing = asyncio.Lock()
        paced = partial(repeat, rest_factor=_REST_FACTOR, first_rest=_ROUND_SECONDS)
        if self._settings.enabled:
            self._register_metrics()
            core.tasks.append(partial(paced, self.ask, _ROUND_SECONDS))
            core.tasks.append(partial(paced, self.examine, _DRAIN_SECONDS))
            core.tasks.append(partial(paced, self.mark, _ROUND_SECONDS))
        elif core.cluster.live:
            core.tasks.append(partial(paced, self.ask, _SWEEP_SECONDS))
            core.tasks.append(partial(paced, self.mark, _SWEEP_SECONDS))

    async def ask(self) -> None:
        """One round: plan the new nodes, and keep a placeholder for each."""
        self._plan = await self._plan_scale_up() if self._acts() else None
        if self._core.gate.why_not_granting():
            self._requester.standing = 0
        else:
            await self._write("placeholders", self._requester.follow(self._plan))

    async def examine(self) -> None:
        """One round: find the nodes whose pods would not fit elsewhere."""
        self._verdicts = (
            await self._drains.examine(self._needed(self._plan), Pacer()) if self._acts() else None
        )

    async def mark(self) -> None:
        """One round: mark the nodes that must stay, and unmark the others."""
        ledger, acts, due = self._core.ledger, self._acts(), []
        self._kept = await self._must_stay(self._plan, self._verdicts) if acts else {}
        if self._core.gate.why_not_granting():
            return
        # A new leader takes no mark off before it has seen for itself.
        sure = not acts or (self._plan is not None and self._verdicts is not None)
        async for name, notes in Pacer().over(list(ledger.node_notes.items())):
            keep = name in self._kept
            if (keep or (sure and notes.listed is not None)) and marks.changes(notes, keep):
                due.append((keep, name))
        await self._write("marks on nodes", self._write_marks(sorted(due, reverse=True)[:_MARKS_PER_ROUND]))

    async def view(self, sees: Sees) -> AutoscalingView:
        plan, kept = self._plan, self._kept
        if plan is None or self._verdicts is None:
            # Each preview copies the ledger, so they take turns.
            async with self._previewing:
                plan = await self._plan_scale_up()
                verdicts = await Drains(self._core, self._gangs).examine(self._needed(plan), Pacer())
                kept = await self._must_stay(plan, verdicts)
        return AutoscalingView(
            enabled=self._settings.enabled,
            max_nodes=self._settings.max_nodes,
            requests=list(plan.requests.values()),
            arriving=sorted(plan.fleet.arriving),
            failed=sorted(plan.fleet.failed),
            waiting=[each for each in plan.prospects.values() if sees(each.namespace)],
            kept=[KeptNode(*each) for each in sorted(kept.items())],
            problems=list(self._problems.values()),
        )

    async def prospect(self, pod: PodRecord) -> Prospect | None:
        """For a pod of the cluster that waits."""
        if not self._settings.enabled or pod.uid not in self._core.ledger.pending:
            return None
        plan = self._plan
        if plan is None:
            async with self._previewing:
                plan = await self._plan_scale_up()
        return plan.prospects.get(pod.uid) or plan.prospects.get(key_of(pod) or "")

    def _acts(self) -> bool:
        if not self._settings.enabled or self._core.gate.why_not_granting():
            return False
        own_pods, now = self._core.ledger.pods_in(self._requester.namespace), self._core.clock()
        return not any(pauses(pod, now) for pod in own_pods.values())

    async def _plan_scale_up(self) -> ScaleUp:
        overdue = self._requester.overdue()
        return await plan_scale_up(self._core, self._queue, self._reclaims, overdue, Pacer())

    def _needed(self, plan: ScaleUp | None) -> dict[str, KeptFor]:
        """The nodes that are needed for pods that are not on them yet."""
        awaited = (*plan.awaited, *plan.fleet.arriving) if plan else ()
        reserved = reserved_nodes(self._core.ledger).union(self._queue.kept.nodes if self._queue.kept else ())
        needed: dict[str, KeptFor] = dict.fromkeys(awaited, "Awaited")
        return needed | dict.fromkeys(reserved, "Reserved")

    async def _must_stay(self, plan: ScaleUp | None, verdicts: _Verdicts | None) -> dict[str, KeptFor]:
        ledger, needed, kept = self._core.ledger, self._needed(plan), {}
        async for name, node in Pacer().over(list(ledger.nodes.items())):
            why = needed.get(name) or (verdicts or {}).get(name)
            # A node that has just got its first pods stays until they have been tried elsewhere.
            untried = verdicts is not None and name not in verdicts
            if not why and untried and node.cards and holds_cards(ledger, name):
                why = "NotExamined"
            if why and not is_leaving(node.taints):
                kept[name] = why
        return kept

    async def _write_marks(self, due: list[tuple[bool, str]]) -> None:
        """One node that refuses the write does not stop the others."""
        failure = None
        for keep, name in due:
            self._core.gate.check()
            try:
                await marks.write_marks(self._core.cluster, name, keep and self._acts())
            except ApiError as error:
                failure = error
        if failure is not None:
            raise failure

    async def _write(self, what: str, writing: Awaitable[None]) -> None:
        try:
            await writing
        except UnavailableError:
            return
        except ApiError as error:
            problem = f"cannot write the {what}: {error}"
            if what not in self._problems:
                log.warning("%s", problem)
            self._problems[what] = problem
        else:
            self._problems.pop(what, None)

    def _register_metrics(self) -> None:
        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"fastfit_autoscaling_{name}", text, labels, registry=self._core.registry)

        nodes = gauge("nodes", "New nodes, by how far they have come.", "state")
        for state in ("wanted", "asked", "overdue", "arriving", "failed"):
            nodes.labels(state).set_function(partial(self._count_nodes, state))
        waiting = gauge("waiting", "Waiting pods and gangs, by what new nodes would do for them.", "reason")
        for outcome in get_args(Outcome):
            waiting.labels(outcome).set_function(partial(self._count_waiting, outcome))
        kept = gauge("kept_nodes", "Nodes that are kept from being scaled down.", "reason")
        for reason in get_args(KeptFor):
            kept.labels(reason).set_function(partial(self._count_kept, reason))
        gauge("failing_writes", "Kinds of write that failed in the last round.").set_function(
            self._problems.__len__
        )

    def _count_nodes(self, state: str) -> int:
        if self._plan is None:
            return 0
        requests, fleet = self._plan.requests.values(), self._plan.fleet
        return {
            "wanted": sum(each.nodes for each in requests),
            "asked": self._requester.standing,
            "overdue": sum(each.nodes for each in requests if each.overdue),
            "arriving": len(fleet.arriving),
            "failed": len(fleet.failed),
        }[state]

    def _count_waiting(self, outcome: Outcome) -> int:
        return [each.reason for each in self._plan.prospects.values()].count(outcome) if self._plan else 0

    def _count_kept(self, reason: KeptFor) -> int:
        return list(self._kept.values()).count(reason)
