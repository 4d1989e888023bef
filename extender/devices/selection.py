"""What a pod's annotations say about which cards it takes, and how they are chosen."""

from collections.abc import Mapping
from functools import partial
from typing import cast, get_args

from msgspec import Struct, structs

from extender.devices.cards import MAX_MEMORY_MIB
from extender.model import quantity
from extender.model.errors import InvalidInputError, quoted
from extender.settings.gpu import CardPolicyName, GpuSettings, PolicyName

USE_MODELS = "nvidia.com/use-gputype"
AVOID_MODELS = "nvidia.com/nouse-gputype"
USE_IDS = "nvidia.com/use-gpuuuid"
AVOID_IDS = "nvidia.com/nouse-gpuuuid"
NUMA_BIND = "nvidia.com/numa-bind"
MODE = "nvidia.com/vgpu-mode"
NODE_POLICY = "hami.io/node-scheduler-policy"
CARD_POLICY = "hami.io/gpu-scheduler-policy"
WEIGHTS = "hami.io/device-scoring-weights"
MIN_MEMORY = "fastfit.dev/min-card-memory"
KEYS = (
    USE_MODELS,
    AVOID_MODELS,
    USE_IDS,
    AVOID_IDS,
    NUMA_BIND,
    MODE,
    NODE_POLICY,
    CARD_POLICY,
    WEIGHTS,
    MIN_MEMORY,
)


class Selection(Struct, frozen=True, gc=False):
    node_policy: PolicyName
    card_policy: PolicyName
    use_models: tuple[str, ...] = ()
    avoid_models: tuple[str, ...] = ()
    use_ids: frozenset[str] = frozenset()
    avoid_ids: frozenset[str] = frozenset()
    modes: tuple[str, ...] = ()
    same_numa: bool = False
    # What fastfit does not grant, and what it does instead.
    warnings: tuple[str, ...] = ()
    # The card policies `topology-aware` and `mutex`, which combine with any other.
    by_links: bool = False
    mutex: bool = False
    # For another vendor's cards, the fields that its annotations have set, each with its annotation.
    named: tuple[tuple[str, str], ...] | None = None
    # For a pod that chooses differently among each vendor's cards, its choice for each count resource.
    parts: tuple[tuple[str, "Selection"], ...] = ()

    @property
    def picky(self) -> bool:
        return bool(self.use_models or self.avoid_models or self.modes)

    def without_filters(self) -> "Selection":
        none = frozenset[str]()
        return structs.replace(
            self, use_models=(), avoid_models=(), use_ids=none, avoid_ids=none, modes=(), same_numa=False
        )

    def of(self, resource: str) -> "Selection":
        """The choice among one vendor's cards."""
        part = dict(self.parts).get(resource, self)
        return part.narrowed(self.use_ids) if self.use_ids else part

    def narrowed(self, ids: frozenset[str]) -> "Selection":
        # No card has an empty id, whereas no ids at all would allow every card.
        return structs.replace(self, use_ids=ids & (self.use_ids or ids) or frozenset([""]))

    def allows(self, model: str, mode: str) -> bool:
        """Models match as substrings in any case, so A10 matches A100 too."""
        model = plain_model(model)
        return (
            (not self.use_models or any(each in model for each in self.use_models))
            and not any(each in model for each in self.avoid_models)
            and (not self.modes or mode in self.modes)
        )


def read_selection(annotations: Mapping[str, str], settings: GpuSettings) -> Selection:
    warnings: list[str] = []

    listed = partial(listed_in, annotations)

    def policies(key: str, supported: tuple[str, ...], default: str) -> list[str]:
        chosen = [each for each in listed(key) if each in supported] or [default]
        if unknown := [each for each in listed(key) if each not in supported]:
            warnings.append(f"{key}: {quoted(','.join(unknown))} is not supported; using {chosen[0]}")
        return chosen

    for_node = policies(NODE_POLICY, get_args(PolicyName), settings.node_policy)
    for_cards = policies(CARD_POLICY, get_args(CardPolicyName), settings.card_policy)
    orders = [
        each for each in (*for_cards, settings.card_policy, "fragmentation") if each in get_args(PolicyName)
    ]
    if WEIGHTS in annotations:
        warnings.append(f"{WEIGHTS} is not supported, and is ignored")
    return Selection(
        node_policy=cast(PolicyName, for_node[0]),
        card_policy=cast(PolicyName, orders[0]),
        use_models=tuple(map(plain_model, listed(USE_MODELS))),
        avoid_models=tuple(map(plain_model, listed(AVOID_MODELS))),
        use_ids=frozenset(listed(USE_IDS)),
        avoid_ids=frozenset(listed(AVOID_IDS)),
        modes=listed(MODE),
        same_numa=annotations.get(NUMA_BIND) in ("1", "t", "T", "true", "True", "TRUE"),
        warnings=tuple(warnings),
        by_links="topology-aware" in for_cards,
        mutex="mutex" in for_cards,
    )


def listed_in(annotations: Mapping[str, str], key: str) -> tuple[str, ...]:
    return tuple(item for part in annotations.get(key, "").split(",") if (item := part.strip()))


def minimum_card_memory(annotations: Mapping[str, str]) -> int:
    """Return MiB, or 0 when the pod names no minimum."""
    if MIN_MEMORY not in annotations:
        return 0
    text = annotations[MIN_MEMORY]
    size = quantity.to_units(quantity.amount(text, f"annotation {MIN_MEMORY}"))
    if 0 < size < quantity.MIB:
        raise InvalidInputError(f"annotation {MIN_MEMORY}: {quoted(text)} is under 1Mi; write it like 24Gi")
    return min(-(-size // quantity.MIB), MAX_MEMORY_MIB)


def plain_model(model: str) -> str:
    """Node labels spell a model with hyphens or underscores where HAMi has spaces."""
    return model.upper().replace("-", " ").replace("_", " ")
