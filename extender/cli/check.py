"""`fastfit check`."""

from collections import Counter

import msgspec

from extender.cli import terminal
from extender.cli.opening import opened
from extender.cli.options import Format, Source
from extender.cli.snapshot import take
from extender.cluster.interface import ApiError, Cluster
from extender.cluster.kinds import DRA, Kind
from extender.files.configuration import load_settings
from extender.model.decoding import Json
from extender.model.errors import InvalidInputError
from extender.model.objects import Named
from extender.reports.takeover import CONTEXT_KINDS, KINDS, check_takeover


async def check(source: Source, output: Format | None) -> bool:
    settings = load_settings(source.config)
    objects = await (_of_server(source) if source.server else _listed(source))
    checked = Counter(kind for kind, _ in objects if kind not in CONTEXT_KINDS)
    if not checked:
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
    counts = ", ".join(f"{kind.plural}: {n}" for kind, n in checked.items())
    terminal.say(f"Checked {counts}. Cannot be served: {len(blocked)}.")
    return not blocked


async def _listed(source: Source) -> list[tuple[Kind, Json]]:
    async with opened(source) as cluster:
        with terminal.progress("Reading the cluster"):
            return [(kind, raw) for kind in KINDS for raw in await _list(cluster, kind)]


async def _list(cluster: Cluster, kind: Kind) -> list[bytes]:
    try:
        return await cluster.list(kind)
    except ApiError as error:
        # Most clusters have no devices, and older ones lack the API.
        if error.status in (403, 404) and kind in DRA:
            return []
        if error.status != 403 or kind not in CONTEXT_KINDS:
            raise
        terminal.note(f"{kind.plural} were left out: {error}", "warning")
        return []


async def _of_server(source: Source) -> list[tuple[Kind, Json]]:
    items = [(msgspec.json.decode(raw, type=Named).kind, raw) for raw in (await take(source)).items]
    return [(kind, raw) for kind in KINDS for name, raw in items if name == kind.name]
