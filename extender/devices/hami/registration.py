"""Cards as HAMi's device plugin registers them on a node."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from extender.devices.annotations import decoding
from extender.devices.cards import MAX_MEMORY_MIB, MIG, Card, Placement, State
from extender.devices.counted import NVIDIA_LABELS
from extender.devices.hami.links import read_links
from extender.devices.hami.mig import Profile, placements_of
from extender.model.errors import InvalidInputError, quoted
from extender.model.sharing import shared

REGISTER = "hami.io/node-nvidia-register"
HANDSHAKE = "hami.io/node-handshake"
CORDON = "hami.io/device-cordon"

_Small = Annotated[int, Meta(ge=0, le=1_000_000)]
_LEGACY_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")


class Registered(Struct, gc=False):
    """The plugin leaves out zero values, so a missing `health` means ill."""

    # These three marks would break the device string that names the card.
    id: Annotated[str, Meta(pattern=r"^[^,:;]+$")]
    index: _Small = 0
    count: _Small = 0
    devmem: Annotated[int, Meta(ge=0, le=MAX_MEMORY_MIB)] = 0
    devcore: _Small = 0
    type: str = ""
    numa: Annotated[int, Meta(ge=-1, le=1_000_000)] = 0
    mode: str = ""
    health: bool = False
    custominfo: dict[str, object] | None = None
    profiles: tuple[Profile, ...] | None = field(default=None, name="migProfiles")

    @property
    def placements(self) -> tuple[Placement, ...]:
        return placements_of(self.profiles) if self.profiles and self.mode == MIG else ()


_decode_json = msgspec.json.Decoder(list[Registered]).decode


def read_registration(key: str, text: str) -> list[Registered]:
    """Read either encoding. The plugin's order is unstable, so cards come back sorted."""
    text = text.strip()
    with decoding(key):
        entries = _decode_json(text) if text.startswith(("[", "{")) else _decode_legacy(text)
    if len({entry.id for entry in entries}) < len(entries):
        raise InvalidInputError(f"annotation {key}: a card is listed twice")
    return sorted(entries, key=lambda entry: (entry.index, entry.id))


def registered_cards(annotations: Mapping[str, str], resource: str, plugin_running: bool) -> list[Card]:
    entries = read_registration(REGISTER, annotations[REGISTER])
    cordoned = {each.strip() for each in annotations.get(CORDON, "").split(",")}
    try:
        links = read_links(annotations, [entry.id for entry in entries])
    except InvalidInputError:
        links = {}  # They only rank cards, so the node stays in use. `fastfit check` reports them.
    return [
        Card(
            id=shared(entry.id),
            resource=resource,
            model=shared(entry.type),
            memory=shared(entry.devmem),
            cores=entry.devcore,
            slots=entry.count,
            numa=entry.numa,
            state=state_of(entry, plugin_running, entry.id in cordoned),
            mode=shared(entry.mode or "hami-core"),
            placements=entry.placements,
            links=links.get(entry.id, ()),
        )
        for entry in entries
    ]


def plugin_reported(annotations: Mapping[str, str]) -> bool:
    """HAMi's scheduler writes `Requesting_` and `Deleted_` on every node, whichever plugin runs there."""
    return annotations.get(HANDSHAKE, "").startswith("Reported")


def is_left_over(cards: Sequence[Card], advertised: int, labels: Mapping[str, str]) -> bool:
    """Whether NVIDIA's own plugin has replaced HAMi's, whose registration nothing removes.

    HAMi's advertises every slot of its healthy cards. NVIDIA's advertises each card once, or as often as
    its label says.
    """
    slots = sum(card.slots for card in cards if card.state in ("ready", "cordoned"))
    if not 0 < advertised < slots:
        return False
    return advertised <= len(cards) or labels.get(NVIDIA_LABELS.replicas) == f"{advertised / len(cards):g}"


def state_of(entry: Registered, plugin_running: bool, cordoned: bool) -> State:
    if entry.mode == MIG and not entry.placements:
        # Plugins up to 2.9 register no profiles, and cut whole cards to layouts that they do not publish.
        return "partitioned"
    if not (entry.health and plugin_running):
        return "unhealthy"
    return "cordoned" if cordoned else "ready"


def _decode_legacy(text: str) -> list[Registered]:
    """Plugin 2.4 writes seven fields for each card, and 2.5 to 2.7 write nine."""
    rows = [part.split(",") for part in text.split(":") if part]
    for row in rows:
        if len(row) not in (7, 9):
            raise msgspec.DecodeError(f"{quoted(','.join(row))} is neither JSON nor a card of 7 or 9 fields")
    named = [dict(zip(_LEGACY_FIELDS, row, strict=False)) for row in rows]
    return msgspec.convert(named, list[Registered], strict=False)
