"""What a pod itself says against being evicted or moved."""

from functools import lru_cache

from msgspec import Struct

from extender.model.objects import Metadata, Pod, Volume
from extender.model.sharing import shared

# With "false", it may be preempted but is never moved. With "true", its controller is known to replace it.
MOVABLE = "fastfit.dev/movable"
# Put on each pod that is read from a snapshot which dropped the annotations and volumes that are read here.
FACTS_DROPPED = "fastfit.dev/disruption-unknown"

_USUAL_OWNERS = ("", "ReplicaSet", "StatefulSet", "Job", "ReplicationController", "DaemonSet", "Node")
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_DESCHEDULER_EVICT = "descheduler.alpha.kubernetes.io/evict"

# Each key opts out, as an annotation or a label, with any value but these. A misspelt value so protects its
# pod, and so does a duration for Karpenter, however long ago it ran out.
_OPT_OUTS: dict[str, tuple[str, ...]] = {
    _SAFE_TO_EVICT: ("true",),
    "karpenter.sh/do-not-disrupt": ("false",),
    "karpenter.sh/do-not-evict": ("false",),
    "descheduler.alpha.kubernetes.io/prefer-no-eviction": (),
    "volcano.sh/preemptable": ("true",),
    "kai.scheduler/preemptibility": ("preemptible",),
}

# Other projects' annotations that are read here.
ANNOTATIONS = (*_OPT_OUTS, _SAFE_VOLUMES, _DESCHEDULER_EVICT)
_READ = frozenset((*ANNOTATIONS, MOVABLE, FACTS_DROPPED))


class Disruption(Struct, frozen=True, gc=False):
    """Pods that are alike share one."""

    # The annotation or label by which it has opted out of eviction.
    opt_out: str = ""
    # It has opted out of moves alone.
    stays: bool = False
    # It has a volume on its node's disk, and has not said that the content may be lost.
    local_data: bool = False
    # No controller would make it again.
    bare: bool = False
    # Its controller is of a custom kind, such as a workflow's, which may fail instead of replacing it.
    unusual_owner: bool = False
    # It belongs to its node, as a DaemonSet's or a static pod.
    daemon: bool = False
    # Its snapshot lacks opt-outs, local volumes or disruption budgets. Whoever plans on it must say so.
    unknown: bool = False


NO_OBJECTION = Disruption()


def read_disruption(pod: Pod) -> Disruption:
    meta = pod.metadata
    controller = owner.kind if (owner := meta.controller) else ""
    # Most pods say nothing of it, and this runs on each event.
    if _READ.isdisjoint(meta.annotations) and _READ.isdisjoint(meta.labels):
        return _unspoken(controller, any(map(_is_local, pod.spec.volumes)))
    return _read(meta, controller, _has_local_data(meta, pod.spec.volumes))


@lru_cache(maxsize=256)
def _unspoken(controller: str, local_data: bool) -> Disruption:
    return _read(Metadata(), controller, local_data)


def _read(meta: Metadata, controller: str, local_data: bool) -> Disruption:
    return shared(
        Disruption(
            opt_out=_opt_out(meta.annotations) or _opt_out(meta.labels),
            stays=_stays(meta.annotations) or _stays(meta.labels),
            local_data=local_data,
            bare=not controller,
            unusual_owner=controller not in _USUAL_OWNERS and MOVABLE not in meta.annotations | meta.labels,
            daemon=controller in ("DaemonSet", "Node"),
            unknown=FACTS_DROPPED in meta.annotations,
        )
    )


def _opt_out(notes: dict[str, str]) -> str:
    for key, harmless in _OPT_OUTS.items():
        if key in notes and notes[key].lower() not in harmless:
            return key
    return ""


def _stays(notes: dict[str, str]) -> bool:
    return MOVABLE in notes and notes[MOVABLE].lower() != "true"


def _has_local_data(meta: Metadata, volumes: tuple[Volume, ...]) -> bool:
    local = [each.name for each in volumes if _is_local(each)]
    notes = meta.annotations
    if not local or notes.get(_SAFE_TO_EVICT) == "true" or _DESCHEDULER_EVICT in notes:
        return False
    disposable = {name.strip() for name in notes.get(_SAFE_VOLUMES, "").split(",")} - {""}
    return not disposable.issuperset(local)


def _is_local(volume: Volume) -> bool:
    if volume.empty_dir is not None:
        # Most GPU pods mount memory as /dev/shm, which holds no more than their processes do.
        return volume.empty_dir.medium != "Memory"
    return volume.host_path is not None or volume.ephemeral is not None
