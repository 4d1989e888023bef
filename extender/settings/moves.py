"""The `moves` block."""

from typing import Annotated

from msgspec import Meta

from extender.settings.section import Section

_Seconds = Annotated[int, Meta(ge=0, le=10**9)]


class MoveSettings(Section, frozen=True):
    # When set, the server moves pods by itself for work that has waited this long.
    after_seconds: _Seconds | None = None
    # A pod that started more recently is not moved.
    min_age_seconds: _Seconds = 600
    # In any 60 minutes, those that were asked for included.
    max_per_hour: Annotated[int, Meta(ge=0, le=10_000)] = 20
