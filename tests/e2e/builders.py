"""Nodes and pods as plain dicts, in the forms that HAMi and its users write."""

import json

GPU = "nvidia.com/gpu"
GPU_MEMORY = "nvidia.com/gpumem"
GPU_CORES = "nvidia.com/gpucores"
REGISTER = "hami.io/node-nvidia-register"
LOCK = "hami.io/mutex.lock"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
ALLOCATED = "hami.io/vgpu-devices-allocated"
ASSIGNED_NODE = "hami.io/vgpu-node"
BIND_PHASE = "hami.io/bind-phase"
BIND_TIME = "hami.io/bind-time"


def card(uuid: str, memory: int, slots: int = 10, **fields) -> dict:
    """`fields` are the plugin's own, such as health, numa, type and mode."""
    usual = {"devcore": 100, "type": "NVIDIA A10", "mode": "hami-core", "health": True}
    return {"id": uuid, "count": slots, "devmem": memory} | usual | fields


def registration(cards: list[dict]) -> str:
    """The plugin leaves out zero values."""
    numbered = [{"index": index} | each for index, each in enumerate(cards)]
    return json.dumps([{key: value for key, value in each.items() if value} for each in numbered])


def node(
    name: str,
    cards=(),
    *,
    slots: int = 10,
    cpu: str = "64",
    memory: str = "512Gi",
    pods: int = 500,
    allocatable: dict | None = None,
    labels: dict | None = None,
    annotations: dict | None = None,
    **spec,
) -> dict:
    """`cards` are sizes in MiB, which get the ids GPU-<name>-<index>, or results of `card`."""
    cards = [
        each if isinstance(each, dict) else card(f"GPU-{name}-{index}", each, slots)
        for index, each in enumerate(cards)
    ]
    resources = {"cpu": cpu, "memory": memory, "ephemeral-storage": "1Ti", "pods": str(pods)}
    if cards:
        resources[GPU] = str(sum(each["count"] for each in cards))
    resources |= allocatable or {}
    metadata = {
        "name": name,
        "labels": {"kubernetes.io/hostname": name} | (labels or {}),
        "annotations": ({REGISTER: registration(cards)} if cards else {}) | (annotations or {}),
    }
    status = {
        "capacity": resources,
        "allocatable": dict(resources),
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec, "status": status}


def container(
    name: str = "main",
    gpumem: int | None = None,
    *,
    gpus: int | None = None,
    cores: int | None = None,
    cpu: str | None = None,
    memory: str | None = None,
    limits: dict | None = None,
    **fields,
) -> dict:
    """`gpumem` is MiB on each card, and implies one card. `gpus` alone takes whole cards."""
    if gpus is None and (gpumem or cores):
        gpus = 1
    named = {GPU: gpus, GPU_MEMORY: gpumem, GPU_CORES: cores, "cpu": cpu, "memory": memory} | (limits or {})
    amounts = {resource: str(amount) for resource, amount in named.items() if amount is not None}
    return {"name": name, "image": "app", "resources": {"limits": amounts}} | fields


def pod(
    name: str,
    gpumem: int | None = None,
    *,
    gpus: int | None = None,
    cores: int | None = None,
    cpu: str | None = None,
    memory: str | None = None,
    limits: dict | None = None,
    namespace: str = "default",
    labels: dict | None = None,
    annotations: dict | None = None,
    **spec,
) -> dict:
    """`spec` adds or replaces fields, such as containers, nodeName and schedulerName."""
    main = container("main", gpumem, gpus=gpus, cores=cores, cpu=cpu, memory=memory, limits=limits)
    metadata = {
        "name": name,
        "namespace": namespace,
        "labels": labels or {},
        "annotations": annotations or {},
    }
    spec = {"schedulerName": "fastfit", "containers": [main]} | spec
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def placed_pod(name: str, node_name: str, uuid: str, gpumem: int, *, cores: int = 0, **options) -> dict:
    """A pod that has been given its share of one card. The stand-in for the plugin starts it as it is."""
    written = allocation(node_name, f"{uuid},NVIDIA,{gpumem},{cores}:;") | options.pop("annotations", {})
    return pod(name, gpumem, cores=cores or None, nodeName=node_name, annotations=written, **options)


def allocation(node_name: str, devices: str) -> dict:
    """The annotations of a pod that the plugin has served."""
    return {
        ALLOCATED: devices,
        TO_ALLOCATE: ";" * devices.count(";"),
        ASSIGNED_NODE: node_name,
        BIND_PHASE: "success",
        BIND_TIME: "1700000000",
    }


def namespace(name: str, labels: dict | None = None, annotations: dict | None = None) -> dict:
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}


def quota(name: str, hard: dict, namespace: str = "default") -> dict:
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}}


def running_status(pod: dict) -> dict:
    """What a kubelet reports once the init containers are done and the others have started."""

    def report(each: dict, lasting: bool) -> dict:
        state = {"running": {}} if lasting else {"terminated": {"exitCode": 0, "reason": "Completed"}}
        identity = {"name": each["name"], "image": each["image"], "imageID": ""}
        return identity | {"ready": True, "started": lasting, "restartCount": 0, "state": state}

    spec, conditions = pod["spec"], ("PodScheduled", "Initialized", "ContainersReady", "Ready")
    return {
        "phase": "Running",
        "conditions": [{"type": each, "status": "True"} for each in conditions],
        "initContainerStatuses": [
            report(each, each.get("restartPolicy") == "Always") for each in spec.get("initContainers", ())
        ],
        "containerStatuses": [report(each, True) for each in spec["containers"]],
    }
