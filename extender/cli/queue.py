"""`fastfit queue`."""

from extender.cli import terminal
from extender.cli.client import segment
from extender.cli.opening import asking
from extender.cli.options import Format, Source
from extender.cli.terminal import FAINT, Line, heads, say, say_table
from extender.server.queue import QueueView


async def queue(source: Source, namespace: str | None, output: Format | None) -> bool:
    query = f"?namespace={segment(namespace)}" if namespace else ""
    async with asking(source) as client:
        with terminal.progress("Looking at the queue"):
            view = await client.get(f"/v1/queue{query}", QueueView)
    if output:
        terminal.say_data(view, output)
        return True
    if not view.waiting:
        say(f"No GPU pod or gang is waiting{f' in namespace {namespace}' if namespace else ''}.")
        return True
    rows: list[list[Line]] = [heads("Position", "Name", "Pods", "Priority", "Expected start", "Waits for")]
    for each in view.waiting:
        counts = f"{each.pods:,}", str(each.priority)
        start = each.expected_start or ("unknown", FAINT)
        rows.append([f"{each.position:,}", f"{each.namespace}/{each.name}", *counts, start, each.message])
    say_table(rows)
    if view.patience_seconds is None:
        say("", ("queue.patienceSeconds is not set, so whatever fits starts, and no room is kept.", FAINT))
    return True
