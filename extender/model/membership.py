"""Which gang a pod belongs to, as its labels and annotations say."""

import re
from typing import Literal

from msgspec import Struct, structs

from extender.model.errors import quoted
from extender.model.objects import Metadata
from extender.model.sharing import shared

GANG = "fastfit.dev/gang"
SIZE = "fastfit.dev/gang-size"
KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
KUEUE_SIZE = "kueue.x-k8s.io/pod-group-total-count"
GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
VOLCANO_GROUP = "scheduling.k8s.io/group-name"
VOLCANO_ROLE = "volcano.sh/task-spec"
JOB_SET = "jobset.sigs.k8s.io/jobset-name"
MAX_SIZE = 5000

# Kueue admits the pods of such a group before all exist, and a StatefulSet may create them one by one.
_KUEUE_PIECEMEAL = ("kueue.x-k8s.io/pod-group-fast-admission", "kueue.x-k8s.io/pod-group-serving")
_LWS_NAME = "leaderworkerset.sigs.k8s.io/name"
_LWS_REPLICA = "leaderworkerset.sigs.k8s.io/group-index"
_LWS_WORKER = "leaderworkerset.sigs.k8s.io/worker-index"
_LWS_SIZE = "leaderworkerset.sigs.k8s.io/size"
_LWS_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"

# Each in fastfit's spelling and KAI's, which bind the whole gang, and in Kueue's, which binds one template.
_REQUIRED = (
    "fastfit.dev/required-topology",
    "kai.scheduler/topology-required-placement",
    "kueue.x-k8s.io/podset-required-topology",
    _LWS_EXCLUSIVE,
)
_PREFERRED = (
    "fastfit.dev/preferred-topology",
    "kai.scheduler/topology-preferred-placement",
    "kueue.x-k8s.io/podset-preferred-topology",
)
_LABEL_KEY = re.compile(
    r"([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII
)

# Other projects' annotations that are read here.
ANNOTATIONS = (
    KUEUE_GROUP,
    KUEUE_SIZE,
    *_KUEUE_PIECEMEAL,
    VOLCANO_GROUP,
    VOLCANO_ROLE,
    _LWS_SIZE,
    *_REQUIRED,
    *_PREFERRED,
)

Format = Literal["label", "controller", "kueue", "scheduler-plugins", "volcano"]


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
    # Its task in a Volcano group.
    role: str = ""
    # The other members are created only once this one is bound.
    leads: bool = False
    # For the leader of a LeaderWorkerSet's replica: how many workers it will have.
    workers: int = 0


def read_membership(meta: Metadata) -> Membership | None:
    labels, notes = meta.labels, meta.annotations
    if GANG in labels:
        return _membership("label", labels[GANG], meta, SIZE)
    if SIZE in notes:
        return _membership("controller", _controller(meta), meta, SIZE)
    name = notes.get(KUEUE_GROUP) or labels.get(KUEUE_GROUP)
    if name and KUEUE_SIZE in notes and all(notes.get(key) != "true" for key in _KUEUE_PIECEMEAL):
        return _membership("kueue", name, meta, KUEUE_SIZE)
    if labels.get(GROUP_LABEL):
        return _membership("scheduler-plugins", labels[GROUP_LABEL], meta)
    if notes.get(VOLCANO_GROUP):
        return _membership("volcano", notes[VOLCANO_GROUP], meta)
    return None


def read_topology(notes: dict[str, str]) -> Membership:
    """What the annotations of a pod, a workload or a PodGroup say of topology. It names no gang."""
    keys, problem = [key for key in (*_REQUIRED, *_PREFERRED) if key in notes], ""
    for key in keys:
        if not _LABEL_KEY.fullmatch(notes[key]):
            problem = f"annotation {key}: {quoted(notes[key])} is not the key of a node label"
    required = next((notes[key] for key in _REQUIRED if key in notes), "")
    preferred = next((notes[key] for key in _PREFERRED if key in notes), "")
    binds_all = any(not key.startswith("kueue.") for key in keys)
    return Membership("label", "", 0, required, preferred, binds_all, problem)


def _size(text: str) -> int:
    """0 for what is no size."""
    return int(text) if re.fullmatch("[0-9]{1,9}", text) and int(text) <= MAX_SIZE else 0


def _controller(meta: Metadata) -> str:
    # A leader and its workers have different StatefulSets, and all leaders have the same.
    if _LWS_NAME in meta.labels and _LWS_REPLICA in meta.labels:
        return f"LeaderWorkerSet/{meta.labels[_LWS_NAME]}-{meta.labels[_LWS_REPLICA]}"
    return f"{owner.kind}/{owner.name}" if (owner := meta.controller) else ""


def _membership(form: Format, name: str, meta: Metadata, size_key: str = "") -> Membership:
    notes = meta.annotations
    topology = read_topology(notes)
    text = notes.get(size_key, "").strip()
    size, problem = _size(text), topology.problem
    if size_key in notes and not size:
        problem = f"annotation {size_key}: {quoted(text)} is not a whole number from 1 to {MAX_SIZE}"
    role = notes.get(VOLCANO_ROLE, "") if form == "volcano" else ""
    leader = meta.labels.get(_LWS_WORKER) == "0"
    leads = leader and _LWS_EXCLUSIVE in notes
    workers = max(_size(notes.get(_LWS_SIZE, "")) - 1, 0) if leader else 0
    return shared(
        structs.replace(
            topology,
            format=form,
            name=name,
            size=size,
            problem=problem,
            role=role,
            leads=leads,
            workers=workers,
        )
    )
