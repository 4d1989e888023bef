"""`fastfit autoscaling`."""

from collections import defaultdict

from extender.cli import terminal
from extender.cli.opening import asking
from extender.cli.options import Format, Source
from extender.cli.terminal import FAINT, STRONG, Line, heads, say, say_list, say_table
from extender.model.growth import AutoscalingView, KeptFor
from extender.model.wording import counted, some

_NAMED = 3
_KEPT_FOR: dict[KeptFor, str] = {
    "Reserved": "room is reserved there",
    "Awaited": "waiting work counts on it",
    "PodsDoNotFitElsewhere": "its pods would not fit elsewhere",
    "RoomForOtherNode": "the pods of a node that may go would move there",
    "NotExamined": "its pods have not been tried elsewhere",
}


async def autoscaling(source: Source, output: Format | None) -> bool:
    async with asking(source) as client:
        with terminal.progress("Packing the waiting work"):
            view = await client.get("/v1/autoscaling", AutoscalingView)
    if output:
        terminal.say_data(view, output)
        return True
    _show_requests(view)
    _show_groups("Waiting work", [(each.message, f"{each.namespace}/{each.name}") for each in view.waiting])
    _show_groups("Kept from scale-down", [(_KEPT_FOR[each.reason], each.node) for each in view.kept])
    say_list("Still registering their cards", view.arriving)
    say_list("Without cards, so counted against autoscaling.maxNodes until cordoned or removed", view.failed)
    say_list("Problems", view.problems)
    if not view.enabled:
        say("", ("autoscaling.enabled is not set here, so this is only a preview.", FAINT))
    return True


def _show_requests(view: AutoscalingView) -> None:
    if not view.requests:
        say("No new node is asked for." if view.enabled else "No new node would be asked for.")
        return
    rows: list[list[Line]] = [heads("New nodes", "Cards each", "For", "Type")]
    for each in view.requests:
        labels = ",".join(f"{key}={value}" for key, value in each.selector.items())
        kind = f"{labels} (overdue)" if each.overdue else labels
        rows.append([str(each.nodes), str(each.cards_per_node), counted(each.pods, "pod"), kind])
    say_table(rows)


def _show_groups(title: str, entries: list[tuple[str, str]]) -> None:
    names = defaultdict(list)
    for why, name in entries:
        names[why].append(name)
    if names:
        say("", (title, STRONG))
        say_table([[some(each, _NAMED), why] for why, each in names.items()], indent=2)
