"""Pods that stand for one new node each.

No scheduler serves them, so they are never bound, hold no room and start no container. fastfit itself marks
them unschedulable, which is what autoscalers look for. They request nothing: an autoscaler that also sees
some of the real pods then plans one node for both, and not one each.
"""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from extender.ledger.nodes import NodeRecord
from extender.ledger.records import PodRecord
from extender.model.wording import timestamp
from extender.placement.imagined import HOSTNAME
from extender.queue.autoscaling.node_types import Selector
from extender.scheduling.mutation import OPT_OUT, OPT_OUT_LABELS
from extender.settings.autoscaling import KARPENTER_POOL

# Its value is the digest of the placeholder's target.
PLACEHOLDER = "fastfit.dev/placeholder"
NO_SCHEDULER = "fastfit-placeholder"

_IMAGE = "registry.k8s.io/pause:3.10"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

Object = dict[str, Any]


class Target(NamedTuple):
    """A node that has these labels, and is none of the present ones."""

    selector: Selector
    # Their host names. An autoscaler would find room for the placeholder on any of them.
    present: tuple[str, ...]

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:10]

    def names(self, count: int) -> list[str]:
        """Any leader gives the same, so none adds to the placeholders of another."""
        digest = self.digest
        return [f"fastfit-node-{digest}-{index}" for index in range(count)]


def target_for(selector: Selector, nodes: Iterable[NodeRecord]) -> Target:
    wanted = dict(selector).items()
    present = {node.labels.get(HOSTNAME, "") for node in nodes if wanted <= node.labels.items()}
    return Target(selector, tuple(sorted(present - {""})))


def is_placeholder(pod: PodRecord) -> bool:
    return pod.scheduler == NO_SCHEDULER and PLACEHOLDER in pod.labels


def manifest(name: str, namespace: str, target: Target, owner: PodRecord | None) -> Object:
    labels = {PLACEHOLDER: target.digest} | dict.fromkeys(OPT_OUT_LABELS, OPT_OUT)
    owners = [{"apiVersion": "v1", "kind": "Pod", "name": owner.name, "uid": owner.uid}] if owner else []
    others = {"matchExpressions": [{"key": PLACEHOLDER, "operator": "Exists"}]}
    apart = {"podAntiAffinity": {_REQUIRED: [{"topologyKey": HOSTNAME, "labelSelector": others}]}}
    container = {
        "name": "never-started",
        "image": _IMAGE,
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels, "ownerReferences": owners},
        "spec": {
            "schedulerName": NO_SCHEDULER,
            "nodeSelector": dict(target.selector),
            "affinity": apart | _away_from_present(target),
            "tolerations": [{"operator": "Exists"}],
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": 65532,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
        },
    }


def unschedulable(now: float) -> Object:
    """The patch for its status."""
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": "fastfit asks the autoscaler for a node with this pod, which never runs",
        "lastTransitionTime": timestamp(now),
    }
    return {"status": {"conditions": [condition]}}


def _away_from_present(target: Target) -> Object:
    """Karpenter ignores a pod that requires anything of the host name, but adds a node to meet a preference.

    cluster-autoscaler ignores preferences. No other label would do there, since it copies a present node's.
    """
    if not target.present:
        return {}
    term = {"matchExpressions": [{"key": HOSTNAME, "operator": "NotIn", "values": target.present}]}
    if KARPENTER_POOL in dict(target.selector):
        return {"nodeAffinity": {_PREFERRED: [{"weight": 100, "preference": term}]}}
    return {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": [term]}}}
