"""Options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from extender.model.errors import InvalidInputError

_WHERE = "Where to look"

Demo = Annotated[bool, Option("--demo", help="Use a small built-in cluster.", rich_help_panel=_WHERE)]
Snapshot = Annotated[
    Path | None,
    Option(help="Use a file or folder of Kubernetes objects.", metavar="PATH", rich_help_panel=_WHERE),
]
Kubeconfig = Annotated[
    Path | None,
    Option(
        help="Use this live cluster. Default: $KUBECONFIG, in-cluster, ~/.kube/config.",
        metavar="PATH",
        rich_help_panel=_WHERE,
    ),
]
Context = Annotated[
    str | None, Option(help="The kubeconfig context to use.", metavar="NAME", rich_help_panel=_WHERE)
]
Server = Annotated[str | None, Option(help="Ask a running fastfit.", metavar="URL", rich_help_panel=_WHERE)]
Token = Annotated[
    str | None,
    Option(
        "--token",
        help="A Kubernetes token for an https --server. Default: $FASTFIT_TOKEN.",
        metavar="TOKEN",
        rich_help_panel=_WHERE,
    ),
]
Authority = Annotated[
    Path | None, Option(help="The ca.crt of an https --server.", metavar="FILE", rich_help_panel=_WHERE)
]
ServerName = Annotated[
    str | None,
    Option(help="The name in its certificate, if not the URL's.", metavar="NAME", rich_help_panel=_WHERE),
]
Config = Annotated[Path | None, Option(help="The settings file.", metavar="FILE")]
Namespace = Annotated[
    str | None, Option("--namespace", "-n", help="Default: the kubeconfig context's.", metavar="NAME")
]
Files = Annotated[
    list[Path] | None,
    Option("--filename", "-f", help="A file, a folder, or - for standard input. Repeatable.", metavar="PATH"),
]
Format = Literal["json", "yaml"]
Output = Annotated[Format | None, Option("--output", "-o", help="Print data instead of text.")]


@dataclass(frozen=True, kw_only=True)
class Source:
    """Each field is an option of every command that `with_source` wraps."""

    demo: Demo = False
    snapshot: Snapshot = None
    kubeconfig: Kubeconfig = None
    context: Context = None
    server: Server = None
    token: Token = None
    certificate_authority: Authority = None
    tls_server_name: ServerName = None
    config: Config = None

    def __post_init__(self) -> None:
        # An unset shell variable must not send a command to the default cluster.
        if "" in (self.server, self.context):
            raise InvalidInputError(f"{'--server' if self.server == '' else '--context'} is empty")
        places = self.demo, self.snapshot, self.kubeconfig or self.context, self.server
        if len([each for each in places if each]) > 1:
            raise InvalidInputError("give only one of --demo, --snapshot, --kubeconfig and --server")
        if not self.server and (self.token or self.certificate_authority or self.tls_server_name):
            raise InvalidInputError("--token, --certificate-authority and --tls-server-name go with --server")

    @property
    def in_memory(self) -> bool:
        return self.demo or self.snapshot is not None

    @property
    def live(self) -> bool:
        return not (self.in_memory or self.server)


def with_source(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's first parameter by the options that make a Source."""
    shared = inspect.signature(Source).parameters

    @wraps(command)
    def wrapped(**given: Any) -> None:
        command(Source(**{name: given.pop(name) for name in shared}), **given)

    parameters = [*list(inspect.signature(command).parameters.values())[1:], *shared.values()]
    vars(wrapped)["__signature__"] = inspect.Signature(parameters)
    wrapped.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapped
