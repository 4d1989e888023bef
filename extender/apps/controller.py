"""Wires app admission, reservations and verdicts to a cluster."""

import asyncio
import logging
from collections.abc import Sequence

from extender.apps.admission.application import Application
from extender.apps.admission.creation import Creation
from extender.apps.admission.imagined import try_imagined
from extender.apps.admission.preview import preview
from extender.apps.admission.webhook import Opinion, review_workload
from extender.apps.context import Context
from extender.apps.lifecycle import Lifecycle
from extender.apps.losses import ENDED_EARLY, RESERVATION_LOST, lost_room, note_quota
from extender.apps.manifests.reader import MAX_PODS, Manifests, read_manifests
from extender.apps.manifests.workloads import Object
from extender.apps.messages import AdmitApp, Admitted, AppStatus, Refused, StopResult
from extender.apps.operated import OperatorLister
from extender.apps.pod_index import PodIndex
from extender.apps.reservations import AppReservations
from extender.apps.resource import App, Key, Stop
from extender.apps.service import Admissions
from extender.apps.store import AppStore
from extender.apps.verdict import Verdict
from extender.cluster.events import Subject
from extender.cluster.interface import ApiError
from extender.cluster.kinds import APP
from extender.cluster.pacing import Pacer, aside, run_now
from extender.cluster.usage import Usage
from extender.core.core import Core
from extender.model.errors import InvalidInputError, UnavailableError
from extender.model.visibility import Sees, sees_all
from extender.placement.imagined import ImaginedCluster, Newcomers
from extender.scheduling.webhook import PodWebhook

log = logging.getLogger(__name__)

_TICK_SECONDS = 1
# On a larger cluster, each pod's usage is fetched only for owners' limits.
_SMALL_CLUSTER = 200


