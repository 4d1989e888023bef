"""The `server` and `leadership` blocks."""

from extender.settings.section import Section


class ServerSettings(Section, frozen=True):
    pass


class LeadershipSettings(Section, frozen=True):
    pass
