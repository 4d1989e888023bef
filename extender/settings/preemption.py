"""The `preemption` block."""

from extender.settings.section import Section


class PreemptionSettings(Section, frozen=True):
    pass
