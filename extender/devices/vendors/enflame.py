"""Enflame's DRS: a card is cut into slices by fixed profiles, and the count resource counts those slices."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from extender.devices.annotations import decoding
from extender.devices.asks import Ask, Asker, fractions, number
from extender.devices.cards import ALL_CORES, Card
from extender.devices.hami.allocation import Entry
from extender.devices.vendors.plain import Given, OneCardForPod, Shares, VendorCard, nanoseconds, sized
from extender.model.errors import InvalidInputError
from extender.model.objects import Metadata
from extender.settings.vendors import Template, Vendor

_CONTAINERS = "assigned-containers"
_ASSIGNED, _SIZE = "enflame.com/gcu-assigned", "enflame.com/gcu-request-size"
_ID, _INDEX, _MINOR, _TIME = (f"{_ASSIGNED}-{name}" for name in ("id", "index", "minor", "time"))


class _Device(Struct):
    index: int
    capacity: int
    minor: str = ""


class _Capacity(Struct):
    devices: list[_Device]
    # The driver's id for each name.
    profiles: dict[str, str]


class _Card(VendorCard, frozen=True, gc=False):
    minor: str = ""
    profiles: tuple[tuple[str, str], ...] = ()


class Enflame(OneCardForPod):
    extra_keys = (_CONTAINERS, _ASSIGNED, _SIZE, _ID, _INDEX, _MINOR, _TIME)
    hands_out = False
    rescales_cores = True
    counts_cards = False

    def __init__(self, row: Vendor) -> None:
        super().__init__(row)
        self._profiles = sorted(row.templates, key=lambda each: (each.slices, each.memory))
        self._whole = self._profiles[-1]

    def cards(self, node: Metadata, allocatable: Mapping[str, int], host_mib: int) -> list[Card]:
        if self.registration not in node.annotations:
            return []
        with decoding(self.registration):
            listed = msgspec.json.decode(node.annotations[self.registration], type=_Capacity, strict=False)
        names = [each.name for each in self._profiles]
        other_size = any(device.capacity != self._whole.slices for device in listed.devices)
        if other_size or set(names) - listed.profiles.keys():
            raise InvalidInputError(
                f"annotation {self.registration}: its cards are not cut into {', '.join(names)}; "
                f"list their profiles as the templates of {self.row.name} in gpu.vendors"
            )
        card = _Card("", self.resource, self.row.name, self._whole.memory, ALL_CORES, self._whole.slices)
        return [
            replace(
                card,
                id=f"{node.name}-enflame-drs-{device.index}",
                state="ready" if allocatable.get(self.resource) else "unhealthy",
                index=device.index,
                minor=device.minor.strip() or str(device.index),
                profiles=tuple(sorted(listed.profiles.items())),
            )
            for device in sorted(listed.devices, key=lambda each: each.index)
        ]

    def ask(self, asker: Asker) -> Ask | None:
        slices, memory, cores = (number(asker.named, name) for name in self.row.resources)
        if not (slices or memory or cores):
            return None
        ask = Ask(asker.name, asker.position, self.resource, 1, minimum=asker.minimum, role=asker.role)
        return self._cut(replace(ask, counted=bool(slices)), self._named(asker) or self._whole)

    def rounded(self, ask: Ask) -> Ask:
        return self._cut(ask, self._least(ask.memory or self._whole.memory, ask.cores) or self._whole)

    def one_card(self, mib: int) -> dict[str, int]:
        profile = self._least(mib, 0)
        return {self.resource: profile.slices} if profile else {self.terms.memory: mib}

    def whole_card(self) -> dict[str, int]:
        return {self.resource: self._whole.slices}

    def parts_of(self, ask: Ask) -> int:
        return self._profile_of(ask).slices

    def in_parts(self, ask: Ask, parts: int) -> Ask:
        profile = next((each for each in self._profiles if parts <= each.slices), self._whole)
        return self._cut(replace(ask, minimum=ask.own_minimum), profile)

    def problems(self, askers: Sequence[Asker]) -> Iterator[str]:
        for asker in askers:
            yield from fractions(asker, self.row.resources, "write it with no suffix")
            if self.ask(asker) is None:
                continue
            if asker.role != "app":
                yield f"container {asker.name!r}: Enflame's plugin serves no init container"
            if self._named(asker) is None:
                sizes = ", ".join(f"{each.slices} ({each.name})" for each in self._profiles)
                yield f"container {asker.name!r}: no profile is of that size; {self.resource} may be {sizes}"

    def limits(self, asker: Asker, ask: Ask) -> dict[str, int]:
        # The kubelet calls the plugin only for this resource.
        return {self.resource: self.parts_of(ask)}

    def _marks(self, node: str, now: float) -> dict[str, str]:
        return {_ASSIGNED: "false", _TIME: nanoseconds(now)}

    def _entries_for(self, shares: Shares) -> list[Entry]:
        percent = {each.memory: self._percent(each) for each in self._profiles}
        return [(c.id, self.row.name, s.memory, percent.get(s.memory, s.cores)) for c, s in shares]

    def _extras(self, given: Given, containers: int) -> dict[str, str]:
        card = next((card for _, shares in given for card, _ in shares if isinstance(card, _Card)), None)
        if card is None:
            return {}
        profiles = {ask.container: self._profile_of(ask) for ask, _ in given}
        records = {
            name: {
                "allocated": False,
                "request": profile.slices,
                "profileID": dict(card.profiles)[profile.name],
                "profileName": profile.name,
            }
            for name, profile in profiles.items()
        }
        return {
            _CONTAINERS: msgspec.json.encode(records).decode(),
            _SIZE: str(next(iter(profiles.values())).slices),
            _ID: str(card.index),
            _INDEX: str(card.index),
            _MINOR: card.minor,
        }

    def _named(self, asker: Asker) -> Template | None:
        slices, memory, cores = (number(asker.named, name) for name in self.row.resources)
        if slices:
            return next((each for each in self._profiles if each.slices == slices), None)
        # As in HAMi, a number that is too small to be MiB is GiB.
        return self._least(memory if memory * 1024 > 2 * self._whole.memory else memory * 1024, cores)

    def _least(self, mib: int, cores: int) -> Template | None:
        return next((p for p in self._profiles if mib <= p.memory and cores <= self._percent(p)), None)

    def _profile_of(self, ask: Ask) -> Template:
        return self._least(ask.memory, ask.cores) or self._whole

    def _percent(self, profile: Template) -> int:
        return -(-profile.slices * ALL_CORES // self._whole.slices)

    def _cut(self, ask: Ask, profile: Template) -> Ask:
        # Rounded down, or six slices of 17% would not fit on their card.
        return replace(sized(ask, profile.memory), cores=profile.slices * ALL_CORES // self._whole.slices)
