"""The settings file's schema. Each block has a module of its own."""

from typing import Annotated

from msgspec import Meta

from extender.settings.gpu import GpuSettings
from extender.settings.scheduling import SchedulingSettings
from extender.settings.section import Section


class Settings(Section, frozen=True):
    scheduler_name: Annotated[str, Meta(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")] = "fastfit"
    gpu: GpuSettings = GpuSettings()
    scheduling: SchedulingSettings = SchedulingSettings()

    @property
    def scheduler_names(self) -> tuple[str, ...]:
        """Every `spec.schedulerName` whose pods pass through fastfit. Manifests for HAMi name the second."""
        return tuple(dict.fromkeys((self.scheduler_name, "hami-scheduler")))
