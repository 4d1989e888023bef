"""Finds places in an imagined cluster for as many pods as it can. Each stays for the trials after it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from extender.cluster.pacing import Pacer
from extender.ledger.records import PodRecord
from extender.placement.imagined import ImaginedCluster
from extender.placement.refusals import nearest_reasons
from extender.placement.together import Wanted, common_nodes, place_together
from extender.placement.topology import attracting_terms
from extender.placement.trial import FitError

UNSCHEDULABLE = "Unschedulable"
_REASONS_SHOWN = 4


@dataclass(slots=True, eq=False)
class Entry:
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
class Group:
    """Pods that get places together, or not at all."""

    entries: list[Entry]
    gang: str = ""
    # The node label in which its tied members must agree, and the value if other members have fixed it.
    label: str = ""
    value: str | None = None

    def refuse(self, reason: str, message: str) -> None:
        for entry in self.entries:
            entry.reason, entry.message = reason, message


class Placer:
    def __init__(self, imagined: ImaginedCluster, pacer: Pacer) -> None:
        self._imagined = imagined
        self._ledger = imagined.ledger
        self._pacer = pacer

    async def place(self, groups: Sequence[Group]) -> None:
        """All in one trial if they fit so. Otherwise one by one, the most important and the largest first."""
        ordered = sorted(groups, key=_precedence, reverse=True)
        loose = await self._hopeful([each for each in ordered if not each.label])
        # A trial cannot choose a gang's rack, so such gangs go first and alone.
        await self._in_turn([each for each in ordered if each.label])
        entries = [entry for each in loose for entry in each.entries]
        await self._settle(entries, [each.wanted for each in entries])
        # A pod's affinity may need a partner that comes later in the order, so rounds go on while they help.
        left = [each for each in ordered if not _is_placed(each)]
        while left:
            await self._in_turn(left)
            before, left = len(left), [each for each in left if not _is_placed(each)]
            if len(left) == before or not any(map(_depends_on_others, left)):
                return

    async def _hopeful(self, groups: list[Group]) -> list[Group]:
        """Those that would fit if they were alone. One that would not must not spoil the joint trial."""
        fits: dict[Hashable, bool] = {}
        for group in groups:
            if (key := _likeness(group)) not in fits:
                found = await self._try([each.wanted for each in group.entries])
                fits[key] = not isinstance(found, FitError)
        return [each for each in groups if fits[_likeness(each)]]

    async def _in_turn(self, groups: list[Group]) -> None:
        refused: dict[Hashable, Entry] = {}
        async for group in self._pacer.over(groups):
            if like := refused.get(_likeness(group)):
                group.refuse(like.reason, like.message)
            elif not await self._alone(group):
                refused[_likeness(group)] = group.entries[0]

    async def _alone(self, group: Group) -> bool:
        error = None
        for domain in self._domains(group):
            wanted = [_within(each, domain) for each in group.entries]
            if (error := await self._settle(group.entries, wanted)) is None:
                return True
        group.refuse(*_why(group, error))
        return False

    def _domains(self, group: Group) -> list[frozenset[str] | None]:
        """None stands for the whole cluster."""
        if not group.label:
            return [None]
        by_value: dict[str, list[str]] = {}
        for name, node in self._ledger.nodes.items():
            value = node.labels.get(group.label)
            if value is not None and group.value in (None, value):
                by_value.setdefault(value, []).append(name)
        return [frozenset(names) for _, names in sorted(by_value.items())]

    async def _settle(self, entries: list[Entry], wanted: list[Wanted]) -> FitError | None:
        found = await self._try(wanted)
        if isinstance(found, FitError):
            return found
        async for entry, pod in self._pacer.over(zip(entries, found, strict=True)):
            entry.placed, entry.reason, entry.message = pod, "", ""
            self._imagined.settle(replace(pod, uid=entry.uid))
        return None

    async def _try(self, wanted: list[Wanted]) -> list[PodRecord] | FitError:
        neighbourhood, thorough = self._imagined.neighbourhood, len(wanted) > 1
        found = await place_together(self._ledger, neighbourhood, wanted, (), self._pacer, thorough)
        return found if isinstance(found, FitError) else found.pods


def _is_placed(group: Group) -> bool:
    return group.entries[0].placed is not None


def _depends_on_others(group: Group) -> bool:
    pods = [each.wanted.pod for each in group.entries]
    return any(attracting_terms(pod) or pod.shape.spec.topology_spread_constraints for pod in pods)


def _within(entry: Entry, domain: frozenset[str] | None) -> Wanted:
    if not entry.tied:
        return entry.wanted
    return entry.wanted._replace(nodes=common_nodes(entry.wanted.nodes, domain))


def _likeness(group: Group) -> Hashable:
    if group.gang:
        return group
    pod, ties, nodes = group.entries[0].wanted
    return id(pod.shape), pod.namespace, pod.packed_labels, ties, nodes


def _precedence(group: Group) -> tuple[int, ...]:
    pods = [each.wanted.pod for each in group.entries]
    asks = [ask for pod in pods for ask in pod.shape.asks]
    return (
        max(pod.priority for pod in pods),
        sum(ask.count for ask in asks),
        sum(ask.percent for ask in asks),
        sum(ask.memory for ask in asks),
        sum(pod.shape.requests.get("cpu", 0) for pod in pods),
    )


def _why(group: Group, error: FitError | None) -> tuple[str, str]:
    nodes = (
        nearest_reasons(error.reasons, _REASONS_SHOWN)
        if error and error.reasons
        else "no node is left for it"
    )
    if not group.gang:
        return UNSCHEDULABLE, nodes
    where = f" within one {group.label}" if group.label else ""
    text = f"gang {group.gang} needs room for {len(group.entries)} at once{where} ({nodes})"
    return "SearchLimitReached" if error and error.gave_up else UNSCHEDULABLE, text
