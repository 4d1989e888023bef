"""The `preemption` block."""

from extender.settings.section import Section


class PreemptionSettings(Section, frozen=True):
    # Whether fastfit evicts pods of lower priority for a pod that is short of GPU memory or cores.
    enabled: bool = False
