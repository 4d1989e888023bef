"""The `autoscaling` block."""

import re
from typing import Annotated, Literal

from msgspec import Meta, field

from extender.settings.gpu import ResourceName
from extender.settings.section import Section
from extender.settings.server import ObjectName

KARPENTER_POOL = "karpenter.sh/nodepool"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"

_WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_Key = Annotated[str, Meta(pattern=rf"^([a-z0-9][-a-z0-9.]*/)?{_WORD}\Z", description="the key of a label")]
_Value = Annotated[str, Meta(pattern=rf"^({_WORD})?\Z", description="the value of a label")]
_Amount = Annotated[
    str,
    Meta(
        pattern=r"^[0-9]{1,13}(\.[0-9]{1,3})?([mkMGT]|[KMGT]i)?\Z", description="an amount such as 8 or 64Gi"
    ),
]


class NodeTaint(Section, frozen=True):
    key: _Key
    value: _Value = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] = "NoSchedule"


class DeclaredType(Section, frozen=True):
    """What a node of a group is like, for when the group has none."""

    # The labels by which the autoscaler tells this group from all others.
    selector: Annotated[dict[_Key, _Value], Meta(min_length=1)]
    # What is left for pods.
    cpu: _Amount
    memory: _Amount
    cards: Annotated[int, Meta(ge=1, le=1024)]
    # MiB on each card.
    card_memory: Annotated[int, Meta(ge=1, le=4_000_000)]
    card_model: str = ""
    # How many containers may share a card. With 1, the node's plugin only counts cards.
    slots: Annotated[int, Meta(ge=1, le=1024)] = 10
    # Default: `gpu.resources.count`.
    resource: ResourceName | None = None
    # Other labels and resources that pods ask for.
    labels: dict[_Key, _Value] = field(default_factory=dict)
    allocatable: dict[_Key, _Amount] = field(default_factory=dict)
    taints: tuple[NodeTaint, ...] = ()

    def __post_init__(self) -> None:
        if KARPENTER_POOL in self.selector and INSTANCE_TYPE not in self.selector:
            raise ValueError(f"add {INSTANCE_TYPE} to the selector, or Karpenter may start any type of node")
        if not re.search("[1-9]", self.cpu) or not re.search("[1-9]", self.memory):
            raise ValueError("a node's cpu and memory must be more than 0")


class AutoscalingSettings(Section, frozen=True):
    # Whether fastfit asks an autoscaler for nodes, and keeps it from removing those that are needed.
    enabled: bool = False
    # The most nodes that are asked for, or are on their way, at once.
    max_nodes: Annotated[int, Meta(ge=0, le=200)] = 10
    # How long a node may take to come, and then to register its cards.
    wait_seconds: Annotated[int, Meta(ge=1, le=86400)] = 600
    # Nodes that agree on these labels are of one type. A node with none of them is not autoscaled.
    group_labels: tuple[_Key, ...] = (
        KARPENTER_POOL,
        "eks.amazonaws.com/nodegroup",
        "alpha.eksctl.io/nodegroup-name",
        "cloud.google.com/gke-nodepool",
        "kubernetes.azure.com/agentpool",
        INSTANCE_TYPE,
    )
    node_types: tuple[DeclaredType, ...] = ()
    # The pod that this replica runs in. It owns the placeholders, so they go when it does.
    own_pod: ObjectName = ""
