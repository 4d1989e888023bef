"""What happens to a pod as it is created. Applying it twice changes nothing more."""

import re
from typing import Any, NamedTuple

from msgspec import field

from extender.devices.asks import Ask, impossible_asks, read_asks, share_resources
from extender.devices.cards import MAX_MEMORY_MIB
from extender.devices.hami import allocation
from extender.devices.selection import minimum_card_memory, read_selection
from extender.model import quantity
from extender.model.decoding import convert, tidy
from extender.model.errors import InvalidInputError, quoted
from extender.model.objects import Container, Metadata, Pod, Present, Shaped
from extender.settings import Settings

Object = dict[str, Any]

OPT_OUT_LABELS = ("fastfit.dev/webhook", "hami.io/webhook")
OPT_OUT = "ignore"
DEFAULT_SHARE = "fastfit.dev/default-gpu-memory"

_ALLOCATION_KEYS = (*allocation.KEYS, "hami.io/vgpu-mig-allocations")
_MIRROR = "kubernetes.io/config.mirror"


class Mutation(NamedTuple):
    pod: Object
    warnings: tuple[str, ...] = ()
    # What the pod now asks of cards. Empty for one that is none of fastfit's business.
    asks: tuple[Ask, ...] = ()


class _Security(Shaped, frozen=True):
    privileged: bool = False


class _Claims(Shaped, frozen=True):
    claims: tuple[Present, ...] = ()


class _Extras(Shaped, frozen=True):
    """The fields of a container that only the webhook reads."""

    env: tuple[Present, ...] = ()
    security_context: _Security = _Security()
    resources: _Claims = field(default_factory=_Claims)


def routed_schedulers(settings: Settings) -> tuple[str, ...]:
    """A GPU pod that names one of these goes to fastfit."""
    names = ("default-scheduler", *settings.scheduler_names, *settings.webhook.other_schedulers)
    return tuple(dict.fromkeys(names))


def opted_out(*holders: Metadata) -> bool:
    return any(meta.labels.get(key) == OPT_OUT for meta in holders for key in OPT_OUT_LABELS)


def mutate(pod: Object, namespace: Metadata, settings: Settings, claimed: bool = False) -> Mutation:
    """Return a changed copy, or raise InvalidInputError with the fix.

    A `claimed` pod goes to fastfit whatever it asks for and whichever scheduler it names.
    """
    read = convert(pod, Pod, "pod")
    pod = tidy(pod)
    if opted_out(read.metadata, namespace):
        return Mutation(pod)
    _strip_allocation(pod.get("metadata", {}))
    scheduler = read.spec.scheduler_name or "default-scheduler"
    # A static pod runs whatever is said here, and without its mirror nobody would count it.
    if _MIRROR in read.metadata.annotations or not (claimed or scheduler in routed_schedulers(settings)):
        return Mutation(pod)
    if not read.spec.containers:
        raise InvalidInputError("the pod has no containers in spec.containers")
    if problems := list(impossible_asks(read.spec, settings.gpu)):
        raise InvalidInputError("; ".join(problems))
    asks = read_asks(read.spec, settings.gpu)
    _mutate_containers(pod["spec"], read, asks, namespace, settings)
    if (asks or claimed or scheduler in settings.scheduler_names) and not read.spec.node_name:
        pod["spec"]["schedulerName"] = settings.scheduler_name
    if not asks:
        return Mutation(pod)
    minimum = minimum_card_memory(read.metadata.annotations)
    warnings = read_selection(read.metadata.annotations, settings.gpu).warnings
    return Mutation(pod, warnings, read_asks(convert(pod, Pod, "pod").spec, settings.gpu, minimum))


def _strip_allocation(metadata: Object) -> None:
    """Only bind may write these. A new pod has them when it was copied from one that ran."""
    for key in _ALLOCATION_KEYS:
        metadata.get("annotations", {}).pop(key, None)
    metadata.get("labels", {}).pop(allocation.NODE, None)


