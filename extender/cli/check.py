"""`fastfit check`."""

from collections import Counter

import msgspec

from extender.cli import terminal
from extender.cli.opening import opened
from extender.cli.options import Format, Source
from extender.cli.snapshot import take
from extender.cluster.kinds import Kind
from extender.files.configuration import load_settings
from extender.model.decoding import Json
from extender.model.errors import InvalidInputError
from extender.model.objects import Named
from extender.reports.takeover import KINDS, check_takeover


async def check(source: Source, output: Format | None) -> bool:
    settings = load_settings(source.config)
    objects = await (_of_server(source) if source.server else _listed(source))
    if not objects:
        raise InvalidInputError(
            f"{source.snapshot or 'the cluster'} has no nodes, pods or workloads to check"
        )
    findings = check_takeover(objects, settings)
    blocked = {each.subject for each in findings if each.blocking}
    if output:
        terminal.say_data({"findings": findings}, output)
        return not blocked
    for blocking, title in ((True, "fastfit cannot serve:"), (False, "fastfit will treat differently:")):
        if lines := [f"  {f.subject}: {f.reason}: {f.message}" for f in findings if f.blocking == blocking]:
            terminal.say((title, terminal.STRONG), *lines, "")
    counts = ", ".join(f"{kind.plural}: {n}" for kind, n in Counter(kind for kind, _ in objects).items())
    terminal.say(f"Checked {counts}. Cannot be served: {len(blocked)}.")
    return not blocked


async def _listed(source: Source) -> list[tuple[Kind, Json]]:
    async with opened(source) as cluster:
        with terminal.progress("Reading the cluster"):
            return [(kind, raw) for kind in KINDS for raw in await cluster.list(kind)]


async def _of_server(source: Source) -> list[tuple[Kind, Json]]:
    items = [(msgspec.json.decode(raw, type=Named).kind, raw) for raw in (await take(source)).items]
    return [(kind, raw) for kind in KINDS for name, raw in items if name == kind.name]
