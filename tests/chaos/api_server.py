"""A MemoryCluster that ends pods gracefully, and a connection to it that can lag and fail."""

import asyncio
import random
import time
from collections import defaultdict, deque

import msgspec

from extender.cluster.interface import ApiError
from extender.cluster.kinds import NODE, POD, Kind
from extender.cluster.memory import MemoryCluster
from extender.cluster.pacing import run_now
from extender.model.wording import timestamp
from tests.chaos.clock import TICK
from tests.chaos.objects import finished, key_of, leaving, node_of

GRACE_SECONDS = 5


class ApiServer(MemoryCluster):
    def __init__(self) -> None:
        super().__init__(time.time)
        # Every object, decoded, by kind and then by namespace and name.
        self.all: dict[Kind, dict[tuple[str, str], dict]] = defaultdict(dict)
        # By kind. Each is called with the object before and after a write, and may not write.
        self.watchers: dict[Kind, list] = defaultdict(list)
        # Each is called with a pod that has just been evicted, as it was before.
        self.on_eviction: list = []

    @property
    def version(self) -> str:
        return str(self._version)

    def node(self, name: str) -> dict | None:
        return self.all[NODE].get(("", name))

    def live_pods(self) -> list[dict]:
        return [pod for pod in self.all[POD].values() if not finished(pod)]

    def edit(self, kind: Kind, obj: dict, patch: dict, subresource: str = "") -> None:
        """Does nothing if the object has gone."""
        if key_of(obj) in self.all[kind]:
            run_now(self.patch(kind, *key_of(obj), patch, subresource))

    def remove(self, kind: Kind, obj: dict) -> None:
        if key_of(obj) in self.all[kind]:
            run_now(self.delete(kind, *key_of(obj)))

    def drop(self, kind: Kind, namespace: str, name: str) -> bool:
        if dropped := super().drop(kind, namespace, name):
            self._tell(kind, self.all[kind].pop((namespace, name)), None)
        return dropped

    async def post(self, kind: Kind, namespace: str, name: str, subresource: str, body) -> bytes:
        if body.get("deleteOptions", {}).get("dryRun"):
            self._check_budgets(self._load(kind, namespace, name))
            return await self.get(kind, namespace, name)
        before = self.all[kind].get((namespace, name))
        reply = await super().post(kind, namespace, name, subresource, body)
        if subresource == "eviction" and not leaving(before):
            for listener in self.on_eviction:
                listener(before)
        return reply

    def _delete(self, kind: Kind, stored: dict) -> None:
        if kind != POD or not node_of(stored) or finished(stored):
            super()._delete(kind, stored)
        elif not leaving(stored):
            marks = {"deletionTimestamp": timestamp(time.time() + GRACE_SECONDS)}
            self._accept(kind, stored | {"metadata": stored["metadata"] | marks})

    def _write(self, kind: Kind, new: dict) -> bytes:
        raw = super()._write(kind, new)
        new = msgspec.json.decode(raw)
        old, self.all[kind][key_of(new)] = self.all[kind].get(key_of(new)), new
        self._tell(kind, old, new)
        return raw

    def _tell(self, kind: Kind, old: dict | None, new: dict | None) -> None:
        for watcher in self.watchers[kind]:
            watcher(old, new)


class Connection:
    """One process's way to the API server. To fastfit it is a live cluster, with a Lease and node locks."""

    live = True

    def __init__(self, api: ApiServer, chance: random.Random) -> None:
        self.api = api
        # Until then, its watches deliver nothing; and half of its writes fail, before or after they land.
        self.lagging_until = self.failing_until = 0.0
        self.writing = 0
        self._chance = chance
        self._closed = False

    def follow(self, kind: Kind, handler, field_selector: str = "") -> "Watch":
        return Watch(self, kind, handler, unfinished_only=bool(field_selector))

    def cut(self) -> None:
        self._closed = True

    async def get(self, *arguments) -> bytes:
        return await self._call(self.api.get, arguments)

    async def list(self, *arguments, **options):
        return await self._call(lambda *given: self.api.list(*given, **options), arguments)

    async def create(self, *arguments) -> bytes:
        return await self._write(self.api.create, arguments)

    async def post(self, *arguments) -> bytes:
        return await self._write(self.api.post, arguments)

    async def replace(self, *arguments) -> bytes:
        return await self._write(self.api.replace, arguments)

    async def patch(self, *arguments) -> bytes:
        return await self._write(self.api.patch, arguments)

    async def delete(self, *arguments) -> None:
        await self._write(self.api.delete, arguments)

    async def _write(self, method, arguments):
        fate = self._chance.choice("..rl") if time.time() < self.failing_until else "."
        if fate == "r":
            await self._travel()
            raise ApiError(self._chance.choice((429, 503)), "the API server is busy")
        self.writing += 1
        try:
            reply = await self._call(method, arguments)
        finally:
            self.writing -= 1
        if fate == "l":
            raise ApiError(0, "the reply was lost")
        return reply

    async def _call(self, method, arguments):
        await self._travel()
        if self._closed:
            raise ApiError(0, "the process has ended")
        reply = await method(*arguments)
        await self._travel()
        return reply

    async def _travel(self) -> None:
        await asyncio.sleep(TICK if self._chance.random() < 0.04 else 0)


class Watch:
    absent = forbidden = synced = False
    problem = version = ""
    lag = drift = 0

    def __init__(self, connection: Connection, kind: Kind, handler, unfinished_only: bool) -> None:
        self._connection, self._api = connection, connection.api
        self._kind, self._handler, self._unfinished_only = kind, handler, unfinished_only
        self._events: deque = deque()
        self._news = asyncio.Event()

    async def run(self) -> None:
        self._api.watchers[self._kind].append(self._note)
        try:
            await self.relist()
            while True:
                await self._news.wait()
                if (lag := self._connection.lagging_until - time.time()) > 0:
                    await asyncio.sleep(lag)
                self._news.clear()
                while self._events:
                    deliver, obj, self.version = self._events.popleft()
                    deliver(msgspec.json.encode(obj))
        finally:
            self._api.watchers[self._kind].remove(self._note)

    async def relist(self) -> None:
        await asyncio.sleep(TICK)
        self._events.clear()
        self._handler.begin_list()
        for obj in filter(self._shows, self._api.all[self._kind].values()):
            self._handler.apply(msgspec.json.encode(obj))
        self._handler.end_list()
        self.synced, self.version = True, self._api.version

    catch_up = relist

    def _shows(self, obj: dict | None) -> bool:
        return obj is not None and not (self._unfinished_only and finished(obj))

    def _note(self, old: dict | None, new: dict | None) -> None:
        if self._shows(new):
            self._events.append((self._handler.apply, new, self._api.version))
        elif self._shows(old):
            self._events.append((self._handler.remove, old, self._api.version))
        self._news.set()
