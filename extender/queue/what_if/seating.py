"""Finds places in an imagined cluster for as many pods as it can. Each stays for the trials after it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from extender.cluster.pacing import Pacer
from extender.ledger.records import PodRecord
from extender.placement.imagined import ImaginedCluster
from extender.placement.refusals import commonest
from extender.placement.together import Wanted, common_nodes, place_together
from extender.placement.topology import attracting_terms
from extender.placement.trial import FitError

UNSCHEDULABLE = "Unschedulable"
_REASONS_SHOWN = 4


@dataclass(slots=True, eq=False)
class Seeker:
    """A pod that needs a place. It ends with `placed`, or with a `reason`."""

    name: str
    wanted: Wanted
    # The node that it has to leave, if it has one.
    origin: str = ""
    # Kept when it is placed, so that later trials know it for the pod that it is.
    uid: str = ""
    # The values of its gang's topology label bind it.
    tied: bool = False
    placed: PodRecord | None = None
    reason: str = ""
    message: str = ""


@dataclass(slots=True, eq=False)
class Party:
    """Pods that get places together, or not at all."""

    seekers: list[Seeker]
    gang: str = ""
    # The node label in which its tied members must agree, and the value if other members have fixed it.
    label: str = ""
    value: str | None = None

    def refuse(self, reason: str, message: str) -> None:
        for seeker in self.seekers:
            seeker.reason, seeker.message = reason, message


class Seating:
    def __init__(self, imagined: ImaginedCluster, pacer: Pacer) -> None:
        self._imagined = imagined
        self._ledger = imagined.ledger
        self._pacer = pacer

    async def seat(self, parties: Sequence[Party]) -> None:
        """All in one trial if they fit so. Otherwise one by one, the most important and the largest first."""
        ordered = sorted(parties, key=_precedence, reverse=True)
        loose = await self._hopeful([each for each in ordered if not each.label])
        # A trial cannot choose a gang's rack, so such gangs go first and alone.
        await self._in_turn([each for each in ordered if each.label])
        seekers = [seeker for each in loose for seeker in each.seekers]
        await self._settle(seekers, [each.wanted for each in seekers])
        # A pod's affinity may need a partner that comes later in the order, so rounds go on while they help.
        left = [each for each in ordered if not _seated(each)]
        while left:
            await self._in_turn(left)
            before, left = len(left), [each for each in left if not _seated(each)]
            if len(left) == before or not any(map(_depends_on_others, left)):
                return

    async def _hopeful(self, parties: list[Party]) -> list[Party]:
        """Those that would fit if they were alone. One that would not must not spoil the joint trial."""
        fits: dict[Hashable, bool] = {}
        for party in parties:
            if (key := _likeness(party)) not in fits:
                found = await self._try([each.wanted for each in party.seekers])
                fits[key] = not isinstance(found, FitError)
        return [each for each in parties if fits[_likeness(each)]]

    async def _in_turn(self, parties: list[Party]) -> None:
        refused: dict[Hashable, Seeker] = {}
        async for party in self._pacer.over(parties):
            if like := refused.get(_likeness(party)):
                party.refuse(like.reason, like.message)
            elif not await self._alone(party):
                refused[_likeness(party)] = party.seekers[0]

    async def _alone(self, party: Party) -> bool:
        error = None
        for domain in self._domains(party):
            wanted = [_within(each, domain) for each in party.seekers]
            if (error := await self._settle(party.seekers, wanted)) is None:
                return True
        party.refuse(*_why(party, error))
        return False

    def _domains(self, party: Party) -> list[frozenset[str] | None]:
        """None stands for the whole cluster."""
        if not party.label:
            return [None]
        by_value: dict[str, list[str]] = {}
        for name, node in self._ledger.nodes.items():
            value = node.labels.get(party.label)
            if value is not None and party.value in (None, value):
                by_value.setdefault(value, []).append(name)
        return [frozenset(names) for _, names in sorted(by_value.items())]

    async def _settle(self, seekers: list[Seeker], wanted: list[Wanted]) -> FitError | None:
        found = await self._try(wanted)
        if isinstance(found, FitError):
            return found
        async for seeker, pod in self._pacer.over(zip(seekers, found, strict=True)):
            seeker.placed, seeker.reason, seeker.message = pod, "", ""
            self._imagined.settle(replace(pod, uid=seeker.uid))
        return None

    async def _try(self, wanted: list[Wanted]) -> list[PodRecord] | FitError:
        neighbourhood, thorough = self._imagined.neighbourhood, len(wanted) > 1
        found = await place_together(self._ledger, neighbourhood, wanted, (), self._pacer, thorough)
        return found if isinstance(found, FitError) else found.pods


def _seated(party: Party) -> bool:
    return party.seekers[0].placed is not None


def _depends_on_others(party: Party) -> bool:
    pods = [each.wanted.pod for each in party.seekers]
    return any(attracting_terms(pod) or pod.shape.spec.topology_spread_constraints for pod in pods)


def _within(seeker: Seeker, domain: frozenset[str] | None) -> Wanted:
    if not seeker.tied:
        return seeker.wanted
    return seeker.wanted._replace(nodes=common_nodes(seeker.wanted.nodes, domain))


def _likeness(party: Party) -> Hashable:
    if party.gang:
        return party
    pod, ties, nodes = party.seekers[0].wanted
    return id(pod.shape), pod.namespace, pod.packed_labels, ties, nodes


def _precedence(party: Party) -> tuple[int, ...]:
    pods = [each.wanted.pod for each in party.seekers]
    asks = [ask for pod in pods for ask in pod.shape.asks]
    return (
        max(pod.priority for pod in pods),
        sum(ask.count for ask in asks),
        sum(ask.percent for ask in asks),
        sum(ask.memory for ask in asks),
        sum(pod.shape.requests.get("cpu", 0) for pod in pods),
    )


def _why(party: Party, error: FitError | None) -> tuple[str, str]:
    nodes = commonest(error.reasons, _REASONS_SHOWN) if error and error.reasons else "no node is left for it"
    if not party.gang:
        return UNSCHEDULABLE, nodes
    where = f" within one {party.label}" if party.label else ""
    text = f"gang {party.gang} needs room for {len(party.seekers)} at once{where} ({nodes})"
    return "SearchLimitReached" if error and error.gave_up else UNSCHEDULABLE, text
