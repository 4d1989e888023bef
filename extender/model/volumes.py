"""The fields of volumes and their claims that fastfit reads."""

from msgspec import field

from extender.model.objects import Metadata, NodeSelector, Resources, Shaped


class ClaimSpec(Shaped, frozen=True):
    volume_name: str = ""
    storage_class_name: str = ""
    resources: Resources = field(default_factory=Resources)


class Claim(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: ClaimSpec = field(default_factory=ClaimSpec)


class _VolumeAffinity(Shaped, frozen=True):
    required: NodeSelector | None = None


class _VolumeSpec(Shaped, frozen=True):
    node_affinity: _VolumeAffinity = _VolumeAffinity()


class PersistentVolume(Shaped, frozen=True):
    spec: _VolumeSpec = _VolumeSpec()
