"""What a pod's claims ask for, in the terms in which containers ask for cards."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from extender.devices.asks import Ask
from extender.devices.cards import ALL_CORES, MAX_CARDS, MAX_MEMORY_MIB
from extender.devices.dra.devices import CORES, MEMORY
from extender.model import quantity
from extender.model.dra import ClaimSpec, Exactly, Selector
from extender.model.quantity import MIB, UNIT


class Refusal(NamedTuple):
    # One word that programs can match on.
    name: str
    text: str


def unsupported(what: str) -> Refusal:
    return Refusal("ClaimNotSupported", f"fastfit cannot choose devices for {what}")


class Filter(NamedTuple):
    """Which devices may serve a request."""

    device_class: str
    selectors: tuple[str, ...] = ()
    # By name, in billionths.
    capacity: tuple[tuple[str, int], ...] = ()


class Want(Struct, frozen=True, gc=False):
    """One request of one claim."""

    # What the pod calls the claim.
    claim: str
    request: str
    filter: Filter
    count: int

    def ask(self, position: int, resource: str) -> Ask:
        """As if the devices had the defaults of HAMi's driver: all of the memory, and all of the cores."""
        named = {name.rpartition("/")[2]: amount for name, amount in self.filter.capacity}
        memory = min(max(-(-named[MEMORY] // (UNIT * MIB)), 1), MAX_MEMORY_MIB) if MEMORY in named else 0
        cores = min(quantity.to_units(named[CORES]), MAX_MEMORY_MIB) if CORES in named else ALL_CORES
        return Ask(
            f"{self.claim}/{self.request}",
            position,
            resource,
            self.count,
            memory,
            percent=0 if memory else 100,
            cores=cores,
            counted=False,
            shareable=False,
        )


class Claims(Struct, frozen=True, gc=False):
    """What a pod's claims mean for where it goes. Its asks are those of `wants`, in that order."""

    wants: tuple[Want, ...] = ()
    # fastfit chooses its devices. Otherwise kube-scheduler does, and the cards of a hold are a guess.
    chosen: bool = False
    # Where a claim that it shares, or already has, is allocated.
    node: str = ""
    # Why no node will do.
    refusal: Refusal | None = None


# For a probe of free room, which stands for pods with claims and without.
ANY_WAY = Claims()


def expressions(selectors: tuple[Selector, ...]) -> tuple[str, ...]:
    return tuple(each.cel.expression for each in selectors)


def filter_of(exactly: Exactly) -> Filter:
    """May raise InvalidInputError."""
    asked = exactly.capacity.requests
    amounts = sorted((name, quantity.amount(size, f"capacity {name}")) for name, size in asked.items())
    return Filter(exactly.device_class_name, expressions(exactly.selectors), tuple(amounts))


def filters_of(spec: ClaimSpec) -> Iterator[Filter]:
    """Those of alternatives too."""
    for request in spec.devices.requests:
        for exactly in (request.exactly,) if request.exactly else request.first_available:
            yield filter_of(exactly)


def read_wants(claim: str, spec: ClaimSpec) -> list[Want]:
    """Of the requests for a number of devices. `unread_part` names the others."""
    return [
        Want(claim, request.name, filter_of(request.exactly), min(max(request.exactly.count, 1), MAX_CARDS))
        for request in spec.devices.requests
        if request.exactly and request.exactly.allocation_mode == "ExactCount"
    ]


def unread_part(spec: ClaimSpec) -> str:
    """The first field of the claim that its wants do not express, or ""."""
    if not spec.devices.requests:
        return "no requests"
    for request in spec.devices.requests:
        if request.exactly is None:
            return "firstAvailable"
        if request.exactly.allocation_mode != "ExactCount":
            return f"allocationMode {request.exactly.allocation_mode}"
        if request.exactly.admin_access:
            return "adminAccess"
        if request.exactly.tolerations:
            return "tolerations"
    return "constraints" if spec.devices.constraints else ""
