"""`fastfit app`."""

import asyncio
import time
from collections.abc import Callable

import msgspec

from extender.apps.messages import Admitted, AppStatus, Refused, ResumeApp, StopApp, StopResult
from extender.cli import terminal
from extender.cli.admit import show_answer
from extender.cli.client import Client, segment
from extender.cli.names import located
from extender.cli.opening import asking
from extender.cli.options import Format, Source
from extender.cli.terminal import BAD, GOOD, UNSURE, heads, say, say_list, say_table
from extender.cluster.kinds import APP

_POLL_SECONDS = 0.5
_STYLES = {"Running": GOOD, "Unschedulable": BAD}


class AppCommand:
    """Each command returns whether its answer is yes. `patience` is the seconds to wait, if any."""

    def __init__(
        self,
        source: Source,
        target: str,
        namespace: str | None,
        patience: float | None,
        output: Format | None,
    ) -> None:
        namespace, name = located(source, target, namespace)
        self._source = source
        self._title = f"{namespace}/{name}"
        self._path = f"/v1/apps/{segment(namespace)}/{segment(name)}"
        # Nothing acts on a cluster in memory, so there is nothing to wait for.
        self._patience = None if source.in_memory else patience
        self._output = output

    async def status(self) -> bool:
        async with asking(self._source) as client:
            status = await self._until(client, _settled)
        if self._output:
            terminal.say_data(status, self._output)
        else:
            self._show(status)
        return _running(status)

    async def stop(self, shared_server: bool) -> bool:
        async with asking(self._source, [APP], scaling=True) as client:
            result = await client.post(f"{self._path}/stop", StopApp(shared_server), StopResult)
            whole = _complete(result)
            if not self._output:
                headline = ("Stopped", GOOD) if whole else ("Could not stop all of", BAD)
                say([headline, f" {self._title}."])
                say_list("Scaled to zero", result.stopped)
                say_list("Left running", result.not_stopped)
            if not whole:
                self._patience = None
            return await self._finish(client, result, lambda now: _gone(now, shared_server)) and whole

    async def resume(self, reserve: bool) -> bool:
        # Without a server this is a check and a `kubectl scale`. Holding room is the server's alone.
        request = ResumeApp(reserve and not self._source.live)
        async with asking(self._source, [APP], scaling=True) as client:
            answer: Admitted | Refused = await client.decide(
                f"{self._path}/resume", request, Admitted, Refused
            )
            if not self._output:
                show_answer(answer, self._title, "It has been scaled up.")
            if isinstance(answer, Refused):
                self._patience = None
            elif reserve and self._source.live:
                terminal.note("with --server, the room would be reserved until the pods arrive")
            return await self._finish(client, answer, _running, _settled) and answer.admitted

    async def _finish(
        self,
        client: Client,
        result: msgspec.Struct,
        wanted: Callable[[AppStatus], bool],
        ended: Callable[[AppStatus], bool] | None = None,
    ) -> bool:
        status = None if self._patience is None else await self._until(client, ended or wanted)
        if self._output:
            terminal.say_data(
                msgspec.to_builtins(result) | ({"status": status} if status else {}), self._output
            )
        elif status:
            say("")
            self._show(status)
        if self._source.in_memory:
            terminal.note("only memory was changed; no cluster and no file was")
        return status is None or wanted(status)

    async def _until(self, client: Client, ended: Callable[[AppStatus], bool]) -> AppStatus:
        deadline = time.monotonic() + (self._patience or 0)
        with terminal.lasting_progress(self._title) as show:
            while not ended(status := await client.get(self._path, AppStatus)):
                if time.monotonic() >= deadline:
                    if self._patience is not None:
                        terminal.note(f"gave up waiting after {self._patience:g} s")
                    break
                show(f"{self._title} is {status.state}: {status.message}")
                await asyncio.sleep(_POLL_SECONDS)
        return status

    def _show(self, status: AppStatus) -> None:
        say([f"{self._title} is ", (status.state, _STYLES.get(status.state, UNSURE)), f": {status.message}"])
        if status.pods:
            rows = [[f"{pod.namespace}/{pod.name}", pod.state, pod.node or "-"] for pod in status.pods]
            say("")
            say_table([heads("POD", "STATE", "NODE"), *rows], indent=2)
        if waiting := next((pod for pod in status.pods if not pod.node and pod.state != "Terminating"), None):
            say("", f"For more: fastfit explain {waiting.namespace}/{waiting.name}")


def _complete(result: StopResult) -> bool:
    if result.complete is msgspec.UNSET:
        # An older server says so only in words.
        return all(each.startswith("the shared server") for each in result.not_stopped)
    return result.complete


def _running(status: AppStatus) -> bool:
    return status.state == "Running"


def _settled(status: AppStatus) -> bool:
    return status.state != "Starting"


def _gone(status: AppStatus, shared_server: bool) -> bool:
    return all(pod.server and not shared_server for pod in status.pods)
