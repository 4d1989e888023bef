"""`fastfit usage`."""

import csv
import sys
from typing import Literal
from urllib.parse import urlencode

from extender.cli import terminal
from extender.cli.opening import asking
from extender.cli.options import Format, Source
from extender.cli.terminal import STRONG, Line, heads, say, say_table
from extender.cluster.kinds import POOL
from extender.reports.usage.report import UsageReport

_MOST_ROWS = 30
# A spreadsheet runs a cell that begins with one of these.
_FORMULA_MARKS = ("=", "+", "-", "@")


async def usage(source: Source, query: dict[str, str | None], output: Format | Literal["csv"] | None) -> bool:
    given = urlencode({key: text for key, text in query.items() if text is not None}, errors="replace")
    async with asking(source, wants={POOL: "hours that are not recorded yet have no pool"}) as client:
        with terminal.progress("Adding up the hours"):
            report = await client.get(f"/v1/usage?{given}", UsageReport)
    if output == "csv":
        _write_csv(report)
    elif output:
        terminal.say_data(report, output)
    else:
        _show(report)
    for warning in report.warnings:
        terminal.note(warning, "warning")
    return True


def _show(report: UsageReport) -> None:
    say([(f"{report.gpu_hours:,.2f} GPU-hours", STRONG), f" from {report.since} to {report.until}"])
    _table("NAMESPACE", [(each.namespace, each.gpu_hours) for each in report.namespaces], report.gpu_hours)
    if any(each.pool for each in report.pools):
        _table("POOL", [(each.pool or "(none)", each.gpu_hours) for each in report.pools], report.gpu_hours)
    _table("CARD MODEL", [(each.model or "-", each.gpu_hours) for each in report.models], report.gpu_hours)


def _table(title: str, sizes: list[tuple[str, float]], total: float) -> None:
    if not total:
        return
    rows: list[list[Line]] = [
        [name, f"{hours:>9,.2f}", f"{hours / total:>5.0%}"] for name, hours in sizes[:_MOST_ROWS]
    ]
    say("")
    say_table([heads(title, "GPU-HOURS", "SHARE"), *rows])
    if len(sizes) > _MOST_ROWS:
        say(f"and {len(sizes) - _MOST_ROWS:,} more; -o csv has them all")


def _write_csv(report: UsageReport) -> None:
    # Quotes keep a cell whole in a spreadsheet that also splits at semicolons.
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(("namespace", "pool", "model", "gpuHours"))
    for row in report.rows:
        writer.writerow((*map(_as_text, (row.namespace, row.pool, row.model)), row.gpu_hours))


def _as_text(cell: str) -> str:
    cell = terminal.printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_MARKS) else cell
