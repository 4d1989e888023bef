"""The `fastfit` command. Each command imports what it needs when it runs, so that help comes up at once."""

import io
import sys
from typing import Annotated

import typer

from extender.cli import commands
from extender.cli.help import Command, Group
from extender.cli.import_hami import import_hami
from extender.cli.remove_finalizers import remove_finalizers
from extender.cli.replay import replay
from extender.cli.scheduler_config import scheduler_config
from extender.cli.serve import serve
from extender.model.errors import InvalidInputError

_ASK, _RUN, _MOVE = "Ask", "Run", "Move from HAMi, and compare"
_EPILOG = (
    "Start with `fastfit explain` or `fastfit top`; add --demo to try them without a cluster. "
    "The exit code is 0 for yes, 1 for no and 2 for an error."
)
# kubectl takes these before the command too.
_LEADING = ("--kubeconfig", "--context", "--namespace", "-n", "--server", "--snapshot", "--token")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fastfit {version('kube-fastfit')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """The options that come before any command."""


def make_command(completion: bool = True) -> typer.Typer:
    app = typer.Typer(
        name="fastfit",
        cls=Group,
        callback=_options,
        help="A kube-scheduler extender for clusters that share GPUs.",
        epilog=_EPILOG,
        no_args_is_help=True,
        add_completion=completion,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    for command in (
        commands.top,
        commands.explain,
        commands.queue,
        commands.autoscaling,
        commands.admit,
        commands.what_if,
        commands.defrag,
        commands.claims,
        commands.usage,
        commands.snapshot,
    ):
        app.command(cls=Command, rich_help_panel=_ASK)(command)
    for command in (serve, scheduler_config, commands.render, remove_finalizers):
        app.command(cls=Command, rich_help_panel=_RUN)(command)
    for command in (commands.check, import_hami, replay):
        app.command(cls=Command, rich_help_panel=_MOVE)(command)
    apps = typer.Typer(help="Look at an app, stop it, or resume it.", cls=Group, no_args_is_help=True)
    apps.command("status", cls=Command)(commands.app_status)
    apps.command("stop", cls=Command)(commands.app_stop)
    apps.command("resume", cls=Command)(commands.app_resume)
    app.add_typer(apps, name="app", rich_help_panel=_RUN)
    return app


def main() -> None:
    _run(make_command(), "fastfit")


def as_kubectl_plugin() -> None:
    # A shell completes a command's first word, which here is kubectl.
    _run(make_command(completion=False), "kubectl fastfit")


def _run(app: typer.Typer, name: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(_command_first(sys.argv[1:]), prog_name=name)
    except InvalidInputError as error:
        from extender.cli.terminal import note

        note(str(error), "fastfit")
        sys.exit(2)
    except Exception:
        # Left to Python this would exit 1, which a script takes for "no".
        sys.excepthook(*sys.exc_info())
        sys.exit(2)


def _command_first(arguments: list[str]) -> list[str]:
    end = 0
    while end < len(arguments) and arguments[end].partition("=")[0] in (*_LEADING, "--demo"):
        end += 2 if arguments[end] in _LEADING else 1
    return arguments[end:] + arguments[:end]
