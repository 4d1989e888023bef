"""Two whole fastfit runtimes that share a Lease."""

import asyncio
import random
import time

from extender.model.decoding import convert
from extender.model.errors import UnavailableError
from extender.runtime.runtime import Runtime
from extender.settings import Settings
from tests.chaos.api_server import ApiServer, Connection

SETTINGS = {
    "server": {"namespace": "default"},
    "leadership": {"lease": "fastfit", "leaseSeconds": 6},
    "preemption": {"enabled": True},
}


class Process:
    def __init__(self, api: ApiServer, chance: random.Random, settings: dict) -> None:
        self.connection = Connection(api, chance)
        self.runtime = Runtime(self.connection, convert(settings, Settings, "settings"), time.time)
        # The Lease's clock is a default argument, which was read before time was simulated.
        self.runtime.leadership.lease._clock = time.monotonic
        self._tasks = {asyncio.create_task(self.runtime.core.run()): None}

    def kill(self) -> None:
        self.connection.cut()
        for task in self._tasks:
            task.cancel()

    async def serve(self, call):
        """The call dies with the process."""
        task = asyncio.create_task(call)
        self._tasks[task] = None
        await asyncio.wait([task])
        del self._tasks[task]
        if task.cancelled():
            raise UnavailableError("the connection was reset")
        return task.result()


class Replicas:
    def __init__(self, api: ApiServer, chance: random.Random, settings: dict = SETTINGS) -> None:
        self._api, self._chance, self._settings = api, chance, settings
        self.all = [Process(api, chance, settings), Process(api, chance, settings)]

    def leader(self) -> Process | None:
        return next((each for each in self.all if each.runtime.leadership.leading), None)

    def any_ready(self) -> Process | None:
        """Any replica answers a webhook."""
        ready = [each for each in self.all if not each.runtime.leadership.why_not_serving()]
        return self._chance.choice(ready) if ready else None

    def restart(self, process: Process) -> None:
        process.kill()
        if process in self.all:
            self.all[self.all.index(process)] = Process(self._api, self._chance, self._settings)

    def sound_term(self) -> tuple[Process, int] | None:
        """Who leads, and for which time, if no replica has trouble with the API server."""
        leader, now = self.leader(), time.time()
        troubled = [max(each.connection.lagging_until, each.connection.failing_until) for each in self.all]
        if leader is None or leader.runtime.leadership.draining or now <= max(troubled):
            return None
        return leader, leader.runtime.leadership.terms
