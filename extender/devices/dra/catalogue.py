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
_SELECTIONS_KEPT = 256
_SIZES_KEPT = 1024
_CONTESTED = "a device plugin that offers them too"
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


# The devices that pass some selectors, by their `outline`. What a request takes is still to be worked out.
_Selected = dict[Device, Match]


@dataclass(slots=True)
class _Selection:
    """All that is known of one class with one list of selectors. Only the first part visits each device."""

    # Or why a selector could not be evaluated there.
    by_node: dict[str, _Selected | str] = field(default_factory=dict)
    total: _Selected | str | None = None
    # By the outlines that can serve a request. Requests of many sizes share these large sets.
    unions: dict[tuple[Device, ...], Match] = field(default_factory=dict)
    by_size: dict[tuple[tuple[str, int], ...], Match] = field(default_factory=dict)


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
        self._selections: dict[tuple[str, tuple[str, ...]], _Selection] = {}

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
            self._selections.clear()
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

    def names_devices(self, wanted: Filter) -> bool:
        """Whether it selects by id, so that a copy of a matching device need not match."""
        return any("uuid" in text.lower() for text in self._selectors(wanted))

    def match(self, wanted: Filter) -> Match:
        """On all nodes. The class must be known."""
        known = self._selection(wanted)
        if known.total is None:
            known.total = _merged([self._selected_on(known, wanted, node) for node in self._on_node])
            known.unions.clear()
            known.by_size.clear()
        if wanted.capacity not in known.by_size:
            if len(known.by_size) >= _SIZES_KEPT:
                known.by_size.clear()
            known.by_size[wanted.capacity] = _serving(known.total, wanted, known.unions)
        return known.by_size[wanted.capacity]

    def match_on(self, wanted: Filter, node: str) -> Match:
        return _serving(self._selected_on(self._selection(wanted), wanted, node), wanted, {})

    def choosable(self, wanted: Filter, node: str, card: str) -> Device | None:
        """The device by which that request gets that card."""
        if wanted.device_class not in self.classes or card not in self.match_on(wanted, node).choosable:
            return None
        free = (each for each in self._passing(wanted, node) if each.card == card and not each.obstacle)
        return next(each for each in free if each.consumption(dict(wanted.capacity)) is not None)

    def _selected_on(self, known: _Selection, wanted: Filter, node: str) -> _Selected | str:
        if node not in known.by_node:
            try:
                known.by_node[node] = self._select(wanted, node)
            except SelectorError as error:
                known.by_node[node] = str(error)
        return known.by_node[node]

    def _select(self, wanted: Filter, node: str) -> _Selected:
        alike: dict[Device, list[Device]] = {}
        for device in self._passing(wanted, node):
            alike.setdefault(device.outline, []).append(device)
        contested, selected = self._contested.get(node, ()), {}
        for outline, devices in alike.items():
            obstacles = [each.obstacle or (_CONTESTED if each.card in contested else "") for each in devices]
            selected[outline] = Match(
                cards=frozenset(each.card for each in devices),
                choosable=frozenset(d.card for d, why in zip(devices, obstacles, strict=True) if not why),
                obstacles=frozenset(filter(None, obstacles)),
                partitions=outline.partition,
            )
        return selected

    def _passing(self, wanted: Filter, node: str) -> Iterable[Device]:
        texts = self._selectors(wanted)
        return (each for each in self.on_node(node) if all(selector(text).matches(each) for text in texts))

    def _selectors(self, wanted: Filter) -> tuple[str, ...]:
        return expressions(self.classes[wanted.device_class].spec.selectors) + wanted.selectors

    def _selection(self, wanted: Filter) -> _Selection:
        key = wanted.device_class, wanted.selectors
        known = self._selections.pop(key, None) or _Selection()
        if len(self._selections) >= _SELECTIONS_KEPT:
            del self._selections[next(iter(self._selections))]
        self._selections[key] = known
        return known

    def _forget(self, node: str) -> None:
        for known in self._selections.values():
            known.by_node.pop(node, None)
            known.total = None

    def _newest(self, pools: Iterable[PoolKey]) -> dict[DeviceKey, Device]:
        found: dict[DeviceKey, Device] = {}
        for pool in pools:
            slices = self._pools.get(pool, {}).values()
            newest = max((each.generation for each in slices), default=0)
            found |= {d.key: d for each in slices if each.generation == newest for d in each.devices}
        return found


def _merged(nodes: list[_Selected | str]) -> _Selected | str:
    parts: dict[Device, list[Match]] = {}
    for selected in nodes:
        if isinstance(selected, str):
            return min(each for each in nodes if isinstance(each, str))
        for outline, match in selected.items():
            parts.setdefault(outline, []).append(match)
    return {outline: _together(matches) for outline, matches in parts.items()}


def _serving(selected: _Selected | str, wanted: Filter, unions: dict[tuple[Device, ...], Match]) -> Match:
    """Of the selected devices, those that are large enough, and what the request takes of them."""
    if isinstance(selected, str):
        return Match(error=selected)
    able, takings = [], set()
    for outline in selected:
        if (taken := outline.consumption(dict(wanted.capacity))) is None:
            continue
        able.append(outline)
        if outline.shared:
            share = outline.share(taken)
            takings.add(Taking(share.memory, share.cores, share.memory == outline.memory))
    key = tuple(able)
    if key not in unions:
        unions[key] = _together([selected[outline] for outline in able])
    return unions[key]._replace(takings=frozenset(takings))


def _together(parts: list[Match]) -> Match:
    return Match(
        cards=frozenset().union(*(each.cards for each in parts)),
        choosable=frozenset().union(*(each.choosable for each in parts)),
        obstacles=frozenset().union(*(each.obstacles for each in parts)),
        partitions=any(each.partitions for each in parts),
    )
