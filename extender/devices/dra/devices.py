"""The devices of a ResourceSlice, and how much of one a request takes."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from extender.devices.cards import ALL_CORES, MAX_MEMORY_MIB, Card, Share
from extender.model import quantity
from extender.model.dra import Attribute, Capacity, ListedDevice, Result, SliceSpec
from extender.model.quantity import MIB, UNIT
from extender.model.sharing import shared

NVIDIA, HAMI = "gpu.nvidia.com", "hami-core-gpu.project-hami.io"
DRIVERS = (NVIDIA, HAMI)
MEMORY, CORES = "memory", "cores"
# Only its capacity limits the users of a shared device. No card is divided among nearly so many.
_SHARED_SLOTS = 1000

# By name, in billionths.
Amounts = Mapping[str, int]


class DeviceKey(NamedTuple):
    driver: str
    pool: str
    name: str


class Device(Struct, frozen=True, gc=False):
    key: DeviceKey
    node: str
    # The id of the card on which a claim for it is charged.
    card: str
    # Names in the driver's own domain are without it.
    attributes: tuple[tuple[str, Attribute], ...]
    capacity: tuple[tuple[str, Capacity], ...]
    shared: bool
    # One of the overlapping ways to divide `card`, and no card itself.
    partition: bool
    # Why fastfit never chooses it, or "".
    obstacle: str

    @property
    def outline(self) -> "Device":
        """Just what decides how much of it a request takes. A cluster has few that differ."""
        key = DeviceKey(self.key.driver, "", "")
        return Device(key, "", "", (), self.capacity, self.shared, self.partition, "")

    def text(self, attribute: str) -> str:
        return next((value.text or "" for name, value in self.attributes if name == attribute), "")

    def size(self, capacity: str) -> int | None:
        return next((quantity.parse(each.value) for name, each in self.capacity if name == capacity), None)

    @property
    def memory(self) -> int:
        return min((self.size(MEMORY) or 0) // (UNIT * MIB), MAX_MEMORY_MIB)

    @property
    def cores(self) -> int:
        size = self.size(CORES) if self.shared else None
        return ALL_CORES if size is None else min(size // UNIT, MAX_MEMORY_MIB)

    def as_card(self, resource: str) -> Card:
        return Card(
            id=self.card,
            resource=resource,
            model=self.text("productName") or self.key.driver,
            memory=self.memory,
            cores=self.cores,
            slots=_SHARED_SLOTS if self.shared else 1,
            whole=not self.shared,
            dra=True,
        )

    def consumption(self, asked: Amounts) -> dict[str, int] | None:
        """What a request takes of each capacity, or None if the device could never serve it."""
        wanted = {bare(name, self.key.driver): amount for name, amount in asked.items()}
        if not wanted.keys() <= dict(self.capacity).keys():
            return None
        taken = {}
        for name, capacity in self.capacity:
            size = quantity.parse(capacity.value)
            amount = _by_policy(wanted.get(name), capacity) if self.shared else max(wanted.get(name, 0), size)
            if amount is None or amount > size:
                return None
            taken[name] = amount
        return taken

    def share(self, taken: Amounts | None) -> Share:
        """Rounded up to MiB and whole cores. None stands for all of the device."""
        if taken is None or not self.shared:
            return Share(self.card, self.memory, 0 if self.partition else self.cores)
        memory = max(-(-taken.get(MEMORY, 0) // (UNIT * MIB)), 1)
        cores = quantity.to_units(taken.get(CORES, 0))
        return Share(self.card, min(memory, self.memory), min(cores, self.cores))


def read_devices(spec: SliceSpec) -> list[Device]:
    """May raise InvalidInputError. A device that is on no one node is left out."""
    return [_device(spec, each) for each in spec.devices if spec.node_name or each.node_name]


def consumed(result: Result) -> dict[str, int] | None:
    if result.consumed_capacity is None:
        return None
    return {
        bare(name, result.driver): quantity.amount(amount, f"consumedCapacity {name}")
        for name, amount in result.consumed_capacity.items()
    }


def bare(name: str, driver: str) -> str:
    return name.removeprefix(f"{driver}/")


def _device(spec: SliceSpec, listed: ListedDevice) -> Device:
    key = DeviceKey(shared(spec.driver), shared(spec.pool.name), shared(listed.name))
    attributes = {bare(name, spec.driver): value for name, value in listed.attributes.items()}
    capacity = {bare(name, spec.driver): value for name, value in listed.capacity.items()}
    for name, each in capacity.items():
        quantity.amount(each.value, f"device {listed.name}: {name}")
        _by_policy(None, each)
        _by_policy(0, each)
    uuid, parent = (attributes.get(name, Attribute()).text for name in ("uuid", "parentUUID"))
    partition = bool(parent and listed.consumes_counters)
    return Device(
        key=key,
        node=shared(spec.node_name or listed.node_name),
        card=(parent if partition else uuid) or "/".join(key),
        attributes=tuple(map(shared, attributes.items())),
        capacity=shared(tuple(capacity.items())),
        shared=listed.allow_multiple_allocations,
        partition=partition,
        obstacle=_obstacle(listed, capacity),
    )


def _obstacle(listed: ListedDevice, capacity: Mapping[str, Capacity]) -> str:
    if listed.consumes_counters:
        return "consumesCounters"
    if any(taint.effect in ("NoSchedule", "NoExecute") for taint in listed.taints):
        return "taints"
    if listed.binding_conditions:
        return "bindingConditions"
    if listed.allow_multiple_allocations and not {MEMORY} <= capacity.keys() <= {MEMORY, CORES}:
        return "capacities other than memory and cores"
    return ""


def _by_policy(asked: int | None, capacity: Capacity) -> int | None:
    """Kubernetes rounds a request up to the next valid amount. None when there is none."""
    policy = capacity.request_policy
    if asked is None:
        return quantity.parse(capacity.value if policy.default is None else policy.default)
    if policy.valid_values:
        return min((each for each in map(quantity.parse, policy.valid_values) if each >= asked), default=None)
    if (valid := policy.valid_range) is None:
        return asked
    least, step = quantity.parse(valid.min), quantity.parse(valid.step or 0)
    amount = max(asked, least)
    if step > 0:
        amount += -(amount - least) % step
    return amount if valid.max is None or amount <= quantity.parse(valid.max) else None
