"""Works out the JobSet that Kubeflow Trainer makes of a TrainJob and its runtime."""

from typing import Annotated, Any

from msgspec import Meta, field

from extender.apps.manifests.paths import Scope
from extender.apps.manifests.runtimes import NOT_FOUND, Resolved, Runtimes, patched
from extender.apps.manifests.spelling import refuse_near_misses
from extender.apps.manifests.workloads import Object
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError
from extender.model.objects import Shaped

_Count = Annotated[int, Meta(ge=0)]
_STEP_LABEL = "trainer.kubeflow.org/trainjob-ancestor-step"
_STEP = f"template.metadata.labels[{_STEP_LABEL}]"
# The name of the job that trains, and of its container.
_NODE = "node"


class _Reference(Shaped, frozen=True):
    name: str
    kind: str = "ClusterTrainingRuntime"


class _Trainer(Shaped, frozen=True):
    num_nodes: _Count | None = None
    resources_per_node: Object = field(default_factory=dict)


class _Target(Shaped, frozen=True):
    name: str


class _Override(Shaped, frozen=True):
    target_jobs: tuple[_Target, ...] = ()
    metadata: Object = field(default_factory=dict)
    spec: Object = field(default_factory=dict)


class _JobSetTemplate(Shaped, frozen=True):
    metadata: Object = field(default_factory=dict)
    spec: Object = field(default_factory=dict)


class _Mpi(Shaped, frozen=True):
    run_launcher_as_node: bool = False


class _Policy(Shaped, frozen=True):
    num_nodes: _Count = 1
    mpi: _Mpi | None = None
    flux: Object | None = None


class _Runtime(Shaped, frozen=True):
    template: _JobSetTemplate = field(default_factory=_JobSetTemplate)
    ml_policy: _Policy | None = None
    pod_group_policy: Object | None = None


class _Patch(Shaped, frozen=True):
    training_runtime_spec: _Runtime = field(default_factory=_Runtime)


class _Spec(Shaped, frozen=True):
    runtime_ref: _Reference
    trainer: _Trainer = field(default_factory=_Trainer)
    runtime_patches: tuple[_Patch, ...] = ()
    # What Trainer 2.1 and 2.0 have in place of patches.
    pod_template_overrides: tuple[_Override, ...] = ()
    pod_spec_overrides: tuple[Object, ...] = ()
    annotations: dict[str, str] = field(default_factory=dict)


class _TrainJob(Shaped, frozen=True):
    spec: _Spec


def _job(pod: Object, **fields: Any) -> Object:
    return {"template": {"spec": {"template": pod, **fields}}}


def _stand_in() -> _Runtime:
    """What every runtime has: a job that trains."""
    job = _job({"spec": {"containers": [{"name": _NODE}]}})
    job = patched(job, {"name": _NODE, "template": {"metadata": {"labels": {_STEP_LABEL: "trainer"}}}})
    return _Runtime(_JobSetTemplate(spec={"replicatedJobs": [job]}), _Policy())


def resolve_train_job(obj: Object, runtimes: Runtimes) -> Resolved:
    spec, doubts = convert(obj, _TrainJob, "TrainJob").spec, []
    refuse_near_misses(obj["spec"], ("trainer", "runtimePatches"), "spec.")
    refuse_near_misses(obj["spec"].get("trainer"), ("numNodes", "resourcesPerNode"), "spec.trainer.")
    title = f"{spec.runtime_ref.kind[:60]}/{spec.runtime_ref.name[:120]}"
    if found := runtimes.get((spec.runtime_ref.kind, spec.runtime_ref.name)):
        runtime = convert(found.get("spec"), _Runtime, title)
    else:
        runtime = _stand_in()
        doubts.append(
            f"names {title}, {NOT_FOUND}, so only its own numNodes and resourcesPerNode were counted"
        )
    if runtime.pod_group_policy:
        doubts.append("has a podGroupPolicy for a gang scheduler, which was not checked")
    if runtime.ml_policy and runtime.ml_policy.flux is not None:
        doubts.append("gets containers and volumes for Flux, which were not counted")
    if spec.pod_spec_overrides:
        doubts.append("has podSpecOverrides, which were not checked")
    jobset = {"metadata": runtime.template.metadata, "spec": runtime.template.spec}
    names = [name for name, _ in Scope(jobset, jobset).entries("spec.replicatedJobs", "name")]
    if not names:
        raise InvalidInputError(f"{title} has no replicatedJobs")
    for patch in spec.runtime_patches:
        template = patch.training_runtime_spec.template
        jobset = patched(jobset, {"metadata": template.metadata, "spec": template.spec})
    jobs = [
        _sized(name, job, spec, runtime.ml_policy)
        for name, job in Scope(jobset, jobset).entries("spec.replicatedJobs", "name")
        if name in names
    ]
    metadata = patched(patched(jobset["metadata"], {"annotations": spec.annotations}), obj["metadata"])
    kept = {key: obj["spec"].get(key) for key in ("suspend", "managedBy")}
    return Resolved(obj | {"metadata": metadata, "spec": kept | {"replicatedJobs": jobs}}, doubts)


def _sized(name: str, job: Scope, spec: _Spec, policy: _Policy | None) -> Object:
    trains, mpi = job.get(_STEP) == "trainer", policy.mpi if policy else None
    with_launcher = mpi is not None and mpi.run_launcher_as_node
    count, asked = job.number("template.spec.parallelism"), spec.trainer.num_nodes
    if trains and policy:
        count = policy.num_nodes
    if asked is not None and mpi is None and trains:
        count = asked
    elif asked is not None and mpi is not None and name == _NODE:
        count = max(asked - 1, 1) if with_launcher else asked
    count = 1 if count is None else count
    sized: Object = patched(job.value, _job({}, parallelism=count, completions=count))
    if trains:
        sized["replicas"] = 1
    for override in spec.pod_template_overrides:
        if _Target(name) in override.target_jobs:
            sized = patched(sized, _job({"metadata": override.metadata, "spec": override.spec}))
    if spec.trainer.resources_per_node and (trains or (with_launcher and name == _NODE)):
        container = {"name": _NODE, "resources": spec.trainer.resources_per_node}
        sized = patched(sized, _job({"spec": {"containers": [container]}}))
    return sized
