"""`fastfit what-if`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from extender.cli import files, terminal
from extender.cli.admit import app_request
from extender.cli.opening import asking
from extender.cli.options import Format, Source
from extender.cli.terminal import BAD, GOOD, STRONG, UNSURE, Line, heads, say, say_list, say_table
from extender.model.errors import InvalidInputError
from extender.model.wording import counted, some
from extender.queue.what_if.answer import WhatIf
from extender.queue.what_if.scenario import Change
from extender.server.what_if import WhatIfRequest

_MOST_ROWS = 40
_NAMES_SHOWN = 5
_STOP_A_DRAIN = ("BarePod", "BudgetBlocks", "SpreadWaits")
_LOSE_WORK = ("LocalData", "GangBroken")


async def what_if(
    source: Source, change: Change, paths: Sequence[Path] | None, given: dict[str, Any], output: Format | None
) -> bool:
    """`given` holds the fields of the app's request that options set."""
    if not (change.without or change.add or change.like):
        raise InvalidInputError("say what would change: --without NODE, or --add N --like NODE")
    if bool(change.add) != bool(change.like):
        raise InvalidInputError("--add N and --like NODE go together, and N is at least 1")
    found = files.objects(paths) if paths else []
    if paths and not found:
        raise InvalidInputError(f"{files.titled(paths)} holds no Kubernetes objects")
    app = app_request(source, found, None, given | {"name": None, "reserve": False}) if found else None
    request = WhatIfRequest(tuple(change.without), change.add, change.like, app)
    async with asking(source) as client:
        try:
            with terminal.progress("Trying the change"):
                answer = await client.post("/v1/what-if", request, WhatIf)
        except InvalidInputError as error:
            raise files.located_error(error, found, paths) from None
    if output:
        terminal.say_data(answer, output)
    else:
        _show(answer, change)
    return not answer.unplaced


def _show(answer: WhatIf, change: Change) -> None:
    say(_verdict(answer, change))
    _table("No place", ("POD", "NOW ON", "WHY"), [[e.pod, e.node or "-", e.message] for e in answer.reasons])
    moves: list[list[Line]] = [
        [f"{each.pod} (reserved)" if each.reserved else each.pod, each.source, each.to, _cards(each.cards)]
        for each in answer.moves
    ]
    _table("Would move", ("POD", "FROM", "TO", "CARDS"), moves)
    _table("Would start", ("POD", "NODE", "CARDS"), [[e.pod, e.node, _cards(e.cards)] for e in answer.starts])
    say_list("Before you drain", (f"{each.subject}: {each.message}" for each in answer.obstacles))
    if answer.gone_with_node:
        say("", f"DaemonSet and static pods go with their node: {some(answer.gone_with_node, _NAMES_SHOWN)}")
    if answer.still_waiting:
        say("", f"Waiting now, and would go on waiting: {some(answer.still_waiting, _NAMES_SHOWN)}")
    say_list("Warnings", answer.warnings)


def _verdict(answer: WhatIf, change: Change) -> Line:
    parts = [f"without {some(list(dict.fromkeys(change.without)), _NAMES_SHOWN)}"] if change.without else []
    if change.add:
        parts.append(f"with {counted(change.add, 'more node')} like {change.like}")
    subject = " and ".join(parts)
    if answer.unplaced:
        return [("No", BAD), f": {subject}, {counted(len(answer.reasons), 'pod')} would have no place."]
    if not answer.certain:
        return [("Yes, but", UNSURE), f": {subject}, every pod has a place only as far as could be checked."]
    if any(each.reason in _STOP_A_DRAIN for each in answer.obstacles):
        return [("Yes, but", UNSURE), f": {subject}, every pod has a place, yet a drain would be held up."]
    if any(each.reason in _LOSE_WORK for each in answer.obstacles):
        return [("Yes, but", UNSURE), f": {subject}, every pod has a place, yet work would be lost."]
    if not (answer.moves or answer.starts):
        return [("Yes", GOOD), f": {subject}, no pod needs a place."]
    return [("Yes", GOOD), f": {subject}, every pod has a place."]


def _table(title: str, columns: Sequence[str], rows: list[list[Line]]) -> None:
    if not rows:
        return
    say("", (title, STRONG))
    say_table([heads(*columns), *rows[:_MOST_ROWS]], indent=2)
    if len(rows) > _MOST_ROWS:
        say(f"  and {len(rows) - _MOST_ROWS:,} more; -o json has them all")


def _cards(ids: list[str]) -> str:
    return ", ".join(ids) or "-"
