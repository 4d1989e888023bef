"""`fastfit import-hami`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from extender.cli import options
from extender.model.errors import naming


def import_hami(
    file: Annotated[
        Path | None,
        Argument(
            help="HAMi's device ConfigMap and its scheduler's Deployment. The same as -f.", show_default=False
        ),
    ] = None,
    paths: options.Files = None,
    output: Annotated[options.Format, Option("--output", "-o", help="The format.")] = "yaml",
) -> None:
    """Print a settings file that keeps HAMi's resource names, defaults and policies."""
    from extender.cli import files, terminal
    from extender.devices.hami.settings import import_settings
    from extender.files.documents import read_documents

    paths = [*filter(None, [file]), *(paths or ())]
    documents = [each for name, data in files.contents(paths) for each in read_documents(data, name)]
    with naming(files.titled(paths)):
        imported = import_settings(documents)
    for note in imported.notes:
        terminal.note(note)
    terminal.say_data(imported.settings, output)
