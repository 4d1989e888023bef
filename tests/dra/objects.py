"""DRA objects as the two drivers and their users write them. An API server accepts them all."""

from tests.e2e import builders

NVIDIA, HAMI = "gpu.nvidia.com", "hami-core-gpu.project-hami.io"


def _object(kind, name, spec, namespace=None):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec}


def device_class(driver, extended=None, **spec):
    kind = "hami-gpu" if driver == HAMI else "gpu"
    expression = f"device.driver == '{driver}' && device.attributes['{driver}'].type == '{kind}'"
    spec |= {"selectors": selectors(expression)} | ({"extendedResourceName": extended} if extended else {})
    return _object("DeviceClass", driver, spec)


def selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def whole(name, uuid, mib=16384, model="NVIDIA T4", capability="7.5.0", **more):
    attributes = {
        "type": {"string": "gpu"},
        "uuid": {"string": uuid},
        "productName": {"string": model},
        "cudaComputeCapability": {"version": capability},
    }
    return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": f"{mib}Mi"}}} | more


def shared(name, uuid, mib=16384, policy=None, **more):
    device, size = whole(name, uuid, mib, **more), f"{mib}Mi"
    device["attributes"]["type"] = {"string": "hami-gpu"}
    memory = policy or {"default": size, "validRange": {"min": "1Mi", "max": size, "step": "1Mi"}}
    cores = {"default": "100", "validRange": {"min": "0", "max": "100", "step": "1"}}
    capacity = {
        "memory": {"value": size, "requestPolicy": memory},
        "cores": {"value": "100", "requestPolicy": cores},
    }
    return device | {"allowMultipleAllocations": True, "capacity": capacity}


def resource_slice(name, node, driver, devices, generation=1, slices=1):
    pool = {"name": node, "generation": generation, "resourceSliceCount": slices}
    return _object(
        "ResourceSlice", name, {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    )


def gpu_node(name, driver, *sizes, **more):
    """A node and its slices, one to a card. The devices are `gpu-0` and so on, with ids like `<node>-0`."""
    make = shared if driver == HAMI else whole
    devices = [make(f"gpu-{n}", f"{name}-{n}", mib, **more) for n, mib in enumerate(sizes)]
    return [
        builders.node(name),
        *(
            resource_slice(f"{name}-{n}", name, driver, [each], slices=len(devices))
            for n, each in enumerate(devices)
        ),
    ]


def request(driver=HAMI, mib=None, cores=None, count=1, where=(), name="gpu", **more):
    exactly = {"deviceClassName": driver, "allocationMode": "ExactCount", "count": count} | more
    amounts = {} if mib is None else {"memory": f"{mib}Mi"}
    if cores is not None:
        amounts["cores"] = str(cores)
    if amounts:
        exactly["capacity"] = {"requests": amounts}
    if where:
        exactly["selectors"] = selectors(*where)
    return {"name": name, "exactly": exactly}


def claim(name, *requests, namespace="default", **devices):
    return _object("ResourceClaim", name, {"devices": {"requests": list(requests)} | devices}, namespace)


def one_device_a_request(manifest):
    """The same claim, in a form that kube-scheduler 1.34 survives.

    It takes a request's nth device for the nth of that device's slice, and panics if there is none.
    """
    requests, constraints = [], []
    for each in manifest["spec"]["devices"]["requests"]:
        exactly = each["exactly"]
        if exactly["count"] == 1:
            requests.append(each)
            continue
        names = [f"{each['name']}-{n}" for n in range(exactly["count"])]
        requests += [{"name": name, "exactly": exactly | {"count": 1}} for name in names]
        constraints.append({"requests": names, "distinctAttribute": f"{exactly['deviceClassName']}/uuid"})
    return manifest | {"spec": {"devices": {"requests": requests, "constraints": constraints}}}


def template(name, *requests, namespace="default", **devices):
    return _object(
        "ResourceClaimTemplate", name, {"spec": claim(name, *requests, **devices)["spec"]}, namespace
    )


def allocated(manifest, node, device, *pods, driver=HAMI, **consumed):
    """The claim with one device, reserved for those pods."""
    result = {"request": "gpu", "driver": driver, "pool": node, "device": device}
    if consumed:
        result |= {"consumedCapacity": consumed, "shareID": "11111111-2222-4333-8444-555555555555"}
    field = {"key": "metadata.name", "operator": "In", "values": [node]}
    allocation = {
        "devices": {"results": [result]},
        "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [field]}]},
    }
    users = [{"resource": "pods", "name": name, "uid": f"uid-{name}"} for name in pods]
    return manifest | {"status": {"allocation": allocation, "reservedFor": users}}


def pod(name, claim=None, template=None, namespace="default", metadata=None, **spec):
    source = {"resourceClaimName": claim} if claim else {"resourceClaimTemplateName": template}
    container = {"name": "main", "image": "app", "resources": {"claims": [{"name": "gpu"}]}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "uid": f"uid-{name}"} | (metadata or {}),
        "spec": {
            "containers": [container],
            "resourceClaims": [{"name": "gpu"} | source],
            "schedulerName": "fastfit",
        }
        | spec,
    }
