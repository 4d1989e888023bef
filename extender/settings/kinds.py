"""Describes a kind of object that makes pods: where its templates and counts are, and its pods' labels."""

import re
from typing import Annotated

from msgspec import Meta, field

from extender.settings.section import Section

_PATH = r"(\$\.)?[-\w]+(\.[-\w]+|\[[-\w./]+\])*"
_LIKE = "a path such as spec.template or metadata.annotations[example.com/size]"

# From the pod set's entry, or else from the kind's root. After `$.` it is from the top of the object.
Path = Annotated[str, Meta(pattern=rf"^{_PATH}\Z", description=_LIKE)]
# True when the field is set and not false, or with `=` when it has that value.
Condition = Annotated[str, Meta(pattern=rf"^{_PATH}(=.+)?\Z", description=f"{_LIKE}, or PATH=VALUE")]
_Natural = Annotated[int, Meta(ge=0)]
_Word = Annotated[str, Meta(pattern=r"^[a-z0-9][-a-z0-9]*\Z", description="a lower-case name")]
_LabelKey = Annotated[
    str, Meta(pattern=r"^([a-z0-9][-a-z0-9.]*/)?\w[-\w.]*\Z", description="a label such as example.com/job")
]
_LabelValue = Annotated[
    str,
    Meta(
        pattern=r"^([-\w.*]|\{name\}|\{set\})+\Z",
        description="a label's value, which may hold {name}, {set} and *",
    ),
]
_OWN_KIND = re.compile(r"v1/Pod|apps/\w+/(Deployment|ReplicaSet|StatefulSet|DaemonSet)|batch/\w+/Job")


class Conditional(Section, frozen=True, kw_only=True):
    """It applies when all of `when` hold, and none of `unless`."""

    when: tuple[Condition, ...] = ()
    unless: tuple[Condition, ...] = ()


class Factor(Section, frozen=True):
    """The number at `path`, divided by that at `per`, kept within the bounds, less `minus`."""

    path: Path
    default: _Natural = 1
    per: Path | None = None
    at_least: tuple[Path, ...] = ()
    at_most: tuple[Path, ...] = ()
    minus: _Natural = 0


class AddedContainer(Conditional, frozen=True, kw_only=True):
    """One that the operator puts in the pod."""

    name: _Word
    init: bool = False
    requests: dict[str, str] = field(default_factory=dict)
    limits: dict[str, str] = field(default_factory=dict)
    # Where the object may give other `requests` and `limits` in their place.
    resources: Path | None = None


class Note(Conditional, frozen=True, kw_only=True):
    """A warning about what the description leaves out. It follows the object's kind and name."""

    text: str
    # The pods that were counted are sure of their slots all the same.
    keeps_guarantee: bool = False


class PodSet(Conditional, frozen=True, kw_only=True):
    """Pods that are alike."""

    name: _Word | None = None
    # A list or a map, with one set for each entry. A map's keys, in lower case, are their names.
    each: Path | None = None
    name_at: Path = "name"
    # A pod template, or only the `spec` of one.
    template: Path | None = None
    pod_spec: Path | None = None
    # Fields of the operator's own among those of the pod's spec.
    own_fields: tuple[str, ...] = ()
    adds: tuple[AddedContainer, ...] = ()
    # They are multiplied.
    count: tuple[Factor, ...] = ()
    # There are no pods while any of these holds.
    suspended: tuple[Condition, ...] = ()
    # What the operator labels these pods with, and no others. `*` is a suffix that it generates.
    labels: dict[_LabelKey, _LabelValue] = field(default_factory=dict)
    except_labels: dict[_LabelKey, _LabelValue] = field(default_factory=dict)
    # The operator adds no labels, and finds its pods by those of the template.
    by_template_labels: bool = False
    # Its pods neither finish nor are scaled away, so an app that lacks one is still starting.
    lasting: bool = False
    notes: tuple[Note, ...] = ()

    def __post_init__(self) -> None:
        if self.template and self.pod_spec:
            raise ValueError("give `template` or `podSpec`, not both")
        if not (self.template or self.pod_spec or self.adds):
            raise ValueError("give `template` or `podSpec`, the path of the pods' description")
        if self.name and self.each:
            raise ValueError("give `name` or `each`, not both")
        values = "".join(self.labels.values())
        if "{name}" not in values and not self.by_template_labels:
            raise ValueError("`labels` needs a label with {name}, to tell one object's pods from another's")
        if self.each and "{set}" not in values and not self.by_template_labels:
            raise ValueError("`labels` needs a label with {set}, to tell one entry's pods from another's")


class KindDescription(Section, frozen=True):
    api_version: Annotated[
        str, Meta(pattern=r"^([a-z0-9][-a-z0-9.]*/)?v\w+\Z", description="a version such as example.com/v1")
    ]
    kind: Annotated[str, Meta(pattern=r"^[A-Z][A-Za-z0-9]*\Z", description="a kind such as RayCluster")]
    # An empty list says that the kind makes no pods.
    pod_sets: tuple[PodSet, ...]
    # By default the kind in lower case, with an "s".
    plural: _Word | None = None
    root: Path | None = None
    # An upgrade starts all of the new pods before it ends the old ones.
    surges: bool = False
    # It makes pods on a schedule, and has none in between.
    periodic: bool = False
    notes: tuple[Note, ...] = ()

    def __post_init__(self) -> None:
        if _OWN_KIND.fullmatch(f"{self.api_version}/{self.kind}"):
            raise ValueError(f"{self.kind} is one of Kubernetes' own workloads, which need no description")
        if len(self.pod_sets) > 1 and not all(each.name or each.each for each in self.pod_sets):
            raise ValueError("with several `podSets`, each needs a `name` or `each`")
