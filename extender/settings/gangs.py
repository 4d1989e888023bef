"""The `gangs` block."""

from typing import Annotated

from msgspec import Meta

from extender.settings.section import Section


class GangSettings(Section, frozen=True):
    # For clusters without Volcano: admit its PodGroups, write their status, and route the pods that name it.
    serve_volcano: bool = False
    # How long room is kept for members that are created only once the others run.
    late_member_seconds: Annotated[int, Meta(ge=1, le=86400)] = 600
