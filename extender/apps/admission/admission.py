"""One admission, from the request to the answer. It writes nothing, and holds room only when told to."""

import uuid
from collections import Counter
from dataclasses import replace
from functools import partial

import msgspec

from extender.apps.admission.application import Application
from extender.apps.admission.assessment import Assessment, Placed
from extender.apps.admission.devices import guessed_devices
from extender.apps.admission.guarantee import placement_doubts, routing_doubts
from extender.apps.admission.lister import Lister
from extender.apps.admission.plan import Plan, Planner
from extender.apps.admission.refusal import Refusal
from extender.apps.admission.requirement import requirement_workload, with_injected_card
from extender.apps.context import Context
from extender.apps.manifests.changes import same_template
from extender.apps.manifests.reader import MAX_PODS, check_size
from extender.apps.manifests.workloads import SCALED_KINDS, Workload
from extender.apps.messages import (
    Admitted,
    AppRequirement,
    Failure,
    Operation,
    Placement,
    Refused,
    refuse,
)
from extender.apps.operated import OperatorLister
from extender.apps.reservations import Held
from extender.apps.resource import (
    REQUIREMENT,
    Member,
    SlotGroup,
    StoredReservation,
    StoredSlot,
    moment,
    pods_of,
)
from extender.cluster.pacing import Pacer, aside
from extender.ledger.records import PodRecord
from extender.model.decoding import convert
from extender.model.objects import Pod
from extender.model.visibility import Sees

_ATTEMPTS = 3
# The last attempt gives way this seldom, so that a busy cluster cannot starve an app of ordinary size.
_LAST_SLICE_SECONDS = 0.02