def _mutate_containers(
    spec: Object, read: Pod, asks: tuple[Ask, ...], namespace: Metadata, settings: Settings
) -> None:
    names, webhook = settings.gpu.resources, settings.webhook
    nvidia = {ask.position: ask for ask in asks if ask.resource == names.count}
    if nvidia and read.spec.node_name:
        raise InvalidInputError(
            "a GPU pod with spec.nodeName skips the scheduler, so it would get no card; "
            "select the node with a nodeSelector on kubernetes.io/hostname"
        )
    if nvidia and webhook.runtime_class_name and not spec.get("runtimeClassName"):
        spec["runtimeClassName"] = webhook.runtime_class_name
    blocks = [*spec.get("initContainers", ()), *spec["containers"]]
    for position, container in enumerate(read.spec.init_containers + read.spec.containers):
        block = blocks[position]
        extras = convert(block, _Extras, f"container {container.name!r}")
        if nvidia and extras.security_context.privileged:
            raise InvalidInputError(
                f"container {container.name!r} is privileged, so it would see every card on the node; "
                "remove securityContext.privileged"
            )
        named = container.resources.requests | container.resources.limits
        if position not in nvidia:
            if webhook.hide_cards and not (extras.resources.claims or _has_other_nvidia(container, settings)):
                _set_variable(block, "NVIDIA_VISIBLE_DEVICES", "none")
            continue
        limits = block["resources"].setdefault("limits", {})
        # The kubelet calls the device plugin only for a container that names the count.
        if not nvidia[position].counted:
            limits[names.count] = str(nvidia[position].count)
        if names.memory not in named and names.memory_percentage not in named:
            limits |= _default_share(read.metadata, namespace, settings)
        if names.priority in named:
            level = quantity.to_units(quantity.amount(named[names.priority], names.priority))
            _set_variable(block, "CUDA_TASK_PRIORITY", str(level))
        if webhook.core_policy != "default":
            _set_variable(block, "GPU_CORE_UTILIZATION_POLICY", webhook.core_policy)


def _has_other_nvidia(container: Container, settings: Settings) -> bool:
    """A MIG slice or a GB10 comes from another plugin, whose variable the pod's own would override."""
    ours = (settings.gpu.resources.count, *share_resources(settings.gpu))
    limits = container.resources.limits
    return any(
        name.startswith("nvidia.com/") and name not in ours and quantity.parse(limits[name])
        for name in limits
    )


def _default_share(pod: Metadata, namespace: Metadata, settings: Settings) -> dict[str, str]:
    if DEFAULT_SHARE in pod.annotations:
        text, where = pod.annotations[DEFAULT_SHARE], f"annotation {DEFAULT_SHARE}"
    elif DEFAULT_SHARE in namespace.annotations:
        text = namespace.annotations[DEFAULT_SHARE]
        where = f"annotation {DEFAULT_SHARE} of namespace {namespace.name}"
    else:
        return {}
    names = settings.gpu.resources
    if text.endswith("%"):
        if not re.fullmatch(r"(100|[1-9][0-9]?)%", text):
            raise InvalidInputError(f"{where}: {quoted(text)} is not a whole percentage from 1% to 100%")
        return {names.memory_percentage: text[:-1]}
    size = quantity.to_units(quantity.amount(text, where))
    if not quantity.MIB <= size <= MAX_MEMORY_MIB * quantity.MIB:
        raise InvalidInputError(f"{where}: {quoted(text)} is no size for a card; write it like 8Gi or 25%")
    return {names.memory: str(-(-size // (quantity.MIB * settings.gpu.memory_factor)))}


def _set_variable(container: Object, name: str, value: str) -> None:
    wanted = {"name": name, "value": value}
    env = container.get("env", [])
    if [each for each in env if each.get("name") == name] != [wanted]:
        container["env"] = [*(each for each in env if each.get("name") != name), wanted]
