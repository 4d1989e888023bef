"""Large, lifelike clusters: mixed models, 30 labels a node, cards 70% full, pod objects of real size."""

import json
import random
from datetime import datetime, timedelta

import msgspec

from bench import mig
from extender.cluster.kinds import NODE, POD
from extender.cluster.memory import MemoryCluster
from extender.replay.manifests import registered_profile
from extender.runtime.runtime import Runtime
from extender.settings import Settings
from tests.e2e.builders import ALLOCATED, REGISTER
from tests.mig import ALLOCATIONS, entry

CARDS = 8
MODELS = [
    ("NVIDIA A10", 24576),
    ("NVIDIA A100-SXM4-80GB", 81920),
    ("NVIDIA L40S", 46068),
    ("NVIDIA Tesla T4", 15360),
]
NAMESPACES = [f"team-{number:02}" for number in range(40)]
SHARES_MIB = [2048, 3000, 4096, 6144, 8192, 10240, 12288, 16384, 20000, 24576, 40960]

_FIRST_MADE = datetime(2026, 1, 2, 3, 4, 5)
_encode = msgspec.json.encode
# Fields that fastfit skips, but must read past: they are most of a real pod's 5 kB.
MANAGED_FIELDS = msgspec.Raw(
    _encode(
        [
            {
                "manager": manager,
                "operation": "Update",
                "apiVersion": "v1",
                "time": "2026-01-02T03:04:05Z",
                "fieldsType": "FieldsV1",
                "fieldsV1": {
                    f"f:{part}": {f'k:{{"name":"field-{n}"}}': {".": {}, "f:value": {}} for n in range(14)}
                    for part in parts
                },
            }
            for manager, parts in [("kube-controller-manager", ["metadata", "spec"]), ("kubelet", ["status"])]
        ]
    )
)
_ENV = msgspec.Raw(_encode([{"name": f"SETTING_{n}", "value": f"value-of-setting-{n}"} for n in range(12)]))
_TOLERATIONS = [
    {
        "key": f"node.kubernetes.io/{key}",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 300,
    }
    for key in ("not-ready", "unreachable")
]
_CONDITIONS = msgspec.Raw(
    _encode(
        [
            {"type": kind, "status": "True", "lastTransitionTime": "2026-01-02T03:04:05Z"}
            for kind in (
                "PodReadyToStartContainers",
                "Initialized",
                "Ready",
                "ContainersReady",
                "PodScheduled",
            )
        ]
    )
)


def node_name(index):
    return f"gpu-node-{index:05}"


def card_id(index, card):
    return f"GPU-{index:08x}-5f3a-4c1e-9b7d-{card:012x}"


