"""The `fastfit` command. Each command imports what it needs when it runs, so that help comes up at once."""

import sys

import typer

from extender.cli import check, import_hami, remove_finalizers, scheduler_config, serve
from extender.model.errors import InvalidInputError

app = typer.Typer(
    name="fastfit",
    help="A kube-scheduler extender for clusters that share GPUs.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command("serve")(serve.serve)
app.command("check")(check.check)
app.command("import-hami")(import_hami.import_hami)
app.command("scheduler-config")(scheduler_config.scheduler_config)
app.command("remove-finalizers")(remove_finalizers.remove_finalizers)


def main() -> None:
    try:
        app(prog_name="fastfit")
    except InvalidInputError as error:
        print(f"fastfit: {error}", file=sys.stderr)
        sys.exit(2)
