"""One what-if, from the question to the answer. It changes only an imagined cluster."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from extender.cluster.interface import ApiError
from extender.cluster.kinds import STATEFUL_SET
from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.ledger.holds import Hold
from extender.ledger.records import PodRecord
from extender.model.errors import InvalidInputError, TooLargeError, quoted
from extender.model.wording import counted, some
from extender.placement.imagined import ImaginedCluster, Newcomers, imagine, stays_with_node
from extender.placement.movers import Mover, MoverReader
from extender.placement.statement import Statement
from extender.placement.together import Wanted
from extender.queue.gangs.gang import Gang, seniority
from extender.queue.gangs.gangs import Gangs
from extender.queue.gangs.planning import is_tied
from extender.queue.preemption.budgets import Budgets, list_budgets
from extender.queue.what_if import obstacles
from extender.queue.what_if.answer import Move, NoPlace, Start, WhatIf
from extender.queue.what_if.placer import Entry, Group, Placer

MOST_ADDED = 1000
MOST_MOVED = 5000
_NAMES_SHOWN = 5

# Tries an app's manifests on an imagined cluster.
TryApp = Callable[[ImaginedCluster], Awaitable[Newcomers]]


class Change(NamedTuple):
    without: Sequence[str] = ()
    add: int = 0
    like: str = ""


class Scenario:
    """Pods that lose their node are placed first, then those that wait, and then the app's."""

    def __init__(self, core: Core, gangs: Gangs, change: Change, try_app: TryApp | None) -> None:
        _check(core, change)
        self._core = core
        self._gangs = gangs
        self._change = change
        self._try_app = try_app
        self._pacer = Pacer()
        self._reader = MoverReader(core.cluster, core.ledger, self._pacer)
        self._gone = {name: core.ledger.nodes[name] for name in change.without}
        self._answer = WhatIf()

    async def run(self) -> WhatIf:
        core, change = self._core, self._change
        core.reservations.settle()
        # Taken with no await before the copy, so that all describe one moment.
        bound, holds = self._on_nodes_that_go()
        waiting = [pod for pod in core.ledger.pending.values() if not core.ledger.holds.get(pod.uid)]
        imagined = await imagine(core.ledger, self._pacer, self._gone)
        async for _ in self._pacer.over(range(change.add)):
            self._answer.added_nodes.append(imagined.add_like(change.like))
        placer = Placer(imagined, self._pacer)
        waiters = await self._waiters(waiting)
        rivals = await self._with_room(imagined, waiters) if bound or holds else []
        await self._move(imagined, placer, bound, holds)
        await self._start(placer, waiters, rivals)
        if self._try_app is not None:
            await self._add_app(placer, await self._try_app(imagined))
        self._answer.unplaced = list(dict.fromkeys(each.pod for each in self._answer.reasons))
        self._answer.warnings = list(dict.fromkeys(self._answer.warnings))
        return self._answer

    def _on_nodes_that_go(self) -> tuple[list[PodRecord], list[Hold]]:
        ledger, bound, holds = self._core.ledger, [], []
        for node in self._gone:
            for owner, pod in ledger.charged(node):
                if stays_with_node(pod):
                    self._answer.gone_with_node.append(pod.full_name)
                elif hold := ledger.holds.get(owner):
                    holds.append(hold)
                elif not pod.terminating or _replaced_only_once_gone(pod):
                    bound.append(pod)
        if len(bound) > MOST_MOVED:
            raise TooLargeError(
                f"without: those nodes have {len(bound)} pods; at most {MOST_MOVED} are tried"
            )
        return sorted(bound, key=lambda pod: pod.full_name), holds

    async def _move(
        self, imagined: ImaginedCluster, placer: Placer, bound: list[PodRecord], holds: list[Hold]
    ) -> None:
        answer, movers = self._answer, await self._read(bound)
        running = [
            Entry(
                each.running.full_name, Wanted(each.successor, each.ties), each.running.node, each.running.uid
            )
            for each in movers
        ]
        held = list(filter(None, map(self._entry_for, holds)))
        await placer.place([*self._groups(running), *(Group([each]) for each in held)])
        for entries, reserved in ((running, False), (held, True)):
            for each in entries:
                if each.placed is None:
                    prefix = "the room that is reserved for it cannot move: " if reserved else ""
                    answer.reasons.append(NoPlace(each.name, each.origin, each.reason, prefix + each.message))
                else:
                    answer.moves.append(
                        Move(each.name, each.origin, each.placed.node, each.placed.card_ids, reserved)
                    )
        homeless = {each.uid for each in running if each.placed is None}
        answer.obstacles += obstacles.of_budgets(await self._budgets(movers), movers, homeless)
        answer.obstacles += obstacles.of_gangs(self._gangs, movers)
        async for mover, entry in self._pacer.over(zip(movers, running, strict=True)):
            answer.obstacles += obstacles.of_pod(mover.running)
            if entry.placed is not None:
                answer.obstacles += obstacles.of_spread(imagined.ledger, entry.name, entry.placed, self._gone)

    async def _read(self, bound: list[PodRecord]) -> list[Mover]:
        movers = []
        for pod in bound:
            try:
                mover = await self._reader.read(pod)
            except InvalidInputError as error:
                self._answer.reasons.append(NoPlace(pod.full_name, pod.node, "InvalidPod", str(error)))
                continue
            if mover is not None:
                movers.append(mover)
                self._doubt(pod, mover.doubts)
        if any(pod.disruption.unknown for pod in bound):
            self._answer.warnings.append("this snapshot does not say which pods keep data on their node")
        return movers

    def _doubt(self, pod: PodRecord, doubts: Sequence[str]) -> None:
        self._answer.warnings += [f"{pod.full_name}: {text}" for text in doubts]
        self._answer.certain &= not doubts

    def _entry_for(self, hold: Hold) -> Entry | None:
        """None for the slot of a DaemonSet's pod, which is needless without its node."""
        pod, found = hold.pod, self._core.reservations.slot_of(hold.slot or hold)
        wanted = Wanted(replace(pod.placed("", ()), uid=""))
        if found is not None:
            slot = found[1]
            if slot.pinned:
                return None
            wanted = (
                wanted._replace(nodes=frozenset()) if slot.ties is None else wanted._replace(ties=slot.ties)
            )
        return Entry(pod.full_name, wanted, pod.node, pod.uid)

    async def _budgets(self, movers: list[Mover]) -> Budgets:
        namespaces, found = sorted({each.running.namespace for each in movers}), []
        for namespace in namespaces:
            try:
                found += await list_budgets(self._core.cluster, self._pacer, namespace)
            except (ApiError, InvalidInputError) as error:
                self._answer.warnings.append(
                    f"the disruption budgets of {namespace} were not checked: {error}"
                )
        return Budgets(found)

    async def _waiters(self, waiting: list[PodRecord]) -> list[Entry]:
        """Those that only room keeps from starting, and that have none reserved."""
        entries = []
        async for pod in self._pacer.over(sorted(waiting, key=seniority)):
            held_up = pod.terminating or pod.shape.problem or pod.shape.spec.scheduling_gates
            if held_up or stays_with_node(pod) or any(self._core.reservations.each_slot_for(pod)):
                continue
            ties, doubts = await self._reader.volume_ties(pod)
            if self._asks_about_waiters:
                self._doubt(pod, doubts)
            entries.append(Entry(pod.full_name, Wanted(replace(pod, uid=""), ties), uid=pod.uid))
        return entries

    @property
    def _asks_about_waiters(self) -> bool:
        """With nothing to move and no app, added nodes can be meant only for the pods that wait."""
        return not self._gone and self._try_app is None

    async def _with_room(self, imagined: ImaginedCluster, waiters: list[Entry]) -> list[Entry]:
        statement = Statement(imagined.ledger)
        return [each async for each in self._pacer.over(waiters) if statement.scan(each.wanted.pod).fitting]

    async def _start(self, placer: Placer, waiters: list[Entry], rivals: list[Entry]) -> None:
        await placer.place(self._groups(waiters))
        for each in waiters:
            if each.placed is not None or self._asks_about_waiters:
                self._note_start(each)
            else:
                self._answer.still_waiting.append(each.name)
        if names := [each.name for each in rivals if each.placed is None and each.wanted.pod.gang is None]:
            self._answer.warnings.append(
                f"{counted(len(names), 'waiting pod')} could take the room of these moves first: "
                + some(names, _NAMES_SHOWN)
            )

    async def _add_app(self, placer: Placer, app: Newcomers) -> None:
        self._answer.warnings += app.warnings
        self._answer.certain &= app.certain
        entries = [Entry(name, wanted) for name, wanted in app.pods]
        if app.places:
            for entry, pod in zip(entries, app.places, strict=True):
                entry.placed = pod
        elif app.one_by_one:
            await placer.place([Group([each]) for each in entries])
        else:
            Group(entries).refuse(app.reason, app.message)
        for each in entries:
            self._note_start(each)

    def _note_start(self, entry: Entry) -> None:
        if entry.placed is None:
            self._answer.reasons.append(NoPlace(entry.name, "", entry.reason, entry.message))
        else:
            self._answer.starts.append(Start(entry.name, entry.placed.node, entry.placed.card_ids))

    def _groups(self, entries: list[Entry]) -> list[Group]:
        groups: list[Group] = []
        by_gang: dict[Gang, list[Entry]] = {}
        for each in entries:
            gang = self._gangs.of(each.wanted.pod)
            if gang is None or gang.loose:
                groups.append(Group([each]))
            else:
                by_gang.setdefault(gang, []).append(each)
        for gang, members in by_gang.items():
            groups += self._groups_of(gang, members)
        return groups

    def _groups_of(self, gang: Gang, members: list[Entry]) -> list[Group]:
        """The members that it needs to reach its size are one group, and each of the others is its own."""
        nodes, label = self._core.ledger.nodes, gang.terms.required_topology
        staying = [pod for pod in gang.bound.values() if pod.node not in self._gone]
        fixed = (
            nodes[pod.node].labels.get(label) for pod in staying if pod.node in nodes and is_tied(gang, pod)
        )
        value = next(filter(None, fixed), None)
        for each in members:
            each.tied = is_tied(gang, each.wanted.pod)
        moving = bool(members[0].origin)
        needed = gang.terms.size - len(staying) - len(gang.succeeded) if moving else gang.missing - gang.late
        if not moving and (len(members) < needed or not gang.terms.size):
            Group(members).refuse("GangIncomplete", f"gang {gang.title}: {gang.needs.message}")
            return []
        # Until some members have fixed the value, only one trial of all of them can agree on it.
        needed = len(members) if label and value is None else max(needed, 1)
        parts = [members[:needed], *([each] for each in members[needed:])]
        return [Group(part, gang.title, label, value) for part in parts]


def _replaced_only_once_gone(pod: PodRecord) -> bool:
    """On a lost node such a pod stays Terminating, and no waiting pod stands for it yet."""
    return pod.controller is not None and pod.controller[0] == STATEFUL_SET.name


def _check(core: Core, change: Change) -> None:
    if not (change.without or change.add or change.like):
        raise InvalidInputError(
            "name a node to do without, or how many nodes to add and one that they are like"
        )
    if bool(change.add) != bool(change.like):
        raise InvalidInputError(
            "`add` and `like` go together: how many nodes to add, and one that they are like"
        )
    if not 0 <= change.add <= MOST_ADDED:
        raise InvalidInputError(f"add: write a number from 1 to {MOST_ADDED}")
    for name in (*change.without, *([change.like] if change.like else ())):
        if name not in core.ledger.nodes:
            raise InvalidInputError(f"there is no node {quoted(name, 260)}")
