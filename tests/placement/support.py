"""Nodes with a hostname, and pods that run on them."""

from extender.placement.imagined import HOSTNAME
from tests.manifests import container, node, pod

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SPREAD = [{"topologyKey": HOSTNAME, "maxSkew": 1, "labelSelector": {"matchLabels": {"app": "mover"}}}]


def host(name, cards=(1000,), labels=None, **more):
    return node(name, cards, {HOSTNAME: name} | (labels or {}), **more)


def running(name, on, mib=0, app="", owner=("ReplicaSet", "web-5d"), **spec):
    cards = f"{on}-0,NVIDIA,{mib},0:;" if mib else None
    made = pod(name, container(mib or None), on=on, cards=cards, **spec)
    made["metadata"]["labels"] = {"app": app or name}
    if owner:
        made["metadata"]["ownerReferences"] = [{"kind": owner[0], "name": owner[1], "controller": True}]
    return made


def term(app, **more):
    return {REQUIRED: [{"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}} | more]}


def on_host(name):
    return {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [name]}]}]
    }


def local_volume(claim, at):
    return [
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": claim, "namespace": "default"},
            "spec": {"volumeName": f"pv-{claim}"},
        },
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": f"pv-{claim}"},
            "spec": {"nodeAffinity": {"required": on_host(at)}},
        },
    ]
