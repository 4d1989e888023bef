"""The settings file's schema. Each block has a module of its own."""

from typing import Annotated

from msgspec import Meta, field

from extender.settings.apps import AppSettings
from extender.settings.autoscaling import AutoscalingSettings
from extender.settings.dra import DraSettings
from extender.settings.gangs import GangSettings
from extender.settings.gpu import GpuSettings
from extender.settings.moves import MoveSettings
from extender.settings.preemption import PreemptionSettings
from extender.settings.queue import QueueSettings
from extender.settings.render import Overcommit, RenderSettings
from extender.settings.scheduling import SchedulingSettings
from extender.settings.section import Section
from extender.settings.server import LeadershipSettings, ServerSettings
from extender.settings.webhook import WebhookSettings


class Settings(Section, frozen=True):
    scheduler_name: Annotated[
        str,
        Meta(
            pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$",
            description="a name of lower-case letters, digits, dots and dashes",
        ),
    ] = "fastfit"
    gpu: GpuSettings = GpuSettings()
    dra: DraSettings = DraSettings()
    scheduling: SchedulingSettings = SchedulingSettings()
    preemption: PreemptionSettings = field(default_factory=PreemptionSettings)
    gangs: GangSettings = field(default_factory=GangSettings)
    queue: QueueSettings = QueueSettings()
    autoscaling: AutoscalingSettings = field(default_factory=AutoscalingSettings)
    moves: MoveSettings = MoveSettings()
    webhook: WebhookSettings = field(default_factory=WebhookSettings)
    apps: AppSettings = field(default_factory=AppSettings)
    overcommit: Overcommit = field(default_factory=Overcommit)
    render: RenderSettings = field(default_factory=RenderSettings)
    server: ServerSettings = field(default_factory=ServerSettings)
    leadership: LeadershipSettings = field(default_factory=LeadershipSettings)

    @property
    def own_namespace(self) -> str:
        return self.server.namespace or "fastfit"

    @property
    def scheduler_names(self) -> tuple[str, ...]:
        """Every `spec.schedulerName` whose pods pass through fastfit. Manifests for HAMi name the second."""
        return tuple(dict.fromkeys(filter(None, (self.scheduler_name, "hami-scheduler", self.dra_profile))))

    @property
    def dra_profile(self) -> str:
        """The scheduler for pods whose devices fastfit chooses, or "" if it chooses none."""
        return f"{self.scheduler_name}-dra" if self.dra.allocate else ""
