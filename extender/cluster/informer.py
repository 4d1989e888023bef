"""List and watch one kind on a live cluster, through whatever goes wrong."""

import asyncio
import contextlib
import logging
import math
import random
import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass

import msgspec

from extender.cluster.interface import ApiError, Handler, is_at_least
from extender.cluster.kinds import Kind
from extender.cluster.pacing import Pacer, until
from extender.cluster.transport import Page, Transport, backoff, collection_path, refusal
from extender.model.errors import InvalidInputError

log = logging.getLogger(__name__)

# A call takes several turns of the event loop, and during a list each waits for one slice.
_SLICE_SECONDS = 0.0004
_MAX_REMEMBERED_COMPLAINTS = 1000


@dataclass(frozen=True)
class Tuning:
    """Times are in seconds."""

    page_size: int = 250
    call: float = 30.0
    # A quiet watch proves that it is alive only by ending on time, so watches are short. One that
    # hangs is noticed and replaced before the informer counts as stale.
    watch: int = 10
    watch_grace: float = 5.0
    stale: float = 30.0
    relist: float = 1800.0
    first_backoff: float = 0.25
    longest_backoff: float = 8.0
    absent_recheck: float = 2.0
    # Up to this many pages, a list is the quickest way to catch up.
    short_list: int = 8
    # Otherwise, how long to wait for an event that shows the watch to be current.
    next_event: float = 3.0


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class _Metadata(msgspec.Struct, rename="camel", gc=False):
    resource_version: str = ""
    namespace: str = ""
    name: str = ""


class _Identity(msgspec.Struct, gc=False):
    metadata: _Metadata


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_identity = msgspec.json.Decoder(_Identity).decode


