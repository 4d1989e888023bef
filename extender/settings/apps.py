"""The `apps` block: admission and the verdict after it."""

from extender.settings.section import Section


class AppSettings(Section, frozen=True):
    pass
