"""The described kinds: those that come with fastfit, and those of the settings, which outrank them."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from extender.apps.manifests.workloads import WORKLOAD_KINDS
from extender.apps.resource import REQUIREMENT
from extender.cluster.kinds import Kind
from extender.files.documents import read_documents
from extender.model.decoding import convert
from extender.settings.kinds import KindDescription

# A member of an app with one of these kinds is something else.
_TAKEN = frozenset((*WORKLOAD_KINDS, REQUIREMENT, "Server", "Service"))


def descriptions(own: Sequence[KindDescription] = ()) -> dict[tuple[str, str], KindDescription]:
    """By `apiVersion` and `kind`. Another version of a kind may have another shape, so it is not known."""
    return {(each.api_version, each.kind): each for each in (*_built_in(), *own)}


def member_kind(description: KindDescription) -> str:
    """A name that means something else on its own gets its group, as kubectl writes it."""
    if description.kind in _TAKEN:
        return f"{description.kind}.{api_kind(description).group}"
    return description.kind


def api_kind(description: KindDescription) -> Kind:
    plural = description.plural or f"{description.kind.lower()}s"
    return Kind(description.api_version, description.kind, plural)


@cache
def _built_in() -> tuple[KindDescription, ...]:
    file = Path(__file__).with_name("kinds.yaml")
    (listed,) = read_documents(file.read_bytes(), file.name)
    return convert(listed, tuple[KindDescription, ...], file.name)
