"""Objects and a handler for the tests of both kinds of cluster."""

import asyncio
import contextlib
import json
import time

import pytest

from extender.cluster.interface import ApiError
from extender.model.errors import InvalidInputError


def pod(name: str, spec: dict | None = None, **metadata) -> dict:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, **metadata},
        "spec": {"containers": [{"name": "main", "image": "pause"}], **(spec or {})},
    }


def binding(name: str, node: str = "n1", **metadata) -> dict:
    return {"metadata": {"name": name, **metadata}, "target": {"kind": "Node", "name": node}}


class Recorder:
    """A handler that mirrors a kind by name, and refuses objects labelled `refuse`."""

    def __init__(self) -> None:
        self.objects: dict[str, dict] = {}
        self.events: list[tuple[str, str]] = []
        self.lists = 0
        self._listed: set[str] = set()

    def begin_list(self) -> None:
        self._listed = set()

    def apply(self, raw) -> None:
        obj = json.loads(bytes(raw))
        name = obj["metadata"]["name"]
        if "refuse" in obj["metadata"].get("labels", {}):
            raise InvalidInputError("not to my taste")
        self.objects[name] = obj
        self._listed.add(name)
        self.events.append(("apply", name))

    def remove(self, raw) -> None:
        name = json.loads(bytes(raw))["metadata"]["name"]
        self.objects.pop(name, None)
        self.events.append(("remove", name))

    def end_list(self) -> None:
        self.objects = {name: obj for name, obj in self.objects.items() if name in self._listed}
        self.lists += 1


async def eventually(condition, timeout: float = 90.0) -> None:
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.01)


async def status_of(call) -> int:
    """Await a call that must fail."""
    with pytest.raises(ApiError) as caught:
        await call
    return caught.value.status


@contextlib.asynccontextmanager
async def following(cluster, kind, field_selector: str = "", *, handler=None, wait: bool = True):
    handler = handler or Recorder()
    informer = cluster.follow(kind, handler, field_selector)
    task = asyncio.create_task(informer.run())
    try:
        if wait:
            await eventually(lambda: informer.synced)
        yield informer, handler
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
