"""`fastfit admit`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from extender.apps.manifests.catalogue import descriptions
from extender.apps.manifests.workloads import GPU_INJECT, WORKLOAD_KINDS
from extender.apps.messages import INSTANCE_LABEL, AdmitApp, Admitted, Refused
from extender.cli import files, terminal
from extender.cli.files import Found
from extender.cli.names import default_namespace
from extender.cli.olares import OlaresApp, OlaresChoice, is_olares, read_olares
from extender.cli.opening import asking
from extender.cli.options import Format, Source
from extender.cli.terminal import BAD, GOOD, heads, say, say_list, say_table
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError, quoted
from extender.model.wording import counted
from extender.server.apps import Copies

_MOST_ROWS = 30
_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_ROLLS = (
    "a saved snapshot has no images, variables or commands to compare, "
    "so every workload of the upgrade was taken to restart"
)


async def admit(
    source: Source,
    paths: Sequence[Path] | None,
    given: dict[str, Any],
    olares: OlaresChoice,
    output: Format | None,
) -> bool:
    """`given` holds the fields of the request that options set."""
    if given["reserve"] and source.live:
        raise InvalidInputError(
            "--reserve needs --server: only the running fastfit may promise room, so none is promised twice"
        )
    found, app = _read(paths, olares)
    request = app_request(source, found, app, given)
    async with asking(source) as client:
        try:
            with terminal.progress("Trying the app"):
                # Counted first, so that nothing can fail after a reservation has been made.
                copies = await client.post("/v1/apps/copies", request, Copies)
                answer: Admitted | Refused = await client.decide("/v1/apps/admit", request, Admitted, Refused)
        except InvalidInputError as error:
            raise files.located_error(error, found, paths) from None
    # The install itself is the first of the copies.
    own = 1 if answer.op == "install" else 0
    more = max(copies.copies - own, 0) if answer.admitted else 0
    if app and app.unchecked:
        answer.warnings.append(f"accelerator {app.unchecked} names no GPU memory, so no card was looked for")
    if output:
        counts = {"moreCopies": more, "moreCopiesAtLeast": answer.admitted and copies.at_least}
        terminal.say_data(msgspec.to_builtins(answer) | counts, output)
    else:
        show_answer(
            answer, f"{request.namespace}/{request.name}", _about_copies(answer, more, copies.at_least)
        )
    if source.snapshot and answer.op == "upgrade" and found:
        terminal.note(_ROLLS)
    if request.reserve and source.in_memory:
        terminal.note("only memory was changed, so nothing stays reserved")
    return answer.admitted


def show_answer(answer: Admitted | Refused, app: str, remark: str = "") -> None:
    if isinstance(answer, Refused):
        say([("No", BAD), f": {app} does not fit ({answer.op})."], "")
        opening = f"Cannot {answer.op} {app}: "
        for each in answer.failures:
            say(["  ", (each.reason, terminal.STRONG), f": {each.message.removeprefix(opening)}"])
    else:
        say(
            [("Yes", GOOD), f": {app} fits ({answer.op}, {counted(len(answer.placements), 'pod')} to place)."]
        )
        places = answer.places
        rows = [[workload, str(pods), node, cards or "-"] for (workload, node, cards), pods in places.items()]
        if rows:
            say("")
            say_table([heads("WORKLOAD", "PODS", "NODE", "CARDS"), *rows[:_MOST_ROWS]], indent=2)
        if len(rows) > _MOST_ROWS:
            say(f"  and {len(rows) - _MOST_ROWS:,} more rows; -o json has them all")
        say("", " ".join(filter(None, (remark, _promise(answer)))))
    say_list("Warnings", answer.warnings)


def _about_copies(answer: Admitted | Refused, more: int, at_least: bool) -> str:
    if isinstance(answer, Admitted) and not answer.placements:
        return "It has no pods to place, so copies were not counted."
    if not more:
        return (
            "It is too large for copies to be counted." if at_least else "No more copy would fit beside it."
        )
    many = "1 more copy" if more == 1 else f"{more} more copies"
    return f"At least {many} would fit beside it." if at_least else f"{many} would fit beside it."


def _promise(answer: Admitted) -> str:
    if not answer.reserved_until:
        return "No room is reserved."
    doubt = "" if answer.guaranteed else ", but not guaranteed"
    return f"The room is reserved until {answer.reserved_until}{doubt}."


def _read(paths: Sequence[Path] | None, choice: OlaresChoice) -> tuple[list[Found], OlaresApp | None]:
    found: list[Found] = []
    app = None
    for file, data in files.contents(paths):
        if not is_olares(file, data):
            found += files.objects_in(file, data)
        elif app is None:
            app = read_olares(file, data, choice)
        else:
            raise InvalidInputError(f"{file} is a second OlaresManifest; admit one app at a time")
    if app is None and not found:
        raise InvalidInputError(f"{files.titled(paths)} holds no Kubernetes objects")
    if app and app.from_chart and not found:
        raise InvalidInputError(
            f"{files.titled(paths)}: {', '.join(app.from_chart)}: -1 means that the chart decides; "
            "add it, as in `helm template CHART | fastfit admit -f OlaresManifest.yaml -f -`"
        )
    if app and app.injected_gpu and any(_is_injected(each) for each in found):
        app = app._replace(requirement=msgspec.structs.replace(app.requirement, gpu=app.injected_gpu))
    return found, app


def _is_injected(found: Found) -> bool:
    return found.metadata.annotations.get(GPU_INJECT, "") not in ("", "false")


def app_request(source: Source, found: list[Found], app: OlaresApp | None, given: dict[str, Any]) -> AdmitApp:
    described = descriptions()
    workloads = [
        each.metadata
        for each in found
        if each.kind in WORKLOAD_KINDS or (str(each.obj.get("apiVersion")), each.kind) in described
    ]
    names = [each.labels.get(INSTANCE_LABEL, "") for each in workloads] + [each.name for each in workloads]
    given = given | {"name": given["name"] or (app and app.name)}
    for option in ("name", "namespace"):
        if given[option] and not all(map(_LABEL.fullmatch, given[option].split("."))):
            raise InvalidInputError(
                f"{quoted(given[option])} is no {option}; give --{option} in lower case, digits and '-'"
            )
    fields = given | {
        "name": given["name"] or next(filter(_LABEL.fullmatch, names), "app"),
        "namespace": given["namespace"] or _home(source, [each.namespace for each in workloads]),
        "dryRun": not given["reserve"],
    }
    return msgspec.structs.replace(
        convert(fields, AdmitApp, "the app"),
        requirement=app.requirement if app else None,
        manifests=files.to_send(found) or None,
    )


def _home(source: Source, namespaces: list[str]) -> str:
    """It is also where a workload that names no namespace goes, so one of those settles it."""
    return namespaces[0] if namespaces and all(namespaces) else default_namespace(source)
