"""The `render` and `overcommit` blocks."""

from typing import Annotated, Literal

from msgspec import Meta, field

from extender.settings.section import Section

Ratio = Annotated[float, Meta(ge=1, le=1e6)]


class Ratios(Section, frozen=True):
    # None is the ratio under `default`, or else 1.
    cpu: Ratio | None = None
    memory: Ratio | None = None


class Overcommit(Section, frozen=True):
    default: Ratios = Ratios()
    dev: Ratios = Ratios()
    test: Ratios = Ratios()
    staging: Ratios = Ratios()


class TolerationSetting(Section, frozen=True, omit_defaults=True):
    key: str = ""
    operator: Literal["Exists", "Equal"] = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""


class NodeRule(Section, frozen=True, omit_defaults=True):
    """`{workspace}` in the key or a value stands for the group's workspace, in lower case."""

    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()


class RenderSettings(Section, frozen=True):
    env_prefix: Annotated[
        str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", description="a variable name such as FASTFIT")
    ] = "FASTFIT"
    cluster_info: dict[str, str] = field(default_factory=dict)
    # Empty is the cluster's default class.
    local_storage_class: str = ""
    tolerations: tuple[TolerationSetting, ...] = (
        TolerationSetting(key="node-role.kubernetes.io/lb", operator="Exists", effect="NoSchedule"),
        TolerationSetting(key="node-role.kubernetes.io/master", operator="Exists", effect="NoSchedule"),
    )
    # A node must pass all of them.
    node_affinity: tuple[NodeRule, ...] = (NodeRule(key="fastfit.dev/locked", operator="DoesNotExist"),)
    # Replicas prefer to differ in each of these node labels.
    spread_over: tuple[str, ...] = ("topology.kubernetes.io/zone", "kubernetes.io/hostname")
