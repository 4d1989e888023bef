"""An app after the yes: its state, stopping it, and resuming it."""

import dataclasses

from msgspec.structs import replace

from extender.apps.admission.application import Application
from extender.apps.context import Context
from extender.apps.manifests.reader import Manifests, check_size
from extender.apps.manifests.workloads import SCALED_KINDS
from extender.apps.messages import (
    AdmitApp,
    Admitted,
    AppStatus,
    NotStoppedError,
    Refused,
    StopResult,
    UnknownAppError,
)
from extender.apps.operated import OperatorLister
from extender.apps.resource import App, AppSpec, Key, Member, Members, Stop
from extender.apps.scaling import Found, find_workloads, scale
from extender.apps.service import Admissions
from extender.apps.verdict import Verdict, titles
from extender.cluster.interface import ApiError
from extender.cluster.pacing import Pacer
from extender.model.errors import UnavailableError
from extender.model.objects import Metadata
from extender.model.visibility import Sees, sees_all


class Lifecycle:
    def __init__(self, context: Context, admissions: Admissions) -> None:
        self._context = context
        self._admissions = admissions

    def namespaces(self, key: Key, server: bool) -> list[str]:
        """Those that resuming the app would change, and with `server` those that stopping it would."""
        app = self._app(key)
        members = [
            *(app.spec.stopped.saved if app.spec.stopped else ()),
            *(app.members_and_server if server else ()),
        ]
        return list(dict.fromkeys([key[0], *(member.namespace for member in members)]))

    async def status(self, key: Key, sees: Sees) -> AppStatus:
        app = self._app(key)
        if stop := app.spec.stopped:
            found = await find_workloads(self._context, stop.saved)
            pods = (await Verdict.of(self._context, app, sees)).views({})
            if undone := titles([each.member for each in found if each.active], key[0]):
                text = f"something else has started {', '.join(undone)} again, and fastfit leaves that alone"
                return AppStatus("Stopped", "StopUndone", text, pods)
            return AppStatus("Stopped", stop.reason, stop.message, pods)
        found = await find_workloads(self._context, app.members)
        verdict = await Verdict.of(self._context, app, sees)
        if not (app.metadata.uid or found or verdict.pods):
            raise UnknownAppError(f"there is no app {key[0]}/{key[1]}")
        wanted, finished = _wanted(app, found), any(each.finished for each in found)
        operators, unseen = OperatorLister(self._context, sees), []
        idle = False
        for member in (each for each in app.members if each.operated):
            if live := await operators.live(member):
                if (now := live.workloads.get(member.name)) and operators.is_lasting(member):
                    wanted[member.key] = now.member.replicas
                finished = finished or live.finished
                idle = idle or any(each.periodic for each in operators.describing(member))
            elif operators.is_lasting(member):
                wanted[member.key] = member.replicas
            else:
                unseen.append(member)
        status = await verdict.judge(wanted, finished, idle)
        if unseen and status.reason == "PodsMissing" and not status.pods:
            text = f"{', '.join(_objects(unseen))} could not be read, and may have finished or be idle"
            return replace(status, message=f"{status.message}; {text}")
        return status

    async def stop(
        self, key: Key, server: bool, why: Stop | None = None, may_change: Sees = sees_all
    ) -> StopResult:
        """The replicas are stored before anything is scaled, so a crash between the two loses nothing."""
        context, why = self._context, why or Stop("Stopped", "stopped on request")
        async with self._admissions.turns.take(key):
            context.check()
            app = self._within_rights(key, server, may_change)
            found = await find_workloads(context, app.members_and_server)
            verdict = await Verdict.of(context, app, sees_all)
            pods = [pod for _, pod in verdict.pods if not pod.terminating]
            if not (app.metadata.uid or found or pods):
                raise UnknownAppError(f"there is no app {key[0]}/{key[1]}")
            ours = [each for each in found if server or each.member.namespace == key[0]]
            targets = [each.member for each in ours if each.stoppable and each.active]

            def remember(spec: AppSpec) -> AppSpec:
                # What a first stop saved outranks what a second one finds.
                saved = {each.key: each for each in (*targets, *(spec.stopped.saved if spec.stopped else ()))}
                return replace(spec, reservation=None, stopped=replace(why, saved=tuple(saved.values())))

            await context.store.update(key, remember)
            left = [
                f"{each.member.title}: a DaemonSet cannot be scaled" for each in ours if not each.stoppable
            ]
            for member in targets.copy():
                try:
                    await scale(context, member, 0)
                except ApiError as error:
                    targets.remove(member)
                    left.append(f"{member.title}: {error}")
        operated = [each for each in app.members if each.operated and (server or each.namespace == key[0])]
        left += [
            f"{title}: fastfit cannot stop this kind; suspend, scale or delete it yourself"
            for title in _objects(operated)
        ]
        members = Members([each.member for each in found] + operated)
        async for pod in Pacer().over(pods):
            if (server or pod.namespace == key[0]) and not members.owner_of(pod):
                left.append(f"Pod/{pod.name}: no workload that fastfit can scale owns it")
        complete = not left
        if not server:
            left += [
                f"the shared server in namespace {namespace}: stop with `server` set to stop it too"
                for namespace in sorted({pod.namespace for pod in pods} - {key[0]})
            ]
        return StopResult("Stopped", titles(targets, key[0]), left, complete)

    async def resume(
        self, key: Key, reserve: bool, sees: Sees, may_change: Sees = sees_all
    ) -> Admitted | Refused:
        context = self._context
        async with self._admissions.turns.take(key):
            context.check()
            app = self._within_rights(key, False, may_change)
            if app.spec.stopped is None:
                await self.status(key, sees)
                raise NotStoppedError(f"app {key[0]}/{key[1]} is not stopped")
            saved = {member.key: member.replicas for member in app.spec.stopped.saved}
            workloads = [
                dataclasses.replace(
                    each.workload, member=replace(each.member, replicas=saved[each.member.key]), hook=""
                )
                for each in await find_workloads(context, app.spec.stopped.saved)
            ]
            check_size(workloads)
            # With none of its workloads to start, no pod would come for the requirement's slot.
            if app.spec.workloads and not workloads:
                reserve = False
            request = AdmitApp(key[1], key[0], "resume", reserve, requirement=app.spec.requirement)
            application = Application(request, Manifests(workloads))
            answer = await self._admissions.grant(application, sees, record=False)
            if isinstance(answer, Admitted):
                for workload in workloads:
                    await scale(context, workload.member, workload.member.replicas)
                await context.store.update(key, lambda spec: replace(spec, stopped=None))
            return answer

    def _within_rights(self, key: Key, server: bool, may_change: Sees) -> App:
        """The caller's rights were checked before its turn came, and the app may have grown since."""
        if not all(map(may_change, self.namespaces(key, server))):
            raise UnavailableError(f"app {key[0]}/{key[1]} has just changed; ask again")
        return self._app(key)

    def _app(self, key: Key) -> App:
        """An app that was never recorded is known by its label, and has no UID."""
        return self._context.store.apps.get(key) or App(Metadata(name=key[1], namespace=key[0]))


def _objects(members: list[Member]) -> list[str]:
    """One title for all the sets of pods of an object."""
    return list(dict.fromkeys(f"{each.kind}/{each.object_name}" for each in members))


def _wanted(app: App, found: list[Found]) -> dict[tuple[str, str, str], int]:
    """A Job or a bare pod may have finished, so none is waited for."""

    def lasting(each: Found) -> int:
        if each.member.kind == "DaemonSet":
            return each.live.status.desired_number_scheduled or 0
        return each.member.replicas if each.member.kind in SCALED_KINDS else 0

    if not app.spec.workloads:
        return {app.members[0].key: sum(map(lasting, found))}
    admitted = {member.key: member.replicas for member in app.members if member.kind in SCALED_KINDS}
    return admitted | {each.member.key: lasting(each) for each in found}
