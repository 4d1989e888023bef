"""The fields of volumes and their claims that fastfit reads."""

from msgspec import field

from extender.model.objects import Metadata, NodeSelector, NodeTerm, Requirement, Resources, Shaped

# Each with its older spelling.
_ZONE_LABELS = {
    f"topology.kubernetes.io/{name}": f"failure-domain.beta.kubernetes.io/{name}"
    for name in ("zone", "region")
}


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
    metadata: Metadata = field(default_factory=Metadata)
    spec: _VolumeSpec = _VolumeSpec()

    @property
    def reach(self) -> NodeSelector | None:
        """The nodes that can mount it; None is all. An older volume says so only by its zone labels."""
        return self.spec.node_affinity.required or _zones_of(self.metadata.labels)


def _zones_of(labels: dict[str, str]) -> NodeSelector | None:
    """As kube-scheduler's VolumeZone has it, which also passes a node that has no such label at all."""
    written = {new: text for new, old in _ZONE_LABELS.items() if (text := labels.get(new) or labels.get(old))}
    if not written:
        return None
    zones = {key: tuple(text.split("__")) for key, text in written.items()}
    terms = (
        (Requirement(key, "In", values) for key, values in zones.items()),
        (Requirement(_ZONE_LABELS[key], "In", values) for key, values in zones.items()),
        (Requirement(key, "DoesNotExist") for pair in _ZONE_LABELS.items() for key in pair),
    )
    return NodeSelector(tuple(NodeTerm(tuple(each)) for each in terms))
