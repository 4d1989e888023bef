"""`fastfit claims`."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec.inspect

from extender.cli import files, terminal
from extender.cli.client import segment
from extender.cli.files import Found
from extender.cli.opening import asking, asking_without_cluster
from extender.cli.options import Format, Source
from extender.cli.terminal import BAD, GOOD, STRONG, UNSURE, Line, bar, heads, say, say_table
from extender.cluster.kinds import CLAIM, NAMESPACE, POOL, RESOURCE_QUOTA
from extender.model import quantity
from extender.model.balance import WrittenBalance
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError, naming, quoted
from extender.model.wording import counted
from extender.pools.objects import Claim, ClaimSpec, Pool, PoolSpec
from extender.pools.report import ClaimReport, OrderRequest, PoolReport
from extender.server.pools import PoolList


async def claims(
    source: Source,
    pool: str | None,
    paths: Sequence[Path] | None,
    namespace: str | None,
    output: Format | None,
) -> bool:
    unserved: list[ClaimReport] = []
    if paths:
        reports = await _of_files(source, paths, pool)
    else:
        async with asking(source, (POOL, CLAIM, NAMESPACE, RESOURCE_QUOTA)) as client:
            if pool is None:
                listed = await client.get("/v1/pools", PoolList)
                reports, unserved = listed.pools, listed.unserved
            else:
                reports = [await client.get(f"/v1/pools/{segment(pool)}", PoolReport)]
    if namespace:
        unserved = [each for each in unserved if each.namespace == namespace]
        for report in reports:
            report.claims = [each for each in report.claims if each.namespace == namespace]
            if report.teams:
                report.teams = {name: each for name, each in report.teams.items() if name == namespace}
    if output:
        terminal.say_data(PoolList(reports, unserved) if pool is None else reports[0], output)
        return True
    if not reports:
        say("There are no pools. To try some from files: fastfit claims -f FILE")
    for index, report in enumerate(reports):
        if index:
            say("")
        say(["Pool ", (report.name, STRONG), f": {counted(len(report.claims), 'claim')}"])
        _show(report)
    stuck = (f"{each.namespace}/{each.name}: {each.message}" for each in unserved)
    terminal.say_list("Claims that no pool serves", stuck)
    return True


async def _of_files(source: Source, paths: Sequence[Path], wanted: str | None) -> list[PoolReport]:
    found, where = files.objects(paths), files.titled(paths)
    for each in found:
        for kind, spec in ((POOL, PoolSpec), (CLAIM, ClaimSpec)):
            if each.kind.lower() == kind.name.lower():
                _check_spelling(each, kind.name, spec)
    pools = [convert(each.obj, Pool, each.where) for each in found if each.kind == POOL.name]
    asked = [convert(each.obj, Claim, each.where) for each in found if each.kind == CLAIM.name]
    names = [each.metadata.name for each in pools]
    if not pools or (wanted and wanted not in names):
        raise InvalidInputError(f"{where} holds no {POOL.name}{f' {quoted(wanted)}' if wanted else ''}")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InvalidInputError(f"{where}: pool {repeated[0]} is given twice")
    for claim in asked:
        if len(pools) > 1 and claim.pool not in names:
            raise InvalidInputError(
                f"{where}: claim {claim.full_name} names none of the pools {', '.join(names)}; set its "
                "spec.pool, or use --snapshot in place of -f, which chooses pools by their selectors"
            )
    requests = [
        OrderRequest(pool, [each for each in asked if len(pools) == 1 or each.pool == pool.metadata.name])
        for pool in sorted(pools, key=lambda each: each.metadata.name)
        if wanted in (None, pool.metadata.name)
    ]
    async with asking_without_cluster(source) as client:
        with naming(where):
            return [await client.post("/v1/claims/order", each, PoolReport) for each in requests]


def _check_spelling(found: Found, kind: str, spec: type) -> None:
    """Decoding skips an unknown field, and a misspelt `orderedQueue` would change the whole queue."""

    def check(data: Any, form: msgspec.inspect.Type, path: str) -> None:
        if isinstance(form, msgspec.inspect.UnionType):
            form = form.types[0]
        if isinstance(form, msgspec.inspect.StructType) and isinstance(data, dict):
            known = {each.encode_name: each.type for each in form.fields}
            for key, value in data.items():
                if key not in known:
                    near = get_close_matches(key[:60], known, 1)
                    fix = f"did you mean {near[0]}?" if near else "is it indented wrongly?"
                    raise InvalidInputError(f"{found.where}: {path}.{key} is not a field; {fix}")
                check(value, known[key], f"{path}.{key}")

    if found.kind != kind:
        raise InvalidInputError(f"{found.where}: write `kind: {kind}`")
    check(found.obj.get("spec"), msgspec.inspect.type_info(spec), "spec")


def _show(report: PoolReport) -> None:
    allocation, rows = report.allocation, []
    for resource, hard in allocation.hard.items():
        used, free = allocation.used.get(resource, 0), allocation.available.get(resource, 0)
        cells: list[Line] = [resource, bar(quantity.parse(used), quantity.parse(hard)), f"{used} / {hard}"]
        rows.append([*cells, f"{free} free"])
    say_table(rows, indent=2)
    if report.claims:
        lines = [[f"{each.namespace}/{each.name}", _state(each), each.message] for each in report.claims]
        say("")
        say_table([heads("CLAIM", "STATE", "DETAIL"), *lines], indent=2)
    if report.sharing and report.teams:
        say("")
        say_balances("TEAM", report.teams | {"all teams": report.sharing})
    terminal.say_list("Warnings", [*report.warnings, *(each.message for each in report.troubles)])


def say_balances(title: str, balances: Mapping[str, WrittenBalance]) -> None:
    rows: list[list[Line]] = [
        [name, key, each.owned[key], each.used[key], each.borrowed[key], each.lent[key]]
        for name, each in balances.items()
        for key in each.owned
    ]
    say_table([heads(title, "RESOURCE", "OWNED", "USED", "BORROWED", "LENT"), *rows], indent=2)


def _state(claim: ClaimReport) -> Line:
    if claim.position:
        return f"{'Growing' if claim.allocated else 'Waiting'} #{claim.position}", UNSURE
    if claim.allocated:
        return "In use" if claim.in_use else "Allocated", GOOD
    return "Too large" if claim.too_large else claim.reason, BAD
