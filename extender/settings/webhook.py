"""The `webhook` block: what is added to pods as they are created."""

from extender.settings.section import Section


class WebhookSettings(Section, frozen=True):
    pass
