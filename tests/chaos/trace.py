"""Prints what happens in a run, one line for each change that matters."""

import sys
import time
from functools import partial

from extender.cluster.kinds import APP, NODE, POD, RESOURCE_QUOTA
from tests.chaos.objects import (
    annotation,
    cpu_of,
    healthy_cards,
    key_of,
    label,
    leaving,
    memory_of,
    node_of,
    priority_of,
    share_of,
)
from tests.chaos.room import stored_slots
from tests.e2e.builders import LOCK


def _pod(pod: dict) -> str:
    asks = f"{label(pod, 'app')} {memory_of(pod)} MiB, {cpu_of(pod):g} CPUs, priority {priority_of(pod)}"
    phase = "Terminating" if leaving(pod) else pod["status"]["phase"]
    return f"{asks}: {phase} {node_of(pod)} {share_of(pod)} {annotation(pod, 'fastfit.dev/retried-at')[14:]}"


def _app(app: dict) -> str:
    return f"{[slot.card for slot in stored_slots(app)]} {app.get('status', {}).get('message', '')}"


_SUMMARIES = {
    POD: _pod,
    APP: _app,
    NODE: lambda node: f"{healthy_cards(node)} {annotation(node, LOCK).rpartition(',')[2]}",
    RESOURCE_QUOTA: lambda quota: str(quota["spec"].get("hard")),
}


def trace(world, since: float) -> None:
    def say(text: str) -> None:
        if time.monotonic() >= since:
            print(f"{time.monotonic():.2f} {text}", file=sys.stderr)

    def changed(summary, old: dict | None, new: dict | None) -> None:
        if time.monotonic() >= since and (old and summary(old)) != (now := new and summary(new)):
            say(f"{'/'.join(key_of(new or old))} {now or 'gone'}")

    for kind, summary in _SUMMARIES.items():
        world.api.watchers[kind].append(partial(changed, summary))
    world.scheduler.on_choice.append(lambda pod, node: say(f"{key_of(pod)[1]} is given {node}"))
    world.faults.on_fault.append(lambda name: say(f"fault: {name}"))
