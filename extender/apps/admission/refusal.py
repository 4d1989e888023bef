"""Words the failures of an assessment, in the order of the checks, each with what would cure it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import msgspec

from extender.apps.admission.assessment import Assessment, Findings, RolloutStep, surge_advice
from extender.apps.admission.checks import Shortage, show, use_of
from extender.apps.admission.holders import Holder, advise, find_holders
from extender.apps.admission.plan import Plan
from extender.apps.messages import Failure
from extender.apps.resource import REQUIREMENT
from extender.devices.asks import Ask
from extender.devices.instances import most_free
from extender.devices.selection import read_selection
from extender.ledger.reasons import NEVER_BORROWS
from extender.ledger.records import PodRecord
from extender.model.objects import PodSpec
from extender.model.quantity import MIB
from extender.model.requests import is_extended
from extender.model.visibility import Sees
from extender.placement.probes import ANY_TAINT, nodes_allowing, weightless
from extender.placement.refusals import nearest_reasons
from extender.placement.statement import ChargeKey, Statement
from extender.placement.trial import FitError

# Advice looks at the pods of this many nodes at most, so that no request walks a large cluster.
_NODES_SEARCHED = 200
_PODS_RETRIED = 200
_REASONS_SHOWN = 4
# Why a card refuses a pod however much of it is free, with the reason that an installer is given.
_NOT_FOR_ROOM = {
    "CardInMigMode": "SystemGPUNotAvailable",
    "CardNotHealth": "SystemGPUNotAvailable",
    "CardCordoned": "SystemGPUNotAvailable",
    "CardsUnreadable": "SystemGPUNotAvailable",
    "CardMemoryUnknown": "SystemGPUNotAvailable",
    "MpsReplicaTooSmall": "SystemGPUPressure",
}


class Refusal:
    """`action` is what cannot be done, such as "install team-a/chat"."""

    def __init__(self, assessment: Assessment, action: str, sees: Sees) -> None:
        self._assessment = assessment
        self._ledger = assessment.context.ledger
        self._plan = assessment.plan
        self._action = action
        self._sees = sees

    async def failures(self, found: Findings, required: PodRecord | None) -> list[Failure]:
        """`required` is the pod that stands for the requirement, if there is one."""
        # A placement that was found is proof of cards for the pods in it.
        pods = [group.record for group in self._plan.groups if group.demands and found.unplaced]
        failures = [await self._shortage(each) for each in found.system]
        failures += await self._gpu([*([required] if required else []), *pods], required)
        failures += [await self._shortage(each) for each in found.shares]
        named = {failure.resource for failure in failures}
        failures += [self._word(f.resource, f.reason, f.message) for f in self._plan.failures + found.quota]
        if found.unplaced:
            failure = _describe_fit_error(self._plan, *found.unplaced, self._sees)
            if failure.resource not in named:
                advice = await self._cure(*found.unplaced, failure.resource)
                failures.append(self._word(failure.resource, failure.reason, failure.message, advice))
        return failures

    def _word(self, resource: str, reason: str, text: str, advice: str = "") -> Failure:
        return Failure(resource, reason, f"Cannot {self._action}: {text}.{advice}")

    async def _shortage(self, short: Shortage) -> Failure:
        measured = self._assessment.measured if short.measured else None

        async def cured(holders: Sequence[Holder]) -> bool:
            return sum(each.weight for each in holders) >= short.amount

        if short.namespaces is None:
            charges = self._charges_on(self._ledger.nodes)
        else:
            pods = (pod for name in short.namespaces for pod in self._ledger.pods_in(name).values())
            charges = [(pod.uid, pod) for pod in pods if pod.node]
        holders = await self._holders(charges, lambda pod: use_of(pod, short.resource, measured))
        return self._word(short.resource, short.reason, short.text, await advise(holders, cured, self._sees))

    async def _gpu(self, pods: list[PodRecord], required: PodRecord | None) -> list[Failure]:
        for pod in pods:
            kinds = {ask.resource for ask in pod.shape.asks}
            if pod is required and not kinds:
                kinds = {name for name in pod.shape.requests if "/" in name}
            for resource in sorted(kinds):
                if not self._ledger.advertises(resource):
                    return [self._word("gpu", "SystemGPUNotAvailable", f"no node has {resource}")]
            for ask in pod.shape.asks:
                await self._assessment.pacer.breathe()
                gone = self._plan.leaving + (self._plan.staying if pod is required else [])
                if failure := await self._card_shortage(pod, ask, self._assessment.freed(gone)):
                    return [failure]
        return []

    async def _card_shortage(self, pod: PodRecord, ask: Ask, freed: list[ChargeKey]) -> Failure | None:
        """Whether any one card has that much free, whatever else the pod wants."""
        ledger, probe = self._ledger, weightless(pod, PodSpec(tolerations=ANY_TAINT))
        one = msgspec.structs.replace(ask, count=1, cores=0, role="app")
        shape = replace(probe.shape, asks=(one,), selection=read_selection({}, ledger.settings))
        probe = msgspec.structs.replace(probe, namespace="", shape=shape)

        async def cured(holders: Sequence[Holder]) -> bool:
            await self._assessment.pacer.breathe()
            return Statement(ledger, [*freed, *_charges_of(holders)]).scan(probe).fitting > 0

        if await cured(()):
            return None
        statement = Statement(ledger, freed)
        reasons = statement.question(probe).reasons(statement.scan(probe))
        # A node with no such cards says nothing about those that there are.
        causes = sorted(
            each for each in reasons if each.about_cards and each.name != "NodeInsufficientDevice"
        )
        if causes and all(each.name in _NOT_FOR_ROOM for each in causes):
            text = f"no card can serve it ({'; '.join(each.text for each in causes)})"
            return self._word("gpu", _NOT_FOR_ROOM[causes[0].name], text)
        need = max(ask.memory, ask.minimum)
        most, large = await self._most_free(ask.resource, need, freed)
        if not need:
            text = f"it needs {ask.percent}% of a card's memory, and no card has that free"
        elif most >= need:
            text = (
                f"it needs {show('gpu', need * MIB)} on one card, and no card with that much takes more pods"
            )
        else:
            wanted, free, short = (show("gpu", mib * MIB) for mib in (need, most, need - most))
            text = f"it needs {wanted} of GPU memory on one card, but at most {free} is free ({short} short)"
        holders = await self._holders(self._charges_on(large), _card_weight)
        return self._word("gpu", "SystemGPUPressure", text, await advise(holders, cured, self._sees))

    async def _most_free(self, resource: str, need: int, freed: list[ChargeKey]) -> tuple[int, list[str]]:
        """The most MiB that a card has free, and the nodes with a card that is large enough."""
        statement, most, large = Statement(self._ledger, freed), 0, []
        for name in list(self._ledger.nodes):
            await self._assessment.pacer.breathe()
            if record := self._ledger.nodes.get(name):
                cards = [card for card in record.cards if card.resource == resource and card.state == "ready"]
                tally = statement.tally(name)
                most = max([most, *(most_free(card, tally.use(card)) for card in cards)])
                if any(card.container_limit >= need for card in cards):
                    large.append(name)
        return most, large

    async def _cure(self, step: RolloutStep, error: FitError, resource: str) -> str:
        if len(step.demands) > _PODS_RETRIED:
            return ""
        pod = self._plan.groups[error.demand.kind].record

        async def cured(holders: Sequence[Holder]) -> bool:
            trial = self._assessment.trial(step.gone, _charges_of(holders))
            return not isinstance(await trial.place(step.demands, thorough=False), FitError)

        def weigh(other: PodRecord) -> int:
            return _card_weight(other) if resource == "gpu" else other.shape.requests.get(resource, 1)

        nodes = error.demand.nodes or nodes_allowing(self._ledger, pod, pod.shape.spec)
        return await advise(await self._holders(self._charges_on(nodes), weigh), cured, self._sees)

    def _charges_on(self, nodes: Iterable[str]) -> list[tuple[str, PodRecord]]:
        busy = islice(filter(None, map(self._ledger.charges, nodes)), _NODES_SEARCHED)
        return [(owner, charge.pod) for charges in busy for owner, charge in charges.items()]

    async def _holders(
        self, charges: list[tuple[str, PodRecord]], weigh: Callable[[PodRecord], int]
    ) -> list[Holder]:
        context, own = self._assessment.context, {pod.uid for pod in self._plan.leaving + self._plan.staying}
        holders = await find_holders(
            (each for each in charges if each[0] not in own),
            weigh,
            context.store.apps.values(),
            context.reservations.owner_of_slot,
            self._assessment.pacer,
        )
        return [each for each in holders if (each.namespace, each.name) != self._assessment.key]


def _describe_fit_error(plan: Plan, step: RolloutStep, error: FitError, sees: Sees) -> Failure:
    group = plan.groups[error.demand.kind]
    wanted = [demand.kind for demand in step.demands].count(error.demand.kind)
    ranked = error.reasons.most_common()
    why = nearest_reasons(error.reasons, _REASONS_SHOWN) or "there is none"
    if error.demand.nodes is not None:
        tie = "it must run on" if group.member.kind == "DaemonSet" else "its volume ties it to"
        nodes = sorted(error.demand.nodes)[:3]
        if nodes and not sees(group.member.namespace):
            nodes = ["one node" if len(nodes) == 1 else "certain nodes"]
        why += f"; {tie} {', '.join(nodes) or 'no node'}"
    text = f"no node takes pod {error.placed + 1} of {wanted} of {group.member.title} ({why})"
    # Nodes without cards lack the GPU resource, which says the least about why the others refuse.
    cards = {ask.resource for ask in group.record.shape.asks}
    if group.member.kind == REQUIREMENT:
        cards |= set(filter(is_extended, group.pod.spec.containers[0].resources.limits))
    short = [reason.resource for reason, _ in ranked if reason.resource]
    resource = next((name for name in short if name not in cards), "gpu" if short else "placement")
    if any(reason.about_cards for reason, _ in ranked):
        resource = "gpu"
    if step.surging is not None:
        return Failure(resource, "NoSurgeRoom", text + surge_advice(step))
    if any(reason.name == "ResourceQuotaNotFit" for reason, _ in ranked):
        return Failure("gpu", "ResourceQuotaExceeded", text)
    if any(reason is NEVER_BORROWS for reason, _ in ranked):
        return Failure("gpu", "ResourceQuotaExceeded", f"{text}; a reservation never borrows")
    if error.gave_up:
        return Failure(
            resource, "SearchLimitReached", f"{text}, and the search for another way was cut short"
        )
    return Failure(resource, "Unschedulable", text)


def _charges_of(holders: Sequence[Holder]) -> Iterator[ChargeKey]:
    return ((owner, pod.node) for holder in holders for owner, pod in holder.pods.items())


def _card_weight(pod: PodRecord) -> int:
    written = sum(share.memory for shares in pod.cards for share in shares)
    return written or sum(ask.count * (ask.memory or 100 * ask.percent) for ask in pod.shape.asks)
