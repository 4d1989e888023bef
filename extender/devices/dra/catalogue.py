"""The devices that slices offer, the classes, and which devices a request may have."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.devices.dra.cel import SelectorError, selector
from extender.devices.dra.devices import DRIVERS, Device, DeviceKey, read_devices
from extender.devices.dra.wants import Filter, expressions
from extender.model.dra import DeviceClass, SliceSpec

# Known to be of cards even before the class itself is seen.
_DRIVERS_CLASSES = (*DRIVERS, "mig.nvidia.com", "vfio.gpu.nvidia.com")
_FILTERS_KEPT = 256
_NO_DEVICES: Mapping[DeviceKey, Device] = {}

# A driver and a pool's name.
PoolKey = tuple[str, str]


class _Slice(NamedTuple):
    generation: int
    devices: list[Device]


class Taking(NamedTuple):
    """What a request takes of a shared device."""

    memory: int
    cores: int
    # That is all of the device's memory.
    whole: bool


class Match(NamedTuple):
    """The devices that pass a filter."""

    cards: frozenset[str] = frozenset()
    # The cards among them that fastfit may choose, and why not the others.
    choosable: frozenset[str] = frozenset()
    obstacles: frozenset[str] = frozenset()
    takings: frozenset[Taking] = frozenset()
    partitions: bool = False
    # Why a selector could not be evaluated.
    error: str = ""


@dataclass(slots=True)
class _Matches:
    by_node: dict[str, Match] = field(default_factory=dict)
    total: Match | None = None


class Catalogue:
    def __init__(self) -> None:
        self.classes: dict[str, DeviceClass] = {}
        # Of the newest generation of each pool.
        self.devices: dict[DeviceKey, Device] = {}
        self._on_node: dict[str, dict[DeviceKey, Device]] = {}
        self._pools: dict[PoolKey, dict[str, _Slice]] = {}
        self._pool_of: dict[str, PoolKey] = {}
        # By node, the cards that a device plugin also hands out, without telling anyone which.
        self._contested: dict[str, frozenset[str]] = {}
        self._matches: dict[Filter, _Matches] = {}

    @property
    def nodes(self) -> Collection[str]:
        return self._on_node.keys()

    @property
    def slices(self) -> Collection[str]:
        return self._pool_of.keys()

    def on_node(self, node: str) -> Collection[Device]:
        return self._on_node.get(node, _NO_DEVICES).values()

    def put_slice(self, name: str, spec: SliceSpec | None) -> list[Device]:
        """Return the devices that came, went or changed. Changes nothing if it raises InvalidInputError."""
        if spec is not None and spec.driver not in DRIVERS:
            spec = None
        devices = read_devices(spec) if spec else []
        old_pool, new_pool = self._pool_of.pop(name, None), (spec.driver, spec.pool.name) if spec else None
        pools = {pool for pool in (old_pool, new_pool) if pool}
        before = self._newest(pools)
        if old_pool:
            del self._pools[old_pool][name]
            if not self._pools[old_pool]:
                del self._pools[old_pool]
        if spec and new_pool:
            self._pool_of[name] = new_pool
            self._pools.setdefault(new_pool, {})[name] = _Slice(spec.pool.generation, devices)
        after = self._newest(pools)
        gone = [device for key, device in before.items() if after.get(key) != device]
        come = [device for key, device in after.items() if before.get(key) != device]
        for device in gone:
            del self.devices[device.key], self._on_node[device.node][device.key]
            if not self._on_node[device.node]:
                del self._on_node[device.node]
        for device in come:
            self.devices[device.key] = self._on_node.setdefault(device.node, {})[device.key] = device
        for node in {device.node for device in gone + come}:
            self._forget(node)
        return gone + come

    def put_class(self, name: str, device_class: DeviceClass | None) -> bool:
        old = self.classes.pop(name, None)
        if device_class is not None:
            self.classes[name] = device_class
        changed = (old and old.spec) != (device_class and device_class.spec)
        if changed:
            self._matches.clear()
        return changed

    def contest(self, node: str, cards: frozenset[str]) -> None:
        if cards != self._contested.pop(node, frozenset()):
            self._forget(node)
        if cards:
            self._contested[node] = cards

    def serving(self, resource: str) -> str:
        """The class behind that extended resource, or "". Of several, Kubernetes takes the newest."""
        found = [each for each in self.classes.values() if each.spec.extended_resource_name == resource]
        found.sort(key=lambda each: each.metadata.name)
        newest = max(found, key=lambda each: each.metadata.creation_timestamp or "", default=None)
        return newest.metadata.name if newest else ""

    def is_for_cards(self, wanted: Filter) -> bool | None:
        """Whether its selectors name one of the drivers. None while that is unknown."""
        if wanted.device_class not in self.classes:
            return True if wanted.device_class in _DRIVERS_CLASSES else None
        text = " ".join(self._selectors(wanted)).replace('"', "'")
        return any(f"'{driver}'" in text for driver in DRIVERS)

    def match(self, wanted: Filter) -> Match:
        """On all nodes. The class must be known."""
        known = self._matches_of(wanted)
        if known.total is None:
            known.total = _together([self.match_on(wanted, node) for node in self._on_node])
        return known.total

    def match_on(self, wanted: Filter, node: str) -> Match:
        by_node = self._matches_of(wanted).by_node
        if node not in by_node:
            try:
                by_node[node] = self._judge(wanted, node)
            except SelectorError as error:
                by_node[node] = Match(error=str(error))
        return by_node[node]

    def choosable(self, wanted: Filter, node: str, card: str) -> Device | None:
        """The device by which that request gets that card."""
        if wanted.device_class not in self.classes or card not in self.match_on(wanted, node).choosable:
            return None
        passing = (device for device, _ in self._passing(wanted, node))
        return next(device for device in passing if device.card == card and not device.obstacle)

    def _judge(self, wanted: Filter, node: str) -> Match:
        cards, choosable, obstacles, takings = set(), set(), set(), set()
        partitions = False
        for device, taken in self._passing(wanted, node):
            cards.add(device.card)
            partitions |= device.partition
            if device.obstacle:
                obstacles.add(device.obstacle)
            elif device.card in self._contested.get(node, ()):
                obstacles.add("a device plugin that offers them too")
            else:
                choosable.add(device.card)
            if device.shared:
                share = device.share(taken)
                takings.add(Taking(share.memory, share.cores, share.memory == device.memory))
        return Match(
            frozenset(cards), frozenset(choosable), frozenset(obstacles), frozenset(takings), partitions
        )

    def _passing(self, wanted: Filter, node: str) -> Iterable[tuple[Device, dict[str, int]]]:
        texts, asked = self._selectors(wanted), dict(wanted.capacity)
        for device in self.on_node(node):
            selected = all(selector(text).matches(device) for text in texts)
            if selected and (taken := device.consumption(asked)) is not None:
                yield device, taken

    def _selectors(self, wanted: Filter) -> tuple[str, ...]:
        return expressions(self.classes[wanted.device_class].spec.selectors) + wanted.selectors

    def _matches_of(self, wanted: Filter) -> _Matches:
        known = self._matches.pop(wanted, None) or _Matches()
        if len(self._matches) >= _FILTERS_KEPT:
            del self._matches[next(iter(self._matches))]
        self._matches[wanted] = known
        return known

    def _forget(self, node: str) -> None:
        for known in self._matches.values():
            known.by_node.pop(node, None)
            known.total = None

    def _newest(self, pools: Iterable[PoolKey]) -> dict[DeviceKey, Device]:
        found: dict[DeviceKey, Device] = {}
        for pool in pools:
            slices = self._pools.get(pool, {}).values()
            newest = max((each.generation for each in slices), default=0)
            found |= {d.key: d for each in slices if each.generation == newest for d in each.devices}
        return found


def _together(parts: list[Match]) -> Match:
    return Match(
        frozenset().union(*(each.cards for each in parts)),
        frozenset().union(*(each.choosable for each in parts)),
        frozenset().union(*(each.obstacles for each in parts)),
        frozenset().union(*(each.takings for each in parts)),
        any(each.partitions for each in parts),
        min((each.error for each in parts if each.error), default=""),
    )
