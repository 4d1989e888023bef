"""The options and help of the commands that ask about a cluster. Their work is imported when they run."""

import re
from collections.abc import Coroutine
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option

from extender.cli.options import Files, Format, Namespace, Output, Source, with_source
from extender.model.errors import InvalidInputError, quoted

_OLARES = "For an OlaresManifest.yaml"
_DURATION = re.compile(r"(?:([0-9]{1,6})h)?(?:([0-9]{1,6})m)?(?:([0-9]{1,9})s?)?")

AppName = Annotated[str, Argument(help="NAME or NAMESPACE/NAME.", metavar="APP", show_default=False)]
Wait = Annotated[bool, Option("--wait", help="Wait for the outcome.")]
Timeout = Annotated[str, Option(help="The longest that --wait waits, such as 90s or 5m.", metavar="TIME")]
OnlyNamespace = Annotated[
    str | None, Option("--namespace", "-n", help="Show only this namespace's.", metavar="NAME")
]


@with_source
def top(
    source: Source,
    nodes: Annotated[list[str] | None, Argument(help="Show only these nodes.", show_default=False)] = None,
    namespace: OnlyNamespace = None,
    every: Annotated[bool, Option("--all", "-A", help="Show every node, however many.")] = False,
    output: Output = None,
) -> None:
    """Show nodes and cards, who holds them, what is stranded, and the largest pod that fits."""
    from extender.cli.top import top

    _finish(top(source, nodes or (), namespace, every, output))


@with_source
def explain(
    source: Source,
    pod: Annotated[
        str | None, Argument(help="NAME or NAMESPACE/NAME. Default: the pods that wait.", show_default=False)
    ] = None,
    files: Files = None,
    namespace: Namespace = None,
    every: Annotated[bool, Option("--all-namespaces", "-A", hidden=True)] = False,
    skip: Annotated[
        list[str] | None, Option(help="With -f, leave this out. Repeatable.", metavar="KIND or KIND/NAME")
    ] = None,
    output: Output = None,
) -> None:
    """Say why a pod waits, and the smallest change that would let it run. Exits 1 if it would not."""
    from extender.cli.explain import explain

    _finish(explain(source, pod, files, None if every else namespace, output, skip or ()))


@with_source
def admit(
    source: Source,
    files: Files = None,
    namespace: Namespace = None,
    name: Annotated[
        str | None, Option("--name", help="The app's name. Default: from the files.", metavar="NAME")
    ] = None,
    op: Annotated[
        Literal["install", "upgrade", "resume"] | None,
        Option(help="Default: upgrade if its workloads exist, else install."),
    ] = None,
    skip: Annotated[
        list[str] | None, Option(help="Leave this out. Repeatable.", metavar="KIND or KIND/NAME")
    ] = None,
    reserve: Annotated[bool, Option("--reserve", help="Hold the room for its pods. Needs --server.")] = False,
    reserve_for: Annotated[
        str | None, Option(help="Reserve for this long, not for 10m.", metavar="TIME")
    ] = None,
    admin: Annotated[
        bool | None, Option("--as-admin/--as-user", help="Who installs it.", rich_help_panel=_OLARES)
    ] = None,
    accelerator: Annotated[
        str | None, Option(help="One of its modes, such as nvidia.", metavar="MODE", rich_help_panel=_OLARES)
    ] = None,
    output: Output = None,
) -> None:
    """Say whether all of an app would run, where, and how many more copies would. Exits 1 if not."""
    from extender.cli.admit import admit
    from extender.cli.olares import OlaresChoice

    seconds = None if reserve_for is None else _seconds(reserve_for, "--reserve-for")
    given = {"name": name, "namespace": namespace, "op": op, "skip": skip}
    held = {"reserve": reserve or seconds is not None, "reserveSeconds": seconds}
    _finish(admit(source, files, given | held, OlaresChoice(admin, accelerator), output))


@with_source
def what_if(
    source: Source,
    without: Annotated[
        list[str] | None, Option(help="This node is drained or lost. Repeatable.", metavar="NODE")
    ] = None,
    add: Annotated[int, Option(help="Add this many nodes.", metavar="N", show_default=False)] = 0,
    like: Annotated[str, Option(help="The node that they copy.", metavar="NODE", show_default=False)] = "",
    files: Files = None,
    namespace: Namespace = None,
    skip: Annotated[
        list[str] | None, Option(help="With -f, leave this out. Repeatable.", metavar="KIND or KIND/NAME")
    ] = None,
    output: Output = None,
) -> None:
    """Say where pods would go without some nodes, or with more. Exits 1 if any would have no place."""
    from extender.cli.what_if import what_if
    from extender.queue.what_if.scenario import Change

    given = {"namespace": namespace, "skip": skip}
    _finish(what_if(source, Change(without or (), add, like), files, given, output))


@with_source
def app_status(
    source: Source,
    app: AppName,
    namespace: Namespace = None,
    wait: Wait = False,
    timeout: Timeout = "10m",
    output: Output = None,
) -> None:
    """Say how an app is doing. Exits 1 unless it is running."""
    from extender.cli.app import AppCommand

    _finish(AppCommand(source, app, namespace, _patience(wait, timeout), output).status())


