"""What each container asks of cards. Shares follow HAMi's rules, under each vendor's own names."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from extender.devices.cards import ALL_CORES, MAX_CARDS, MAX_MEMORY_MIB, Assignment, Card
from extender.model import quantity
from extender.model.errors import quoted
from extender.model.objects import Container, PodSpec
from extender.model.quantity import Quantity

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
    # Its source shares cards, so the pod's assignment has a place for it.
    shareable: bool = True
    # A stock plugin could serve it too, so the pod may do without a choice of card.
    stock: bool = False
    # What else its vendor needs to know, such as the QoS policy.
    variant: str = ""

    @property
    def lasting(self) -> bool:
        """False for an init container, which ends before the next container starts."""
        return self.role != "init"

    @property
    def own_minimum(self) -> int:
        """The size of card that its pod insists on, or 0 if the share implies as much anyway."""
        return self.minimum if self.minimum > self.memory else 0

    def memory_on(self, card: Card) -> int:
        return self.memory or max(card.memory * self.percent // 100, 1)


class Terms(Struct, frozen=True):
    """The resources by which pods ask for one vendor's shares. Those that it lacks are empty."""

    count: str
    memory: str
    memory_percentage: str = ""
    cores: str = ""
    priority: str = ""
    # These mean what they mean in the `gpu` settings.
    memory_factor: int = 1
    default_memory: int = 0
    default_cores: int = 0
    default_count: int = 1

    @property
    def share_resources(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.memory, self.memory_percentage, self.cores, self.priority)))


class Asker(NamedTuple):
    """A container, as a device source reads it."""

    name: str
    position: int
    role: Role
    named: Mapping[str, Quantity]
    # The least MiB that its pod accepts of a card.
    minimum: int
    # Its pod's.
    annotations: Mapping[str, str]


def askers(spec: PodSpec, minimum: int, annotations: Mapping[str, str]) -> Iterator[Asker]:
    for position, container in enumerate(spec.init_containers + spec.containers):
        role: Role = "app"
        if position < len(spec.init_containers):
            role = "sidecar" if container.is_sidecar else "init"
        yield Asker(container.name, position, role, named_amounts(container), minimum, annotations)


def shared_ask(asker: Asker, terms: Terms) -> Ask | None:
    name, position, role, named, minimum, _ = asker
    memory = min(number(named, terms.memory) * terms.memory_factor, MAX_MEMORY_MIB)
    percent = min(number(named, terms.memory_percentage), 100)
    cores = min(number(named, terms.cores), ALL_CORES)
    counted = terms.count in named
    implied = terms.default_count if memory or percent or cores else 0
    count = min(number(named, terms.count) if counted else implied, MAX_CARDS)
    if not count:
        return None
    minimum = max(minimum, memory)
    if not (memory or percent):
        memory = terms.default_memory
    percent = 0 if memory else (percent or 100)
    if terms.cores not in named:
        # Whoever takes all of a card's memory has it to themselves.
        cores = ALL_CORES if percent == 100 else terms.default_cores
    return Ask(name, position, terms.count, count, memory, percent, cores, minimum, role, counted)


def out_of_range(asker: Asker, terms: Terms) -> Iterator[str]:
    where, named = f"container {asker.name!r}", asker.named
    memory = number(named, terms.memory)
    if memory * terms.memory_factor > MAX_MEMORY_MIB:
        unit = "MiB" if terms.memory_factor == 1 else f"{terms.memory_factor} MiB"
        meant = -(-memory // (quantity.MIB * terms.memory_factor))
        yield (
            f"{where}: {terms.memory} is {quoted(named[terms.memory])}, but its unit is {unit}; "
            f"write {meant}, with no suffix"
        )
    if number(named, terms.memory_percentage) > 100:
        yield f"{where}: {terms.memory_percentage} is over 100; it is a percentage of each card"
    share = f"for part of a card, write 1 and set {terms.memory}, in MiB"
    yield from fractions(asker, [terms.count], share)
    yield from fractions(asker, [terms.memory], "its unit is MiB, as in 8192")
    yield from fractions(asker, [terms.memory_percentage, terms.cores], "it is a percentage, as in 50")


def fractions(asker: Asker, resources: Iterable[str], fix: str) -> Iterator[str]:
    for resource in resources:
        if resource in asker.named and quantity.parse(asker.named[resource]) % quantity.UNIT:
            yield (
                f"container {asker.name!r}: {resource} is {quoted(asker.named[resource])}, but must be a "
                f"whole number; {fix}"
            )


def split(asks: Sequence[Ask], assignment: Assignment) -> list[tuple[str, list[Ask], Assignment]]:
    """Each resource that may be shared, with its own asks and its part of the assignment."""
    own: dict[str, list[Ask]] = {}
    for ask in asks:
        if ask.shareable:
            own.setdefault(ask.resource, []).append(ask)
    if len(own) == 1:
        return [(*own.popitem(), assignment)]
    shareable = [ask for ask in asks if ask.shareable]
    if len(assignment) < len(shareable):
        # Reservations that were stored before these cards could be shared have no entry for them.
        shareable = [ask for ask in shareable if not ask.stock]
    given = [(ask.resource, shares) for ask, shares in zip(shareable, assignment, strict=False) if shares]
    return [(name, own[name], tuple(shares for of, shares in given if of == name)) for name in own]


def peak_count(asks: Iterable[Ask], resource: str) -> int:
    """The most cards that a pod has at one time."""
    running = peak = 0
    for ask in asks:
        if ask.resource == resource:
            peak = max(peak, running + ask.count)
            if ask.lasting:
                running += ask.count
    return peak


def named_amounts(container: Container) -> dict[str, Quantity]:
    return container.resources.requests | container.resources.limits


def number(named: Mapping[str, Quantity], resource: str) -> int:
    return quantity.to_units(quantity.amount(named[resource], resource, resource)) if resource in named else 0