def node(index, shared=True):
    """With `shared`, HAMi's plugin registers the cards. Otherwise the node only counts them."""
    name, (model, memory) = node_name(index), MODELS[index % len(MODELS)]
    labels = {f"example.com/feature-{n}": "true" for n in range(24)} | {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "topology.kubernetes.io/zone": f"zone-{index % 3}",
        "nvidia.com/gpu.product": model.replace(" ", "-"),
        "nvidia.com/gpu.memory": str(memory),
    }
    common = {
        "count": 10,
        "devmem": memory,
        "devcore": 100,
        "type": model,
        "mode": "hami-core",
        "health": True,
    }
    cards = [{"id": card_id(index, n), "index": n, "numa": n // 4} | common for n in range(CARDS)]
    amounts = {"cpu": "96", "memory": "768Gi", "ephemeral-storage": "2Ti", "pods": "110"}
    amounts["nvidia.com/gpu"] = str(CARDS * 10 if shared else CARDS)
    annotations = {"hami.io/node-nvidia-register": json.dumps(cards)} if shared else {}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "resourceVersion": "1", "labels": labels, "annotations": annotations},
        "status": {
            "allocatable": amounts,
            "capacity": amounts,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def pod(name, namespace, cpu, memory, gpu=None, version="1"):
    """A pending pod. `gpu` holds its GPU resources. Encode it with msgspec, since parts are JSON already."""
    amounts = {"cpu": cpu, "memory": memory} | (gpu or {})
    app = name.rpartition("-")[0]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "uid": f"{name:0>36}",
            "resourceVersion": version,
            "creationTimestamp": "2026-01-02T03:04:05Z",
            "labels": {"app.kubernetes.io/name": app, "app.kubernetes.io/instance": app, "tier": "backend"},
            "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "9090"},
            "ownerReferences": [
                {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": f"{app:0>36}"}
            ],
            "managedFields": MANAGED_FIELDS,
        },
        "spec": {
            "schedulerName": "fastfit",
            "tolerations": _TOLERATIONS,
            "volumes": [
                {"name": "scratch", "emptyDir": {}},
                {"name": "settings", "configMap": {"name": app}},
            ],
            "containers": [
                {
                    "name": "main",
                    "image": f"example.com/{app}:1.2.3",
                    "env": _ENV,
                    "ports": [{"containerPort": 8080, "protocol": "TCP"}],
                    "resources": {"requests": amounts, "limits": amounts},
                    "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
                }
            ],
        },
        "status": {"phase": "Pending"},
    }


def pods_on(index, count=30, gpu_pods=10):
    """One node's running pods. Its cards are 70% full on average, and unevenly so."""
    rng = random.Random(index)
    memory = MODELS[index % len(MODELS)][1]
    fullness = rng.uniform(0.45, 0.95)
    for slot in range(count):
        # Each app has some 50 replicas.
        app = (index // 50) * count + slot
        name, namespace = f"app{app}-{index:05}", NAMESPACES[app % len(NAMESPACES)]
        version = str(100_000_000 + index * count + slot)
        if slot < gpu_pods:
            card = slot % CARDS
            sharers = len(range(card, gpu_pods, CARDS))
            part = min(fullness + rng.uniform(-0.3, 0.35), 1.0) / sharers
            mib = max(int(memory * part) // 256 * 256, 256)
            gpu = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": str(mib)}
            running = pod(name, namespace, str(2 + 2 * (app % 3)), f"{16 * (1 + app % 3)}Gi", gpu, version)
            devices = f"{card_id(index, card)},NVIDIA,{mib},0:;"
            running["metadata"]["annotations"] |= {
                "hami.io/vgpu-devices-allocated": devices,
                "hami.io/vgpu-devices-to-allocate": ";",
                "hami.io/vgpu-node": node_name(index),
                "hami.io/bind-phase": "success",
            }
        else:
            running = pod(name, namespace, f"{250 * (1 + app % 6)}m", f"{1 + app % 8}Gi", None, version)
        # An app's pods were made over a few seconds.
        made = _FIRST_MADE - timedelta(seconds=60 * app + index % 5)
        running["metadata"]["creationTimestamp"] = f"{made:%Y-%m-%dT%H:%M:%SZ}"
        running["spec"]["nodeName"] = node_name(index)
        running["status"] = {"phase": "Running", "conditions": _CONDITIONS, "podIP": "10.1.2.3"}
        yield running


def mig_node(index):
    """The same node with A100s of 80 GB in MIG mode."""
    made = node(index)
    common = {"count": 7, "devmem": 81920, "type": "NVIDIA A100-SXM4-80GB", "mode": "mig"}
    common["migProfiles"] = [registered_profile(each) for each in mig.A100]
    annotations = made["metadata"]["annotations"]
    annotations[REGISTER] = json.dumps([card | common for card in json.loads(annotations[REGISTER])])
    return made


def mig_pods_on(index):
    """As many pods, each GPU pod with an instance at any free placement, as departures would leave them."""
    rng, used = random.Random(index), [set() for _ in range(CARDS)]
    for slot, running in enumerate(pods_on(index)):
        annotations, card = running["metadata"]["annotations"], slot % CARDS
        if ALLOCATED in annotations:
            profile = rng.choice(mig.A100[:3] if slot < 2 or slot >= CARDS else mig.A100[1:])
            start = rng.choice(
                [at for at in profile.starts if used[card].isdisjoint(range(at, at + profile.size))]
            )
            used[card].update(range(start, start + profile.size))
            running["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpumem"] = str(profile.mib)
            annotations[ALLOCATED] = f"{card_id(index, card)},NVIDIA,{profile.mib},{profile.cores}:;"
            annotations[ALLOCATIONS] = json.dumps(
                [entry(card_id(index, card), profile.name, start, profile.size)]
            )
        yield running


def arrivals(count, seed=0, prefix="new"):
    """Varied GPU pods: usual and arbitrary shares, percentages, two cards, and a selector now and then."""
    rng = random.Random(seed)
    for number in range(count):
        draw, gpu = rng.random(), {"nvidia.com/gpu": "1"}
        if draw < 0.55:
            gpu["nvidia.com/gpumem"] = str(rng.choice(SHARES_MIB))
        elif draw < 0.8:
            gpu |= {"nvidia.com/gpumem": str(rng.randrange(1000, 30000)), "nvidia.com/gpucores": "20"}
        elif draw < 0.9:
            gpu["nvidia.com/gpumem-percentage"] = str(rng.choice([25, 50]))
        else:
            gpu = {"nvidia.com/gpu": "2", "nvidia.com/gpumem": str(rng.choice(SHARES_MIB[:6]))}
        name, cpu = f"{prefix}-{seed}x{number}", rng.choice([1, 2, 4, 8])
        arrival = pod(name, rng.choice(NAMESPACES), str(cpu), f"{4 * cpu}Gi", gpu)
        if rng.random() < 0.2:
            arrival["spec"]["nodeSelector"] = {"topology.kubernetes.io/zone": f"zone-{rng.randrange(3)}"}
        yield arrival


def plain(obj):
    """The same object as ordinary dicts and lists."""
    return msgspec.json.decode(_encode(obj))


def loaded_runtime(nodes, pods_per_node=30, settings=None):
    """The objects go straight into the ledger: the cluster in memory, which is for writes, lacks them."""
    runtime = Runtime(MemoryCluster(), settings or Settings())
    handlers = runtime.core.handlers
    for index in range(nodes):
        handlers[NODE].apply(_encode(node(index)))
        for running in pods_on(index, pods_per_node):
            handlers[POD].apply(_encode(running))
    runtime.core.ledger.refresh()
    return runtime
