"""The `queue` block."""

from typing import Annotated

from msgspec import Meta

from extender.settings.section import Section


class QueueSettings(Section, frozen=True):
    # When set, fastfit orders the waiting GPU work, and keeps room for the first in line after this long.
    patience_seconds: Annotated[int, Meta(ge=0, le=10**9)] | None = None
