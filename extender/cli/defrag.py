"""`fastfit defrag`."""

import asyncio

from extender.cli import terminal
from extender.cli.client import Client
from extender.cli.names import located
from extender.cli.opening import asking
from extender.cli.options import Format, Source
from extender.cli.terminal import FAINT, Line, heads, say, say_table
from extender.model.errors import InvalidInputError
from extender.queue.moves.views import Defrag
from extender.server.moves import DefragRequest

_POLL_SECONDS = 0.5
_NEXT = {
    "Planned": "Nothing was changed. In a live cluster, --apply with --server makes these moves.",
    "Underway": "The server goes on by itself. --wait follows it, and --stop ends it.",
}


async def defrag(
    source: Source, pod: str | None, namespace: str | None, apply: bool, wait: bool, output: Format | None
) -> bool:
    if (apply or wait) and not source.server:
        flag = "--apply" if apply else "--wait"
        raise InvalidInputError(f"{flag} needs --server, since only a running fastfit can hold room")
    request = DefragRequest(namespace=namespace or "", apply=apply)
    if pod is not None:
        request.namespace, request.pod = located(source, pod, namespace)
        if not request.pod:
            raise InvalidInputError("write the pod as NAME or NAMESPACE/NAME")
    async with asking(source) as client:
        with terminal.progress("Planning"):
            answer = await client.post("/v1/defrag", request, Defrag)
        if wait:
            answer = await _followed(client, answer)
    _show(answer, output)
    return bool(answer.moves) and answer.reason != "Stopped"


async def stop(source: Source, output: Format | None) -> bool:
    if not source.server:
        raise InvalidInputError("--stop needs --server, since only a running fastfit moves pods")
    async with asking(source) as client:
        _show(await client.post("/v1/moves/stop", {}, Defrag), output)
    return True


async def _followed(client: Client, answer: Defrag) -> Defrag:
    work = answer.work
    with terminal.lasting_progress("Moving") as show:
        while answer.reason == "Underway":
            show(f"Moving pods for {work}: {answer.message}")
            await asyncio.sleep(_POLL_SECONDS)
            answer = await client.get("/v1/moves", Defrag)
    if answer.work != work:
        raise InvalidInputError(f"the moves for {work} have ended unseen; `fastfit explain` says if it runs")
    return answer


def _show(answer: Defrag, output: Format | None) -> None:
    for warning in answer.warnings:
        terminal.note(warning, "warning")
    if output:
        terminal.say_data(answer, output)
        return
    say(
        f"Moving pods for {answer.work}: {answer.message}."
        if answer.reason == "Underway"
        else f"{answer.message}."
    )
    if answer.moves:
        rows: list[list[Line]] = [heads("Pod", "From", "To", "State")]
        for move in answer.moves:
            within = move.source == move.to
            source = f"{move.source} {','.join(move.from_cards)}" if within else move.source
            to = f"{move.to} {','.join(move.to_cards)}" if within else move.to
            rows.append([move.pod, source, to, move.state])
        say("")
        say_table(rows)
    if answer.reason in _NEXT:
        say("", (_NEXT[answer.reason], FAINT))
