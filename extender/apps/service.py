"""Admits apps, records them and keeps their room."""

from collections.abc import Callable

from msgspec.structs import replace

from extender.apps.admission.admission import Admission
from extender.apps.admission.application import Application, read_application
from extender.apps.context import Context
from extender.apps.manifests.reader import MAX_PODS
from extender.apps.messages import AdmitApp, Admitted, Failure, Refused, UnknownAppError
from extender.apps.renewal import next_wait, rested_at
from extender.apps.reservations import Held
from extender.apps.resource import App, AppSpec, Key, Wait
from extender.apps.turns import Turns
from extender.cluster.interface import ApiError
from extender.cluster.pacing import Pacer, aside, is_large, run_now
from extender.model.errors import InvalidInputError, TooLargeError, UnavailableError
from extender.model.visibility import Sees, sees_all
from extender.model.wording import timestamp

DEFAULT_RESERVE_SECONDS = 600


class Admissions:
    def __init__(self, context: Context) -> None:
        self._context = context
        # Whatever changes an app takes that app's turn.
        self.turns = Turns()
        # Reservations in one namespace share its quota and its limit, so they are made one at a time.
        # What all tenants share is checked again as the room is taken.
        self._reserving = Turns()

    async def read(self, request: AdmitApp) -> Application:
        reading = read_application(request, self._context.settings.apps)
        if is_large(request.manifests):
            return await aside(request.manifests, lambda: run_now(reading))
        return await reading

    async def ask(self, application: Application, sees: Sees = sees_all) -> Admitted | Refused:
        """Only a question: nothing is held or written."""
        admission = Admission(self._context, application, sees)
        await admission.prepare()
        return await admission.decide() or admission.admitted(None, reserved=False)

    async def count_copies(self, application: Application, most: int = MAX_PODS) -> int:
        admission = Admission(self._context, application, sees_all)
        await admission.prepare(as_new=True)
        return await admission.count_copies(most)

    async def admit(self, application: Application, sees: Sees) -> Admitted | Refused:
        request = application.request
        if request.is_question:
            return await self.ask(application, sees)
        async with self.turns.take(application.key):
            # A resume says nothing new about an app that is known.
            record = request.op != "resume" or application.key not in self._context.store.apps
            return await self.grant(application, sees, record)

    async def grant(self, application: Application, sees: Sees, record: bool) -> Admitted | Refused:
        """Call this in the app's turn. Without `record`, only the reservation is stored."""
        namespaces = application.namespaces if application.request.reserve else []
        async with self._reserving.take(*((namespace, "") for namespace in namespaces)):
            return await self._grant(application, sees, record)

    async def _grant(self, application: Application, sees: Sees, record: bool) -> Admitted | Refused:
        context, request, key = self._context, application.request, application.key
        admission = Admission(context, application, sees)
        if request.reserve:
            context.check()
        await admission.prepare()
        if request.reserve and (standing := await self._standing(application)):
            answer = admission.admitted_again(standing)
            if record:
                await context.store.update(key, lambda spec: _with_options(spec, request), create=False)
            context.check()
            return answer
        if request.reserve:
            self._check_limit(application)
        if refused := await admission.decide(reserving=request.reserve):
            return refused
        wait, held = self._wait(application) if request.reserve else None, admission.held
        if isinstance(wait, Failure):
            return admission.refused([wait])
        if held and wait:
            held.end_at(wait.until)
        reservation = held.stored if held else None
        answer = admission.admitted(reservation, request.reserve)

        def change(spec: AppSpec) -> AppSpec:
            if request.reserve:
                spec = replace(spec, reservation=reservation, wait=wait if reservation else None)
            if not record:
                return spec
            return replace(
                _with_options(spec, request),
                requirement=request.requirement and request.requirement.spelled(),
                workloads=admission.members,
                digest=application.digest,
                stopped=None if admission.ends_stop else spec.stopped,
            )

        if held is None:
            try:
                await self._store(key, change)
            except (ApiError, UnavailableError, InvalidInputError) as error:
                if request.reserve:
                    raise
                answer.warnings.append(
                    f"the app was not recorded, so its pods are known only by label: {error}"
                )
            return answer
        context.check()
        context.reservations.hold(held)
        try:
            await self._store(key, change)
        finally:
            # If the write lands after all, the watch brings the reservation back.
            if held.unwritten:
                context.reservations.drop(held)
        # A leader that took over during the write may not have seen it in time.
        context.check()
        return answer

    async def release(self, key: Key) -> bool:
        """Return whether any room was still held."""
        async with self.turns.take(key):
            self.stored(key)
            held = bool(self._context.reservations.of(key))
            await self._context.store.update(key, lambda spec: replace(spec, reservation=None), create=False)
            return held

    async def forget(self, key: Key) -> bool:
        async with self.turns.take(key):
            held = bool(self._context.reservations.of(key))
            await self._context.store.delete(self.stored(key))
            return held

    async def write_progress(self, app: App) -> None:
        """Store which slots have been taken or moved, so that a restart holds what is held now."""
        stored = app.spec.reservation
        held = stored and self._context.reservations.known(app.key, stored)
        if not stored or not held or not held.changed:
            return
        progress, used_up, held.changed = held.progress(), held.reservation.ended == "taken", False

        def change(spec: AppSpec) -> AppSpec:
            if spec.reservation is None or spec.reservation.id != stored.id:
                return spec
            return replace(spec, reservation=progress, wait=None if used_up else spec.wait)

        try:
            async with self.turns.take(app.key):
                await self._context.store.update(app.key, change, create=False)
        except BaseException:
            held.changed = True
            raise

    def stored(self, key: Key) -> App:
        if (app := self._context.store.apps.get(key)) is None:
            raise UnknownAppError(f"there is no app {key[0]}/{key[1]}")
        return app

    async def _store(self, key: Key, change: Callable[[AppSpec], AppSpec]) -> None:
        try:
            await self._context.store.update(key, change)
        except ApiError as error:
            if error.status != 404:
                raise
            if ("", key[0]) not in self._context.namespaces:
                raise InvalidInputError(f"namespace: {key[0]} does not exist; create it first") from None
            raise UnavailableError("the cluster has no App resource; install fastfit's CRDs") from None

    async def _standing(self, application: Application) -> Held | None:
        """The reservation that this same request made, unless it is spent or can no longer be kept."""
        reservations, pacer = self._context.reservations, Pacer()
        for held in reservations.of(application.key) if application.digest else ():
            if held.stored.digest == application.digest:
                for usable in reservations.keeper.usable(held.reservation):
                    if not usable:
                        return None
                    await pacer.breathe()
                return held if held in reservations.of(application.key) else None
        return None

    def _wait(self, application: Application) -> Wait | Failure:
        context, key = self._context, application.key
        most, app = context.settings.apps.max_reservation_seconds, context.store.apps.get(key)
        before = app.spec.wait if app else None
        held = context.reservations.known(key, app.spec.reservation) if app and app.spec.reservation else None
        if held is not None and held.reservation.ended == "taken":
            before = None
        seconds = application.request.reserve_seconds or DEFAULT_RESERVE_SECONDS
        if wait := next_wait(before, context.ledger.clock(), seconds, most):
            return wait
        assert before is not None
        text = (
            f"Cannot reserve room for {key[0]}/{key[1]}: it has kept room for {most} seconds, which is the "
            f"limit, and its pods have not all come. Ask again at {timestamp(rested_at(before))}."
        )
        return Failure("reservation", "ReservationLapsed", text)

    def _check_limit(self, application: Application) -> None:
        most = self._context.settings.apps.max_reservations_per_namespace
        for namespace in application.namespaces:
            others = [
                held for held in self._context.reservations.active(namespace) if held.app != application.key
            ]
            if len(others) >= most:
                raise TooLargeError(
                    f"namespace {namespace} has {most} reservations already, which is the limit"
                )


def _with_options(spec: AppSpec, request: AdmitApp) -> AppSpec:
    return replace(
        spec, shared_server=request.shared_server, stop_when_unschedulable=request.stop_when_unschedulable
    )
