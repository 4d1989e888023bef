"""`fastfit import-hami`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from extender.model.errors import InvalidInputError


def import_hami(
    file: Annotated[
        Path,
        Argument(
            help="HAMi's device ConfigMap and its scheduler's Deployment, as YAML; - is standard input."
        ),
    ],
) -> None:
    """Print a settings file that keeps HAMi's resource names, defaults and policies."""
    import yaml

    from extender.gpu.hami_settings import import_settings
    from extender.model.documents import read_documents

    piped = str(file) == "-"
    try:
        data = sys.stdin.buffer.read() if piped else file.read_bytes()
    except OSError as error:
        raise InvalidInputError(f"cannot read {file}: {error.strerror}") from None
    imported = import_settings(read_documents(data, "standard input" if piped else str(file)))
    for note in imported.notes:
        print(f"note: {note}", file=sys.stderr)
    print(yaml.safe_dump(imported.settings, sort_keys=False), end="")
