"""Which namespace a command means, by kubectl's rules."""

import os
from pathlib import Path

from msgspec import Struct, field

from extender.cli.options import Source
from extender.cluster.credentials import SERVICE_ACCOUNT
from extender.files.documents import read_documents
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError, quoted


class _Place(Struct, frozen=True):
    namespace: str = ""


class _Context(Struct):
    name: str = ""
    context: _Place = _Place()


class _Kubeconfig(Struct, rename="kebab"):
    current_context: str = ""
    contexts: list[_Context] = field(default_factory=list)


def located(source: Source, target: str, namespace: str | None) -> tuple[str, str]:
    """`target` is NAME or NAMESPACE/NAME."""
    own, _, name = target.rpartition("/")
    return agreed(own, namespace, target) or default_namespace(source), name


def agreed(own: str, given: str | None, subject: str) -> str:
    if own and given and own != given:
        raise InvalidInputError(f"{subject} is in namespace {quoted(own)}, but -n says {quoted(given)}")
    return own or given or ""


def default_namespace(source: Source) -> str:
    try:
        return (source.live and _of_context(source)) or "default"
    except OSError:
        # Connecting reads the same files, and says what is wrong with them.
        return "default"


def _of_context(source: Source) -> str:
    listed = [Path(each) for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
    paths = [source.kubeconfig] if source.kubeconfig else listed
    if not paths and os.environ.get("KUBERNETES_SERVICE_HOST") and not source.context:
        return (SERVICE_ACCOUNT / "namespace").read_text().strip()
    files = [
        convert(document, _Kubeconfig, f"kubeconfig {path}")
        for each in paths or [Path("~/.kube/config")]
        if (path := each.expanduser()).exists()
        for document in read_documents(path.read_bytes(), f"kubeconfig {path}")
    ]
    current = source.context or next((each.current_context for each in files if each.current_context), "")
    return next((c.context.namespace for each in files for c in each.contexts if c.name == current), "")
