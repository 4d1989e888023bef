"""The `webhook` block: what is added to pods as they are created."""

from typing import Annotated, Literal

from msgspec import Meta

from extender.settings.section import Section

_ObjectName = Annotated[
    str,
    Meta(
        pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$",
        description="a name of lower-case letters, digits, dots and dashes",
    ),
]


class WebhookSettings(Section, frozen=True):
    # Schedulers whose GPU pods go to fastfit, besides the default one and HAMi's.
    other_schedulers: tuple[_ObjectName, ...] = ()
    # For NVIDIA pods that name no runtime class.
    runtime_class_name: _ObjectName | None = None
    # Whether HAMi's library always holds a container to its cores, never does, or only on a busy card.
    core_policy: Literal["default", "force", "disable"] = "default"
    # CUDA images see every card unless told otherwise, where NVIDIA's runtime is the node's default.
    hide_cards: bool = False
