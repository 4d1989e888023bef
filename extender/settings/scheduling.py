"""The `scheduling` block: how fastfit works with kube-scheduler and the device plugin."""

from typing import Annotated

from msgspec import Meta

from extender.settings.section import Section


class SchedulingSettings(Section, frozen=True):
    # kube-scheduler's timeout for a bind. `fastfit scheduler-config` writes the same figure.
    bind_timeout_seconds: Annotated[int, Meta(ge=2, le=3600)] = 120
    # A node lock older than this is taken over.
    node_lock_seconds: Annotated[int, Meta(ge=1, le=86400)] = 300
    # The API server runs the plugin of this name, which lets a GPU pod past a taint named after its resource.
    extended_resource_toleration: bool = False
