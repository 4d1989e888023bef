"""The `server` and `leadership` blocks."""

from typing import Annotated, Literal

from msgspec import Meta

from extender.settings.section import Section

ObjectName = Annotated[
    str,
    Meta(
        pattern=r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?\Z",
        max_length=253,
        description="a name of lower-case letters, digits, dots and dashes",
    ),
]


class ServerSettings(Section, frozen=True):
    # Plain HTTP with no credentials, so loopback only.
    listen: str = "127.0.0.1:8888"
    # HTTPS, for everyone else. Off when empty.
    tls_listen: str = ""
    # Holds tls.crt, tls.key and ca.crt, which someone else renews.
    cert_dir: str = ""
    # Or fastfit issues its own, and keeps them in this Secret.
    cert_secret: ObjectName = ""
    # The names that its own certificate is for.
    cert_names: tuple[str, ...] = ()
    # The webhook configurations of this name are told to trust its own certificate.
    webhook_configuration: ObjectName = ""
    # Only the API server may call the webhooks, which it must be told to show a client certificate to.
    webhooks_need_certificate: bool = False
    # Where the Secret and the Lease are.
    namespace: ObjectName = ""
    # HAMi's metric names, for existing dashboards. "both" adds its legacy names.
    hami_metrics: Literal["none", "current", "both"] = "current"
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"


class LeadershipSettings(Section, frozen=True):
    # The name of the Lease. Without one, this must be the only replica.
    lease: ObjectName = ""
    lease_seconds: Annotated[int, Meta(ge=2, le=600)] = 15
    # The host at which other replicas reach this one's TLS port. Default: the address that it listens on.
    advertise: str = ""
