"""One cluster, its ledger, and the tasks that keep the two in step."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from prometheus_client import CollectorRegistry

from extender.cluster.cache import Cache, HasMetadata
from extender.cluster.events import Events
from extender.cluster.interface import ApiError, Cluster, Handler, Informer, is_at_least
from extender.cluster.kinds import NAMESPACE, NODE, POD, RESOURCE_QUOTA, Kind
from extender.cluster.pacing import Pacer, until
from extender.core.dra import DraInformers
from extender.core.gate import Gate
from extender.core.handlers import LedgerHandler, NodeHandler, PodHandler, QuotaHandler
from extender.ledger.ledger import Ledger
from extender.model.objects import Named
from extender.placement.repairs import Repairs
from extender.placement.reservations import Reservations
from extender.scheduling.bind.binder import Binder
from extender.scheduling.sampling import Sampler
from extender.scheduling.scheduler import Scheduler
from extender.scheduling.steering import Steering
from extender.settings import Settings

log = logging.getLogger(__name__)

T = TypeVar("T", bound=HasMetadata)

_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_RETRY_SECONDS = 1
_WATCH_SECONDS = 0.5
_KEEP_SECONDS = 0.25


class Core:
    """In memory it is usable as soon as it is made. For a live cluster, `run` must be running."""

    def __init__(self, cluster: Cluster, settings: Settings, clock: Callable[[], float] = time.time) -> None:
        self.cluster = cluster
        self.settings = settings
        self.clock = clock
        self.gate = Gate()
        self.registry = CollectorRegistry()
        # Prometheus text in pieces, for series too many for the registry. Only the leader is asked.
        self.sliced_metrics: list[Callable[[], AsyncIterator[bytes]]] = []
        self.events = Events(cluster, clock)
        self.ledger = Ledger(settings.gpu, clock)
        self.ledger.dra.profile = settings.dra_profile
        self.reservations = Reservations(self.ledger)
        self.repairs = Repairs(self.reservations)
        self.scheduler = Scheduler(self.ledger, self.reservations, self.repairs)
        self.steering = Steering(
            cluster, self.ledger, self.scheduler, self.gate.why_not_granting, self.registry
        )
        self.sampler = Sampler(self.ledger, self.reservations, self.repairs, self.scheduler, self.steering)
        self.binder = Binder(
            cluster, self.ledger, self.scheduler, self.events, settings.scheduling, self.gate.check
        )
        self.informers: list[tuple[Kind, Informer]] = []
        # The kinds that fastfit does without, if it may not read them.
        self.optional: set[Kind] = set()
        # Each is started again if it fails.
        self.tasks: list[Callable[[], Awaitable[None]]] = [
            self.events.run,
            self.binder.settle_forever,
            self._keep_holds_forever,
            self.steering.keep_forever,
        ]
        # Each is awaited when the ledger is whole and before the first grant, and called when a term ends.
        self.before_leading: list[Callable[[], Awaitable[None]]] = []
        self.after_leading: list[Callable[[], None]] = []
        self.handlers: dict[Kind, LedgerHandler[Any]] = {
            NODE: NodeHandler(self.ledger),
            POD: PodHandler(self.ledger),
            RESOURCE_QUOTA: QuotaHandler(self.ledger),
        }
        self._needed: list[tuple[Kind, Informer]] = []
        self._warm = not cluster.live
        self._nodes = self.follow(NODE, self.handlers[NODE], needed=True)
        self._pods = self.follow(POD, self.handlers[POD], _UNFINISHED, needed=True)
        self.follow(RESOURCE_QUOTA, self.handlers[RESOURCE_QUOTA], needed=True)
        self._dra = DraInformers(cluster, self.ledger, allocating=settings.dra.allocate)
        self.informers += self._dra.all.items()
        if settings.dra.allocate:
            self._needed += self._dra.all.items()
        else:
            self.optional.update(self._dra.all)
        self._namespaces: Cache[Named] | None = None
        self.gate.ready_when += [self._why_not_whole, self._dra.why_not_listed]

    @property
    def namespaces(self) -> Cache[Named]:
        """Followed only if some part asks for it before `run`."""
        if self._namespaces is None:
            self._namespaces = self.cache(NAMESPACE, Named, needed=True)
        return self._namespaces

    def expected_informers(self) -> list[tuple[Kind, Informer]]:
        """Those that should be in step."""
        return [
            (kind, each)
            for kind, each in self.informers
            if not (each.forbidden and kind in self.optional) and not self._dra.is_dormant(kind)
        ]

    def follow(
        self, kind: Kind, handler: Handler, field_selector: str = "", needed: bool = False
    ) -> Informer:
        """Call before `run`. Nothing is granted while a `needed` informer is out of step."""
        informer = self.cluster.follow(kind, handler, field_selector)
        self.informers.append((kind, informer))
        if needed:
            self._needed.append((kind, informer))
        return informer

    def cache(self, kind: Kind, into: type[T], needed: bool = False) -> Cache[T]:
        cache = Cache(into)
        self.follow(kind, cache, needed=needed)
        return cache

    async def run(self, with_tasks: bool = True) -> None:
        """Until cancelled. Without tasks, the cluster is followed and never written to."""
        async with asyncio.TaskGroup() as group:
            for kind, informer in self.informers:
                group.create_task(self._follow_forever(kind, informer))
            group.create_task(self._warm_up())
            for task in self.tasks if with_tasks else ():
                group.create_task(_keep_running(task))

    async def keep_holds(self) -> None:
        """One round: end the holds and reservations that are over, and move the slots that must."""
        self.ledger.holds.expire()
        self.ledger.dra.review_stale()
        self.reservations.keep()
        pacer = Pacer()
        while not self.gate.why_not_granting() and self.repairs.mend():
            await pacer.breathe()

    async def until_ready(self) -> None:
        await until(lambda: not self.gate.why_not_ready())

    @property
    def pods_version(self) -> str:
        return self._pods.version

    async def catch_up(self, relist: bool, pods_version: str = "") -> None:
        """Make sure that the ledger shows every bind of an earlier process. Call before the first grant.

        Without `relist`, the ledger's own first lists must have begun after that process stopped granting.
        A process that saw all of its binds through hands on its `pods_version`, which is soon reached.
        """
        await self.until_ready()
        spared = (POD, NODE) if await self._pods_reach(pods_version) else ()
        if relist and not spared:
            await self._nodes.catch_up()
        while True:
            try:
                behind = await self.binder.fence_lock_owners()
                break
            except ApiError as error:
                log.warning("cannot settle the binds of an earlier process yet: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)
        due = [
            informer
            for kind, informer in self._needed
            if (relist and kind not in (NODE, *spared)) or (behind and kind == POD)
        ]
        await asyncio.gather(*(informer.catch_up() for informer in due))
        while self.settings.dra.allocate:
            try:
                if await self.binder.settle_earlier_allocations():
                    await self._pods.catch_up()
                break
            except ApiError as error:
                log.warning("cannot settle the allocations of an earlier process yet: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _pods_reach(self, version: str) -> bool:
        return version.isdecimal() and await until(
            lambda: is_at_least(self.pods_version, version), _WATCH_SECONDS
        )

    def _why_not_whole(self) -> str:
        for kind, informer in self._needed:
            if not informer.synced:
                return f"fastfit is not ready: {informer.problem or f'still listing {kind.plural}'}"
        return "" if self._warm else "fastfit is not ready: still adding up its nodes"

    async def _follow_forever(self, kind: Kind, informer: Informer) -> None:
        await self._dra.until_wanted(kind)
        await _keep_running(informer.run)

    async def _warm_up(self) -> None:
        await until(lambda: all(informer.synced for _, informer in self._needed))
        pacer = Pacer()
        while not self.ledger.settle(1):
            await pacer.breathe()
        self._warm = True

    async def _keep_holds_forever(self) -> None:
        while True:
            await asyncio.sleep(_KEEP_SECONDS)
            await self.keep_holds()


async def _keep_running(task: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await task()
        except Exception:
            log.exception("a background task failed, and will start again")
            await asyncio.sleep(_RETRY_SECONDS)