@with_source
def app_stop(
    source: Source,
    app: AppName,
    namespace: Namespace = None,
    shared_server: Annotated[bool, Option("--shared-server", help="Stop its shared server too.")] = False,
    wait: Wait = False,
    timeout: Timeout = "10m",
    output: Output = None,
) -> None:
    """Scale an app to zero, and remember its replicas. Exits 1 if some of it cannot be stopped."""
    from extender.cli.app import AppCommand

    _finish(AppCommand(source, app, namespace, _patience(wait, timeout), output).stop(shared_server))


@with_source
def app_resume(
    source: Source,
    app: AppName,
    namespace: Namespace = None,
    reserve: Annotated[bool, Option(help="With --server, hold the room for its pods.")] = True,
    wait: Wait = False,
    timeout: Timeout = "10m",
    output: Output = None,
) -> None:
    """Scale a stopped app up again, if all of it fits. Exits 1 if not."""
    from extender.cli.app import AppCommand

    _finish(AppCommand(source, app, namespace, _patience(wait, timeout), output).resume(reserve))


@with_source
def render(
    source: Source,
    files: Files = None,
    namespace: Namespace = None,
    output: Annotated[Format, Option("--output", "-o", help="The format.")] = "yaml",
) -> None:
    """Turn service groups into Kubernetes manifests."""
    from extender.cli.render import render

    _finish(render(source, files, namespace, output))


@with_source
def claims(
    source: Source,
    pool: Annotated[str | None, Argument(help="Default: every pool.", show_default=False)] = None,
    files: Files = None,
    namespace: OnlyNamespace = None,
    output: Output = None,
) -> None:
    """Show each pool's queue of claims: the cluster's, or with -f those in files."""
    from extender.cli.claims import claims

    _finish(claims(source, pool, files, namespace, output))


@with_source
def queue(source: Source, namespace: OnlyNamespace = None, output: Output = None) -> None:
    """Show the waiting GPU pods and gangs in order, with what each waits for."""
    from extender.cli.queue import queue

    _finish(queue(source, namespace, output))


@with_source
def usage(
    source: Source,
    since: Annotated[str, Option(help="So long ago, or a date in UTC.", metavar="TIME")] = "7d",
    until: Annotated[str | None, Option(help="The same. Default: now.", metavar="TIME")] = None,
    namespace: OnlyNamespace = None,
    output: Annotated[
        Literal["json", "yaml", "csv"] | None, Option("--output", "-o", help="Print data instead of text.")
    ] = None,
) -> None:
    """Show the GPU-hours of each namespace, pool and card model."""
    from extender.cli.usage import usage

    _finish(usage(source, {"since": since, "until": until, "namespace": namespace}, output))


@with_source
def autoscaling(source: Source, output: Output = None) -> None:
    """Show the new nodes that the waiting work needs, and the nodes that must not be removed."""
    from extender.cli.autoscaling import autoscaling

    _finish(autoscaling(source, output))


@with_source
def defrag(
    source: Source,
    pod: Annotated[
        str | None,
        Argument(
            help="NAME or NAMESPACE/NAME. Default: the first that moves would help.", show_default=False
        ),
    ] = None,
    namespace: Namespace = None,
    apply: Annotated[bool, Option("--apply", help="Have the server make the moves. Needs --server.")] = False,
    wait: Annotated[bool, Option("--wait", help="Follow the moves to their end.")] = False,
    stop: Annotated[bool, Option("--stop", help="End the moves that are under way.")] = False,
    output: Output = None,
) -> None:
    """Plan the fewest moves that let a waiting pod or gang run. Exits 1 if none would help."""
    from extender.cli import defrag as command

    if stop and (pod or apply or wait):
        raise InvalidInputError("--stop goes with no pod, --apply or --wait")
    _finish(
        command.stop(source, output) if stop else command.defrag(source, pod, namespace, apply, wait, output)
    )


@with_source
def snapshot(
    source: Source,
    file: Annotated[Path | None, Argument(help="Default: standard output.", show_default=False)] = None,
    output: Annotated[
        Format | None, Option("--output", "-o", help="Default: json, or yaml for a file named so.")
    ] = None,
) -> None:
    """Save what fastfit needs of a cluster: no Secrets, environment values or commands."""
    from extender.cli.snapshot import snapshot

    _finish(snapshot(source, file, output))


@with_source
def check(source: Source, output: Output = None) -> None:
    """List what fastfit could not serve if it replaced HAMi's scheduler. Exits 1 if there is any."""
    from extender.cli.check import check

    _finish(check(source, output))


def _finish(work: Coroutine[Any, Any, bool]) -> None:
    import asyncio

    raise Exit(0 if asyncio.run(work) else 1)


def _patience(wait: bool, timeout: str) -> int | None:
    seconds = _seconds(timeout, "--timeout")
    return seconds if wait else None


def _seconds(text: str, option: str) -> int:
    if not text or not (match := _DURATION.fullmatch(text)):
        raise InvalidInputError(f"{option}: write {quoted(text)} like 90s, 5m or 1h")
    hours, minutes, seconds = map(int, match.groups("0"))
    return hours * 3600 + minutes * 60 + seconds
