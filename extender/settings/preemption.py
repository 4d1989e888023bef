"""The `preemption` block."""

from extender.settings.section import Section


class PreemptionSettings(Section, frozen=True):
    # Whether fastfit evicts pods of lower priority for a pod that is short of GPU memory or cores.
    enabled: bool = False
    # Whether members of gangs may be its victims: those above a gang's minimum, or else all of them.
    evict_gangs: bool = False
