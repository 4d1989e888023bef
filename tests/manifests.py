"""Bare manifests for tests that run in memory. An API server needs those of tests/e2e/builders.py."""

import json

import msgspec

from extender.cluster.memory import MemoryCluster
from extender.model.decoding import convert
from extender.model.objects import Pod
from extender.runtime.runtime import Runtime
from extender.settings import Settings
from tests.e2e import builders
from tests.e2e.builders import ALLOCATED, GPU, GPU_CORES, GPU_MEMORY, REGISTER

PERCENT = "nvidia.com/gpumem-percentage"


def card(card_id, memory=16384, **more):
    return builders.card(card_id, memory, **more)


def node(name, cards=(), labels=None, annotations=None, allocatable=None, **spec):
    """A card is a dict, or just its MiB; the ids are then `<node>-0`, `<node>-1` and so on."""
    cards = [
        card(f"{name}-{n}", each, index=n) if isinstance(each, int) else each for n, each in enumerate(cards)
    ]
    amounts = {"cpu": "16", "memory": "64Gi", "pods": "110"}
    registered = {}
    if cards:
        amounts[GPU] = str(sum(each["count"] for each in cards))
        registered[REGISTER] = json.dumps(cards)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels or {}, "annotations": registered | (annotations or {})},
        "spec": spec,
        "status": {"allocatable": amounts | (allocatable or {})},
    }


def container(mib=None, gpu=None, cores=None, percent=None, sidecar=False, **resources):
    gpu = 1 if gpu is None and (mib or cores or percent) else gpu
    limits = {GPU: gpu, GPU_MEMORY: mib, GPU_CORES: cores, PERCENT: percent} | resources
    made = {
        "resources": {"limits": {name: str(value) for name, value in limits.items() if value is not None}}
    }
    return made | ({"restartPolicy": "Always"} if sidecar else {})


def pod(
    name,
    *containers,
    inits=(),
    on=None,
    cards=None,
    namespace="default",
    annotations=None,
    status=None,
    **spec,
):
    """`on` binds it, and `cards` is its device string."""
    spec["containers"] = [{"name": f"c{n}"} | each for n, each in enumerate(containers or [{}])]
    spec["initContainers"] = [{"name": f"i{n}"} | each for n, each in enumerate(inits)]
    annotations = (annotations or {}) | ({ALLOCATED: cards} if cards else {})
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "uid": f"uid-{name}", "annotations": annotations},
        "spec": spec | ({"nodeName": on} if on else {}),
        "status": status or {},
    }


def quota(name, namespace="default", **hard):
    limits = {f"limits.nvidia.com/{key}": str(value) for key, value in hard.items()}
    return builders.quota(name, limits, namespace)


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0

    def __call__(self):
        return self.now


def runtime_with(*objects, clock=None, **settings):
    cluster = MemoryCluster()
    for each in objects:
        cluster.put(each)
    return Runtime(cluster, msgspec.convert(settings, Settings), clock or Clock())


def record(ledger, manifest):
    return ledger.read(convert(manifest, Pod, "pod"))


def used(fit):
    """Each card's used MiB, from the Python API."""
    return {each["id"]: each["usedMemoryMiB"] for view in fit.nodes() for each in view["cards"]}