class Apps:
    """`ask`, `count_copies` and `status` write nothing and need no background task."""

    def __init__(self, core: Core, webhook: PodWebhook) -> None:
        self._core = core
        settings, ledger = core.settings, core.ledger
        reservations = AppReservations(ledger, core.reservations)
        # Needed, so that nothing is granted before every stored slot is held again.
        cache = core.cache(APP, App, needed=True)
        store = AppStore(core.cluster, reservations, core.gate.check, cache.objects.values())
        cache.on_change.append(store.observe)
        usage = Usage(
            core.cluster,
            settings.apps.prometheus,
            core.clock,
            lambda: bool(settings.apps.owners) or len(ledger.nodes) <= _SMALL_CLUSTER,
        )
        self._context = Context(
            core.cluster,
            ledger,
            core.reservations.neighbourhood,
            settings,
            core.namespaces.objects,
            usage,
            PodIndex(ledger, settings),
            reservations,
            store,
            webhook.mutated_aside,
            core.gate.check,
        )
        self._admissions = Admissions(self._context)
        self._lifecycle = Lifecycle(self._context, self._admissions)
        # What each app looked like when its status was last written.
        self._published: dict[Key, object] = {}
        # For an app that runs or is stopped: only a change to it or to a pod near it can alter that.
        self._resting: dict[Key, object] = {}
        webhook.claimants.append(reservations.claims)
        core.tasks += [usage.run, self._tend_forever]

    def keys(self) -> list[Key]:
        """The namespace and name of each stored app."""
        return sorted(self._context.store.apps)

    async def read(self, request: AdmitApp) -> Application:
        """Check a request. Its `namespaces` are those in which the caller needs rights."""
        return await self._admissions.read(request)

    async def ask(self, request: AdmitApp, sees: Sees = sees_all) -> Admitted | Refused:
        self._core.gate.check_ready()
        return await self._admissions.ask(await self.read(request), sees)

    async def count_copies(self, request: AdmitApp | Application, most: int = MAX_PODS) -> int:
        """How many more copies of the app would be admitted, up to `most`."""
        self._core.gate.check_ready()
        application = await self.read(request) if isinstance(request, AdmitApp) else request
        return await self._admissions.count_copies(application, most)

    async def try_imagined(self, application: Application, imagined: ImaginedCluster) -> Newcomers:
        return await try_imagined(self._context, application, imagined)

    async def admit(self, request: AdmitApp | Application, sees: Sees = sees_all) -> Admitted | Refused:
        """A yes records the app, and holds its room if that was asked."""
        application = await self.read(request) if isinstance(request, AdmitApp) else request
        self._core.gate.check_ready()
        return await self._admissions.admit(application, sees)

    async def expand(
        self, objects: Sequence[Object], namespace: str, skip: Sequence[str], sees: Sees
    ) -> Manifests:
        """The workloads of these objects, as admission would find them."""
        self._core.gate.check_ready()
        pacer = Pacer(active=False)
        reading = read_manifests(objects, namespace, skip, pacer, self._context.settings.apps.kinds)
        manifests = await aside(objects, lambda: run_now(reading))
        return await OperatorLister(self._context, sees).with_stored_runtimes(manifests)

    async def preview(self, pod: Object, beside: Sequence[Object], sees: Sees) -> Creation:
        return await preview(self._context, pod, beside, sees)

    async def status(self, namespace: str, name: str, sees: Sees = sees_all) -> AppStatus:
        self._core.gate.check_ready()
        await self._core.keep_holds()
        return await self._lifecycle.status((namespace, name), sees)

    def namespaces(self, namespace: str, name: str, server: bool = False) -> list[str]:
        """Those in which stopping or resuming the app changes something."""
        return self._lifecycle.namespaces((namespace, name), server)

    async def stop(
        self, namespace: str, name: str, server: bool = False, may_change: Sees = sees_all
    ) -> StopResult:
        return await self._lifecycle.stop((namespace, name), server, may_change=may_change)

    async def resume(
        self,
        namespace: str,
        name: str,
        reserve: bool = True,
        sees: Sees = sees_all,
        may_change: Sees = sees_all,
    ) -> Admitted | Refused:
        return await self._lifecycle.resume((namespace, name), reserve, sees, may_change)

    async def release(self, namespace: str, name: str) -> bool:
        """End the app's reservation. Return whether it still held anything."""
        self._core.gate.check()
        return await self._admissions.release((namespace, name))

    async def forget(self, namespace: str, name: str) -> bool:
        """Delete the App, and return as `release` does. Its workloads stay as they are."""
        self._core.gate.check()
        return await self._admissions.forget((namespace, name))

    async def review(self, kind: str, namespace: str, new: Object, old: Object | None) -> Opinion:
        self._core.gate.check_ready()
        return await review_workload(self._context, kind, namespace, new, old)

    async def tend(self) -> None:
        """One round over all apps: store progress, publish each state, and stop those that asked for it."""
        context, pacer = self._context, Pacer()
        if self._core.gate.why_not_ready():
            return
        await self._core.keep_holds()
        if self._core.gate.why_not_granting():
            # Another leader may store other states meanwhile.
            self._published, self._resting = {}, {}
            return
        self._published = {key: seen for key, seen in self._published.items() if key in context.store.apps}
        self._resting = {key: seen for key, seen in self._resting.items() if key in context.store.apps}
        for key in list(context.store.apps):
            await pacer.breathe()
            if (app := context.store.apps.get(key)) and not self._core.gate.why_not_granting():
                try:
                    self._watch_reservation(app)
                    await self._admissions.write_progress(app)
                    await self._publish(app)
                except (ApiError, InvalidInputError, UnavailableError) as error:
                    log.warning("app %s/%s could not be brought up to date: %s", *key, error)

    async def _tend_forever(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            await self.tend()

    def _watch_reservation(self, app: App) -> None:
        held = app.spec.reservation and self._context.reservations.known(app.key, app.spec.reservation)
        if not held:
            return
        note_quota(self._context, held)
        if held.changed and held.reservation.ended in ("expired", "failed"):
            subject = Subject(APP, *app.key, app.metadata.uid)
            self._core.events.record(subject, "ReservationEnded", ENDED_EARLY, warning=True)

    async def _publish(self, app: App) -> None:
        def own(namespace: str) -> bool:
            return namespace == app.key[0]

        near = {member.namespace for member in app.members_and_server}
        events = sum(self._context.pod_index.events[namespace] for namespace in near)
        moment = app.metadata.uid, app.metadata.generation, events
        if self._resting.get(app.key) == moment and app.spec.reservation is None:
            return
        # This needs no call to the API server, so those are made only for an app that has changed.
        glance = await (await Verdict.of(self._context, app, own)).judge({})
        lost = bool(lost_room(self._context, app))
        seen = app.metadata.uid, app.metadata.generation, glance.reason, len(glance.pods), lost
        if self._published.get(app.key) == seen:
            if app.spec.stopped or glance.state == "Running":
                self._resting[app.key] = moment
            return
        # In the middle of a stop or a resume, the workloads and the App disagree.
        if self._admissions.turns.taken(app.key):
            return
        status = await self._lifecycle.status(app.key, own)
        subject = Subject(APP, *app.key, app.metadata.uid)
        if status.state == "Unschedulable" or status.reason == "StopUndone":
            self._core.events.record(subject, status.reason, status.message, warning=True)
        # A lost slot may yet find room before its pod comes.
        if (
            status.state == "Unschedulable"
            and status.reason != RESERVATION_LOST
            and app.spec.stop_when_unschedulable
        ):
            await self._lifecycle.stop(app.key, False, Stop(status.reason, status.message))
            return
        self._core.gate.check()
        fields = {"state": status.state, "reason": status.reason, "message": status.message}
        await self._core.cluster.patch(APP, *app.key, {"status": fields}, "status")
        self._published[app.key] = seen
