"""Works out the pods that KServe makes of an InferenceService and its serving runtime."""

from typing import Annotated

from msgspec import Meta, field

from extender.apps.manifests.runtimes import NOT_FOUND, Resolved, Runtimes, patched
from extender.apps.manifests.spelling import POD_FIELDS, refuse_near_misses
from extender.apps.manifests.workloads import Object
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError
from extender.model.objects import Container, Metadata, Shaped

_COMPONENTS = ("predictor", "transformer", "explainer")
_MAIN = "kserve-container"
# The older way to name a model's format is a field of that name.
_FORMATS = (
    *("sklearn", "xgboost", "tensorflow", "pytorch", "triton"),
    *("onnx", "huggingface", "pmml", "lightgbm", "paddle"),
)
# What KServe's own runtimes and defaults ask for.
_USUAL = {"cpu": "1", "memory": "2Gi"}
# Of a model, what changes its pods. The last three only tell an upgrade from no change.
_MODEL_FIELDS = ("resources", "image", "args", "env")
_OWN_FIELDS = ("minReplicas", "maxReplicas", "nodeSelector", "tolerations", "affinity", "workerSpec")


class _Format(Shaped, frozen=True):
    name: str = ""
    auto_select: bool = False
    priority: int = 0


class _Model(Shaped, frozen=True):
    model_format: _Format = _Format()
    runtime: str = ""
    protocol_version: str = ""
    storage_uri: str = ""


class _Component(Shaped, frozen=True):
    min_replicas: Annotated[int, Meta(ge=0)] = 1
    containers: tuple[Object, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    worker_spec: Object | None = None
    canary_traffic_percent: int | None = None


class _Runtime(_Component, frozen=True):
    supported_model_formats: tuple[_Format, ...] = ()
    protocol_versions: tuple[str, ...] = ()
    disabled: bool = False
    multi_model: bool = False


class _Service(Shaped, frozen=True):
    metadata: Metadata
    spec: Object


def resolve_inference_service(obj: Object, runtimes: Runtimes) -> Resolved:
    service = convert(obj, _Service, "InferenceService")
    refuse_near_misses(service.spec, _COMPONENTS, "spec.")
    if "predictor" not in service.spec:
        raise InvalidInputError("spec.predictor is missing")
    doubts: list[str] = []
    components = {
        name: _component(name, service.spec[name], service.metadata, runtimes, doubts)
        for name in _COMPONENTS
        if name in service.spec
    }
    if service.spec.get("canary"):
        doubts.append("has canary predictors, which were not counted")
    if service.metadata.annotations.get("serving.kserve.io/deploymentMode") == "ModelMesh":
        doubts.append("is served by ModelMesh's shared pods, and was counted as if it had its own")
    return Resolved(obj | {"spec": {"components": components}}, doubts)


def _component(name: str, written: Object, meta: Metadata, runtimes: Runtimes, doubts: list[str]) -> Object:
    component, place = convert(written, _Component, f"spec.{name}"), f"spec.{name}"
    refuse_near_misses(written, _OWN_FIELDS, f"{place}.")
    if component.worker_spec is not None:
        raise InvalidInputError(
            f"{place}.workerSpec spreads the model over nodes, and fastfit cannot tell its pods; "
            "add the InferenceService to `skip` to admit the rest"
        )
    if component.canary_traffic_percent is not None:
        doubts.append(f"keeps an older revision of its {name} running, which was not counted")
    pod = {key: value for key, value in written.items() if key in POD_FIELDS}
    notes = {
        "labels": meta.labels | component.labels,
        "annotations": meta.annotations | component.annotations,
    }
    notes["annotations"].pop("kubectl.kubernetes.io/last-applied-configuration", None)
    template: Object = {"metadata": notes, "spec": pod}
    if key := next((each for each in ("model", *_FORMATS, "art") if each in written), ""):
        model = convert(written[key], _Model, f"{place}.{key}")
        refuse_near_misses(written[key], ("resources",), f"{place}.{key}.")
        main = {"name": _MAIN} | {each: written[key][each] for each in _MODEL_FIELDS if each in written[key]}
        model_format = model.model_format.name or key
        if runtime := _runtime(model, model_format, runtimes):
            pod["containers"] = [main, *component.containers]
            template = patched(runtime, template)
        else:
            pod["containers"] = [_with_usual_requests(main, place), *component.containers]
            if key != "art":
                wanted = model.runtime or f"for {model_format}"
                doubts.append(
                    f"needs the serving runtime {wanted[:120]}, {NOT_FOUND}, so only its own resources "
                    "were counted, with 1 CPU and 2Gi where it names none"
                )
        if model.storage_uri.startswith("pvc://"):
            claim = {"claimName": model.storage_uri.removeprefix("pvc://").partition("/")[0]}
            volume = {"name": "kserve-pvc-source", "persistentVolumeClaim": claim}
            template = patched(template, {"spec": {"volumes": [volume]}})
    elif component.containers:
        first, *others = component.containers
        pod["containers"] = [_with_usual_requests(first, place), *others]
    else:
        raise InvalidInputError(f"{place} has neither a model nor containers")
    # One that scales to zero still starts with a pod, and needs one to answer.
    return {"minReplicas": max(component.min_replicas, 1), "template": template}


def _runtime(model: _Model, model_format: str, runtimes: Runtimes) -> Object | None:
    """The pod template of the one that is named, or else of the one that KServe would select."""
    ranked = []
    for (kind, name), found in runtimes.items():
        if model.runtime not in ("", name):
            continue
        try:
            runtime = convert(found.get("spec"), _Runtime, f"{kind}/{name}")
        except InvalidInputError:
            # One odd runtime must not stop the services that use another.
            continue
        if (priority := _priority(runtime, model, model_format)) is not None:
            pod = {key: value for key, value in found["spec"].items() if key in POD_FIELDS}
            template = {
                "metadata": {"labels": runtime.labels, "annotations": runtime.annotations},
                "spec": pod,
            }
            ranked.append(((kind == "ServingRuntime", priority), template))
    return max(ranked, key=lambda each: each[0])[1] if ranked else None


def _priority(runtime: _Runtime, model: _Model, model_format: str) -> int | None:
    """None if it cannot serve the model."""
    if runtime.disabled or runtime.multi_model or runtime.worker_spec is not None:
        return None
    if model.runtime:
        return 0
    if runtime.protocol_versions and model.protocol_version not in ("", *runtime.protocol_versions):
        return None
    formats = (each for each in runtime.supported_model_formats if each.name == model_format)
    return max((each.priority for each in formats if each.auto_select), default=None)


def _with_usual_requests(container: Object, place: str) -> Object:
    own = convert(container, Container, place).resources
    missing = {name: size for name, size in _USUAL.items() if name not in own.requests | own.limits}
    filled: Object = patched(container, {"resources": {"requests": missing}})
    return filled
