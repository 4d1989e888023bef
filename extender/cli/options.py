"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Demo = Annotated[bool, Option("--demo", help="Use a small built-in cluster.")]
Snapshot = Annotated[Path | None, Option(help="Use a file or folder of Kubernetes objects.", metavar="PATH")]
Kubeconfig = Annotated[
    Path | None,
    Option(help="Use this live cluster. Default: $KUBECONFIG, in-cluster, ~/.kube/config.", metavar="PATH"),
]
Context = Annotated[str | None, Option(help="The kubeconfig context to use.", metavar="NAME")]
Config = Annotated[Path | None, Option(help="The settings file.", metavar="FILE")]
