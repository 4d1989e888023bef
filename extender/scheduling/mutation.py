"""What happens to a pod as it is created. Applying it twice changes nothing more."""

import re
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

from msgspec import field

from extender.devices.asks import Ask, Terms, askers
from extender.devices.cards import MAX_MEMORY_MIB
from extender.devices.selection import minimum_card_memory
from extender.devices.source import SharingSource
from extender.devices.sources import Sources, device_sources
from extender.devices.vendors.choosing import pod_selection
from extender.model import quantity
from extender.model.autoscalers import hide_from_autoscalers
from extender.model.decoding import convert, from_parsed, tidy
from extender.model.errors import InvalidInputError, quoted
from extender.model.membership import GANG, SIZE, Format, read_membership
from extender.model.objects import Metadata, Named, Pod, Present, Shaped
from extender.model.timing import runtime_problem
from extender.settings import Settings
from extender.settings.webhook import WebhookSettings

Object = dict[str, Any]

OPT_OUT_LABELS = ("fastfit.dev/webhook", "hami.io/webhook")
OPT_OUT = "ignore"
DEFAULT_SHARE = "fastfit.dev/default-gpu-memory"

_UNRESERVED_GANG = (
    "kube-scheduler chooses this gang's DRA devices, so none is reserved; see the setting dra.allocate"
)
_MIRROR = "kubernetes.io/config.mirror"


class PodRefusedError(InvalidInputError):
    """A refusal with a code of its own, for those who report it."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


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
    if settings.gangs.serve_volcano:
        names += ("volcano",)
    return tuple(dict.fromkeys(names))


def opted_out(*holders: Metadata) -> bool:
    return any(meta.labels.get(key) == OPT_OUT for meta in holders for key in OPT_OUT_LABELS)


def skipped_namespaces(settings: Settings) -> tuple[str, ...]:
    """The chart's webhooks are never called for these, so that their pods never wait for fastfit."""
    return ("kube-system", settings.own_namespace)


def check_node_name(pod: Pod, asks: Sequence[Ask], shared: Container[str] = ()) -> None:
    """`shared` are the count resources of the cards that the node is known to share."""
    if pod.spec.node_name and any(
        ask.shareable and (not ask.stock or ask.resource in shared) for ask in asks
    ):
        raise PodRefusedError(
            "NodeName",
            "a GPU pod with spec.nodeName skips the scheduler, so it would get no card; "
            "select the node with a nodeSelector on kubernetes.io/hostname",
        )


def check_gang(mutated: Object, settings: Settings) -> None:
    """Only for a pod. A template has no controller yet."""
    gang = read_membership(convert({"metadata": mutated.get("metadata")}, Named, "pod").metadata)
    ours = mutated.get("spec", {}).get("schedulerName") in (settings.scheduler_name, settings.dra_profile)
    if ours and gang is not None and not gang.name and gang.size > 1:
        raise InvalidInputError(f"the pod has {SIZE} but no controller; name its gang in the label {GANG}")


def mutate(
    pod: Object,
    namespace: Metadata,
    settings: Settings,
    claimed: bool = False,
    unavailable: Container[Format] = (),
    by_claim: bool = False,
    class_serves: bool = False,
) -> Mutation:
    """Return a changed copy, or raise InvalidInputError with the fix.

    A `claimed` pod goes to fastfit whatever it asks for and whichever scheduler it names. Members of a gang
    of an `unavailable` format are single pods. `by_claim` says that its `resourceClaims` are for cards,
    and `class_serves` that a DeviceClass stands behind plain requests for cards.
    """
    read = from_parsed(pod, Pod, "pod")
    pod = tidy(pod)
    if opted_out(read.metadata, namespace):
        return Mutation(pod)
    sources = device_sources(settings.gpu)
    _strip_allocation(pod.get("metadata", {}), sources)
    scheduler = read.spec.scheduler_name or "default-scheduler"
    # A static pod runs whatever is said here, and without its mirror nobody would count it.
    if _MIRROR in read.metadata.annotations or not (claimed or scheduler in routed_schedulers(settings)):
        return Mutation(pod)
    if not read.spec.containers:
        raise InvalidInputError("the pod has no containers in spec.containers")
    notes = read.metadata.annotations
    if problems := list(sources.impossible_asks(read.spec, notes)):
        raise InvalidInputError("; ".join(problems))
    asks = sources.read_asks(read.spec, 0, notes)
    vendors = sources.vendors_of(asks)
    for source in dict.fromkeys((*sources.usual, *vendors, *sources.hiding)):
        own = {ask.position: ask for ask in asks if ask.resource == source.resource}
        _mutate_spec(pod["spec"], read, source, own, namespace, settings.webhook)
    for vendor in vendors:
        if added := vendor.pod_annotations([ask for ask in asks if ask.resource == vendor.resource], notes):
            pod.setdefault("metadata", {}).setdefault("annotations", {}).update(added)
    gang = read_membership(read.metadata)
    if gang is not None and gang.format in unavailable:
        gang = None
    if gang is not None and gang.problem:
        raise InvalidInputError(gang.problem)
    ours = asks or claimed or by_claim or gang or scheduler in settings.scheduler_names
    if ours and not read.spec.node_name:
        counts = any(ask.resource == settings.gpu.resources.count for ask in asks)
        served = class_serves and counts and not read.spec.resource_claims
        allocating = settings.dra.allocate and (by_claim or served or scheduler == settings.dra_profile)
        pod["spec"]["schedulerName"] = settings.dra_profile if allocating else settings.scheduler_name
    if not asks:
        return Mutation(pod, (_UNRESERVED_GANG,) if gang and by_claim and not settings.dra.allocate else ())
    if settings.autoscaling.enabled:
        hide_from_autoscalers(pod)
    minimum = minimum_card_memory(read.metadata.annotations)
    warnings = pod_selection(read.spec, asks, notes, settings.gpu).warnings
    if problem := runtime_problem(read.metadata.annotations):
        warnings = (*warnings, problem)
    return Mutation(pod, warnings, sources.read_asks(from_parsed(pod, Pod, "pod").spec, minimum, notes))


