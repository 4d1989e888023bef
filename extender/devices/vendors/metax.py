"""MetaX's sGPU: the users of a card must agree on a QoS policy and on a class of application."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from extender.devices.annotations import decoding
from extender.devices.asks import Ask, Asker, fractions, number
from extender.devices.cards import ALL_CORES, MAX_MEMORY_MIB
from extender.devices.hami.registration import Registered, read_registration
from extender.devices.vendors.plain import Given, PlainVendor, nanoseconds, sized
from extender.model.objects import Metadata
from extender.model.quantity import MIB

QOS, APP_CLASS = "metax-tech.com/sgpu-qos-policy", "metax-tech.com/sgpu-app-class"
_TOPOLOGY = "metax-tech.com/sgpu-topology-aware"
_ALLOCATED, _TIME = "metax-tech.com/gpu-devices-allocated", "metax-tech.com/predicate-time"
_POLICIES = ("best-effort", "fixed-share", "burst-share")
_ONLINE, _OFFLINE = "online", "offline"


class _Device(Struct, rename="camel"):
    uuid: str
    model: str = ""
    total_dev_count: int = 0
    total_compute: int = 0
    total_v_ram: int = 0
    numa: int = 0
    healthy: bool = False
    link_zone: int = 0


class Metax(PlainVendor):
    pod_keys = (QOS, APP_CLASS, _TOPOLOGY)
    extra_keys = (_ALLOCATED, _TIME)
    rule = "the cards with room serve another QoS policy or class of application"

    def _entries(self, node: Metadata) -> list[Registered]:
        with decoding(self.registration):
            devices = msgspec.json.decode(node.annotations[self.registration], type=list[_Device])
        entries = [
            Registered(
                id=each.uuid,
                index=index,
                count=each.total_dev_count,
                devmem=each.total_v_ram,
                devcore=each.total_compute,
                type=each.model or self.row.name,
                numa=each.numa,
                health=each.healthy,
                custominfo={"NetworkID": each.link_zone} if each.link_zone > 0 else None,
            )
            for index, each in enumerate(devices)
        ]
        # Read as any other registration, so that it is held to the same bounds.
        return read_registration(self.registration, msgspec.json.encode(entries).decode())

    def ask(self, asker: Asker) -> Ask | None:
        ask = super().ask(asker)
        if ask is None:
            return None
        if (amount := number(asker.named, self.terms.memory)) >= MIB:
            # It has a suffix, and so is in bytes.
            ask = sized(replace(ask, minimum=asker.minimum), min(amount // MIB, MAX_MEMORY_MIB))
        app_class = asker.annotations.get(APP_CLASS, "")
        if app_class == _ONLINE:
            return replace(ask, cores=0, variant=f"{_ONLINE}/")
        return replace(ask, variant=f"{app_class}/{asker.annotations.get(QOS, _POLICIES[0])}")

    def problems(self, askers: Sequence[Asker]) -> Iterator[str]:
        annotations = askers[0].annotations
        if annotations.get(APP_CLASS, _ONLINE) not in (_ONLINE, _OFFLINE):
            yield f"annotation {APP_CLASS} must be {_ONLINE} or {_OFFLINE}"
        if annotations.get(APP_CLASS) != _ONLINE and annotations.get(QOS, _POLICIES[0]) not in _POLICIES:
            yield f"annotation {QOS} must be one of {', '.join(_POLICIES)}"
        for asker in askers:
            where, ask = f"container {asker.name!r}", self.ask(asker)
            yield from fractions(asker, self.row.resources, "for part of a GiB, write it like 512Mi")
            if ask and ask.memory == MAX_MEMORY_MIB:
                yield f"{where}: {self.terms.memory} is more than any card has; its unit is GiB, as in 4"
            if number(asker.named, self.terms.cores) > ALL_CORES:
                yield f"{where}: {self.terms.cores} is over 100; it is a percentage of each card"
            if ask and ask.count > 1 and APP_CLASS in annotations:
                yield f"{where}: a pod with {APP_CLASS} may ask for only one {self.resource}"

    def warnings(self, askers: Sequence[Asker]) -> Iterator[str]:
        if askers[0].annotations.get(_TOPOLOGY, "").lower() in ("1", "t", "true"):
            yield f"{_TOPOLOGY}: one link zone is preferred on a node, but nodes are not ranked by it"

    def pod_annotations(self, asks: Sequence[Ask], annotations: Mapping[str, str]) -> dict[str, str]:
        return {} if QOS in annotations or annotations.get(APP_CLASS) == _ONLINE else {QOS: _POLICIES[0]}

    def restricts(self, asks: Sequence[Ask]) -> bool:
        return True

    def may_join(self, ask: Ask, others: Sequence[Ask], own: Sequence[Ask]) -> bool:
        if not ask.variant:
            return True  # A made-up pod, which measures the room, is of whichever class suits.
        app_class, _, policy = ask.variant.partition("/")
        for other in others:
            their_class, _, their_policy = other.variant.partition("/")
            if bool(app_class) != bool(their_class) or (app_class, their_class) == (_OFFLINE, _ONLINE):
                return False
            if app_class != _ONLINE and policy != their_policy:
                return False
        return True

    def _marks(self, node: str, now: float) -> dict[str, str]:
        return {_TIME: nanoseconds(now)}

    def _extras(self, given: Given, containers: int) -> dict[str, str]:
        listed: list[list[object]] = [[] for _ in range(containers)]
        for ask, shares in given:
            for card, share in shares:
                entry = {"uuid": card.id, "compute": share.cores, "vRam": share.memory}
                listed[ask.position].append({key: value for key, value in entry.items() if value})
        return {_ALLOCATED: msgspec.json.encode(listed).decode()}
