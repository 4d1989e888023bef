"""The `render` and `overcommit` blocks."""

from extender.settings.section import Section


class RenderSettings(Section, frozen=True):
    pass


class Overcommit(Section, frozen=True):
    pass
