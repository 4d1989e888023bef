"""The `dra` block: who chooses the devices for ResourceClaims."""

from extender.settings.section import Section


class DraSettings(Section, frozen=True):
    # fastfit, and no longer kube-scheduler, allocates the devices of NVIDIA's driver and HAMi's.
    allocate: bool = False
