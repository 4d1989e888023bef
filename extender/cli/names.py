"""Which namespace a command means, by kubectl's rules."""

from extender.cli.options import Source
from extender.cluster.credentials import context_namespace
from extender.model.errors import InvalidInputError, quoted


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
        return (source.live and context_namespace(source.kubeconfig, source.context)) or "default"
    except OSError:
        # Connecting reads the same files, and says what is wrong with them.
        return "default"
