"""How well a node's cards are connected, as HAMi's plugin scores each pair."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from extender.devices.annotations import decoding
from extender.devices.cards import MAX_LINKED_CARDS
from extender.model.errors import InvalidInputError
from extender.model.sharing import shared

SCORES = "hami.io/node-nvidia-score"


class _Scored(Struct, gc=False):
    uuid: str = ""
    score: dict[str, Annotated[int, Meta(ge=0, le=1_000_000)]] | None = None


_decode = msgspec.json.Decoder(list[_Scored] | None).decode


def read_links(annotations: Mapping[str, str], ids: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """For each of the cards, its score to each of them. A pair that neither side lists has 0."""
    if SCORES not in annotations:
        return {}
    with decoding(SCORES):
        scores = {each.uuid: each.score or {} for each in _decode(annotations[SCORES]) or ()}
    if len(ids) > MAX_LINKED_CARDS:
        raise InvalidInputError(f"annotation {SCORES}: the node has more than {MAX_LINKED_CARDS} cards")

    def between(one: str, other: str) -> int:
        return max(scores.get(one, {}).get(other, 0), scores.get(other, {}).get(one, 0))

    return {one: shared(tuple(between(one, other) for other in ids)) for one in ids}
