"""Which gang a pod belongs to, as its labels and annotations say."""

import re
from typing import Literal

from msgspec import Struct

from extender.model.errors import quoted
from extender.model.objects import Metadata
from extender.model.sharing import shared

GANG = "fastfit.dev/gang"
SIZE = "fastfit.dev/gang-size"
KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
KUEUE_SIZE = "kueue.x-k8s.io/pod-group-total-count"
MAX_SIZE = 5000

# Each in fastfit's spelling and KAI's, which bind the whole gang, and in Kueue's, which binds one template.
_REQUIRED = (
    "fastfit.dev/required-topology",
    "kai.scheduler/topology-required-placement",
    "kueue.x-k8s.io/podset-required-topology",
)
_PREFERRED = (
    "fastfit.dev/preferred-topology",
    "kai.scheduler/topology-preferred-placement",
    "kueue.x-k8s.io/podset-preferred-topology",
)
_LABEL_KEY = re.compile(
    r"([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII
)

Format = Literal["label", "controller", "kueue"]


class Membership(Struct, frozen=True, gc=False):
    # With the namespace, these two identify the gang.
    format: Format
    name: str
    # How many must start together; 0 when this pod does not say.
    size: int = 0
    # Node labels.
    required_topology: str = ""
    preferred_topology: str = ""
    # The topology also binds the members that name none.
    binds_all: bool = False
    # Why this makes no sense.
    problem: str = ""


def read_membership(meta: Metadata) -> Membership | None:
    labels, notes = meta.labels, meta.annotations
    if GANG in labels:
        return _membership("label", labels[GANG], SIZE, notes)
    if SIZE in notes:
        owner = next((each for each in meta.owner_references if each.controller), None)
        return _membership("controller", f"{owner.kind}/{owner.name}" if owner else "", SIZE, notes)
    if KUEUE_GROUP in labels and KUEUE_SIZE in notes:
        return _membership("kueue", labels[KUEUE_GROUP], KUEUE_SIZE, notes)
    return None


def _membership(form: Format, name: str, size_key: str, notes: dict[str, str]) -> Membership:
    size, problem = 0, ""
    if size_key in notes:
        text = notes[size_key].strip()
        if re.fullmatch("[0-9]{1,9}", text) and 1 <= int(text) <= MAX_SIZE:
            size = int(text)
        else:
            problem = f"annotation {size_key}: {quoted(text)} is not a whole number from 1 to {MAX_SIZE}"
    keys = [key for key in (*_REQUIRED, *_PREFERRED) if key in notes]
    for key in keys:
        if not _LABEL_KEY.fullmatch(notes[key]):
            problem = f"annotation {key}: {quoted(notes[key])} is not the key of a node label"
    required = next((notes[key] for key in _REQUIRED if key in notes), "")
    preferred = next((notes[key] for key in _PREFERRED if key in notes), "")
    binds_all = any(not key.startswith("kueue.") for key in keys)
    return shared(Membership(form, name, size, required, preferred, binds_all, problem))