def _strip_allocation(metadata: Object, sources: Sources) -> None:
    """Only bind may write these. A new pod has them when it was copied from one that ran."""
    for key in sources.bind_keys(metadata.get("annotations", ())):
        metadata.get("annotations", {}).pop(key, None)
    for key in sources.bind_labels:
        metadata.get("labels", {}).pop(key, None)


def _mutate_spec(
    spec: Object,
    read: Pod,
    source: SharingSource,
    asks: dict[int, Ask],
    namespace: Metadata,
    webhook: WebhookSettings,
) -> None:
    """`asks` are those for this source's cards, by the position of their container."""
    terms, runtime_class = source.terms, source.runtime_class(webhook)
    check_node_name(read, tuple(asks.values()))
    if asks and runtime_class and not spec.get("runtimeClassName"):
        spec["runtimeClassName"] = runtime_class
    blocks = [*spec.get("initContainers", ()), *spec["containers"]]
    guarded = any(not ask.stock for ask in asks.values())
    containers = read.spec.init_containers + read.spec.containers
    for asker, container in zip(askers(read.spec, 0, read.metadata.annotations), containers, strict=True):
        position, block = asker.position, blocks[asker.position]
        extras = from_parsed(block, _Extras, f"container {container.name!r}")
        if guarded and extras.security_context.privileged:
            raise PodRefusedError(
                "Privileged",
                f"container {container.name!r} is privileged, so it would see every card on the node; "
                "remove securityContext.privileged",
            )
        if position not in asks:
            if source.hides(webhook) and not extras.resources.claims:
                _set_variables(block, source.hiding_variables(container))
            continue
        limits = block["resources"].setdefault("limits", {})
        # The kubelet calls the device plugin only for a container that names the count.
        if not asks[position].counted:
            limits[terms.count] = str(asks[position].count)
        named = asker.named.keys() & (terms.memory, terms.memory_percentage)
        if source.takes_default_share and not named:
            limits |= _default_share(read.metadata, namespace, terms)
        for name, amount in source.limits(asker, asks[position]).items():
            limits[name] = str(amount)
            # The API server insists that an extended resource's request equals its limit.
            if name in block["resources"].get("requests", ()):
                block["resources"]["requests"][name] = str(amount)
        _set_variables(block, source.variables(container, webhook))


def _default_share(pod: Metadata, namespace: Metadata, terms: Terms) -> dict[str, str]:
    if DEFAULT_SHARE in pod.annotations:
        text, where = pod.annotations[DEFAULT_SHARE], f"annotation {DEFAULT_SHARE}"
    elif DEFAULT_SHARE in namespace.annotations:
        text = namespace.annotations[DEFAULT_SHARE]
        where = f"annotation {DEFAULT_SHARE} of namespace {namespace.name}"
    else:
        return {}
    if text.endswith("%"):
        if not re.fullmatch(r"(100|[1-9][0-9]?)%", text):
            raise InvalidInputError(f"{where}: {quoted(text)} is not a whole percentage from 1% to 100%")
        if not terms.memory_percentage:
            raise InvalidInputError(f"{where}: {terms.count} takes no percentage; set {terms.memory}")
        return {terms.memory_percentage: text[:-1]}
    size = quantity.to_units(quantity.amount(text, where))
    if not quantity.MIB <= size <= MAX_MEMORY_MIB * quantity.MIB:
        raise InvalidInputError(f"{where}: {quoted(text)} is no size for a card; write it like 8Gi or 25%")
    return {terms.memory: str(-(-size // (quantity.MIB * terms.memory_factor)))}


def _set_variables(container: Object, variables: dict[str, str]) -> None:
    for name, value in variables.items():
        wanted = {"name": name, "value": value}
        env = container.get("env", [])
        if [each for each in env if each.get("name") == name] != [wanted]:
            container["env"] = [*(each for each in env if each.get("name") != name), wanted]
