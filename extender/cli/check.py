"""`fastfit check`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from extender.cli import options
from extender.model.errors import InvalidInputError

if TYPE_CHECKING:
    from extender.cluster.kinds import Kind


def check(
    snapshot: options.Snapshot = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    config: options.Config = None,
    as_json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """List what fastfit could not serve if it replaced HAMi's scheduler. Exits 1 if there is any."""
    import asyncio

    import msgspec

    from extender.runtime.configuration import load_settings
    from extender.scheduling.takeover import check_takeover

    if snapshot and (kubeconfig or context):
        raise InvalidInputError("give only one of --snapshot and --kubeconfig")
    settings = load_settings(config)
    objects = _read(snapshot) if snapshot else asyncio.run(_list(kubeconfig, context))
    if not objects:
        raise InvalidInputError(f"{snapshot or 'the cluster'} has no nodes, pods or workloads to check")
    findings = check_takeover(objects, settings)
    blocked = {each.subject for each in findings if each.blocking}
    if as_json:
        print(msgspec.json.encode({"findings": findings}).decode())
    else:
        for blocking, title in ((True, "fastfit cannot serve:"), (False, "fastfit will treat differently:")):
            lines = [f"{f.subject}: {f.reason}: {f.message}" for f in findings if f.blocking == blocking]
            if lines:
                print(title, *(f"  {_printable(line)}" for line in lines), "", sep="\n")
        counts = ", ".join(f"{kind.plural}: {n}" for kind, n in Counter(kind for kind, _ in objects).items())
        print(f"Checked {counts}. Cannot be served: {len(blocked)}.")
    raise Exit(1 if blocked else 0)


def _read(snapshot: Path) -> list[tuple["Kind", bytes]]:
    import msgspec

    from extender.cluster.snapshot import read_snapshot
    from extender.scheduling.takeover import KINDS

    found = read_snapshot(snapshot)
    return [
        (kind, msgspec.json.encode(each))
        for kind in KINDS
        for each in found
        if each.get("kind") == kind.name and each.get("apiVersion", kind.api_version) == kind.api_version
    ]


async def _list(kubeconfig: Path | None, context: str | None) -> list[tuple["Kind", bytes]]:
    from extender.cluster.interface import ApiError
    from extender.cluster.live import ReadOnlyCluster, connect
    from extender.scheduling.takeover import KINDS

    cluster = ReadOnlyCluster(await connect(kubeconfig, context))
    try:
        return [(kind, raw) for kind in KINDS for raw in await cluster.list(kind)]
    except ApiError as error:
        raise InvalidInputError(f"cannot read the cluster: {error}") from None
    finally:
        await cluster.close()


def _printable(line: str) -> str:
    return "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in line)