class Admission:
    """Call `prepare`, then `decide` or `count_copies`."""

    def __init__(self, context: Context, application: Application, sees: Sees) -> None:
        self._context = context
        self._application = application
        self._request = application.request
        self._sees = sees
        self._pacer = Pacer()
        self._lister = Lister(context.cluster, application.manifests.context, self._pacer, sees)
        self._operators = OperatorLister(context, sees)
        self._manifests = application.manifests
        self._stored = context.store.apps.get(application.key)
        self._placed: Placed | None = None
        self._source = "requests"
        # The UIDs of the app's pods that were bound when the plan was made. A later one takes a slot.
        self._bound: list[str] = []
        self.op: Operation = "install"
        # The app is installed anew, and no workload is left that only a resume would start.
        self.ends_stop = False
        self.plan = Plan()
        # The reservation that `decide` made ready. None when every pod is in place already.
        self.held: Held | None = None

    @property
    def members(self) -> tuple[Member, ...]:
        return tuple(
            msgspec.structs.replace(group.member, replicas=len(group.demands) + len(group.staying))
            for group in self.plan.groups
            if group.member.kind != REQUIREMENT
        )

    @property
    def places(self) -> list[PodRecord]:
        """After a yes, one for each of the plan's demands."""
        return self._placed.pods if self._placed else []

    async def prepare(self, as_new: bool = False) -> None:
        """With `as_new`, no pod that exists is taken for one of the app's."""
        context, request = self._context, self._request
        self._manifests = await self._operators.with_stored_runtimes(self._manifests)
        check_size(self._manifests.workloads)
        workloads = self._manifests.workloads or [self._requirement_workload()]
        present: dict[tuple[str, str, str], list[PodRecord]] = {each.member.key: [] for each in workloads}
        for member, pod in await pods_of(context.ledger, [each.member for each in workloads]):
            present[member.key].append(pod)
        self._bound = sorted(pod.uid for pods in present.values() for pod in pods if pod.node)
        live = [await self._live(each.member) async for each in self._pacer.over(workloads)]
        # Their pods are the only sign, or may be, that these exist.
        loose = any(
            present[each.member.key]
            for each in workloads
            if each.member.kind in (REQUIREMENT, "Pod") or each.member.operated
        )
        self.op = request.op or ("upgrade" if not as_new and (any(live) or loose) else "install")
        if self.op == "install" and self._stored and (stop := self._stored.spec.stopped):
            left = [await self._lister.live(each) for each in stop.saved if each.key not in present]
            self.ends_stop = not any(left)
        digest = self._application.digest
        again = bool(digest and self._stored and self._stored.spec.digest == digest)
        planner = Planner(context.ledger, context.settings, self._lister, context.mutate, request)
        for workload, old in zip(workloads, live, strict=True):
            await self._pacer.breathe()
            if workload.hook and f"-{self.op}" not in workload.hook:
                continue
            if as_new or (self.op == "install" and not again):
                await planner.add(workload, (), rolls=True)
                continue
            if old and workload.member.kind in SCALED_KINDS and workload.spec.replicas is None:
                # A manifest without replicas leaves them to an autoscaler.
                member = msgspec.structs.replace(workload.member, replicas=old.member.replicas)
                workload = replace(workload, member=member)
            pods, member = present[workload.member.key], workload.member
            if self.op != "upgrade":
                same = True
            elif old is None:
                same = again and request.op is None
            elif member.kind == "Job" and not workload.hook:
                # Its template cannot change, and what has finished does not run again.
                same = True
                if old.member.replicas == member.replicas:
                    workload = replace(workload, member=msgspec.structs.replace(member, replicas=len(pods)))
            else:
                same = await aside(workload.template, partial(self._unchanged, workload, old))
            if not same and pods and any(each.surges for each in self._operators.describing(member)):
                if old is None:
                    planner.plan.doubts.append(
                        f"{member.title} could not be read from the cluster; if it has changed, its new pods "
                        "start beside the old ones, and room for both was not checked"
                    )
                else:
                    planner.plan.warnings.append(
                        f"{member.title} keeps its old pods until the new ones are ready"
                    )
                    pods = []
            await planner.add(workload, pods, rolls=bool(workload.hook) or not same)
        self.plan = await planner.finish(counting=as_new)
        self.plan.doubts += self._manifests.all_doubts()
        self.plan.warnings += self._idle_warnings()
        if request.reserve:
            self.plan.doubts += await routing_doubts(context, self.plan, self._lister)

    async def decide(self, totals: bool = True, title: str = "", reserving: bool = False) -> Refused | None:
        """After a None, the placement fits until the next await. `totals` adds the checks on headroom.

        A refusal calls the app by its namespace and name, unless it is given a `title`.
        When `reserving`, a yes leaves `held` for the caller to give an end and to charge.
        """
        key, requirement = self._application.key, self._request.requirement
        action = f"{self.op} {title or '/'.join(key)}"
        for attempt in range(1, _ATTEMPTS + 1):
            pacer = self._pacer if attempt < _ATTEMPTS else Pacer(seconds=_LAST_SLICE_SECONDS)
            assessment = Assessment(self._context, key, self.plan, self._lister, pacer)
            with self._context.reservations.watching() as newer:
                found = await assessment.judge(self._amounts() if totals else None)
                required = self._requirement_pod() if requirement and requirement.amounts()["gpu"] else None
                refusal = Refusal(assessment, action, self._sees)
                self._source = assessment.source
                if failures := await refusal.failures(found, required):
                    return self.refused(failures)
                fits = found.placed and await self._confirm(found.placed, reserving, pacer)
                if fits and assessment.stands_beside(newer):
                    return None
        text = f"Cannot {action}: other pods took the room while it was being tried."
        return self.refused([Failure("placement", "Unschedulable", text)])

    async def _confirm(self, placed: Placed, reserving: bool, pacer: Pacer) -> bool:
        """Whether the pods still fit, once those that lost their room meanwhile have been moved."""
        self.held, self._placed = None, placed
        stored = self._reservation() if reserving else None
        if stored:
            self.held = await self._context.reservations.read(self._application.key, stored, pacer, True)
        while reserving and self._lost_slots_are_due():
            await pacer.breathe()
        if (pods := await placed.trial.mend(self.plan.demands)) is None:
            return False
        if pods != placed.pods:
            self._placed = placed._replace(pods=pods)
            if self.held and (stored := self._reservation()):
                self.held.restate(stored)
        return not (reserving and self._lost_slots_are_due()) and placed.trial.statement.still_fits()

    def _lost_slots_are_due(self) -> bool:
        """Earlier promises come first, so this moves some of their slots."""
        self._context.check()
        return self._context.reservations.keeper.serve_earlier()

    async def count_copies(self, most: int) -> int:
        if not self.plan.demands:
            return 0
        # Under no app's name, so that the room reserved for this one counts as taken.
        nameless = self._request.namespace, ""
        assessment = Assessment(self._context, nameless, self.plan, self._lister, self._pacer)
        fits, too_many = 0, min(most, MAX_PODS // max(len(self.plan.demands), 1)) + 1
        while fits + 1 < too_many and not self.plan.failures:
            copies = min(2 * fits + 1, (fits + too_many) // 2)
            if (await assessment.judge(self._amounts(), copies)).clear:
                fits = copies
            else:
                too_many = copies
        return fits

    def _reservation(self) -> StoredReservation | None:
        """None when every pod is in place already."""
        assert self._placed is not None, "only a yes can be reserved"
        if not self._placed.pods:
            return None
        slots: list[list[StoredSlot]] = [[] for _ in self.plan.groups]
        for demand, pod in zip(self.plan.demands, self._placed.pods, strict=True):
            ties = demand.ties if demand.ties or pod.shape.spec.volumes else None
            slots[demand.kind].append(StoredSlot(pod.node, pod.cards, demand.name, ties=ties))
        groups = [
            SlotGroup(g.member, g.pod, tuple(own)) for g, own in zip(self.plan.groups, slots, strict=True)
        ]
        return StoredReservation(
            id=uuid.uuid4().hex[:12],
            expires=moment(self._context.ledger.clock()),
            digest=self._application.digest,
            groups=tuple(groups),
            present=tuple(self._bound),
            replaces=tuple(pod.uid for pod in self._placed.replaces),
            disk=self._amounts()["disk"],
            usage_source=self._source,
        )

    def admitted(self, reservation: StoredReservation | None, reserved: bool) -> Admitted:
        assert self._placed is not None, "only a yes has placements"
        pairs = zip(self.plan.demands, self._placed.pods, strict=True)
        pods = [(self.plan.groups[demand.kind].member, pod) for demand, pod in pairs]
        self.plan.doubts += guessed_devices(self._context.ledger, self._placed.pods)
        if reserved:
            nodes = {pod.node for pod in self._placed.pods}
            self.plan.doubts += placement_doubts(self._context, nodes, self._placed.replaces)
        return self._yes(pods, reservation, reserved)

    def admitted_again(self, held: Held) -> Admitted:
        """The answer for a reservation that stands."""
        ledger, stored = self._context.ledger, held.stored
        pods = [(group.workload, slot.pod) for group, slots in held.open_groups() for slot in slots]
        replaces = [ledger.pods[uid] for uid in stored.replaces if uid in ledger.pods]
        self.plan.doubts += placement_doubts(self._context, {pod.node for _, pod in pods}, replaces)
        self.plan.doubts += guessed_devices(ledger, (pod for _, pod in pods))
        self._source = stored.usage_source
        awaited, before = Counter(member.key for member, _ in pods), set(stored.present)
        for group in self.plan.groups:
            # In the middle of a roll-out, an old pod and the slot of its successor stand for one replica.
            placed = max(len(group.demands) + len(group.staying) - awaited[group.member.key], 0)
            bound = group.staying + [pod for pod in group.leaving if pod.node and pod.uid not in before]
            group.staying = sorted(bound, key=lambda pod: pod.uid in before)[:placed]
        return self._yes(pods, stored, reserved=True)

    def _yes(
        self, new: list[tuple[Member, PodRecord]], reservation: StoredReservation | None, reserved: bool
    ) -> Admitted:
        staying = [(group.member, pod) for group in self.plan.groups for pod in group.staying]
        return Admitted(
            op=self.op,
            guaranteed=reserved and not self.plan.doubts,
            usage_source=self._source,
            placements=[Placement(member.title, pod.node, pod.card_ids) for member, pod in staying + new],
            warnings=self._warnings(),
            reserved_until=f"{reservation.expires:%Y-%m-%dT%H:%M:%SZ}" if reservation else None,
        )

    def refused(self, failures: list[Failure]) -> Refused:
        return refuse(self.op, failures, self._source, self._warnings())

    def _warnings(self) -> list[str]:
        read = self._manifests.all_warnings() + self._lister.warnings
        return list(dict.fromkeys(self.plan.doubts + read + self.plan.warnings))

    async def _live(self, member: Member) -> Workload | None:
        if member.operated:
            live = await self._operators.live(member)
            return live.workloads.get(member.name) if live else None
        return None if member.kind in (REQUIREMENT, "Pod") else await self._lister.live(member)

    def _unchanged(self, new: Workload, live: Workload) -> bool:
        """The live one has the card that Olares added to it."""
        if requirement := self._request.requirement:
            new = with_injected_card(new, requirement, self._context.settings.gpu)
        return same_template(new, live)

    def _idle_warnings(self) -> list[str]:
        """A yes for no pods says nothing about the room that they will need."""
        if self._request.manifests and not self._manifests.workloads and self._request.requirement is None:
            return ["the manifests hold nothing that fastfit knows to make pods, so none was tried"]
        return [
            f"{group.member.title} makes no pods at present, so none was counted"
            for group in self.plan.groups
            if group.member.kind != REQUIREMENT and not (group.demands or group.staying)
        ]

    def _amounts(self) -> dict[str, int]:
        sizes = (self._request.requirement or AppRequirement()).amounts()
        if self.op == "upgrade" and self._stored and (before := self._stored.spec.requirement):
            # What it asked for before is on the disk already.
            sizes["disk"] = max(sizes["disk"] - before.amounts()["disk"], 0)
        return sizes

    def _requirement_workload(self) -> Workload:
        requirement = self._request.requirement
        workload = requirement_workload(
            self._application.key, requirement or AppRequirement(), self._context.settings.gpu
        )
        if requirement is None:
            return replace(workload, member=msgspec.structs.replace(workload.member, replicas=0))
        return workload

    def _requirement_pod(self) -> PodRecord:
        return self._context.ledger.read(convert(self._requirement_workload().template, Pod, "requirement"))