class LiveInformer:
    def __init__(
        self, transport: Transport, kind: Kind, handler: Handler, selector: str, tuning: Tuning
    ) -> None:
        self.absent = False
        self.forbidden = False
        self.problem = ""
        self.drift = 0
        self._transport = transport
        self._kind = kind
        self._handler = handler
        self._selector = selector
        self._tuning = tuning
        self._version = ""  # empty while a list is needed
        # While a watch runs beside a list: the objects that it has delivered.
        self._newer: set[tuple[str, str]] | None = None
        self._heard = -math.inf
        self._failures = 0
        self._absences = 0
        self._reported: set[int] = set()
        self._complaints: set[str] = set()
        self._pacer = Pacer(active=False)  # until `run`, which is sure to have an event loop
        self._relist_at = 0.0
        self._waiting: list[asyncio.Future[None]] = []
        self._interrupt: asyncio.Timeout | None = None
        self._pages = 0

    @property
    def version(self) -> str:
        # A watch beside a list is ahead of the pages that are still to come.
        return self._version if self._newer is None else ""

    @property
    def synced(self) -> bool:
        return time.monotonic() - self._heard < self._tuning.stale

    @property
    def lag(self) -> float:
        return time.monotonic() - self._heard

    async def relist(self) -> None:
        delivered = asyncio.get_running_loop().create_future()
        self._waiting.append(delivered)
        if self._interrupt is not None and not self._interrupt.expired():
            self._interrupt.reschedule(0)
        await delivered

    async def catch_up(self) -> None:
        if self._pages <= self._tuning.short_list or not await self._watch_passes_now():
            await self.relist()

    async def _watch_passes_now(self) -> bool:
        before = self.version
        try:
            page = await self._transport.page(collection_path(self._kind), {"limit": "1"}, urgent=True)
        except ApiError:
            return False
        now = page.metadata.resource_version
        # Versions go backwards when etcd is restored, and then prove nothing.
        if not is_at_least(now, before):
            return False
        return await until(lambda: is_at_least(self.version, now), self._tuning.next_event)

    async def run(self) -> None:
        self._pacer = Pacer(seconds=_SLICE_SECONDS)
        while True:
            try:
                if not self._version or self._waiting or time.monotonic() >= self._relist_at:
                    await self._list()
                await self._follow()
            except ApiError as error:
                await self._recover(error)
            except Exception as error:
                # The handler is in an unknown state, which only a whole list can repair.
                if -1 not in self._reported:
                    log.exception("following %s failed", self._kind.plural)
                self._version, self._heard = "", -math.inf
                await self._recover(ApiError(-1, f"{type(error).__name__}: {error}"))

    async def _list(self) -> None:
        in_step = bool(self._version) and self.synced
        self._version, answered = "", len(self._waiting)
        self._handler.begin_list()
        try:
            version = await self._deliver_pages(in_step)
        except ApiError as error:
            self._version = ""
            # Every cluster serves the core kinds; a 404 for one means that this is no API server.
            if error.status != 404 or not self._kind.group:
                raise
            version = None
        self._counting_drift(lambda _: self._handler.end_list(), b"")
        self._version, self.absent = version or "", version is None
        self._absences = self._absences + 1 if self.absent else 0
        self._relist_at = time.monotonic() + self._pause_between_lists()
        self._heard = time.monotonic()
        # Only a watch clears a failure otherwise, so one that is always refused still backs off.
        if self.absent:
            self._recovered()
        for waiter in self._waiting[:answered]:
            if not waiter.done():
                waiter.set_result(None)
        del self._waiting[:answered]

    def _pause_between_lists(self) -> float:
        if not self.absent:
            return self._tuning.relist * random.uniform(0.9, 1.1)
        # A CRD most often arrives just after the server, from the same install.
        return min(self._tuning.absent_recheck * (1 + self._absences // 30), self._tuning.stale / 2)

    async def _deliver_pages(self, in_step: bool) -> str:
        """Return the version to watch from.

        A long list must not hide the pods that others bind meanwhile, since grants go on. So an informer
        that was in step watches from the list's version while the later pages come.
        """
        watching: asyncio.Task[None] | None = None
        self._pages = 0
        try:
            async with contextlib.aclosing(self._read_pages()) as pages:
                async for page in pages:
                    self._pages += 1
                    if in_step and page.metadata.next_page and watching is None:
                        self._version, self._newer = page.metadata.resource_version, set()
                        watching = asyncio.create_task(self._watch_beside_list())
                    for item in page.items or ():
                        self._deliver(self._apply_listed, bytes(item))
                        if self._pacer.spent:
                            await self._pacer.breathe()
        finally:
            self._newer = None
            if watching is not None:
                watching.cancel()
                await asyncio.wait([watching])
        if watching is not None and not watching.cancelled():
            watching.result()
        return self._version or page.metadata.resource_version

    async def _read_pages(self) -> AsyncGenerator[Page]:
        """The API server prepares each page while the one before it is being delivered."""
        path = collection_path(self._kind)
        query = {"limit": str(self._tuning.page_size), "fieldSelector": self._selector}
        page = await self._transport.page(path, query, urgent=True)
        while page.metadata.next_page:
            after = query | {"continue": page.metadata.next_page}
            coming = asyncio.create_task(self._transport.page(path, after, urgent=True))
            try:
                yield page
                page = await coming
            finally:
                coming.cancel()
                await asyncio.gather(coming, return_exceptions=True)
        yield page

    async def _watch_beside_list(self) -> None:
        # After a failure, the watch that follows the list takes up from the same version.
        with contextlib.suppress(ApiError):
            while True:
                await self._watch()

    def _apply_listed(self, raw: bytes) -> None:
        if self._newer:
            metadata = _decode_identity(raw).metadata
            if (metadata.namespace, metadata.name) in self._newer:
                return
        self._counting_drift(self._handler.apply, raw)

    def _counting_drift(self, receive: Callable[[bytes], None], raw: bytes) -> None:
        """A handler counts all news that comes during a list. Only the list's own is drift."""
        before = getattr(self._handler, "drift", 0)
        receive(raw)
        self.drift += getattr(self._handler, "drift", 0) - before

    async def _follow(self) -> None:
        """Watch once, or wait out an absence. Ends early when a list is due."""
        if self._waiting:
            return
        try:
            async with asyncio.timeout(self._relist_at - time.monotonic()) as self._interrupt:
                await (asyncio.Event().wait() if self.absent else self._watch())
        except TimeoutError:
            self._relist_at = -math.inf
        finally:
            self._interrupt = None

    async def _watch(self) -> None:
        # After trouble a short watch shows sooner that all is well again.
        seconds = 1 if self._failures else self._tuning.watch
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
            "fieldSelector": self._selector,
        }
        began, version, partial = time.monotonic(), self._version, bytearray()
        silence = seconds + self._tuning.watch_grace
        async with self._transport.stream(collection_path(self._kind), query, silence) as response:
            # aiohttp's own line reader has a length limit, and objects have none to speak of.
            async for chunk in response.content.iter_any():
                partial += chunk
                if b"\n" in chunk:
                    *lines, partial = partial.split(b"\n")
                    for line in filter(None, lines):
                        await self._handle(line)
        if partial or (self._version == version and time.monotonic() - began < seconds / 2):
            raise ApiError(0, f"the API server at {self._transport.server} ended a watch early")
        self._recovered()

    async def _handle(self, line: bytearray) -> None:
        event = _decode_event(line)
        raw = bytes(event.object)
        if event.type == "ERROR":
            raise refusal(raw)
        metadata = _decode_identity(raw).metadata
        if event.type != "BOOKMARK":
            if self._newer is not None:
                self._newer.add((metadata.namespace, metadata.name))
            self._deliver(self._handler.remove if event.type == "DELETED" else self._handler.apply, raw)
        self._version = metadata.resource_version
        self._recovered()
        # Buffered data never makes a read wait, so a burst would otherwise hold the event loop.
        await self._pacer.breathe()

    def _deliver(self, receive: Callable[[bytes], None], raw: bytes) -> None:
        try:
            receive(raw)
        except InvalidInputError as error:
            self._complain(raw, error)

    def _complain(self, raw: bytes, error: InvalidInputError) -> None:
        metadata = _decode_identity(raw).metadata
        complaint = f"{self._kind.name} {f'{metadata.namespace}/{metadata.name}'.lstrip('/')}: {error}"
        if complaint not in self._complaints:
            if len(self._complaints) >= _MAX_REMEMBERED_COMPLAINTS:
                self._complaints.clear()
            self._complaints.add(complaint)
            log.warning("skipped %s", complaint, extra={"reason": "Skipped"})

    def _recovered(self) -> None:
        self._heard = time.monotonic()
        if self.problem:
            log.info("following %s again", self._kind.plural)
            self._reported.clear()
        self.problem, self._failures, self.forbidden = "", 0, False

    async def _recover(self, error: ApiError) -> None:
        # The version has expired or is from another history (a restored etcd), or the kind has gone.
        routine = error.status in (410, 504) or (error.status == 404 and bool(self._kind.group))
        self.forbidden |= error.status == 403
        if routine:
            self._version = ""
        if not routine or self._failures:
            self.problem = self._in_words(error)
            if error.status not in self._reported:
                self._reported.add(error.status)
                log.warning("%s", self.problem)
        pause = backoff(self._failures, self._tuning.first_backoff, self._tuning.longest_backoff)
        self._failures += 1
        await asyncio.sleep(error.retry_after + pause)

    def _in_words(self, error: ApiError) -> str:
        resource = f"{self._kind.plural}.{self._kind.group}".rstrip(".")
        fix = {
            0: "check that it is running, and the kubeconfig's server and certificate-authority",
            401: "the credentials were refused; log in again or renew the token",
            403: f"grant this account get, list and watch on {resource} in a ClusterRole",
            404: "check that the kubeconfig's server is a Kubernetes API server",
        }.get(error.status, "trying again")
        return f"cannot follow {resource}: {error}; {fix}"
