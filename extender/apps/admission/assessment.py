"""Judges one plan: the checks on totals, the quota, and the trial placement. It writes nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from extender.apps.admission import checks
from extender.apps.admission.beyond import disk_overdrafts, extra_cost
from extender.apps.admission.checks import RESOURCES, Owner, Shortage, use_of
from extender.apps.admission.lister import Lister
from extender.apps.admission.plan import Group, Plan
from extender.apps.admission.quota import claim_cost, overdrafts, unchecked
from extender.apps.context import Context
from extender.apps.messages import Failure
from extender.apps.reservations import Held
from extender.apps.resource import Key
from extender.cluster.pacing import Pacer, aside
from extender.cluster.usage import Measured
from extender.ledger.holds import Hold
from extender.ledger.records import PodRecord
from extender.model.costs import Cost
from extender.placement.statement import ChargeKey
from extender.placement.topology import repels_abroad
from extender.placement.trial import Demand, FitError, Trial


class RolloutStep(NamedTuple):
    """A point of the operation at which some new pods must fit, with some old ones gone."""

    demands: list[Demand]
    gone: list[PodRecord]
    # The workload whose old pods are still there.
    surging: Group | None = None


class Placed(NamedTuple):
    trial: Trial
    # One for each of the plan's demands.
    pods: list[PodRecord]
    # The pods whose room they count on.
    replaces: list[PodRecord]


@dataclass(slots=True)
class Findings:
    # The checks before the one on GPUs, and those after it.
    system: list[Shortage] = field(default_factory=list)
    shares: list[Shortage] = field(default_factory=list)
    quota: list[Failure] = field(default_factory=list)
    placed: Placed | None = None
    unplaced: tuple[RolloutStep, FitError] | None = None

    @property
    def clear(self) -> bool:
        return not (self.system or self.shares or self.quota or self.unplaced)


class Assessment:
    def __init__(self, context: Context, key: Key, plan: Plan, lister: Lister, pacer: Pacer) -> None:
        self.context = context
        self.key = key
        self.plan = plan
        self.pacer = pacer
        self.measured = Measured()
        self.source = "requests"
        self._lister = lister
        self._totals: checks.Totals | None = None
        self._need: dict[str, int] = {}
        self._known_owner: Owner | None = None
        self._pod_costs: dict[str, dict[str, Cost]] = {}

    async def judge(self, requirement: dict[str, int] | None, copies: int = 1) -> Findings:
        """Without a `requirement`, only what would keep a pod from being created or placed is checked."""
        found = Findings()
        if requirement is not None:
            await self._check_totals(found, requirement, copies)
        demands = self.plan.demands * copies
        # A step lists all of the pods, so only one is kept at a time.
        async for step in self.pacer.over(self._steps(demands)):
            found.quota = found.quota or await self._check_quotas(step, copies, requirement)
        await self._place(found, demands)
        return found

    def stands_beside(self, newer: Sequence[Held]) -> bool:
        """Whether a yes holds beside what others reserved while it was judged. This does not yield.

        Those may be in the totals already, so a no here calls for another attempt, and is no refusal.
        """
        if not newer:
            return True
        pods = [pod for held in newer for pod in held.reservation.templates.values()]
        if any(map(repels_abroad, (*pods, *(group.record for group in self.plan.groups)))):
            return False
        if self._totals is None:
            return True
        taken = {name: sum(held.size(key) for held in newer) for name, key in RESOURCES.items()}
        taken["disk"] += sum(held.stored.disk for held in newer)
        totals = replace(
            self._totals,
            usage=_raised(self._totals.usage, taken),
            requests=_raised(self._totals.requests, taken),
        )
        if owner := self._known_owner:
            used = {
                name: amount + sum(held.size(name, owner.namespaces) for held in newer)
                for name, amount in owner.used.items()
            }
            owner = owner._replace(used=used)
        found = Findings()
        self._compare(found, totals, owner)
        return found.clear

    def trial(self, gone: Iterable[PodRecord], also: Iterable[ChargeKey] = ()) -> Trial:
        ledger, kinds = self.context.ledger, [group.record for group in self.plan.groups]
        freed = [*self.freed(gone), *also]
        neighbours = self.context.neighbourhood.around(kinds, {o for o, _ in freed})
        return Trial(ledger, kinds, freed, neighbours, self.pacer)

    def freed(self, gone: Iterable[PodRecord]) -> list[ChargeKey]:
        """The charges of those pods, and all that is merely held for this app, by owner and node."""
        holds = self.context.ledger.holds
        own = [slot for held in self.context.reservations.of(self.key) for slot in held.holds()]
        own += [hold for pod in self.plan.leaving if not pod.node and (hold := holds.get(pod.uid))]
        return [(pod.uid, pod.node) for pod in gone if pod.node] + [(h.owner, h.pod.node) for h in own]

    def _steps(self, demands: list[Demand]) -> Iterator[RolloutStep]:
        """The end state, and for each workload that surges, the first and the last step of its roll-out."""
        leaving = self.plan.leaving
        yield RolloutStep(demands, leaving)
        for kind, group in enumerate(self.plan.groups):
            if not group.surges:
                continue
            old = [pod.uid for pod in group.leaving if pod.node and not pod.terminating]
            # A DaemonSet's new pod needs room beside the old one on every node.
            staying = set(old if group.member.kind == "DaemonSet" else old[-1:])
            if len(staying) < len(old):
                first = [each for each in demands if each.kind != kind] + group.demands[:1]
                uids = set(old)
                yield RolloutStep(first, [pod for pod in leaving if pod.uid not in uids], group)
            yield RolloutStep(demands, [pod for pod in leaving if pod.uid not in staying], group)

    async def _place(self, found: Findings, demands: list[Demand]) -> None:
        if any(pod.node for pod in self.plan.leaving):
            # With room for old and new side by side, no step of any roll-out can be short of it.
            trial = self.trial(())
            if not isinstance(pods := await trial.place(demands, thorough=False), FitError):
                found.placed = Placed(trial, pods, [])
                return
        for step in self._steps(demands):
            trial = self.trial(step.gone)
            pods = await trial.place(step.demands)
            if isinstance(pods, FitError):
                found.placed, found.unplaced = None, (step, pods)
                return
            if step.demands is demands:
                found.placed = Placed(trial, pods, [pod for pod in step.gone if pod.node])

    async def _check_totals(self, found: Findings, requirement: dict[str, int], copies: int) -> None:
        context, plan = self.context, self.plan
        if self._totals is None:
            self.measured = await context.usage.current()
            self._totals = await self._add_up()
            self.source = self._totals.source
            plan.warnings += self._totals.warnings
        need = self._need
        async for resource in self.pacer.over(RESOURCES):
            asked = sum(use_of(group.record, resource) * len(group.demands) for group in plan.groups)
            kept = sum(use_of(pod, resource) for pod in plan.staying)
            freed = sum(use_of(pod, resource) for pod in plan.leaving if pod.node)
            need[resource] = max(max(asked, requirement[resource] - kept) * copies - freed, 0)
        self._known_owner = await self._owner()
        self._compare(found, self._totals, self._known_owner)

    def _compare(self, found: Findings, totals: checks.Totals, owner: Owner | None) -> None:
        need, settings = self._need, self.context.settings.apps
        found.system += checks.system_shortages(need, totals, settings)
        found.shares += checks.request_shortages(need, totals)
        if owner:
            found.shares += checks.owner_shortages(need, owner, settings.headroom_percent)

    async def _add_up(self) -> checks.Totals:
        reservations = self.context.reservations
        others = [held for held in reservations.active() if held.app != self.key]
        reserved = {"cpu": 0, "memory": 0, "disk": sum(held.stored.disk for held in others)}
        async for held in self.pacer.over(others):
            for resource in ("cpu", "memory"):
                reserved[resource] += sum(use_of(slot.pod, resource) for slot in held.holds())
        totals = await checks.add_up(self.context.ledger, self.measured, reserved, self.pacer)
        # An earlier reservation of this app would be replaced, so it does not count against it.
        for resource in ("cpu", "memory"):
            own = sum(
                use_of(slot.pod, resource) for held in reservations.of(self.key) for slot in held.holds()
            )
            measured = self.measured.nodes or resource in self.measured.totals
            for levels in (totals.requests,) if measured else (totals.requests, totals.usage):
                levels[resource] = levels[resource]._replace(used=levels[resource].used - own)
        return totals

    async def _owner(self) -> Owner | None:
        context, settings = self.context, self.context.settings.apps
        name = context.namespace_label(self.key[0], settings.owner_label)
        if name not in settings.owners:
            return None
        owned = {
            ns for _, ns in context.namespaces if context.namespace_label(ns, settings.owner_label) == name
        }
        used = {"cpu": 0, "memory": 0}
        for namespace in owned:
            bound = [pod for pod in context.ledger.pods_in(namespace).values() if pod.node]
            slots = self._others_slots(namespace)
            for resource in used:
                await self.pacer.breathe()
                used[resource] += sum(use_of(pod, resource, self.measured) for pod in bound)
                used[resource] += sum(use_of(slot.pod, resource) for slot in slots)
        return Owner(name, settings.owners[name], owned, used)

    async def _check_quotas(
        self, step: RolloutStep, copies: int, requirement: dict[str, int] | None
    ) -> list[Failure]:
        failures = []
        for namespace in sorted({self.key[0], *(group.member.namespace for group in self.plan.groups)}):
            await self.pacer.breathe()
            if not (quotas := await self._lister.quotas(namespace)):
                continue
            if namespace not in self._pod_costs:
                self._pod_costs[namespace] = await self._lister.pod_costs(namespace)
            pods, groups = self._pod_costs[namespace], self.plan.groups
            present = [*pods.values(), *map(claim_cost, await self._lister.stored_claims(namespace))]
            leaving = [pods[pod.uid] for pod in step.gone if pod.uid in pods]
            new = [groups[d.kind].cost for d in step.demands if groups[d.kind].member.namespace == namespace]
            new += [cost for key, cost in self.plan.claims.items() if key[0] == namespace] * copies
            own = [held.reservation for held in self.context.reservations.of(self.key)]
            promised = self.context.reservations.keeper.promised(namespace, but=own)
            if requirement and namespace == self.key[0]:
                new += [extra_cost(self.plan, requirement)] * copies
                near = self.context.reservations.active()
                kept = sum(h.stored.disk for h in near if h.app[0] == namespace and h.app != self.key)
                for text in disk_overdrafts(quotas, present, self.plan, requirement["disk"], kept, copies):
                    failures.append(Failure("disk", "ResourceQuotaExceeded", text))
            for quota in quotas:
                await self.pacer.breathe()
                complaints = overdrafts(quota, present, promised, leaving, new)
                for key, text in await _listed((present, promised, new), complaints):
                    resource = key.removeprefix("requests.").removeprefix("limits.")
                    failures.append(Failure(resource, "ResourceQuotaExceeded", text + surge_advice(step)))
                if rest := unchecked(quota):
                    self.plan.warnings.append(f"{quota.title}: {', '.join(rest)} were not checked")
        return failures

    def _others_slots(self, namespace: str) -> Sequence[Hold]:
        others = (held for held in self.context.reservations.active(namespace) if held.app != self.key)
        return [slot for held in others for slot in held.holds() if slot.pod.namespace == namespace]


async def _listed(costs: object, complaints: Iterator[tuple[str, str]]) -> list[tuple[str, str]]:
    return await aside(costs, lambda: list(complaints))


def _raised(levels: dict[str, checks.Level], by: dict[str, int]) -> dict[str, checks.Level]:
    return {name: level._replace(used=level.used + by[name]) for name, level in levels.items()}


def surge_advice(step: RolloutStep) -> str:
    if step.surging is None:
        return ""
    daemon = step.surging.member.kind == "DaemonSet"
    fix = (
        "maxSurge to 0 and maxUnavailable to 1" if daemon else "maxUnavailable to 1, or use strategy Recreate"
    )
    return f"; {step.surging.member.title} keeps its old pod until a new one is ready, so set {fix}"
