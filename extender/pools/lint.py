"""What is allowed, but probably not what its author meant."""

from collections.abc import Iterator, Mapping

from extender.devices.cards import MAX_MEMORY_MIB
from extender.devices.sources import QuotaKey, device_sources
from extender.files.amounts import problem_with
from extender.model.objects import Metadata
from extender.model.quantity import UNIT, family_of, parse
from extender.pools.amounts import Written, in_bytes
from extender.settings.gpu import GpuSettings

_CAPSULE_GROUP = "capsule.clastix.io/"
_CAPSULE_FINALIZER = "projectcapsule.dev/"


def of_amounts(written: Written, gpu_keys: Mapping[str, QuotaKey] | None = None) -> Iterator[str]:
    """The amounts must have been read without an error."""
    gpu_keys = gpu_keys or device_sources(GpuSettings()).quota_keys
    for name, value in written.items():
        if problem := problem_with(value, in_bytes(name)):
            yield f"{name}: {problem}"
        elif name in gpu_keys and parse(value) > MAX_MEMORY_MIB * UNIT and family_of(value) == "binary":
            yield f"{name} counts in the unit that pods use, not in bytes; write it with no suffix"


def left_by_capsule(meta: Metadata) -> Iterator[str]:
    """For an export that is applied with only its apiVersion changed."""
    for owner in meta.owner_references:
        if owner.api_version.startswith(_CAPSULE_GROUP):
            yield f"it will be deleted with Capsule's {owner.kind} {owner.name}; remove its ownerReferences"
    for finalizer in meta.finalizers:
        if _CAPSULE_FINALIZER in finalizer:
            yield f"remove Capsule's finalizer {finalizer}, or deletion will hang"
