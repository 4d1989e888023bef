"""What each container asks of cards, by HAMi's resources and defaults."""

from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec import Struct

from extender.devices.cards import ALL_CORES, MAX_CARDS, MAX_MEMORY_MIB, Card
from extender.devices.counted import OTHER_RESOURCES
from extender.model import quantity
from extender.model.errors import quoted
from extender.model.objects import Container, PodSpec
from extender.model.quantity import Quantity
from extender.settings.gpu import GpuSettings

Role = Literal["init", "sidecar", "app"]


class Ask(Struct, frozen=True, gc=False):
    container: str
    # Among the pod's init containers and then its app containers.
    position: int
    resource: str
    count: int
    # MiB on each card; when 0, `percent` of each.
    memory: int = 0
    percent: int = 100
    cores: int = 0
    # The least MiB that a card must have in all.
    minimum: int = 0
    role: Role = "app"
    # The container names the count resource, so the kubelet will call the device plugin for it.
    counted: bool = True

    @property
    def lasting(self) -> bool:
        """False for an init container, which ends before the next container starts."""
        return self.role != "init"

    def memory_on(self, card: Card) -> int:
        return self.memory or max(card.memory * self.percent // 100, 1)


def read_asks(spec: PodSpec, settings: GpuSettings, minimum: int = 0) -> tuple[Ask, ...]:
    """Amounts out of range are clamped, so that a pod that is already bound is still charged."""
    asks = []
    for position, container in enumerate(spec.init_containers + spec.containers):
        role: Role = "app"
        if position < len(spec.init_containers):
            role = "sidecar" if container.is_sidecar else "init"
        named = _named(container)
        if ask := _shared_ask(container.name, position, named, settings, minimum, role):
            asks.append(ask)
        for resource in OTHER_RESOURCES:
            if resource != settings.resources.count and (count := _number(named, resource)):
                count = min(count, MAX_CARDS)
                asks.append(Ask(container.name, position, resource, count, minimum=minimum, role=role))
    return tuple(asks)


def impossible_asks(spec: PodSpec, settings: GpuSettings) -> Iterator[str]:
    """Yield, with its fix, each amount that no card could ever serve."""
    names = settings.resources
    for container in spec.init_containers + spec.containers:
        named = _named(container)
        where = f"container {container.name!r}"
        memory = _number(named, names.memory)
        if memory * settings.memory_factor > MAX_MEMORY_MIB:
            unit = "MiB" if settings.memory_factor == 1 else f"{settings.memory_factor} MiB"
            meant = -(-memory // (quantity.MIB * settings.memory_factor))
            yield (
                f"{where}: {names.memory} is {quoted(named[names.memory])}, but its unit is {unit}; "
                f"write {meant}, with no suffix"
            )
        if _number(named, names.memory_percentage) > 100:
            yield f"{where}: {names.memory_percentage} is over 100; it is a percentage of each card"
        for resource in (names.count, names.memory, names.memory_percentage, names.cores, *OTHER_RESOURCES):
            if quantity.parse(named.get(resource, 0)) % quantity.UNIT:
                yield (
                    f"{where}: {resource} is {quoted(named[resource])}, but must be a whole number; "
                    f"ask for part of a card with {names.memory}, in MiB"
                )


def share_resources(settings: GpuSettings) -> tuple[str, ...]:
    """The resources that describe a share of a card. Nodes do not usually advertise them."""
    names = settings.resources
    return names.memory, names.memory_percentage, names.cores, names.priority


def _shared_ask(
    name: str, position: int, named: Mapping[str, Quantity], settings: GpuSettings, minimum: int, role: Role
) -> Ask | None:
    names = settings.resources
    memory = min(_number(named, names.memory) * settings.memory_factor, MAX_MEMORY_MIB)
    percent = min(_number(named, names.memory_percentage), 100)
    cores = min(_number(named, names.cores), ALL_CORES)
    implied = settings.default_count if memory or percent or cores else 0
    count = _number(named, names.count) if names.count in named else implied
    if not count:
        return None
    minimum = max(minimum, memory)
    if not (memory or percent):
        memory = settings.default_memory
    percent = 0 if memory else percent or 100
    if names.cores not in named:
        # Whoever takes all of a card's memory has it to themselves.
        cores = ALL_CORES if percent == 100 else settings.default_cores
    count = min(count, MAX_CARDS)
    return Ask(
        name, position, names.count, count, memory, percent, cores, minimum, role, names.count in named
    )


def _named(container: Container) -> dict[str, Quantity]:
    return container.resources.requests | container.resources.limits


def _number(named: Mapping[str, Quantity], resource: str) -> int:
    return quantity.to_units(quantity.amount(named[resource], resource)) if resource in named else 0
